//! A titled list in the summary.

use std::fmt::{self, Formatter};

use crate::text::Number;

/// How many lines a section has before it counts the rest.
pub(super) const LINES: usize = 8;

/// A titled list of lines that are already safe for a terminal, or nothing if there are none.
pub(super) fn section(f: &mut Formatter<'_>, title: &str, lines: Vec<String>) -> fmt::Result {
    long_section(f, title, lines, LINES)
}

pub(super) fn long_section(
    f: &mut Formatter<'_>,
    title: &str,
    lines: Vec<String>,
    most: usize,
) -> fmt::Result {
    if lines.is_empty() {
        return Ok(());
    }
    write!(f, "\n\n{title}")?;
    lines.iter().take(most).try_for_each(|line| write!(f, "\n  {line}"))?;
    match lines.len().saturating_sub(most) {
        0 => Ok(()),
        more => write!(f, "\n  and {} more", Number(more)),
    }
}
