//! Random suites: setups, child lanes, soft and known failures, waves and removals. The rest of the
//! rig knows each moment within one lane, and this checks what must hold between lanes.

mod check;
mod play;
mod resource;
mod spec;
mod trace;

use std::sync::Arc;

pub use spec::{BYTES, Suite};

use super::run::Clock;

/// Runs a suite and checks it. The error tells the broken promise, the trace and the report.
pub fn verify(suite: Suite, clock: Clock<'_>) -> Result<(), String> {
    let suite = Arc::new(suite);
    let played = clock.block_on(play::drive(&suite, clock.is_paused()));
    check::check(&suite, &played).map_err(|violation| format!("{violation}\n\n{played}"))
}
