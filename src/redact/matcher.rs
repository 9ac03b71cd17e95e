//! Finding a fixed set of strings.
//!
//! A table of hashes rules out nearly every position, and bisecting settles the rest. Each text is
//! searched twice, as it is and as it reads, and an automaton was too slow for that.

use std::ops::Range;

/// No string is shorter.
pub(super) const SHORTEST: usize = 4;
/// How many bytes at its start are hashed, unless some string is shorter than that.
const PREFIX: usize = 8;

pub(super) struct Matcher {
    /// Sorted.
    strings: Vec<Box<[u8]>>,
    longest: usize,
    /// The part of a prefix that is hashed.
    mask: u64,
    /// Whether a string starts with a prefix of each hash. Its length is a power of two.
    starts: Box<[bool]>,
}

impl Matcher {
    pub(super) fn new(mut strings: Vec<Box<[u8]>>) -> Self {
        strings.sort();
        strings.dedup();
        let lengths = || strings.iter().map(|string| string.len());
        let (longest, hashed) = (lengths().max().unwrap_or(0), lengths().fold(PREFIX, usize::min));
        let mask = u64::MAX >> (8 * (PREFIX - hashed));
        let mut starts =
            vec![false; (strings.len() << 9).next_power_of_two().min(1 << 22)].into_boxed_slice();
        for string in &strings {
            starts[hash(prefix(string) & mask) & (starts.len() - 1)] = true;
        }
        Self { strings, longest, mask, starts }
    }

    pub(super) fn strings(&self) -> &[Box<[u8]>] {
        &self.strings
    }

    /// Where the strings are in `bytes`, by their starts. They may overlap.
    pub(super) fn find(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        self.candidates(bytes).into_iter().filter_map(|start| {
            Some(start..start + longest_at_start(&self.strings, &bytes[start..])?)
        })
    }

    /// Where the longest end of `bytes` starts that more bytes could make into one of the strings.
    pub(super) fn unfinished(&self, bytes: &[u8]) -> Option<usize> {
        let from = bytes.len().saturating_sub(self.longest);
        self.candidates(&bytes[from..]).into_iter().map(|start| from + start).find(|&start| {
            let end = &bytes[start..];
            let next = self.strings.partition_point(|string| **string <= *end);
            self.strings.get(next).is_some_and(|string| string.starts_with(end))
        })
    }

    /// The positions that the table does not rule out, and those too near the end to look up.
    fn candidates(&self, bytes: &[u8]) -> Vec<usize> {
        let (mut all, last) = (Vec::new(), self.starts.len() - 1);
        for (start, window) in bytes.windows(PREFIX).filter_map(<[u8]>::first_chunk).enumerate() {
            if self.starts[hash(u64::from_le_bytes(*window) & self.mask) & last] {
                all.push(start);
            }
        }
        all.extend(bytes.len().saturating_sub(PREFIX - 1)..bytes.len());
        all
    }
}

fn prefix(string: &[u8]) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|at| string.get(at).copied().unwrap_or(0)))
}

fn hash(prefix: u64) -> usize {
    (prefix.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 42) as usize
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
