//! How [`ensure_eq!`](crate::ensure_eq) shows two values that differ.

use std::fmt::{Debug, Write};
use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use crate::redact::mask_for_all;
use crate::text::first;

/// Values up to this many bytes are shown whole.
const SHORT: usize = 80;
/// Longer lines are split, so that the difference in a long text is not lost in it.
const WIDTH: usize = 100;
const CONTEXT: usize = 2;

/// The end of the message of `ensure_eq!`.
#[doc(hidden)]
pub fn difference(left: &dyn Debug, right: &dyn Debug) -> String {
    let flat = [left, right].map(|value| format!("{value:?}"));
    if flat.iter().all(|text| text.len() <= SHORT) {
        return format!(" (left: {}, right: {})", flat[0], flat[1]);
    }
    // A diff leaves lines out, and what it left of a secret could not be masked any more.
    let texts = [left, right].map(|value| mask_for_all(&format!("{value:#?}")));
    let [left, right] = texts.each_ref().map(|text| lines(text));
    if left == right {
        return format!(" (both are shown as {})", flat[0]);
    }
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_slices(&left, &right);
    let mut text = " (- left, + right)".to_owned();
    let hunks = diff.grouped_ops(CONTEXT);
    for hunk in &hunks {
        if hunk.first().is_some_and(|first| first.old_range().start > 0) {
            text += "\n  …";
        }
        for change in hunk.iter().flat_map(|op| diff.iter_changes(op)) {
            let sign = match change.tag() {
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
                ChangeTag::Equal => ' ',
            };
            let _ = write!(text, "\n{sign} {}", change.value());
        }
    }
    let end = hunks.last().and_then(|hunk| hunk.last()).map_or(0, |last| last.old_range().end);
    text + if end < left.len() { "\n  …" } else { "" }
}

/// A long line is split at the line ends of its strings. What is still long is split after each word,
/// which keeps the rest in step when one changes its length.
fn lines(text: &str) -> Vec<&str> {
    fn split<'a>(all: Vec<&'a str>, mut at: impl FnMut(&'a str) -> Vec<&'a str>) -> Vec<&'a str> {
        all.into_iter().flat_map(|it| if it.len() > WIDTH { at(it) } else { vec![it] }).collect()
    }
    let of_strings = split(text.lines().collect(), |line| line.split_inclusive("\\n").collect());
    let words = split(of_strings, |line| line.split_inclusive([' ', ',']).collect());
    split(words, |mut rest| {
        let next = || {
            let piece;
            (piece, rest) = rest.split_at(first(rest, WIDTH).len());
            (!piece.is_empty()).then_some(piece)
        };
        std::iter::from_fn(next).collect()
    })
}
