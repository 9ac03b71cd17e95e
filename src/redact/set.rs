//! The spellings of secrets, to which any thread may add.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use super::matcher::{Matcher, Tuning};

/// Searching this many bytes takes about as long as adding one string to a fast matcher.
const BYTES_A_STRING: usize = 4096;

#[derive(Default)]
pub(super) struct SpellingSet {
    /// Each is under half the size of the one before, so that a secret for each of many lanes does
    /// not rebuild one large matcher each time.
    matchers: RwLock<Vec<Matcher>>,
    /// The length of the longest spelling, or zero if there is none.
    longest: AtomicUsize,
    /// How many more bytes may be searched before one fast matcher pays. Zero once it is built.
    until_tuning: AtomicUsize,
}

impl SpellingSet {
    pub(super) fn add(&self, spellings: impl IntoIterator<Item = String>) {
        let mut matchers = self.matchers.write().unwrap_or_else(PoisonError::into_inner);
        let is_known = |new| matchers.iter().any(|one| one.strings().binary_search(new).is_ok());
        let spellings: Vec<Box<[u8]>> =
            spellings.into_iter().map(|one| one.into_bytes().into()).collect();
        let mut new: Vec<_> = spellings.iter().filter(|one| !is_known(one)).cloned().collect();
        if new.is_empty() {
            return;
        }
        while let Some(last) = matchers.pop_if(|last| last.strings().len() <= 2 * new.len()) {
            new.extend_from_slice(last.strings());
        }
        let matcher = Matcher::new(new, Tuning::Build);
        self.longest.fetch_max(matcher.longest(), Ordering::Release);
        matchers.push(matcher);
        let strings: usize = matchers.iter().map(|one| one.strings().len()).sum();
        self.until_tuning.store(strings * BYTES_A_STRING, Ordering::Relaxed);
    }

    pub(super) fn longest(&self) -> usize {
        self.longest.load(Ordering::Acquire)
    }

    /// Where the spellings are in `bytes`, by their starts. They may overlap.
    pub(super) fn find(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        self.tune_if_due(bytes.len());
        let mut found: Vec<_> = self.read().iter().flat_map(|one| one.find(bytes)).collect();
        found.sort_unstable_by_key(|range| range.start);
        found
    }

    /// How much of `bytes` cannot be the start of a spelling that goes on past them.
    pub(super) fn settled(&self, bytes: &[u8]) -> usize {
        self.read().iter().filter_map(|one| one.unfinished(bytes)).min().unwrap_or(bytes.len())
    }

    fn tune_if_due(&self, searched: usize) {
        let spend = |left: usize| (left > 0).then(|| left.saturating_sub(searched));
        let before = self.until_tuning.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend);
        if before.is_ok_and(|left| left <= searched) {
            let mut matchers = self.matchers.write().unwrap_or_else(PoisonError::into_inner);
            let all = matchers.iter().flat_map(Matcher::strings).cloned().collect();
            *matchers = vec![Matcher::new(all, Tuning::Search)];
        }
    }

    fn read(&self) -> RwLockReadGuard<'_, Vec<Matcher>> {
        self.matchers.read().unwrap_or_else(PoisonError::into_inner)
    }
}
