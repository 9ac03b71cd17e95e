//! One failure, set against its lane's record, and the level of risk that follows.

use std::fmt;
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::report::{Failure, LaneId, Origin, Role};

/// How likely it is that a failure comes from the change under test. Greater is worse.
///
/// The levels and their thresholds are those of OpenShift's Sippy. As there, a run in which the lane
/// needed a retry is no pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Level {
    /// Nothing failed.
    None,
    /// The lane passed less than 80% of its earlier runs.
    Low,
    /// There is no history to go by.
    Unknown,
    /// The lane passed at least 80% of its earlier runs.
    Medium,
    /// The lane passed at least 98% of its earlier runs, or more than 20 lanes failed.
    High,
    /// Too little ran to tell: under 75% of the usual lanes, or the run was cut short. It ranks
    /// highest, so that no threshold lets such a run through.
    Incomplete,
}

impl Level {
    /// The level of a failed lane with that record.
    pub(super) fn of_record(passes: usize, runs: usize) -> Self {
        match (100 * passes).checked_div(runs) {
            None => Self::Unknown,
            Some(98..) => Self::High,
            Some(80..) => Self::Medium,
            Some(_) => Self::Low,
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Low => "low",
            Self::Unknown => "unknown",
            Self::Medium => "medium",
            Self::High => "high",
            Self::Incomplete => "incomplete",
        })
    }
}

/// A failed lane or monitor, or a failure of the run itself, with what history says of it.
///
/// A cleanup's failure, or a secondary one, that its lane has never had is not excused by the
/// lane's other failures. It is rated as a check of its own, which passed in each of the lane's runs.
#[derive(Clone, Debug)]
pub struct Rating {
    pub(super) failure: Failure,
    pub(super) record: Record,
    pub(super) times_seen_in_lane: usize,
    pub(super) sightings: Sightings,
}

/// How a lane's earlier runs went.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Record {
    pub(super) runs: usize,
    pub(super) passes: usize,
    pub(super) flaky: usize,
}

/// The earlier runs of any lane that had a like failure.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sightings {
    pub(super) count: usize,
    pub(super) latest: Option<Timestamp>,
}

impl Rating {
    /// The failure, which also tells the lane. It is the primary one, or a new secondary one.
    pub fn failure(&self) -> &Failure {
        &self.failure
    }

    pub(super) fn is_new_damage(&self) -> bool {
        let failure = &self.failure;
        self.times_seen_in_lane == 0
            && (failure.role() == Role::Secondary || failure.origin() == Origin::Cleanup)
    }

    /// The passes that count toward the rate.
    pub(super) fn clean_passes(&self) -> usize {
        self.passes() - self.flaky_passes()
    }

    /// The level that follows from the [`pass_rate`](Self::pass_rate).
    pub fn level(&self) -> Level {
        Level::of_record(self.clean_passes(), self.runs())
    }

    /// How often the lane passed or failed before. Runs that skipped or cancelled it do not count.
    pub fn runs(&self) -> usize {
        self.record.runs
    }

    /// How many of those runs it passed, flaky or not.
    pub fn passes(&self) -> usize {
        self.record.passes
    }

    /// How many of those passes took a retry.
    pub fn flaky_passes(&self) -> usize {
        self.record.flaky
    }

    /// The share of its runs that it passed without a retry, from 0 to 1, or `None` without any.
    pub fn pass_rate(&self) -> Option<f64> {
        (self.runs() > 0).then(|| self.clean_passes() as f64 / self.runs() as f64)
    }

    /// The lower end of the pass rate's 95% Wilson score interval, which shows how little a short
    /// history proves: 2 passes in 2 runs give 0.34.
    pub fn lower_bound(&self) -> Option<f64> {
        const Z: f64 = 1.959_964;
        let (rate, runs) = (self.pass_rate()?, self.runs() as f64);
        let centre = rate + Z * Z / (2.0 * runs);
        let margin = Z * (rate * (1.0 - rate) / runs + Z * Z / (4.0 * runs * runs)).sqrt();
        // Rounding would leave a lane that never passed a hair off zero.
        Some(if self.clean_passes() == 0 { 0.0 } else { (centre - margin) / (1.0 + Z * Z / runs) })
    }

    /// In how many earlier runs of any lane a like failure happened, even if a retry cured it.
    ///
    /// Failures are alike as in a [`FailureGroup`](crate::FailureGroup).
    pub fn times_seen(&self) -> usize {
        self.sightings.count
    }

    /// How many of those were runs of this same lane.
    pub fn times_seen_in_lane(&self) -> usize {
        self.times_seen_in_lane
    }

    /// When the latest of those began.
    pub fn last_seen(&self) -> Option<SystemTime> {
        self.sightings.latest?.try_into().ok()
    }
}

impl Serialize for Rating {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Fields<'a> {
            level: Level,
            plan: Option<&'a str>,
            lane: Option<&'a str>,
            runs: usize,
            passes: usize,
            flaky_passes: usize,
            pass_rate: Option<f64>,
            lower_bound: Option<f64>,
            times_seen: usize,
            times_seen_in_lane: usize,
            last_seen: Option<Timestamp>,
            failure: &'a Failure,
        }

        let fields = Fields {
            level: self.level(),
            plan: self.failure.lane().map(LaneId::plan),
            lane: self.failure.lane().map(LaneId::name),
            runs: self.runs(),
            passes: self.passes(),
            flaky_passes: self.flaky_passes(),
            pass_rate: self.pass_rate(),
            lower_bound: self.lower_bound(),
            times_seen: self.times_seen(),
            times_seen_in_lane: self.times_seen_in_lane(),
            last_seen: self.sightings.latest,
            failure: &self.failure,
        };
        fields.serialize(serializer)
    }
}
