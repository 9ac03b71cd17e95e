//! Random scenarios, a runner that traces what their code sees, and a checker of that trace.
//!
//! The fuzz targets compile this module too, so it names nothing else in the test binary.

#[macro_use]
mod check;
mod dice;
mod generate;
pub mod oracle;
mod play;
pub mod resumes;
mod run;
mod scenario;
pub mod suite;
mod trace;

use std::sync::Arc;

pub use generate::BYTES;
pub use run::{Clock, run};
pub use scenario::Scenario;

/// Runs a scenario and checks it. The error tells the broken promise, the trace and the report.
pub fn verify(mut scenario: Scenario, clock: Clock<'_>) -> Result<(), String> {
    if clock.is_paused() {
        scenario.leave_hangs_to_the_default();
    }
    let scenario = Arc::new(scenario);
    let record = run(&scenario, clock);
    check::check(&scenario, &record)
        .map_err(|violation| format!("{violation}\n\n{}\n{}", record.trace, record.outcome()))
}
