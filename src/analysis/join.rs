//! What every joining of reports needs: its error, and putting them on one clock.

use jiff::Timestamp;

use crate::report::{Header, LaneReport, Nanos, Report, Status, Verdict, rename_setup};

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
    /// The reports are not a run and a rerun of it.
    #[error("the reports are not a run and its rerun: {reason}")]
    #[non_exhaustive]
    NotARerun {
        /// How they differ.
        reason: String,
    },
}

impl Report {
    /// A report with `header` and all that `parts` have, which passes if each of them did. A part
    /// is the report of one shard or process.
    pub(super) fn concatenate(header: Header, parts: Vec<Report>) -> Self {
        let mut merged = Report::new(header);
        merged.verdict = Verdict::Passed;
        merged.header.rehearsal = parts.iter().any(Report::is_rehearsal);
        let earliest = parts.iter().map(|part| part.header.started).min();
        merged.header.started = earliest.unwrap_or(merged.header.started);
        merged.header.selection.unanswered.clear();
        // A part with no lanes leaves its setup and monitors to the others, and there may be none.
        let are_all_idle = parts.iter().all(Report::passed_over_its_setup);
        for mut part in parts {
            let mut open = if are_all_idle {
                part.header.selection.unanswered.clone()
            } else {
                part.still_unanswered()
            };
            merged.header.selection.unanswered.append(&mut open);
            merged
                .header
                .selection
                .add_child_failures(part.header.selection.child_failures.clone());
            part.count_from(merged.header.started);
            merged.add_output_of(&part, part.part_name().as_deref());
            // Every part runs the setup and every monitor, and their rows must be told apart.
            if let Some(suffix) = part.part_name().map(|name| format!(" ({name})")) {
                for monitor in &mut part.monitors {
                    monitor.id.name = format!("{}{suffix}", monitor.id.name).into();
                }
                for setup in part.setups.chunk_by_mut(|_, next| next.parent.is_some()) {
                    rename_setup(setup, &suffix);
                }
            }
            merged.verdict = merged.verdict.or_worse(part.verdict);
            merged.duration = merged.duration.max(part.duration);
            // A failure shows anyway, so any other cause says more.
            let rank = |report: &Report| report.stopped.map(|cause| !cause.is_failure());
            let has_taken_part = part.process_name().is_none()
                || !part.processes().is_empty()
                || merged.processes().is_empty();
            if has_taken_part && rank(&part) > rank(&merged) {
                (merged.stopped, merged.stopped_at) = (part.stopped, part.stopped_at);
            }
            merged.header.plans.add(part.header.plans.outlines());
            if has_taken_part {
                let (all, its) = (&mut merged.header.selection, part.header.selection);
                all.offered = all.offered.max(its.offered);
                all.filtered |= its.filtered;
                all.rerun |= its.rerun;
                all.resumed |= its.resumed;
                all.has_earlier_pass |= its.has_earlier_pass;
                all.rerun_reason = all.rerun_reason.take().or(its.rerun_reason);
            }
            merged.leftovers.append(&mut part.leftovers);
            merged.reruns.append(&mut part.reruns);
            merged.superseded.append(&mut part.superseded);
            merged.superseded_failures.append(&mut part.superseded_failures);
            merged.failures.append(&mut part.failures);
            merged.warnings.append(&mut part.warnings);
            merged.monitors.append(&mut part.monitors);
            merged.setups.append(&mut part.setups);
            merged.lanes.append(&mut part.lanes);
        }
        merged
    }

    /// Adds what a part or a rerun printed, unless it passed, under a line with its `name`.
    pub(super) fn add_output_of(&mut self, part: &Report, name: Option<&str>) {
        if !part.passed() && !part.output.is_empty() {
            self.output.extend(name.map(|name| format!("[{name}]\n")));
            self.output += part.output.trim_end_matches('\n');
            self.output.push('\n');
        }
    }

    /// Makes every time in the report count from `origin`, which is no later than its start.
    pub(super) fn count_from(&mut self, origin: Timestamp) {
        let lag = Nanos::from(self.header.started.duration_since(origin).unsigned_abs());
        self.tries_mut().for_each(|lane| delay(lane, lag));
        for failure in self.failures.iter_mut().chain(&mut self.superseded_failures) {
            failure.facts_mut().at += lag;
        }
        self.duration += lag;
        self.stopped_at = self.stopped_at.map(|at| at + lag);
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
