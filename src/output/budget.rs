//! Keeping a rendered file small, at the expense of its least urgent lanes.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Display;
use std::io;

use crate::report::{Actor, Artifact, Failure, LaneReport, Report};
use crate::text::{Block, bounded};

/// What a text keeps once its budget is spent.
const SHORTEST: usize = 400;
/// What a text keeps at most.
const LONGEST: usize = 256 << 10;
/// How many entries a list keeps once its budget is spent.
const FEWEST: usize = 3;
/// What an entry of a list costs beside its text.
const OVERHEAD: usize = 48;

/// The rows with their positions, in the order in which budgets are spent: by their primary
/// failure, then by any other, then those that did not succeed.
pub(super) fn by_urgency(report: &Report) -> Vec<(usize, &LaneReport)> {
    let mut rows: Vec<_> = report.rows().enumerate().collect();
    rows.sort_by_cached_key(|(_, lane)| {
        let first = lane.failure().or(lane.failures().next()).map(Failure::order);
        (Reverse((lane.failure().is_some(), first.is_some())), first, lane.status().is_success())
    });
    rows
}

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
    Text { text: String, is_whole: bool },
    Binary,
    OverBudget,
}

/// Which part of a text to keep, if not all of it fits.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keep {
    Start,
    #[cfg(feature = "html")]
    End,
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

    /// The start of an artifact, if it is text, with its control characters escaped.
    #[cfg(feature = "junit")]
    pub(super) fn excerpt(&mut self, artifact: &Artifact) -> io::Result<Excerpt> {
        self.excerpt_at(Keep::Start, artifact)
    }

    /// The start or the end of an artifact, if it is text, with its control characters escaped.
    pub(super) fn excerpt_at(&mut self, keep: Keep, artifact: &Artifact) -> io::Result<Excerpt> {
        if self.left < SHORTEST {
            return Ok(Excerpt::OverBudget);
        }
        if !is_text(&artifact.read_start(1024)?) {
            return Ok(Excerpt::Binary);
        }
        let cap = self.left.min(LONGEST);
        // Reading past the cap tells a whole file from a cut one, and splits no kept character.
        let bytes = match keep {
            Keep::Start => artifact.read_start(cap as u64 + 4)?,
            #[cfg(feature = "html")]
            Keep::End => read_end(artifact, cap + 4)?,
        };
        let mut text = Block(&String::from_utf8_lossy(&bytes), 0).to_string();
        let is_whole = bytes.len().max(text.len()) <= cap;
        if keep == Keep::Start {
            text.truncate(text.floor_char_boundary(cap));
        } else {
            text.drain(..text.ceil_char_boundary(text.len().saturating_sub(cap)));
        }
        self.spend(text.len());
        Ok(Excerpt::Text { text, is_whole })
    }
}

/// At most the last `cap` bytes.
#[cfg(feature = "html")]
fn read_end(artifact: &Artifact, cap: usize) -> io::Result<Vec<u8>> {
    use std::io::{Read, Seek, SeekFrom};

    if let Some(bytes) = artifact.content.get() {
        return Ok(bytes.as_ref().rchunks(cap).next().unwrap_or_default().to_vec());
    }
    let (mut file, mut end) = (artifact.open()?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(cap as u64)))?;
    file.take(cap as u64).read_to_end(&mut end)?;
    Ok(end)
}

/// A few stray bytes do not make a log binary.
fn is_text(start: &[u8]) -> bool {
    let stray: usize = start.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    !start.contains(&0) && stray * 10 <= start.len()
}

/// A lane's artifacts, those of its primary failure first.
pub(super) fn artifacts_by_urgency(lane: &LaneReport) -> Vec<&Artifact> {
    let mut artifacts: Vec<_> = lane.artifacts().iter().collect();
    if let Some(failure) = lane.failure() {
        artifacts.sort_by_key(|artifact| {
            let shows_it =
                artifact.snapshot.is_some() && artifact.snapshot == failure.facts.snapshot;
            Reverse((shows_it, artifact.by() == failure.by()))
        });
    }
    artifacts
}

/// Whose failure each snapshot is shown with, by its position: the first that has it.
pub(super) fn snapshot_owners(lane: &LaneReport) -> HashMap<u32, &Actor> {
    let failures = lane.failures().rev();
    failures.filter_map(|failure| Some((failure.facts.snapshot?, failure.by()))).collect()
}
