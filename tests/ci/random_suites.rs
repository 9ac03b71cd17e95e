//! Random series of commands on tests that share a setup. Any test may fail, crash or kill the server, and
//! a signal may come at any moment.
//!
//! No test passes with its fault, and none fails without a cause. A command starts the setup at most once,
//! and nothing removes it from under a test. In the end, nothing is left.

use std::time::{Duration, Instant};
use std::{fs, thread};

use fastrand::Rng;

use crate::shared_resumes::start_afresh;
use crate::shared_setups::TESTS_OF_FIXTURE;
use crate::support::{Job, number_or, until};

tests![a_shared_setup_keeps_its_promises_in_any_series_of_commands];

#[derive(Debug)]
struct Invocation {
    tests: Vec<&'static str>,
    threads: usize,
    /// A variable of the fixture, and what it applies to.
    fault: Option<(&'static str, &'static str)>,
    /// A signal, and the part of a usual run's time after which it comes.
    signal: Option<(&'static str, f64)>,
}

impl Invocation {
    fn random(random: &mut Rng) -> Self {
        let mut tests = TESTS_OF_FIXTURE.to_vec();
        random.shuffle(&mut tests);
        tests.truncate(random.usize(1..=3));
        let faults = ["BREAK", "BREAK", "ABORT", "KILL"].map(|it| (it, tests[0]));
        let faults = faults.into_iter().chain([("BREAK", "hub"), ("TROUBLE", "setup aborts")]);
        let fault = random.choice(faults.collect::<Vec<_>>()).filter(|_| random.u8(..3) > 0);
        let signal = random.choice(["INT", "KILL"]).filter(|_| random.u8(..3) == 0);
        let signal = signal.map(|it| (it, random.f64()));
        Self { tests, threads: random.usize(1..=3), fault, signal }
    }

    /// Runs it, and gives the tests that passed.
    fn run(&self, job: &Job, resumes: bool, usual: Duration) -> Vec<&'static str> {
        // A test that was stopped may have left it.
        let _ = fs::remove_file(job.path("floor"));
        let (threads, starts) = (self.threads.to_string(), job.traced("start"));
        let creations = job.traced(self.tests[0]);
        let mut args = [&["--exact", "--test-threads", &threads], &*self.tests].concat();
        args.extend(resumes.then_some("--resume"));
        let mut running = job.start("shared", &args, self.fault.as_slice());
        if let Some((signal, part)) = self.signal {
            thread::sleep(usual.mul_f64(part));
            running.signal_group(signal);
        }
        let ended = running.end();
        until("the keeper to end", || !has_harness(job));
        let said = format!("{}{}", ended.out, ended.err);
        let has_passed = |test: &&str| {
            let words = |line: &str| line.split_whitespace().eq(["test", test, "...", "ok"]);
            ended.out.lines().any(words)
        };
        let passed: Vec<_> = self.tests.iter().copied().filter(has_passed).collect();
        assert!(ended.code != Some(0) || passed == self.tests, "{said}");
        assert!(job.traced("start") <= starts + 1, "the setup ran twice:\n{said}");
        assert!(!said.contains("the hub is gone"), "{said}");
        if self.fault.is_none() && self.signal.is_none() && passed != self.tests {
            said.lines().for_each(|line| eprintln!("  | {line}"));
        }
        // A resume does not run again what has passed.
        let has_run = |step: &str, before: usize| job.traced(step) > before;
        match self.fault {
            Some((_, "hub" | "setup aborts")) => {
                assert!(passed.is_empty() || !has_run("start", starts), "{said}");
            }
            Some(("BREAK" | "ABORT", test)) if !resumes || has_run(test, creations) => {
                assert!(!passed.contains(&test), "{said}");
            }
            _ => {}
        }
        passed
    }
}

fn has_harness(job: &Job) -> bool {
    let is_harness = |process: &std::path::PathBuf| {
        fs::read_link(process.join("exe")).ok() == std::env::current_exe().ok()
    };
    job.processes().iter().any(is_harness)
}

/// `SERIES` sets how many there are, and `SEED` what they do.
fn a_shared_setup_keeps_its_promises_in_any_series_of_commands() {
    let clean =
        Invocation { tests: TESTS_OF_FIXTURE.to_vec(), threads: 3, fault: None, signal: None };
    let (start, job) = (Instant::now(), Job::new());
    assert_eq!(clean.run(&job, false, Duration::ZERO), TESTS_OF_FIXTURE);
    let usual = start.elapsed();
    let first = number_or("SEED", 1);
    for seed in first..first + number_or("SERIES", 6) {
        let (job, random) = (Job::new(), &mut Rng::with_seed(seed));
        let (resumes, mut has_lost_server) = (random.bool(), false);
        for _ in 0..random.u8(1..=3) {
            let invocation = Invocation::random(random);
            eprintln!("SEED={seed}, resumes: {resumes}, {invocation:?}");
            let passed = invocation.run(&job, resumes, usual);
            let is_harmless =
                matches!(invocation.fault, None | Some(("BREAK" | "ABORT", "a" | "b" | "c")));
            has_lost_server |= resumes && matches!(invocation.fault, Some(("KILL", _)));
            if is_harmless && invocation.signal.is_none() && !has_lost_server {
                let is_broken = |test: &&str| invocation.fault.is_some_and(|it| it.1 == *test);
                let sound = invocation.tests.iter().filter(|it| !is_broken(it));
                assert!(sound.into_iter().all(|it| passed.contains(it)), "only {passed:?} passed");
            }
        }
        if has_lost_server {
            start_afresh(&job, &job.start("shared", &["--resume"], &[]).end());
        }
        assert_eq!(clean.run(&job, resumes, usual), TESTS_OF_FIXTURE);
        until("the server to end", || job.processes().is_empty());
        let left = ["hub", "a", "b", "c"].map(|it| job.path(it).exists());
        assert_eq!(left, [false; 4]);
    }
}
