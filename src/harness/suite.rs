//! All that the harness's first process does around a test: the sweep before it, its worker, and what
//! follows if that ends early.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{io, process, thread};

use super::arguments::CommandLine;
use super::exclusive::TestKeys;
use super::execute::{self, SuiteContext, TestEnd, TestResult};
use super::folder::TestFolder;
use super::leftovers::EndedRuns;
use super::repeat::{Repeater, Repetition};
use super::root;

use super::command::TestCommand;
use super::shared_setups::Invocation;
use super::signals::{self, ABORT, ABORT_GRACE, CANCEL};
use super::stderr::{say, say_within};
use super::sweep::{self, SweepTask};
use super::test::Test;
use super::unfinished::UnfinishedTests;
#[cfg(unix)]
use super::{
    link::{Order, Task},
    unfinished::{EarlyEnd, last_lines},
    watcher::{Watching, WorkerEnd, Workers},
};
#[cfg(unix)]
use super::{shared_setups::KeeperOrder, signals::SignalCount};
use crate::analysis::digest::LeftBehind;
use crate::output::write_left_behind;
use crate::run::LaneListing;
use crate::store::LedgerContents;
use crate::text::{Block, displayed};

pub(super) struct Suite {
    context: SuiteContext,
    unfinished: Arc<UnfinishedTests>,
    #[cfg(unix)]
    workers: Arc<Workers>,
    /// Whether tests run in this process, and not in workers.
    is_alone: bool,
    #[cfg(unix)]
    hears_hangup: bool,
    #[cfg(unix)]
    echoes: bool,
    repeater: Option<Repeater>,
}

impl Suite {
    /// Starts to listen for signals. `tests` are the names of those that are to run.
    pub(super) fn start(
        mut context: SuiteContext,
        line: &CommandLine,
        tests: &[String],
        repeater: Option<Repeater>,
    ) -> io::Result<Self> {
        let (signals, hears_hangup) = (context.signals.clone(), signals::hears_hangup());
        #[cfg(unix)]
        let workers = Arc::<Workers>::default();
        #[cfg(unix)]
        let kill = {
            let (workers, signals) = (workers.clone(), signals.clone());
            signals::outlive_file_size_limit()?;
            for count in [CANCEL, ABORT] {
                let workers = workers.clone();
                signals.on(count, move || workers.tell(count))?;
            }
            if hears_hangup {
                signals::on_parent_death(move || {
                    if signals.raise_to(CANCEL) {
                        say(
                            "The process that started these tests has ended: taking snapshots and cleaning up.",
                        );
                    }
                })?;
            }
            move || workers.kill()
        };
        #[cfg(not(unix))]
        let kill = || ();
        let kill_at_once = Clone::clone(&kill);
        signals.listen(hears_hangup, move |count| respond(count, &kill_at_once))?;

        context.root = context.settings.report_dir.clone().unwrap_or_else(root::default_root);
        context.invocation = Invocation::new();
        let unfinished =
            Arc::new(UnfinishedTests::new(tests.iter().map(|it| context.place_of(it))));
        let stuck = unfinished.clone();
        signals.on(ABORT, move || {
            thread::sleep(ABORT_GRACE);
            stuck.write_and_exit(kill)
        })?;
        Ok(Self {
            context,
            unfinished,
            #[cfg(unix)]
            workers,
            is_alone: line.runs_in_process(),
            #[cfg(unix)]
            hears_hangup,
            #[cfg(unix)]
            echoes: line.echoes() && !line.lists(),
            repeater,
        })
    }

    pub(super) fn run(&self, test: Test) -> TestEnd {
        let (context, name, keys) = (&self.context, test.name.clone(), test.keys.clone());
        test.secrets.iter().for_each(|secret| _ = context.secrets.add(secret));
        let command = TestCommand {
            secrets: &context.secrets,
            file: &context.file,
            test: &name,
            is_ignored: test.ignored,
        };
        let Some(repeater) = &self.repeater else {
            let place = context.place_of(&name);
            return self.run_once(&command, &keys, &place, || self.execute(test, &place));
        };
        repeater.repeat(&command, &context.signals, |repetition @ Repetition { number, .. }| {
            let mut settings = context.settings.clone();
            settings.iteration = number;
            let place = TestFolder::new(&context.root, &context.suite, &name, &settings);
            self.unfinished.begin(&place);
            (number > 1 && !keys.is_empty()).then(TestKeys::let_others_in);
            let execute = || self.execute_in_worker(&name, &place, Some(repetition));
            (self.run_once(&command, &keys, &place, execute), place)
        })
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.context.signals.get() > 0
    }

    /// The lanes that a test would run.
    pub(super) fn list(&self, test: Test) -> Result<LaneListing, String> {
        let parsed = |json: String| serde_json::from_str(&json).map_err(|error| error.to_string());
        #[cfg(unix)]
        if !self.is_alone {
            let WorkerEnd { outcome, output, .. } = self.perform(Task::List(test.name), None);
            return parsed(
                outcome.map_err(|end| end.describe("test") + &last_lines(&output))?.outcome?,
            );
        }
        let list = || execute::list(&self.context, test, self.unfinished.clone());
        parsed(execute::on_own_thread(list)?)
    }

    /// All that comes before and after one run of a test.
    fn run_once(
        &self,
        command: &TestCommand<'_>,
        keys: &BTreeSet<String>,
        place: &TestFolder,
        execute: impl FnOnce() -> TestEnd,
    ) -> TestEnd {
        let context = &self.context;
        // Alone it would run lanes that the others run too, and a report would hide the first attempt's.
        if context.settings.attempt > 1 && context.settings.distribution().is_some() {
            self.unfinished.finish(place);
            return Err("a distributed test is not retried: see its first attempt".to_owned())
                .into();
        }
        let _keys =
            match TestKeys::take(&context.root, "watcher", &place.run, keys, &context.signals) {
                Ok(keys) => keys,
                Err(error) => {
                    self.unfinished.finish(place);
                    return Err(error.to_string()).into();
                }
            };
        let (mut setups, kept) = context.shared_setups().idle();
        setups.retain(|it| !context.shared_setups().is_used_now(it));
        // A shared setup goes after all that was built on it.
        let left = [EndedRuns::of(place, false).unasked(place), real_paths(&setups)];
        for left in left.into_iter().filter(|left| !left.is_empty() && context.signals.get() == 0) {
            say(&format!("Removing what an earlier run of '{}' has left.", place.run));
            let (Ok(text) | Err(text)) = self.sweep_unasked(left, Vec::new());
            say(&text);
        }
        let mut end = execute();
        self.unfinished.finish(place);

        let (Ok(text) | Err(text)) = &mut end.outcome;
        let (states, is_resuming) = (context.states(), context.settings.resume.is_on());
        let of_setups =
            kept.iter().filter_map(|it| Some(LedgerContents::read(it)?.into_leftovers(it)));
        let held = states.held_for(place).into_iter().chain(of_setups).filter(|_| !is_resuming);
        *text += &EndedRuns::of(place, false).of_others(place, held);
        if is_resuming {
            *text += &states.advice(place, command);
        }
        end
    }

    /// Cleans up the shared setups, now that the tests have ended, and says whether that went well.
    pub(super) fn finish(&self) -> bool {
        let setups = self.context.shared_setups();
        let mut deaths = Vec::new();
        if !setups.invocation.is_nextest {
            // The signal may have ended the servers too.
            deaths.extend((!self.is_interrupted()).then(|| setups.deaths()).into_iter().flatten());
            deaths.iter().for_each(|death| say(&format!("error: {death}")));
            setups.dismiss_keepers();
        }
        let (idle, kept) = setups.idle();
        let is_own = |folder: &&PathBuf| {
            self.context.settings.resume.is_on() || setups.is_of_this_invocation(folder)
        };
        let kept: Vec<_> = kept
            .iter()
            .filter(is_own)
            .filter_map(|it| Some(LedgerContents::read(it)?.into_leftovers(it)))
            .collect();
        let kept =
            displayed(|f| write_left_behind(f, "Kept with a shared setup", LeftBehind::of(&kept)))
                .to_string();
        (!kept.is_empty()).then(|| say(kept.trim_start()));
        let outcome = (!idle.is_empty()).then(|| self.sweep_unasked(real_paths(&idle), Vec::new()));
        self.context.states().tidy();
        match &outcome {
            Some(Ok(text)) => say(&format!("The shared setup is cleaned up. {text}")),
            Some(Err(text)) => {
                say(&format!("error: the cleanup of the shared setup has failed. {text}"))
            }
            None => {}
        }
        deaths.is_empty() && outcome.is_none_or(|outcome| outcome.is_ok())
    }

    pub(super) fn sweep(&self, task: SweepTask) -> TestEnd {
        #[cfg(unix)]
        if !self.is_alone {
            let WorkerEnd { outcome, output, .. } = self.perform(Task::Sweep(task), None);
            let cut_short =
                |end: EarlyEnd| Err(end.describe("sweep") + &last_lines(&output)).into();
            return self.end(outcome.unwrap_or_else(cut_short), output);
        }
        sweep::run(&self.context, task).into()
    }

    fn sweep_unasked(&self, runs: Vec<PathBuf>, secrets: Vec<String>) -> TestResult {
        let TestEnd { outcome, output, .. } =
            self.sweep(SweepTask::unasked(&self.context.root, runs, secrets));
        outcome.map_err(|text| {
            if output.is_empty() { text } else { format!("{}\n\n{text}", Block(&output, 0)) }
        })
    }

    fn execute(&self, test: Test, place: &TestFolder) -> TestEnd {
        // After a signal no code of the test's is called, and only its reports are written.
        if !self.is_alone && self.context.signals.get() == 0 {
            return self.execute_in_worker(&test.name, place, None);
        }
        execute::run(&self.context, test, place, self.unfinished.clone())
    }

    #[cfg(not(unix))]
    fn execute_in_worker(&self, _: &str, _: &TestFolder, _: Option<Repetition>) -> TestEnd {
        Err("this system has no workers".to_owned()).into()
    }
}

#[cfg(unix)]
impl Suite {
    fn execute_in_worker(
        &self,
        test: &str,
        place: &TestFolder,
        repetition: Option<Repetition>,
    ) -> TestEnd {
        let WorkerEnd { outcome, output, secrets, printer } =
            self.perform(Task::Test(test.to_owned(), repetition), Some(place));
        let end = outcome.unwrap_or_else(|end| {
            let summary = self.unfinished.conclude(place, &end, &output, &secrets);
            Err(self.remove_rest(place, &end, secrets).unwrap_or(summary)).into()
        });
        drop(printer);
        self.end(end, output)
    }

    fn perform(&self, task: Task, place: Option<&TestFolder>) -> WorkerEnd {
        let SuiteContext { root, settings, signals, .. } = &self.context;
        let order = Order {
            task,
            root: root.into(),
            process_name: settings.distribution().and_then(|it| Some(it.process?.to_string())),
            invocation: self.context.invocation.clone(),
            hears_hangup: self.hears_hangup,
            live_rows: crate::output::progress::live_rows(),
        };
        let claimed =
            || place.inspect(|it| self.unfinished.note_claimed(it)).map(|it| it.folder.clone());
        self.workers.perform(order, &Watching { signals, echoes: self.echoes, claimed: &claimed })
    }

    fn end(&self, end: TestEnd, output: String) -> TestEnd {
        TestEnd { output: if self.echoes { String::new() } else { output }, ..end }
    }

    /// Sweeps after a worker's early end, and gives the test's new summary if there was anything to do.
    /// The reports have been written before, since this may take long.
    fn remove_rest(
        &self,
        place: &TestFolder,
        end: &EarlyEnd,
        secrets: Vec<String>,
    ) -> Option<String> {
        let left = EndedRuns::of(place, true).unasked(place);
        if left.is_empty()
            || matches!(end, EarlyEnd::Aborted)
            || self.context.signals.get() >= ABORT
        {
            return None;
        }
        let text = format!("'{}' has ended early: removing what it has left.", place.run);
        say_within(text, Duration::from_secs(1));
        let swept = self.sweep_unasked(left, secrets);
        let summary = self.unfinished.amend(place, swept.as_ref().err().map(String::as_str))?;
        let (Ok(text) | Err(text)) = swept;
        Some(format!("{summary}\n\n{text}"))
    }
}

/// What a shared setup's keeper does.
#[cfg(unix)]
pub(super) fn keep(mut context: SuiteContext, order: &str) -> Result<bool, String> {
    let order: KeeperOrder = serde_json::from_str(order).map_err(|error| error.to_string())?;
    // A runner that signals every process must not end the one that is to clean up.
    let signals = SignalCount::default();
    execute::on_own_thread(|| signals.listen(true, drop).map_err(|error| error.to_string()))?;
    let Some((folder, _locks)) = order.wait(&signals) else { return Ok(true) };
    context.root = order.setups.root().to_owned();
    let mut is_clean = true;
    for folders in [real_paths(&order.setups.left_on(&folder)), vec![folder]] {
        let mut task = SweepTask::unasked(&context.root, folders, Vec::new());
        task.is_unheard = true;
        is_clean &= execute::on_own_thread(|| sweep::run(&context, task)).is_ok();
    }
    context.states().tidy();
    Ok(is_clean)
}

fn real_paths(folders: &[PathBuf]) -> Vec<PathBuf> {
    folders.iter().filter_map(|folder| folder.canonicalize().ok()).collect()
}

fn respond(count: u8, kill: &impl Fn()) {
    let text = match count {
        // Cargo dies at a Ctrl-C and leaves its child behind, where only an id can reach it.
        CANCEL => format!(
            "Interrupted: taking snapshots and cleaning up. To give that up, signal process {} again.",
            process::id()
        ),
        ABORT => {
            "Interrupted again: writing reports without cleaning up. A third signal exits.".into()
        }
        _ => return kill(),
    };
    // Standard error may be a full pipe, which must not keep the next signal from counting.
    say_within(text, Duration::ZERO);
}
