//! Keeping a rendered file small, at the expense of its least urgent lanes.

use std::fmt::Display;
use std::io;

use crate::report::Artifact;
use crate::text::{Block, bounded, last, split};

/// What a text keeps once its budget is spent.
const SHORTEST: usize = 400;
/// What a text keeps at most.
const LONGEST: usize = 256 << 10;
/// How many entries a list keeps once its budget is spent.
const FEWEST: usize = 3;
/// What an entry of a list costs beside its text.
const OVERHEAD: usize = 48;

/// A file's budgets. They are apart so that a chatty log cannot crowd out an error.
pub(super) struct Budgets {
    pub(super) failures: Budget,
    pub(super) remarks: Budget,
    pub(super) artifacts: Budget,
}

impl Budgets {
    /// Budgets of so many bytes, of which one lane may spend a quarter.
    pub(super) fn new(failures: usize, remarks: usize, artifacts: usize) -> Self {
        let [failures, remarks, artifacts] = [failures, remarks, artifacts].map(|total| Budget {
            total,
            share: total / 4,
            left: total / 4,
        });
        Self { failures, remarks, artifacts }
    }

    pub(super) fn next_lane(&mut self) {
        for budget in [&mut self.failures, &mut self.remarks, &mut self.artifacts] {
            budget.left = budget.share.min(budget.total);
        }
    }
}

pub(super) struct Budget {
    total: usize,
    share: usize,
    /// For the current lane.
    left: usize,
}

/// What a file can show of an artifact.
pub(super) enum Excerpt {
    Text {
        text: String,
        #[cfg_attr(not(feature = "html"), expect(dead_code))]
        is_whole: bool,
    },
    Binary,
    OverBudget,
}

impl Budget {
    /// A budget for one artifact alone, with some room for escapes.
    #[cfg(feature = "html")]
    pub(super) fn for_artifact(size: u64) -> Self {
        let total = 2 * size as usize + SHORTEST;
        Self { total, share: total, left: total }
    }

    fn spend(&mut self, bytes: usize) {
        self.total = self.total.saturating_sub(bytes);
        self.left = self.left.saturating_sub(bytes);
    }

    /// Spends that much, if it is there.
    #[cfg(feature = "html")]
    pub(super) fn afford(&mut self, bytes: usize) -> bool {
        let affordable = bytes <= self.left;
        if affordable {
            self.spend(bytes);
        }
        affordable
    }

    /// The value as it displays, with a mark if it had to be cut.
    pub(super) fn show(&mut self, value: &dyn Display) -> String {
        let text = bounded(value, self.left.clamp(SHORTEST, LONGEST));
        self.spend(text.len());
        text
    }

    /// A failure as it displays. Its long texts are cut one by one, so that each keeps its end.
    #[cfg(feature = "junit")]
    pub(super) fn show_failure(&mut self, failure: &crate::report::Failure) -> String {
        let texts = std::iter::once(failure.message()).chain(failure.causes());
        let long = texts.filter(|text| text.len() > SHORTEST).count();
        let share = self.left.min(LONGEST) / long.max(1);
        if long < 2 || share < SHORTEST {
            return self.show(failure);
        }
        let text = failure.display_with(|text| bounded(&text, share).into()).to_string();
        self.spend(text.len());
        text
    }

    /// Renders as many of the latest entries as there is room for, and counts those left out.
    pub(super) fn latest<E, R>(
        &mut self,
        entries: impl DoubleEndedIterator<Item = E>,
        mut render: impl FnMut(&mut Self, E) -> R,
    ) -> (Vec<R>, usize) {
        let (mut entries, mut kept) = (entries.rev(), Vec::new());
        while (self.left > 0 || kept.len() < FEWEST)
            && let Some(entry) = entries.next()
        {
            kept.push(render(self, entry));
            self.spend(OVERHEAD);
        }
        kept.reverse();
        (kept, entries.count())
    }

    /// An artifact, or else its two ends, if it is text. Control characters are escaped.
    pub(super) fn excerpt(&mut self, artifact: &Artifact) -> io::Result<Excerpt> {
        const MARK: &str = "\n… [cut here] …\n";
        if self.left < SHORTEST {
            return Ok(Excerpt::OverBudget);
        }
        if !artifact.is_text()? {
            return Ok(Excerpt::Binary);
        }
        let cap = self.left.min(LONGEST);
        let shown = |bytes: &[u8]| Block(&String::from_utf8_lossy(bytes), 0).to_string();
        // Reading past the cap tells a whole file from a cut one.
        let start = artifact.read_start(cap as u64 + 1)?;
        let mut text = shown(&start);
        let is_whole = start.len().max(text.len()) <= cap;
        if !is_whole {
            // Colours are dropped, so the two ends are kept apart in the file as well.
            let (first, second) = split(cap - MARK.len());
            let (first_bytes, second_bytes) = split(start.len());
            text = shown(&start[..first_bytes]);
            text.truncate(crate::text::first(&text, first).len());
            text.extend([MARK, last(&shown(&artifact.read_end(second_bytes as u64)?), second)]);
        }
        self.spend(text.len());
        Ok(Excerpt::Text { text, is_whole })
    }
}
