//! `--repeat` and `--until-failure`: running a test again and again, and summing up its failures.

use std::collections::{HashSet, VecDeque};

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::{self, ThreadId};

use serde::{Deserialize, Serialize};

use super::command::TestCommand;
use super::execute::TestEnd;
use super::folder::TestFolder;
use super::settings::EnvSettings;
use super::signals::SignalCount;
use crate::analysis::FailureGroup;
use crate::analysis::differences::Timings;
use crate::guard::lock;
use crate::hash;
use crate::report::{Report, Role, StopCause};
use crate::text::{Block, Count, Number, Plain};
use crate::variables::{REPEAT, SEED, UNTIL_FAILURE};

/// How many different failures a summary tells of.
const SHOWN: usize = 20;

/// One of the runs of a test that is repeated.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Repetition {
    /// From 1.
    pub(super) number: u32,
    pub(super) seed: u64,
}

pub(super) struct Repeater {
    most: u32,
    stops_at_failure: bool,
    first_seed: u64,
    has_failed: AtomicBool,
    /// How many runs may go on at once.
    width: usize,
    /// The tests that are running, and then those that wait. So one that never fails starves no other.
    queue: Mutex<VecDeque<ThreadId>>,
    moved: Condvar,
}

/// What the runs of one test have come to.
#[derive(Default)]
struct RunCounts {
    runs: usize,
    failed: usize,
    kept_pass: Option<PathBuf>,
    failures: Vec<RepeatedFailure>,
    timings: Timings,
}

/// Failures that are alike, as the first run that had one tells of it.
struct RepeatedFailure {
    fingerprint: u64,
    is_retried: bool,
    runs: usize,
    text: String,
    /// Its plan and step, if it is a step's.
    step: Option<(String, String)>,
    folder: PathBuf,
    seed: u64,
}

impl Repeater {
    /// `None` unless tests are to be repeated.
    pub(super) fn new(settings: &EnvSettings, width: usize) -> Option<Self> {
        (settings.repeats() && settings.problems.is_empty()).then(|| Self {
            most: settings.repeat.unwrap_or(u32::MAX),
            stops_at_failure: settings.until_failure,
            first_seed: settings.seed.unwrap_or_else(hash::random_seed),
            has_failed: false.into(),
            width,
            queue: Mutex::default(),
            moved: Condvar::new(),
        })
    }

    /// Calls `run` for each repetition of a test, and gives the summary of all.
    pub(super) fn repeat(
        &self,
        command: &TestCommand<'_>,
        signals: &SignalCount,
        mut run: impl FnMut(Repetition) -> (TestEnd, TestFolder),
    ) -> TestEnd {
        let (mut counts, mut first_failed, mut name) = (RunCounts::default(), None, String::new());
        for number in 1..=self.most {
            let _turn = self.take_turn();
            if number > 1
                && (signals.get() > 0 || (self.stops_at_failure && self.has_failed.load(SeqCst)))
            {
                break;
            }
            let seed = hash::stable(self.first_seed, &[&number.to_string()]) >> 32;
            let seed = if number == 1 { self.first_seed } else { seed };
            let (end, place) = run(Repetition { number, seed });
            match end.unselected {
                Some(_) if number == 1 => return end,
                Some(_) => continue,
                None => {}
            }
            let report = Report::load(&place.folder).ok();

            // Nothing has run, and the next time would be the same.
            let is_refused =
                |it: &Report| number == 1 && it.stop_cause() == Some(StopCause::Refused);
            let Some(report) = report.filter(|it| !is_refused(it)) else {
                first_failed = first_failed.or(Some(end));
                break;
            };
            // One that was only interrupted is neither a pass nor a failure.
            if end.outcome.is_ok()
                || signals.get() == 0
                || report.rows().any(|it| it.failure().is_some())
            {
                counts.add(&report, &end, &place, seed);
            }
            name = place.run;
            self.has_failed.fetch_or(end.outcome.is_err(), SeqCst);
            first_failed = first_failed.or(end.outcome.is_err().then_some(end));
        }

        let summary = counts.summary(&name, signals.get() > 0, command);
        match first_failed {
            Some(end) if name.is_empty() => end,

            Some(TestEnd { outcome: Ok(first) | Err(first), output, .. }) => {
                TestEnd { output, ..Err(format!("{first}\n\n{summary}")).into() }
            }
            None if signals.get() > 0 => Err(summary).into(),
            None => Ok(summary).into(),
        }
    }

    fn take_turn(&self) -> RepeatTurn<'_> {
        let (mut queue, this) = (lock(&self.queue), thread::current().id());
        queue.push_back(this);
        let must_wait =
            |queue: &mut VecDeque<_>| !queue.iter().take(self.width).any(|it| *it == this);
        drop(self.moved.wait_while(queue, must_wait).unwrap_or_else(PoisonError::into_inner));
        RepeatTurn(self)
    }
}

struct RepeatTurn<'a>(&'a Repeater);

impl Drop for RepeatTurn<'_> {
    fn drop(&mut self) {
        lock(&self.0.queue).retain(|it| *it != thread::current().id());
        self.0.moved.notify_all();
    }
}

impl RunCounts {
    /// Counts a run, and deletes its reports if it is only one more pass.
    fn add(&mut self, report: &Report, end: &TestEnd, place: &TestFolder, seed: u64) {
        (self.runs, self.failed) = (self.runs + 1, self.failed + usize::from(end.outcome.is_err()));
        self.timings.add(report);
        let retried =
            FailureGroup::of(report.lane_failures(Role::Retried).filter(|_| report.passed()));
        let groups = [report.failure_groups(), retried];
        for group in groups.iter().flatten() {
            let (fingerprint, is_retried) = (group.first().fingerprint(), report.passed());
            let is_alike = |it: &&mut RepeatedFailure| {
                (it.fingerprint, it.is_retried) == (fingerprint, is_retried)
            };
            match self.failures.iter_mut().find(is_alike) {
                Some(known) => known.runs += 1,
                None => {
                    let (text, folder) = (group.to_string(), place.folder.clone());
                    self.failures.push(RepeatedFailure {
                        fingerprint,
                        is_retried,
                        runs: 1,
                        text,
                        step: group
                            .first()
                            .step_of_plan()
                            .map(|(plan, step)| (plan.into(), step.into())),
                        folder,
                        seed,
                    });
                }
            }
        }
        if end.outcome.is_ok() && groups.iter().all(Vec::is_empty) {
            match self.kept_pass {
                Some(_) => place.discard(),
                None => self.kept_pass = Some(place.folder.clone()),
            }
        }
    }

    fn summary(mut self, run: &str, was_interrupted: bool, command: &TestCommand<'_>) -> String {
        let (run, runs) = (Plain(run), Count(self.runs, "run"));
        let mut text = match self.failed {
            0 if was_interrupted => {
                format!("CANCELLED: '{run}' passed in {runs} before it was interrupted.")
            }
            0 => format!("PASSED: '{run}' passed in {} of {runs}.", Number(self.runs)),
            failed => {
                format!("FAILED: '{run}' passed in {} of {runs}.", Number(self.runs - failed))
            }
        };
        self.failures.sort_by_key(|it| (it.is_retried, std::cmp::Reverse(it.runs)));
        let steps: HashSet<_> =
            self.failures.iter().take(SHOWN).filter_map(|it| it.step.as_ref()).collect();
        let mut told = HashSet::new();
        for failure in self.failures.iter().take(SHOWN) {
            let verb = if failure.is_retried { "was retried" } else { "failed" };
            let again =
                command.with(&[REPEAT, UNTIL_FAILURE, SEED], &format!("--seed {}", failure.seed));
            let shared = failure.step.as_ref().filter(|it| told.insert(*it));
            let shared = shared
                .and_then(|(plan, step)| self.timings.shared_by_failures(plan, step, steps.len()));
            let shared = shared.map(|it| format!("\n{it}")).unwrap_or_default();
            let lines = format!(
                "{verb} in {} of {runs}: {}{shared}\nthe first is in {}\nto try its seed again, run: {again}",
                Number(failure.runs),
                failure.text,
                failure.folder.display(),
            );
            text += &format!("\n  {}", Block(&lines, 4).to_string().trim_start());
        }
        if let Some(others @ 1..) = self.failures.len().checked_sub(SHOWN) {
            text += &format!("\n  and {}", Count(others, "other failure"));
        }
        text + &self
            .kept_pass
            .map(|it| format!("\nOne pass is in {}", it.display()))
            .unwrap_or_default()
    }
}
