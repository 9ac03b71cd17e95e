//! Joining the reports of a run's shards.

use super::lane::LaneReport;
use super::nanos::Nanos;
use super::run::Report;
use super::status::{Status, Verdict};
use crate::shape::first_repeat;

/// Why reports could not be merged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MergeError {
    /// No report was given.
    #[error("there are no reports to merge")]
    Empty,
    /// A shard's report is absent.
    #[error("shard {index} of {of} is missing")]
    #[non_exhaustive]
    MissingShard {
        /// The first absent shard, from 1.
        index: usize,
        /// How many shards there should be.
        of: usize,
    },
    /// A shard's report was given twice. A run without shards is shard 1 of 1.
    #[error("shard {index} of {of} is repeated")]
    #[non_exhaustive]
    RepeatedShard {
        /// The repeated shard, from 1.
        index: usize,
        /// How many shards there should be.
        of: usize,
    },
    /// The reports are not shards of one run.
    #[error("the reports are not shards of one run: {reason}")]
    #[non_exhaustive]
    Mismatch {
        /// How they differ.
        reason: String,
    },
}

impl Report {
    /// Joins the reports of all of a run's shards into one, which passes if each of them did.
    ///
    /// Lanes come shard by shard, and times count from the earliest start. Artifacts stay in their
    /// shards' folders until [`save`](Self::save) gathers them.
    ///
    /// # Errors
    ///
    /// If a shard is missing or repeated, belongs to another run, or was filtered when another
    /// was not.
    pub fn merge(shards: impl IntoIterator<Item = Report>) -> Result<Report, MergeError> {
        let mut shards: Vec<_> = shards.into_iter().collect();
        shards.sort_by_key(Report::shard);
        check(&shards)?;

        let mut merged = Report::new(shards[0].header.clone());
        merged.header.selection.shard = None;
        merged.verdict = Verdict::Passed;
        for shard in &shards {
            merged.header.started = merged.header.started.min(shard.header.started);
        }
        let sharded = shards.len() > 1;
        for (mut shard, index) in shards.into_iter().zip(1..) {
            let lag = shard.header.started.duration_since(merged.header.started);
            let lag = Nanos::from(lag.unsigned_abs());
            if sharded {
                // Every shard runs every monitor, and their rows must be told apart.
                for monitor in &mut shard.monitors {
                    monitor.id.name = format!("{} (shard {index})", monitor.id.name).into();
                }
            }
            shard.rows_mut().for_each(|lane| delay(lane, lag));
            shard.failures.iter_mut().for_each(|failure| failure.facts_mut().at += lag);

            merged.verdict = std::cmp::max_by_key(merged.verdict, shard.verdict, severity);
            merged.duration = merged.duration.max(shard.duration + lag);
            // A failure shows anyway, so any other cause says more.
            let rank = |report: &Report| report.stopped.map(|cause| !cause.is_failure());
            if rank(&shard) > rank(&merged) {
                merged.stopped = shard.stopped;
                merged.stopped_at = shard.stopped_at.map(|at| at + lag);
            }
            merged.header.plans.add(shard.header.plans.outlines());
            merged.header.selection.offered = merged.lanes_offered().max(shard.lanes_offered());
            merged.header.selection.filtered |= shard.is_filtered();
            merged.header.selection.rerun |= shard.is_rerun();
            merged.failures.append(&mut shard.failures);
            merged.warnings.append(&mut shard.warnings);
            merged.monitors.append(&mut shard.monitors);
            merged.lanes.append(&mut shard.lanes);
        }
        Ok(merged)
    }
}

/// Checks that the sorted reports are each shard of one run, once.
fn check(shards: &[Report]) -> Result<(), MergeError> {
    let mismatch = |reason| Err(MergeError::Mismatch { reason });
    let place = |report: &Report| report.shard().unwrap_or((1, 1));
    let first = shards.first().ok_or(MergeError::Empty)?;
    let of = place(first).1;
    for shard in shards {
        let (index, its_of) = place(shard);
        if shard.name() != first.name() {
            return mismatch(format!(
                "one is of {:?}, another of {:?}",
                first.name(),
                shard.name()
            ));
        } else if its_of != of {
            return mismatch(format!("one is of a run in {of} shards, another in {its_of}"));
        } else if !(1..=of).contains(&index) {
            return mismatch(format!("there is no shard {index} of {of}"));
        }
    }
    if let Some(index) = first_repeat(shards.iter().map(|shard| place(shard).0)) {
        return Err(MergeError::RepeatedShard { index, of });
    }
    let present =
        |&index: &usize| shards.get(index - 1).is_some_and(|shard| place(shard).0 == index);
    if let Some(index) = (1..=of).find(|index| !present(index)) {
        return Err(MergeError::MissingShard { index, of });
    }
    // Shards that were given different lanes may each have left one to the other.
    // One that failed before it was given any is no such risk: it fails the whole.
    let built = shards.iter().filter(|shard| shard.lanes_offered() > 0 || shard.passed());
    let mut offers = built.clone().map(Report::lanes_offered);
    let one = offers.next().unwrap_or_default();
    if let Some(other) = offers.find(|&other| other != one) {
        return mismatch(format!("one was given {one} lanes to pick from, another {other}"));
    }
    // A shard that was run again with a filter may have left out the lane that failed.
    if built.clone().any(Report::is_filtered) && !built.clone().all(Report::is_filtered) {
        return mismatch("one was filtered, and another was not".to_owned());
    }
    match first_repeat(shards.iter().flat_map(Report::lanes).map(LaneReport::id)) {
        Some(lane) => mismatch(format!("lane {lane} is in two of them")),
        None => Ok(()),
    }
}

fn severity(verdict: &Verdict) -> u8 {
    match verdict {
        Verdict::Passed => 0,
        Verdict::Cancelled => 1,
        Verdict::Unknown => 2,
        Verdict::Failed => 3,
        Verdict::Incomplete => 4,
    }
}

/// Moves every time in the lane later by `lag`.
fn delay(lane: &mut LaneReport, lag: Nanos) {
    let mut times = Vec::new();
    if lane.attempts > 0 {
        times.extend([&mut lane.start, &mut lane.end]);
    }
    let started = lane.steps.iter_mut().filter(|step| step.status != Status::NotRun);
    times.extend(started.flat_map(|step| [&mut step.start, &mut step.end]));
    if let Some(detail) = &mut lane.detail {
        let span = |start, end| std::iter::once(start).chain(Option::as_mut(end));
        times.extend(detail.failures.iter_mut().map(|one| &mut one.facts_mut().at));
        times
            .extend(detail.snapshots.iter_mut().flat_map(|one| span(&mut one.start, &mut one.end)));
        times.extend(
            detail.activities.iter_mut().flat_map(|one| span(&mut one.start, &mut one.end)),
        );
        times.extend(
            detail.cleanups.iter_mut().flat_map(|one| one.start.iter_mut().chain(&mut one.end)),
        );
        times.extend(detail.outages.iter_mut().flat_map(|one| [&mut one.start, &mut one.end]));
        times.extend(detail.artifacts.iter_mut().map(|one| &mut one.at));
        times.extend(detail.notes.iter_mut().map(|one| &mut one.at));
        times.extend(detail.marks.iter_mut().map(|one| &mut one.at));
        times.extend(detail.logs.iter_mut().map(|one| &mut one.at));
    }
    times.into_iter().for_each(|time| *time += lag);
    lane.link();
}
