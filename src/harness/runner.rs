//! Running the tests under libtest-mimic, whatever becomes of standard output.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use libtest_mimic::{Arguments, Completion, Trial};

use super::test::Test;
use crate::guard::{self, lock};

const NULL_DEVICE: &str = if cfg!(windows) { "NUL" } else { "/dev/null" };

/// Runs one test. The error is what is printed for its failure.
type RunFn = Box<dyn Fn(Test) -> Result<(), String> + Send + Sync>;

pub(super) struct TestRunner {
    /// Each is taken as it starts.
    tests: Mutex<Vec<Option<Test>>>,
    run: RunFn,
    fail_fast: bool,
    has_failed: AtomicBool,
}

impl TestRunner {
    pub(super) fn new(tests: Vec<Test>, fail_fast: bool, run: RunFn) -> Arc<Self> {
        let tests = Mutex::new(tests.into_iter().map(Some).collect());
        Arc::new(Self { tests, run, fail_fast, has_failed: AtomicBool::new(false) })
    }

    /// Whether all that was asked for was done, and passed.
    pub(super) fn run_all(self: Arc<Self>, arguments: Arguments) -> bool {
        // libtest-mimic panics if it cannot print, as on a closed terminal. That is no test's fault,
        // so the rest run unseen. But a list or a log file that cannot be written is a failure.
        let may_go_unseen = !arguments.list && arguments.logfile.is_none();
        let unseen = Arguments { logfile: Some(NULL_DEVICE.to_owned()), ..arguments.clone() };
        let is_done = self.run_rest(arguments) || (may_go_unseen && self.run_rest(unseen));
        is_done && !self.has_failed.load(SeqCst)
    }

    /// Whether libtest-mimic got to its end.
    fn run_rest(self: &Arc<Self>, arguments: Arguments) -> bool {
        let trial = |(at, test): (usize, &Option<Test>)| {
            let (this, test) = (self.clone(), test.as_ref()?);
            let trial = Trial::ignorable_test(&test.name, move || Ok(this.run_one(at)?));
            Some(trial.with_ignored_flag(test.ignored))
        };
        let trials = lock(&self.tests).iter().enumerate().filter_map(trial).collect();
        // The caller's thread may be inside `#[tokio::main]`, where no other runtime can start.
        // Under a guard, its panic is not taken for a stray one of a test that is still running.
        let run = move || guard::catch(|| libtest_mimic::run(&arguments, trials)).is_ok();
        thread::spawn(run).join().unwrap_or(false)
    }

    fn run_one(&self, at: usize) -> Result<Completion, String> {
        let test = lock(&self.tests)[at].take().expect("a test has one trial at a time");
        if self.fail_fast && self.has_failed.load(SeqCst) {
            return Ok(Completion::ignored_with("an earlier test failed"));
        }
        let result = guard::catch(|| (self.run)(test));
        let result = result.unwrap_or_else(|panic| Err(format!("the test panicked: {panic:?}")));
        self.has_failed.fetch_or(result.is_err(), SeqCst);
        result.map(|()| Completion::Completed)
    }
}
