//! Holds a trace and its report against what laneway promises.
//!
//! The trace says what happened. The report is trusted only for what user code cannot see, such as
//! the instant of a timeout, and [`failures`] holds those claims against the scenario.

/// Returns a violation of the promise unless the condition holds.
macro_rules! require {
    ($holds:expr, $promise:literal, $($detail:tt)+) => {{
        let holds: bool = $holds;
        if !holds {
            return Err($crate::rig::check::Violation { promise: $promise, detail: format!($($detail)+) });
        }
    }};
}

mod answers;
mod cleanups;
mod ending;
mod failures;
mod locks;
mod order;
mod policy;
mod snapshots;
mod statuses;
pub mod stored;
mod tasks;
mod timing;
mod view;
mod waits;

use super::run::Record;
use super::scenario::Scenario;

#[derive(Debug, thiserror::Error)]
#[error("broken: {promise}\n  {detail}")]
pub struct Violation {
    pub promise: &'static str,
    pub detail: String,
}

pub type Checked = Result<(), Violation>;

pub fn check(scenario: &Scenario, record: &Record) -> Checked {
    ending::run_ends(record)?;
    let case = view::Case::new(scenario, record);
    ending::nothing_survives(&case)?;
    stored::check(record.folder.as_ref(), record.report.as_ref(), record.trace.times.len())?;
    if policy::is_refused(scenario) {
        return policy::nothing_starts(&case);
    }
    for lane in &case.lanes {
        failures::check(&case, lane)?;
        answers::check(lane)?;
        order::check(&case, lane)?;
        snapshots::check(&case, lane)?;
        cleanups::check(&case, lane)?;
        timing::check(&case, lane)?;
        statuses::check(&case, lane)?;
        tasks::check(lane)?;
    }
    waits::check(&case)?;
    locks::check(&case)?;
    policy::check(&case)
}
