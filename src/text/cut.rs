//! Cutting a text in its middle. The start tells what was being done, and the end what went wrong.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};

use super::amounts::Count;

/// A smaller cap has no room for two ends that could be read, and keeps the start alone.
const SMALLEST_SPLIT: usize = 16;

/// How many of `cap` bytes go to the start of a text that is cut, and how many to its end.
pub(crate) fn split(cap: usize) -> (usize, usize) {
    let end = if cap < SMALLEST_SPLIT { 0 } else { cap / 2 };
    (cap - end, end)
}

/// Formats `value` into at most `cap` bytes, plus a mark where it was cut.
///
/// Formatting is given up at some point, so an endless `Display` ends too, and keeps its start.
pub(crate) fn bounded(value: &dyn Display, cap: usize) -> String {
    let mut text = String::new();
    if write_bounded(&mut text, value, cap).is_err() {
        text.push_str("… [formatting failed]");
    }
    text
}

/// Appends what [`bounded`] gives, and fails only if `value`'s own formatting does.
pub(crate) fn write_bounded(text: &mut String, value: &dyn Display, cap: usize) -> fmt::Result {
    let from = text.len();
    let mut ends = Ends { text, from, cap, overflow: None };
    let outcome = write!(ends, "{value}");
    let Some(Overflow { latest, patience }) = ends.overflow else { return outcome };
    if patience == 0 {
        return write!(text, "… [cut at {cap} bytes]");
    }
    let (start, end) = split(cap);
    text.truncate(first(text, from + start).len());
    write!(text, "… [cut at {cap} bytes] …{}", last(&latest, end))?;
    outcome
}

/// A writer that keeps the two ends of what it is given.
struct Ends<'a> {
    text: &'a mut String,
    /// Where in `text` the value starts.
    from: usize,
    cap: usize,
    overflow: Option<Overflow>,
}

struct Overflow {
    latest: String,
    /// How many more bytes are worth copying on the way to the end.
    patience: usize,
}

impl Write for Ends<'_> {
    fn write_str(&mut self, part: &str) -> fmt::Result {
        if self.overflow.is_none() && part.len() <= self.cap - (self.text.len() - self.from) {
            self.text.push_str(part);
            return Ok(());
        }
        self.write_past_cap(part)
    }
}

impl Ends<'_> {
    fn write_past_cap(&mut self, mut part: &str) -> fmt::Result {
        let (_, end) = split(self.cap);
        let Overflow { latest, patience } = self.overflow.get_or_insert_with(|| {
            let room = self.cap - (self.text.len() - self.from);
            let (fits, rest) = part.split_at(first(part, room).len());
            self.text.push_str(fits);
            part = rest;
            Overflow {
                latest: last(&self.text[self.from..], end).to_owned(),
                patience: if end == 0 { 0 } else { self.cap.max(8 << 10).saturating_mul(256) },
            }
        });
        let kept = last(part, end);
        *patience = patience.saturating_sub(kept.len().max(16));
        if *patience == 0 {
            return Err(fmt::Error);
        }
        if kept.len() < part.len() {
            latest.clear();
        } else if latest.len() / 2 > end {
            latest.drain(..latest.len() - last(latest, end).len());
        }
        latest.push_str(kept);
        Ok(())
    }
}

/// At most the last `cap` bytes.
pub(crate) fn last(text: &str, cap: usize) -> &str {
    (text.len().saturating_sub(cap)..).find_map(|start| text.get(start..)).unwrap_or_default()
}

/// The start of a text, of at most `cap` bytes.
pub(crate) fn first(text: &str, cap: usize) -> &str {
    (0..=cap.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

/// At most `cap` lines of a text, plus one that counts those cut from its middle.
pub(crate) fn few_lines(text: &str, cap: usize) -> Cow<'_, str> {
    let total = text.lines().count();
    if total <= cap.saturating_add(1) {
        return text.into();
    }
    let lines = || text.split_inclusive('\n').map(str::len);
    let start: usize = lines().take(cap / 2).sum();
    let end: usize = lines().rev().take(cap - cap / 2).sum();
    let cut = Count(total - cap, "line");
    format!("{}… [{cut} cut] …\n{}", &text[..start], &text[text.len() - end..]).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_cut_does_not_depend_on_how_a_text_is_written(
            parts in prop::collection::vec("[aé€😀]{0,30}", 0..20),
            cap in 0..80usize,
        ) {
            let whole = parts.concat();
            let (start, end) = split(cap);
            let (start, end) = (first(&whole, start), last(&whole, end));
            let expected = match cap {
                _ if whole.len() <= cap => whole.clone(),
                ..SMALLEST_SPLIT => format!("{start}… [cut at {cap} bytes]"),
                _ => format!("{start}… [cut at {cap} bytes] …{end}"),
            };
            let in_parts = crate::text::displayed(|f| parts.iter().try_for_each(|part| f.write_str(part)));
            let mut text = "before ".to_owned();
            write_bounded(&mut text, &in_parts, cap).unwrap();
            prop_assert_eq!(text, format!("before {expected}"));
        }
    }

    #[test]
    fn an_endless_text_keeps_its_start() {
        let endless =
            crate::text::displayed(|f| std::iter::repeat("on ").try_for_each(|on| f.write_str(on)));
        assert_eq!(bounded(&endless, 16), "on on on on on o… [cut at 16 bytes]");
    }

    #[test]
    fn lines_are_cut_from_the_middle_unless_that_saves_none() {
        assert_eq!(few_lines("1\n2\n3\n4\n5", 3), "1\n… [2 lines cut] …\n4\n5");
        assert_eq!(few_lines("1\n2\n3\n4\n", 3), "1\n2\n3\n4\n");
    }
}
