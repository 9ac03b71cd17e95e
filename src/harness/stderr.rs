//! The harness's own messages.

/// Writes lines to standard error, which leaves standard output to the runner's own format.
pub(super) fn say(text: &str) {
    crate::output::progress::print_above(text);
}
