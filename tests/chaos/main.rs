//! Random plans under random faults, held against what laneway promises. See `docs/testing.md`.

mod findings;
mod rig;

use std::fmt::Debug;
use std::{env, thread};

use proptest::collection::vec;
use proptest::prelude::{Strategy, TestCaseError, any};
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};
use rig::oracle::{self, Campaign};
use rig::resumes::{self, Series};
use rig::suite::{self, Suite};
use rig::{Clock, Scenario};
use tokio::runtime::Builder;

#[test]
fn promises_hold_on_the_paused_clock() {
    on_the_paused_clock(LANES);
}

#[test]
fn promises_hold_on_real_threads() {
    on_real_threads(LANES);
}

#[test]
fn suites_keep_their_promises_on_the_paused_clock() {
    on_the_paused_clock(SUITES);
}

#[test]
fn suites_keep_their_promises_on_real_threads() {
    on_real_threads(SUITES);
}

#[test]
fn the_oracle_agrees_on_the_paused_clock() {
    on_the_paused_clock(CAMPAIGNS);
}

#[test]
fn the_oracle_agrees_on_real_threads() {
    on_real_threads(CAMPAIGNS);
}

#[test]
fn stopped_runs_resume_on_the_paused_clock() {
    // Each waits for the disk.
    explore(SERIES, Clock::Paused, setting("CHAOS_CASES", 500), setting("CHAOS_SEED", 1));
}

#[test]
fn the_oracle_agrees_with_resumes_on_the_paused_clock() {
    explore(RESUMED, Clock::Paused, setting("CHAOS_CASES", 500), setting("CHAOS_SEED", 1));
}

/// How many bytes make a scenario, how they do, and what checks it.
type Generator<S> = (usize, fn(&[u8]) -> S, fn(S, Clock<'_>) -> Result<(), String>);

const LANES: Generator<Scenario> = (rig::BYTES, Scenario::from_bytes, rig::verify);
const SUITES: Generator<Suite> = (suite::BYTES, Suite::from_bytes, suite::verify);
const CAMPAIGNS: Generator<Campaign> = (oracle::BYTES, Campaign::from_bytes, oracle::verify);
const RESUMED: Generator<Campaign> = (oracle::BYTES, Campaign::resumed, oracle::verify);
const SERIES: Generator<Series> = (resumes::BYTES, Series::from_bytes, resumes::verify);

fn on_the_paused_clock<S: Debug>(generator: Generator<S>) {
    explore(generator, Clock::Paused, setting("CHAOS_CASES", 2000), setting("CHAOS_SEED", 1));
}

fn on_real_threads<S: Debug>(generator: Generator<S>) {
    // A scenario mostly sleeps, so several share the workers, which also stirs their schedule.
    const AT_ONCE: u64 = 16;
    let runtime = Builder::new_multi_thread().worker_threads(4).enable_time().build().unwrap();
    let (cases, seed) = (setting("CHAOS_CASES", 500), setting("CHAOS_SEED", 1));
    thread::scope(|scope| {
        for share in 0..AT_ONCE {
            let seed = seed.wrapping_mul(AT_ONCE).wrapping_add(share);
            let clock = Clock::Real(&runtime);
            scope.spawn(move || explore(generator, clock, cases.div_ceil(AT_ONCE), seed));
        }
    });
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| {
        text.parse().unwrap_or_else(|error| panic!("{name} is {text:?}: {error}"))
    })
}

fn explore<S: Debug>(
    (bytes, generate, verify): Generator<S>,
    clock: Clock<'_>,
    cases: u64,
    seed: u64,
) {
    let config = Config {
        cases: cases.try_into().expect("too many cases"),
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        // A race seldom repeats, so there is little to be had from shrinking one.
        max_shrink_iters: if matches!(clock, Clock::Paused) { 4000 } else { 0 },
        ..Config::default()
    };
    let scenarios = vec(any::<u8>(), bytes).prop_map(|bytes| generate(&bytes));
    let verify = |scenario| verify(scenario, clock).map_err(TestCaseError::fail);
    match TestRunner::new(config).run(&scenarios, verify) {
        Ok(()) => {}
        Err(TestError::Fail(reason, scenario)) => panic!("{reason}\n{scenario:?}"),
        Err(error) => panic!("{error}"),
    }
}
