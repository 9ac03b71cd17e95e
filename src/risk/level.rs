use std::fmt;

use serde::Serialize;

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
