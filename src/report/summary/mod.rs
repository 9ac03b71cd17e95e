//! The report as text for people. Its length is bounded, however many lanes failed.

mod artifacts;
mod failures;
mod first;
mod lanes;
mod processes;
mod reruns;
mod section;
mod sweeps;
mod waves;

use std::fmt::{self, Display, Formatter};

use self::failures::{all_failures, describe_group, groups, known, with_children};
use self::first::{abridged, evidence};
use self::lanes::{leftovers, outages, skipped, unfinished};
use self::section::{LINES, long_section, section};
use crate::report::comparison::Comparison;
use crate::report::failure::Failure;
use crate::report::groups::FailureGroup;
use crate::report::lane::LaneReport;
use crate::report::role::Role;
use crate::report::run::Report;
use crate::report::status::{Status, Verdict};
use crate::text::{Block, Brief, Count, Number, Plain, Time, bounded};

impl Report {
    /// Panics with the summary, unless the run passed.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "{self}");
    }

    /// `Ok` if the run passed, for the `?` of a test or of `main`.
    ///
    /// # Errors
    ///
    /// Otherwise the error holds this report, and prints as its summary.
    pub fn into_result(self) -> Result<(), RunFailed> {
        if self.passed() { Ok(()) } else { Err(RunFailed(Box::new(self))) }
    }

    /// The first line of the summary: verdict, name, time and the lanes by status.
    pub(crate) fn headline(&self) -> impl Display {
        fmt::from_fn(|f| {
            let verdict = self.verdict.to_string().to_uppercase();
            let what = if self.is_rehearsal() { "rehearsal of " } else { "" };
            write!(f, "{verdict}: {what}'{}'", Plain(self.name()))?;
            if let Some((index, of)) = self.shard() {
                write!(f, ", shard {index} of {of},")?;
            }
            if let Some(process) = self.process_name() {
                write!(f, ", in process '{}',", Plain(process))?;
            }
            write!(f, " after {}. {}", Time(self.duration()), Count(self.lanes.len(), "lane"))?;
            if let children @ 1.. = self.lanes.len() - self.top_lanes().count() {
                write!(f, ", counting {}", Count(children, "child lane"))?;
            }
            let counts = Status::ALL.map(|status| (self.count(status), status));
            let mut gap = ": ";
            for (count, status) in counts.into_iter().filter(|(count, _)| *count > 0) {
                write!(f, "{gap}{} {status}", Number(count))?;
                gap = ", ";
            }
            if self.setups.iter().any(|row| row.status == Status::Failed) {
                f.write_str(". The setup failed")?;
            }
            f.write_str(match self.failures.iter().all(|it| it.facts.in_process.is_some()) {
                _ if self.failures.is_empty() => ".",
                true => ". Another process failed.",
                false => ". The run itself failed.",
            })
        })
    }
}

/// A run that did not pass. Its `Display` and its `Debug` are both the report's summary.
#[derive(Clone, thiserror::Error)]
#[error("{0}")]
pub struct RunFailed(Box<Report>);

impl RunFailed {
    /// The run's report.
    pub fn report(&self) -> &Report {
        &self.0
    }

    /// Takes the run's report.
    pub fn into_report(self) -> Report {
        *self.0
    }
}

impl fmt::Debug for RunFailed {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.headline().fmt(f)?;
        if self.verdict == Verdict::Incomplete {
            f.write_str(
                "\nThe journal ends before the run did: it was killed, or is still going.",
            )?;
        }
        if let Some(cause) = self.stopped {
            write!(f, "\nStopped early: {cause}.")?;
        }
        // One process has only some of each wave.
        if self.process_name().is_none() {
            waves::describe(f, self)?;
        }
        if let Some(reason) = self.rerun_reason() {
            let reason = bounded(&Plain(reason), 300);
            write!(f, "\nLanes that had passed were not left out of the rerun: {reason}.")?;
        }
        if let Some(first) = self.failure() {
            write!(
                f,
                "\n\nFirst failure\n  {}",
                Block(&first.display_with(abridged).to_string(), 2)
            )?;
            if let Some(comparison) = Comparison::of(self, first) {
                write!(f, "\n    {comparison}")?;
            }
            let is_first = |failure: &Failure| std::ptr::eq(failure, first);
            if let Some(lane) = self.rows().find(|lane| lane.failure().is_some_and(is_first)) {
                evidence(f, lane, first)?;
            }
        }
        if self.primary_failures().nth(1).is_some() {
            all_failures(f, self)?;
        }
        let secondary = self.lane_failures(Role::Secondary).filter(|one| !one.facts.of_child);
        let later = FailureGroup::of(secondary).iter().map(describe_group).collect();
        // Steps that keep going are there to find many faults at once, so one lane's all fit.
        let finals = |lane: &LaneReport| lane.failures().filter(|one| one.is_final()).count();
        let most = self.rows().map(finals).max().unwrap_or(0).clamp(LINES, 12 * LINES);
        long_section(f, "Later failures in those lanes", later, most)?;
        let parents = self.lane_failures(Role::Secondary).filter(|one| one.facts.of_child);
        section(f, "Lanes that failed with their child lanes", with_children(parents))?;
        let retried = self.rows().flat_map(|lane| {
            // One that is like the lane's final failure has been told of already.
            let last = lane.failure().map(Failure::signature);
            let is_news =
                move |one: &Failure| last.as_ref().is_none_or(|last| *last != one.signature());
            lane.failures().filter(move |one| one.role() == Role::Retried && is_news(one))
        });
        groups(f, "Failed attempts that were due a retry", FailureGroup::of(retried))?;
        section(f, "Known failures", known(self))?;
        let hooks = self.lane_failures(Role::Hook);
        groups(f, "Snapshot hooks that did not finish", FailureGroup::of(hooks))?;

        section(f, "Unfinished", unfinished(self))?;
        section(
            f,
            "Cleanups that did not complete, so something may be left",
            leftovers(self, self.rows()),
        )?;
        sweeps::left_behind(f, self)?;
        let cause = if self.reruns.is_empty() { "retry" } else { "rerun" };
        section(f, &format!("Superseded by a {cause}"), reruns::superseded(self))?;
        section(f, "Warnings", warnings(self))?;
        section(f, "Skipped lanes", skipped(self))?;
        section(f, "Outages", outages(self))?;
        section(f, "Processes", processes::lines(self))
    }
}

fn warnings(report: &Report) -> Vec<String> {
    let left_out = report.rows().flat_map(LaneReport::snapshots).filter(|one| one.left_out).count();
    let left_out = (left_out > 0)
        .then(|| format!("{} left out, past max_snapshots", Count(left_out, "snapshot")));
    let others = report.warnings().map(|warning| Brief(warning, 2000).to_string());
    left_out.into_iter().chain(others).collect()
}
