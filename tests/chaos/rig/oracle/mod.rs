//! Random runs, shards and reruns with planted faults. Whoever plants a fault knows the truth, so
//! this holds each report's `passed()` against what the planted code did, and reads nothing else.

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
