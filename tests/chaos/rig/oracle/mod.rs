//! Random runs, shards, reruns and resumes with planted faults. Whoever plants a fault knows the truth, so
//! this holds each report's `passed()` against what the planted code did, and reads nothing else.
//!
//! | The trace shows | The report |
//! |---|---|
//! | a fault that is neither a hook's nor known, and whose step never afterwards passed or met its known failure | must not pass |
//! | a fault of a monitor, task or cleanup, and no later try that ran its step and passed to its end | must not pass |
//! | a task that was dropped in a wait, in a run with no fault, skip or cancellation | must not pass |
//! | an empty list of lanes, or no step of a lane that passed or met a known failure | must not pass without `allow_empty` |
//! | something tested, no cancellation, and no fault but those that a retry, a rerun or a resume cured | must pass |
//!
//! A later pass of an ancestor's step also answers for a child's fault, if its children tested something and neither
//! that very step nor that child's setup skipped. A task that is dropped in a wait answers nothing. A shard need not test anything until it is merged.
//! Once a resume has started every lane afresh, one that is not listed counts as gone. Where the trace leaves the truth open, either verdict is accepted.
//!
//! In a trace, `round 1 Lane(0) s2 Lane(1) s0 [2.3]` is step `s0` of child 1 of step `s2` of lane 0, in the first rerun.

mod judge;
mod play;
mod spec;
mod trace;

pub use spec::{BYTES, Campaign};

use super::run::Clock;

/// Plays a campaign and judges each of its reports. The error tells the wrong one, and the trace.
pub fn verify(campaign: Campaign, clock: Clock<'_>) -> Result<(), String> {
    let (calls, claims) = clock.block_on(play::drive(&campaign))?;
    claims.iter().try_for_each(|claim| {
        judge::judge(&campaign, &calls, claim, clock.is_paused()).map_err(|wrong| {
            let trace: Vec<_> = calls.iter().map(ToString::to_string).collect();
            format!("{wrong}\n{claim:?}\n\n{}\n", trace.join("\n"))
        })
    })
}
