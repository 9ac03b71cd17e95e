//! Masking bytes that come in pieces.

use std::ops::Range;
use std::sync::Arc;

use super::set::{Matches, SpellingSet};

/// What stands for a secret. It is shorter than any, so masking never takes a text past its cap.
const MASK: &[u8] = b"***";

/// Masks one stream. It holds back only an end that may be the start of a secret, and heeds
/// secrets that are added as it goes.
pub(crate) struct Masker {
    spellings: Arc<SpellingSet>,
    /// The part of the stream that is given out. The rest only tells where secrets are.
    window: Range<u64>,
    held: Vec<u8>,
    /// Where in the stream `held` starts.
    position: u64,
    /// How far the stream has been dealt with. A mask can reach past `position`.
    done: u64,
    masked: Vec<u8>,
}

impl Masker {
    pub(super) fn new(spellings: Arc<SpellingSet>) -> Self {
        let (held, masked) = Default::default();
        Self { spellings, window: 0..u64::MAX, held, position: 0, done: 0, masked }
    }

    /// Gives out only this part of the stream, with no piece of a secret that crosses its edge.
    pub(crate) fn within(self, window: Range<u64>) -> Self {
        Self { window, ..self }
    }

    /// Takes the next piece, and gives what can be passed on.
    pub(crate) fn push<'a>(&'a mut self, piece: &'a [u8]) -> &'a [u8] {
        if self.spellings.reach() == 0 {
            let start = self.position;
            self.position += piece.len() as u64;
            self.done = self.position;
            return &piece[self.shown(start..self.position, start)];
        }
        self.held.extend_from_slice(piece);
        self.release(false)
    }

    /// Gives what was held back, now that nothing follows it.
    pub(crate) fn finish(&mut self) -> &[u8] {
        self.release(true)
    }

    /// Masks a text that is the whole stream.
    pub(super) fn whole(mut self, text: &str) -> String {
        self.held.extend_from_slice(text.as_bytes());
        String::from_utf8_lossy(self.finish()).into_owned()
    }

    /// What is held back, masked as far as can be told. More text may show it to be a secret's start.
    #[cfg(feature = "process")]
    pub(crate) fn held(&self) -> Vec<u8> {
        let mut copy = Self {
            masked: Vec::new(),
            spellings: self.spellings.clone(),
            window: self.window.clone(),
            held: self.held.clone(),
            ..*self
        };
        copy.finish().to_vec()
    }

    fn release(&mut self, is_whole: bool) -> &[u8] {
        self.masked.clear();
        if self.held.is_empty() {
            return &self.masked;
        }
        let Matches { all, settled: count } = self.spellings.find(&self.held, is_whole);
        let position = self.position;
        for found in all.into_iter().filter(|one| one.start < count) {
            let (start, end) = (position + found.start as u64, position + found.end as u64);
            // One that overlaps the last shares its mask.
            if start >= self.done {
                self.copy_up_to(start);
                if start < self.window.end && end > self.window.start {
                    self.masked.extend_from_slice(MASK);
                }
            }
            self.done = self.done.max(end);
        }
        self.copy_up_to(position + count as u64);
        self.held.drain(..count);
        self.position += count as u64;
        &self.masked
    }

    fn copy_up_to(&mut self, end: u64) {
        if self.done < end {
            let shown = self.shown(self.done..end, self.position);
            self.masked.extend_from_slice(&self.held[shown]);
            self.done = end;
        }
    }

    /// The part of `range` that is in the window, counted from `origin`.
    fn shown(&self, range: Range<u64>, origin: u64) -> Range<usize> {
        let place = |edge: u64| (edge.clamp(range.start, range.end) - origin) as usize;
        place(self.window.start)..place(self.window.end)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn masker(secrets: &[impl ToString]) -> Masker {
        let spellings = Arc::new(SpellingSet::default());
        secrets.iter().for_each(|secret| {
            spellings.add(super::super::spellings::spellings(&secret.to_string()).0)
        });
        Masker::new(spellings)
    }

    proptest! {
        #[test]
        fn exactly_the_bytes_of_secrets_are_dropped_however_the_stream_is_split(
            secrets in prop::collection::vec("[ab]{4,11}", 0..6),
            pieces in prop::collection::vec("[ab]{0,12}c?", 0..12),
            start in 0..30u64,
            length in 0..150u64,
        ) {
            let whole = pieces.concat();
            let covers = |at: usize, secret: &String| {
                (0..=at).any(|from| at < from + secret.len() && whole[from..].starts_with(secret))
            };
            let shown = whole.bytes().enumerate().skip(start as usize).take(length as usize);
            let clear = shown.filter(|(at, _)| !secrets.iter().any(|secret| covers(*at, secret)));
            let expected: Vec<_> = clear.map(|(_, byte)| byte).collect();

            let (mut masker, mut masked) = (masker(&secrets).within(start..start + length), vec![]);
            for piece in &pieces {
                masked.extend_from_slice(masker.push(piece.as_bytes()));
            }
            masked.extend_from_slice(masker.finish());
            masked.retain(|&byte| byte != b'*');
            prop_assert_eq!(masked, expected);
        }
    }

    #[test]
    fn a_quoted_secret_is_masked_wherever_the_stream_is_split() {
        let text = "x h\\u0075nt\x1b[0me&#114;2-%2541\n  ab y";
        for split in 0..text.len() {
            let mut masker = masker(&["hunter2-Aab"]);
            let mut masked = masker.push(&text.as_bytes()[..split]).to_vec();
            masked.extend_from_slice(masker.push(&text.as_bytes()[split..]));
            masked.extend_from_slice(masker.finish());
            assert_eq!(masked, b"x *** y", "at {split}");
        }
    }

    #[test]
    fn only_what_may_start_a_secret_is_held_back() {
        let mut masker = masker(&["hunter2"]);
        assert_eq!(masker.push(b"FATAL"), b"FATAL");
        assert_eq!(masker.push(b": hun"), b": ");
        assert_eq!(masker.push(b"ter2 hunt"), b"*** ");
        assert_eq!(masker.finish(), b"hunt");
    }

    #[test]
    fn joining_the_matchers_loses_no_secret() {
        let secrets: Vec<_> = (0..50).map(|n| format!("secret {n} of fifty")).collect();
        let mut masker = masker(&secrets);
        masker.push(&vec![b'.'; 1 << 20]);
        assert_eq!(masker.push(secrets.concat().as_bytes()), MASK.repeat(50));
    }
}
