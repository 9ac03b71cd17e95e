//! The harness's own messages.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

/// Writes lines to standard error, which leaves standard output to the runner's own format.
pub(super) fn say(text: &str) {
    crate::output::progress::print_above(text);
}

/// Waits no longer than `limit` for the lines to be written, as to a pipe that is full.
pub(super) fn say_within(text: String, limit: Duration) {
    let (done, is_done) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || {
        say(&text);
        done.send(())
    });
    let _ = is_done.recv_timeout(limit);
}
