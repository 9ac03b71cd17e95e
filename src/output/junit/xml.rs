//! Users' text, made fit for XML 1.0 and for the tools that read JUnit.

use std::fmt::Display;

use crate::limits::MAX_NAME;
use crate::text::{Plain, bounded};

/// Escapes what XML forbids even as a character reference.
///
/// And no message may pass for an attachment, or it could make a CI server publish any file.
pub(super) fn clean(text: &str) -> String {
    if is_simple(text) {
        return text.to_owned();
    }
    let mut clean = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' => clean.push(c),
            // A parser turns a tab in an attribute into one space.
            '\t' => clean.push_str("    "),
            ..' ' | '\u{fffe}' | '\u{ffff}' => clean.extend(c.escape_default()),
            _ => clean.push(c),
        }
    }
    clean.replace("[[ATTACHMENT|", "[[ATTACHMENT |")
}

/// The longest line: a run's, a plan's and a lane's name together.
const LONGEST_LINE: usize = 3 * MAX_NAME + 3;

/// Any text as one short line, for an attribute.
pub(super) fn line(text: &dyn Display) -> String {
    let text = bounded(text, LONGEST_LINE);
    if is_line(&text) { text } else { clean(&Plain(&text).to_string()) }
}

/// Whether [`line`] would leave it as it is.
pub(super) fn is_line(text: &str) -> bool {
    // With no early exit, this is done many bytes at a time.
    let is_plain = |all, byte| all & matches!(byte, b' '..=b'~') & (byte != b'|');
    text.len() <= LONGEST_LINE && text.bytes().fold(true, is_plain)
}

fn is_simple(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~') && byte != b'|')
}
