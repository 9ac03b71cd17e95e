//! Runs the scenario, suite, campaign and series that the bytes describe, and checks them.
#![no_main]

#[expect(dead_code, unused_imports, reason = "only the paused clock is fuzzed")]
#[path = "../../tests/chaos/rig/mod.rs"]
mod rig;

use rig::oracle::{self, Campaign};
use rig::resumes::{self, Series};
use rig::suite::{self, Suite};
use rig::{Clock, Scenario};

// A scenario's own panics bypass the panic hook, so libFuzzer's hook sees only the engine's.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(violation) = rig::verify(Scenario::from_bytes(bytes), Clock::Paused) {
        panic!("{violation}\n{:?}", Scenario::from_bytes(bytes));
    }
    if let Err(violation) = suite::verify(Suite::from_bytes(bytes), Clock::Paused) {
        panic!("{violation}\n{:?}", Suite::from_bytes(bytes));
    }
    for campaign in [Campaign::from_bytes, Campaign::resumed] {
        if let Err(violation) = oracle::verify(campaign(bytes), Clock::Paused) {
            panic!("{violation}\n{:?}", campaign(bytes));
        }
    }
    if let Err(violation) = resumes::verify(Series::from_bytes(bytes), Clock::Paused) {
        panic!("{violation}\n{:?}", Series::from_bytes(bytes));
    }
});
