//! What the contents of a report allow its verdict to be.

use super::failure::{Failure, FailureKind};
use super::lane::LaneReport;
use super::run::Report;
use super::status::{Status, StopCause, Verdict};
use crate::text::{Count, Number, Plain};

impl Verdict {
    pub(crate) fn or_worse(self, other: Self) -> Self {
        std::cmp::max_by_key(self, other, |verdict| match verdict {
            Self::Passed => 0,
            Self::Cancelled => 1,
            Self::Unknown => 2,
            Self::Failed => 3,
            Self::Incomplete => 4,
        })
    }
}

impl LaneReport {
    /// Whether it succeeded only by being skipped.
    pub(crate) fn checked_nothing(&self) -> bool {
        self.status.is_success()
            && (self.skip_reason().is_some()
                || self.steps().all(|step| step.status() == Status::Skipped))
    }

    /// The best verdict that a run with this lane can have.
    pub(crate) fn verdict(&self) -> Verdict {
        let has_failed =
            self.failure().is_some() || self.steps.iter().any(|step| step.status == Status::Failed);
        match self.status {
            Status::Failed => Verdict::Failed,
            Status::Cancelled | Status::NotRun if self.failure().is_none() => Verdict::Cancelled,
            _ if has_failed => Verdict::Failed,
            Status::Passed | Status::Flaky | Status::Skipped => Verdict::Passed,
            _ => Verdict::Unknown,
        }
    }
}

impl Report {
    /// The verdict that follows from its rows and its own failures.
    pub(super) fn verdict_of_contents(&self) -> Verdict {
        let own = if self.failures.is_empty() { Verdict::Passed } else { Verdict::Failed };
        self.rows().map(LaneReport::verdict).fold(own, Verdict::or_worse)
    }

    /// How many lanes a whole run should have, if it has fewer.
    pub(super) fn is_short_of(&self) -> Option<usize> {
        let selection = &self.header.selection;
        selection
            .expected()
            .filter(|&all| self.part_name().is_none() && self.top_lanes().count() < all)
    }

    /// Takes back a stored pass that the rest of the report contradicts.
    pub(crate) fn check_stored_pass(&mut self) {
        if !self.passed() {
            return;
        }
        self.verdict = self.verdict_of_contents();
        let why = if let Some(row) = self.rows().find(|row| row.verdict() != Verdict::Passed) {
            format!("{} did not pass", row.id)
        } else if !self.failures.is_empty() {
            "the run itself failed".to_owned()
        } else if let Some(all) = self.is_short_of() {
            self.verdict = Verdict::Unknown;
            format!(
                "it lists only {} of its {}",
                Number(self.top_lanes().count()),
                Count(all, "lane")
            )
        } else {
            return;
        };
        self.warnings.push(format!("the report was stored as passed, but {why}"));
    }

    /// What went wrong that running only the lanes that did not pass would leave unsettled.
    pub(crate) fn trouble_outside_lanes(&self) -> Option<String> {
        let is_down = |monitor: &&LaneReport| {
            matches!(monitor.verdict(), Verdict::Failed | Verdict::Unknown)
                || (!self.passed() && monitor.outages().iter().any(|one| !one.recovered()))
        };
        Some(if self.verdict == Verdict::Incomplete {
            "the earlier run did not reach its end".to_owned()
        } else if self.setups.iter().any(|row| is_down(&row)) {
            "the setup of the earlier run did not pass".to_owned()
        } else if let Some(monitor) = self.monitors.iter().find(is_down) {
            format!("monitor '{}' of the earlier run did not pass", Plain(monitor.id.name()))
        } else if !self.failures.iter().all(|failure| self.is_about_unstarted_lanes(failure)) {
            "the earlier run had a failure outside its lanes".to_owned()
        } else if self.is_verdict_unexplained() {
            "the earlier run did not pass, and its lanes do not say why".to_owned()
        } else {
            return None;
        })
    }

    /// Whether a setup ran, and skipped the lanes.
    pub(crate) fn is_skipped_by_setup(&self) -> bool {
        self.setups
            .iter()
            .any(|row| row.is_setup() && row.attempts > 0 && row.skip_reason().is_some())
    }

    /// The run's timeout stands only for the lanes that it kept from starting.
    pub(super) fn is_about_unstarted_lanes(&self, failure: &Failure) -> bool {
        failure.kind() == FailureKind::Timeout
            && self.stopped == Some(StopCause::Timeout)
            && self.lanes.iter().any(|lane| lane.status == Status::NotRun)
    }

    /// Whether the verdict is worse than its lanes and its own failures account for.
    pub(super) fn is_verdict_unexplained(&self) -> bool {
        let has = |verdict| self.lanes.iter().any(|lane| lane.verdict() == verdict);
        match self.verdict {
            Verdict::Passed => false,
            Verdict::Failed => self.failures.is_empty() && !has(Verdict::Failed),
            Verdict::Cancelled => !has(Verdict::Cancelled),
            Verdict::Incomplete | Verdict::Unknown => true,
        }
    }
}
