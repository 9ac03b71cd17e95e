//! Running the tests under libtest-mimic, whatever becomes of standard output.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use libtest_mimic::{Arguments, Completion, Conclusion, FormatSetting, Trial};

use super::arguments::outline;
use super::execute::TestEnd;
use super::json::JsonEvents;
use super::listing::nothing_is_selected;
use super::stderr::say;
use super::test::Test;
use crate::guard::{self, lock};
use crate::report::Labels;
use crate::text::Block;

const NULL_DEVICE: &str = if cfg!(windows) { "NUL" } else { "/dev/null" };

type RunFn = Box<dyn Fn(Test) -> TestEnd + Send + Sync>;

struct TestRunner {
    /// Each is taken as it starts.
    tests: Mutex<Vec<Option<Test>>>,
    run: RunFn,
    fail_fast: bool,
    shows_output: bool,
    json: Option<JsonEvents>,
    has_failed: AtomicBool,
    /// For each test that has ended, its labels if no lane of it was selected.
    unselected: Mutex<Vec<Option<Labels>>>,
}

/// Whether all that was asked for was done, and passed.
pub(super) fn run_all(tests: Vec<Test>, arguments: Arguments, fail_fast: bool, run: RunFn) -> bool {
    let is_json = arguments.format == Some(FormatSetting::Json) && !arguments.list;
    let json = match is_json.then(|| JsonEvents::open(&arguments)).transpose() {
        Ok(json) => json,
        Err(error) => {
            say(&format!("error: the log file cannot be written: {error}"));
            return false;
        }
    };
    if let Some(json) = &json {
        let listed: Vec<_> =
            tests.iter().map(outline).filter(|it| !arguments.is_filtered_out(it)).collect();
        json.suite_started(listed.len());
        for test in listed.iter().filter(|test| arguments.is_ignored(test)) {
            json.test_started(test.name());
            json.test_ended(test.name(), "ignored", Instant::now(), "");
        }
    }
    let (tests, has_failed) = (Mutex::new(tests.into_iter().map(Some).collect()), false.into());
    let shows_output = arguments.show_output;
    let unselected = Mutex::default();
    let runner =
        Arc::new(TestRunner { tests, run, fail_fast, shows_output, json, has_failed, unselected });

    // libtest-mimic panics if it cannot print, as on a closed terminal. That is no test's fault,
    // so the rest run unseen. But a list or a log file that cannot be written is a failure.
    let may_go_unseen = is_json || (!arguments.list && arguments.logfile.is_none());
    let unseen = Arguments { logfile: Some(NULL_DEVICE.to_owned()), ..arguments.clone() };
    let seen = (!is_json).then(|| runner.run_rest(arguments)).flatten();
    let Some(conclusion) = seen.or_else(|| may_go_unseen.then(|| runner.run_rest(unseen))?) else {
        return false;
    };
    runner.json.iter().for_each(|json| json.suite_ended(&conclusion));
    let unselected = lock(&runner.unselected);
    if !unselected.is_empty() && unselected.iter().all(Option::is_some) {
        say(&format!("error: {}", nothing_is_selected(unselected.iter().flatten())));
        return false;
    }
    !runner.has_failed.load(SeqCst)
}

/// Prints the names of the tests, and says whether that could be done.
pub(super) fn list(arguments: Arguments, tests: Vec<Trial>) -> bool {
    guard::catch(|| libtest_mimic::run(&arguments, tests)).is_ok()
}

impl TestRunner {
    /// `None` unless libtest-mimic got to its end.
    fn run_rest(self: &Arc<Self>, arguments: Arguments) -> Option<Conclusion> {
        let trial = |(at, test): (usize, &Option<Test>)| {
            let (this, test) = (self.clone(), test.as_ref()?);
            let trial = Trial::ignorable_test(&test.name, move || Ok(this.run_one(at)?));
            Some(trial.with_ignored_flag(test.ignored))
        };
        let trials = lock(&self.tests).iter().enumerate().filter_map(trial).collect();
        // The caller's thread may be inside `#[tokio::main]`, where no other runtime can start.
        // Under a guard, its panic is not taken for a stray one of a test that is still running.
        let run = move || guard::catch(|| libtest_mimic::run(&arguments, trials)).ok();
        thread::spawn(run).join().ok().flatten()
    }

    /// The error is what is printed for its failure.
    fn run_one(&self, at: usize) -> Result<Completion, String> {
        let test = lock(&self.tests)[at].take().expect("a test has one trial at a time");
        let (name, started, json) = (test.name.clone(), Instant::now(), self.json.as_ref());
        json.inspect(|json| json.test_started(&name));
        if self.fail_fast && self.has_failed.load(SeqCst) {
            json.inspect(|json| json.test_ended(&name, "ignored", started, ""));
            return Ok(Completion::ignored_with("an earlier test failed"));
        }
        let end = guard::catch(|| (self.run)(test));
        let TestEnd { outcome, output, unselected } =
            end.unwrap_or_else(|panic| Err(format!("the test panicked: {panic:?}")).into());
        let is_unselected = unselected.is_some();
        lock(&self.unselected).push(unselected);
        if is_unselected {
            json.inspect(|json| json.test_ended(&name, "ignored", started, ""));
            return Ok(Completion::ignored_with("none of its lanes is selected"));
        }
        self.has_failed.fetch_or(outcome.is_err(), SeqCst);
        let output = match !output.is_empty() && (outcome.is_err() || self.shows_output) {
            true => format!("{}\n\n", Block(&output, 0)),
            false => String::new(),
        };
        match outcome {
            Ok(summary) => {
                match json {
                    Some(json) => json.test_ended(&name, "ok", started, &output),
                    None if output.is_empty() => {}
                    None => _ = write!(io::stdout(), "---- {name} stdout ----\n{output}"),
                }
                say(&summary);
                Ok(Completion::Completed)
            }
            Err(summary) => {
                let text = output + &summary;
                json.inspect(|json| json.test_ended(&name, "failed", started, &text));
                Err(text)
            }
        }
    }
}
