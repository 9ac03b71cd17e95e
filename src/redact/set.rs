//! The spellings of secrets, to which any thread may add.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{PoisonError, RwLock};

use super::matcher::Matcher;
use super::reading::{Reading, before_unfinished_escape, is_gap};
use super::spellings::Spellings;

/// Quoting, colours and spacing make a text at most so many times as long as it reads.
const SPREAD: usize = 12;
/// Searching this many bytes takes about as long as adding one string to a matcher.
const BYTES_A_STRING: usize = 4096;

#[derive(Default)]
pub(super) struct SpellingSet {
    /// For each of the three sorts of [`Spellings`].
    sorts: RwLock<[Matchers; 3]>,
    /// The most bytes of text that a spelling can take, or zero if there is none.
    reach: AtomicUsize,
    /// How many more bytes may be searched before it pays to join the matchers. Zero once they are.
    until_joining: AtomicUsize,
}

/// Each is under half the size of the one before, so that a secret for each of many lanes does not
/// rebuild one large matcher each time.
#[derive(Default)]
struct Matchers(Vec<Matcher>);

/// What a search has found.
pub(super) struct Matches {
    /// By their starts. They may overlap.
    pub(super) all: Vec<Range<usize>>,
    /// How much of the text cannot be the start of a spelling that goes on past it.
    pub(super) settled: usize,
}

impl SpellingSet {
    pub(super) fn add(&self, Spellings { exact, spread, unbroken }: Spellings) {
        let mut sorts = self.sorts.write().unwrap_or_else(PoisonError::into_inner);
        let longest = [&exact, &spread, &unbroken].into_iter().flatten().map(Vec::len).max();
        for (matchers, new) in sorts.iter_mut().zip([exact, spread, unbroken]) {
            matchers.add(new);
        }
        self.reach.fetch_max(SPREAD * longest.unwrap_or(0), Ordering::Release);
        let strings: usize = sorts.iter().flat_map(|it| &it.0).map(|it| it.strings().len()).sum();
        self.until_joining.store(strings * BYTES_A_STRING, Ordering::Relaxed);
    }

    pub(super) fn reach(&self) -> usize {
        self.reach.load(Ordering::Acquire)
    }

    /// Unless the text `is_whole`, more may follow it.
    pub(super) fn find(&self, text: &[u8], is_whole: bool) -> Matches {
        self.join_if_due(text.len());
        let [exact, spread, unbroken] = &*self.sorts.read().unwrap_or_else(PoisonError::into_inner);
        let readable = if is_whole { text.len() } else { before_unfinished_escape(text) };
        let reading = Reading::of(&text[..readable]);
        let source =
            |read: Range<usize>| reading.source(read.start).start..reading.source(read.end - 1).end;
        let has_no_gap = |range: &Range<usize>| !text[range.clone()].iter().copied().any(is_gap);

        let mut all: Vec<_> = exact.find(text).collect();
        all.extend(spread.find(&reading.bytes).map(source));
        all.extend(unbroken.find(&reading.bytes).map(source).filter(has_no_gap));
        all.sort_unstable_by_key(|range| range.start);
        if is_whole {
            return Matches { all, settled: text.len() };
        }
        let begun =
            [spread, unbroken].map(|it| it.unfinished(&reading.bytes)).into_iter().flatten();
        let begun = begun.map(|read| reading.source(read).start).chain(exact.unfinished(text));
        let settled = begun.fold(readable, usize::min).max(readable.saturating_sub(self.reach()));
        Matches { all, settled }
    }

    fn join_if_due(&self, searched: usize) {
        let spend = |left: usize| (left > 0).then(|| left.saturating_sub(searched));
        let before = self.until_joining.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend);
        if before.is_ok_and(|left| left <= searched) {
            for matchers in &mut *self.sorts.write().unwrap_or_else(PoisonError::into_inner) {
                let all = std::mem::take(&mut matchers.0);
                matchers.add(all.iter().flat_map(Matcher::strings).map(|it| it.to_vec()));
            }
        }
    }
}

impl Matchers {
    fn add(&mut self, strings: impl IntoIterator<Item = Vec<u8>>) {
        let mut new: Vec<Box<[u8]>> = strings.into_iter().map(Into::into).collect();
        new.retain(|new| self.0.iter().all(|it| it.strings().binary_search(new).is_err()));
        if new.is_empty() {
            return;
        }
        while let Some(last) = self.0.pop_if(|last| last.strings().len() <= 2 * new.len()) {
            new.extend_from_slice(last.strings());
        }
        self.0.push(Matcher::new(new));
    }

    fn find(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().flat_map(|matcher| matcher.find(bytes))
    }

    fn unfinished(&self, bytes: &[u8]) -> Option<usize> {
        self.0.iter().filter_map(|matcher| matcher.unfinished(bytes)).min()
    }
}
