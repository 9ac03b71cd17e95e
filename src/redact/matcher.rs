//! Finding a fixed set of strings.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

/// Only so much of each string is in the automaton, which so stays small however long they are.
const PREFIX: usize = 8;
/// The most prefixes for a DFA, which is the fastest kind but takes up to 8 KiB for each.
const DFA_PREFIXES: usize = 3000;

pub(super) struct Matcher {
    /// Sorted, and none is empty.
    strings: Vec<Box<[u8]>>,
    longest: usize,
    prefixes: AhoCorasick,
    /// The strings that start with each of the prefixes.
    candidates: Vec<Range<usize>>,
}

/// Whether a matcher should be quick to build or quick to search with.
#[derive(PartialEq)]
pub(super) enum Tuning {
    Build,
    Search,
}

impl Matcher {
    pub(super) fn new(mut strings: Vec<Box<[u8]>>, tuning: Tuning) -> Self {
        fn prefix(string: &[u8]) -> &[u8] {
            &string[..string.len().min(PREFIX)]
        }
        strings.sort();
        strings.dedup();
        let mut end = 0;
        let alike = strings.chunk_by(|one, other| prefix(one) == prefix(other));
        let candidates: Vec<_> = alike
            .map(|alike| {
                end += alike.len();
                end - alike.len()..end
            })
            .collect();
        let kind = match tuning == Tuning::Search && candidates.len() <= DFA_PREFIXES {
            true => AhoCorasickKind::DFA,
            false => AhoCorasickKind::ContiguousNFA,
        };
        let prefixes = AhoCorasick::builder()
            .kind(Some(kind))
            .build(candidates.iter().map(|alike| prefix(&strings[alike.start])))
            .expect("memory runs out before an automaton of short prefixes overflows");
        let longest = strings.iter().map(|string| string.len()).max().unwrap_or(0);
        Self { strings, longest, prefixes, candidates }
    }

    pub(super) fn strings(&self) -> &[Box<[u8]>] {
        &self.strings
    }

    pub(super) fn longest(&self) -> usize {
        self.longest
    }

    /// Where the strings are in `bytes`, in no order. They may overlap.
    pub(super) fn find(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        self.prefixes.find_overlapping_iter(bytes).filter_map(|found| {
            let (start, alike) = (found.start(), self.candidates[found.pattern()].clone());
            Some(start..start + longest_at_start(&self.strings[alike], &bytes[start..])?)
        })
    }

    /// Where the longest end of `bytes` starts that more bytes could make into one of the strings.
    pub(super) fn unfinished(&self, bytes: &[u8]) -> Option<usize> {
        // Such an end starts with one of the prefixes, or is too short to have one.
        let from = bytes.len().saturating_sub(self.longest);
        let long = self.prefixes.find_overlapping_iter(&bytes[from..]).map(|it| from + it.start());
        let short = bytes.len().saturating_sub(PREFIX)..bytes.len();
        let is_unfinished = |&start: &usize| {
            let end = &bytes[start..];
            let next = self.strings.partition_point(|string| **string <= *end);
            self.strings.get(next).is_some_and(|string| string.starts_with(end))
        };
        long.chain(short).filter(is_unfinished).min()
    }
}

/// The length of the longest of the sorted `strings` that `bytes` start with.
///
/// It bisects, since thousands of tokens may share their prefix, as every JWT does.
fn longest_at_start(mut strings: &[Box<[u8]>], mut bytes: &[u8]) -> Option<usize> {
    loop {
        let (last, earlier) =
            strings[..strings.partition_point(|one| **one <= *bytes)].split_last()?;
        if bytes.starts_with(last) {
            return Some(last.len());
        }
        // What sorts before `last` can match only as far as `last` does.
        let shared = last.iter().zip(bytes).take_while(|(one, other)| one == other).count();
        (strings, bytes) = (earlier, &bytes[..shared]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn bisecting_finds_what_trying_every_string_does(
            strings in prop::collection::btree_set("[abc]{1,5}", 0..40),
            text in "[abc]{0,6}",
        ) {
            let expected = strings.iter().filter(|one| text.starts_with(*one)).map(String::len).max();
            let strings = Vec::from_iter(strings.iter().map(|one| one.as_bytes().into()));
            prop_assert_eq!(longest_at_start(&strings, text.as_bytes()), expected);
        }
    }
}
