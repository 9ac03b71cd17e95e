//! A worker's own side: it carries out one order, and goes on alone if its watcher dies.

use std::fs::File;
use std::io::{self, BufReader, PipeReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{process, thread};

use super::exclusive::TestKeys;
use super::execute::{self, SuiteContext, TestEnd};
use super::folder::TestFolder;
use super::link::{Order, Sender, Task, ToWatcher, ToWorker, receive_descriptors};
use super::output::CapturedOutput;
use super::repeat::Repetition;
use super::signals::{ABORT, ABORT_GRACE, CANCEL, INTERRUPTED, SignalCount, spawn};
use super::stderr::say;
use super::test::Test;
use super::unfinished::{EarlyEnd, FAILED, Overseer, Unfinished};
use super::{reaper, sweep};
use crate::guard::lock;
use crate::output::progress::{self, Update};
use crate::redact::{self, Secrets};
use crate::report::Report;
use crate::watchdog::overdue;

/// How long the end of a run waits for a watcher that is held up, as by SIGSTOP.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a worker with no watcher leaves its quiet pipes unread.
const LOOK: Duration = Duration::from_millis(5);

struct Worker {
    link: Sender,
    /// The watcher's answers with the end of the output. It is closed when the watcher has gone.
    answers: Mutex<Receiver<String>>,
    /// The watcher's own standard error.
    stderr: File,
    /// Those of all the runs in this process.
    secrets: Secrets,
    state: Mutex<WorkerState>,
}

#[derive(Default)]
struct WorkerState {
    test: Option<Unfinished>,
    /// Present once the watcher has gone.
    output: Option<CapturedOutput>,
}

/// Carries out the watcher's order, and exits.
pub(super) fn main(mut context: SuiteContext, tests: Vec<Test>) -> ! {
    let connect = || Worker::connect(&context.signals).map_err(|error| error.to_string());
    let (worker, order) = execute::on_own_thread(connect).unwrap_or_else(|error| {
        say(&format!("error: this process was not started by the harness: {error}"));
        process::exit(FAILED)
    });
    (context.root, context.secrets) = (order.root.into(), worker.secrets.clone());
    context.invocation = order.invocation;
    context.settings.set_process_name(order.process_name);
    if let Task::Test(_, Some(Repetition { number, seed })) = order.task {
        (context.settings.iteration, context.settings.seed) = (number, Some(seed));
    }
    let named = |name: &str| {
        let test = tests.into_iter().find(|test| test.name == name);
        test.ok_or("`main` gave no test of that name when it ran again")
    };
    let work = || match order.task {
        Task::Sweep(task) => Ok(sweep::run(&context, task).into()),
        Task::List(name) => Ok(execute::list(&context, named(&name)?, worker.clone()).into()),
        Task::Test(name, _) => {
            let place = context.place_of(&name);
            lock(&worker.state).test = Some(Unfinished::new(place.clone()));
            let test = named(&name)?;
            let keys =
                TestKeys::take(&context.root, "worker", &place.run, &test.keys, &context.signals);
            let _keys = keys.map_err(|error| error.to_string())?;
            Ok(execute::run(&context, test, &place, worker.clone()))
        }
    };
    let end: TestEnd = execute::on_own_thread(work).unwrap_or_else(|problem| {
        worker.end(EarlyEnd::Died(format!("broke down: {}", worker.secrets.mask(&problem))))
    });
    let (Ok(text) | Err(text)) = end.outcome.clone();
    let code = if end.outcome.is_ok() { 0 } else { FAILED };
    let _ = io::stdout().flush();
    if !worker.link.send(&ToWatcher::Finished(end)) {
        say(&text);
    }
    let output = lock(&worker.state).output.take();
    output.map(CapturedOutput::close);
    // If that fails, only the servers' statuses are lost.
    let _ = reaper::take_over(&worker.link);
    process::exit(code)
}

impl Worker {
    fn connect(signals: &SignalCount) -> io::Result<(Arc<Self>, Order)> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut handed = receive_descriptors(&socket)?.into_iter();
        let (stdin, stderr) = handed.next().zip(handed.next()).ok_or(io::ErrorKind::InvalidData)?;
        rustix::stdio::dup2_stdin(stdin)?;
        let (link, (answer, answers)) = (Sender::new(&socket)?, mpsc::channel());
        let messages = serde_json::Deserializer::from_reader(BufReader::new(socket));
        let mut messages = messages.into_iter().map_while(Result::ok);
        let (Some(ToWorker::Order(order)), Some(ToWorker::Signals(count))) =
            (messages.next(), messages.next())
        else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        signals.raise_to(count);
        signals.listen(order.hears_hangup, drop)?;
        let (answers, secrets, state) = (Mutex::new(answers), Secrets::default(), Mutex::default());
        let worker = Arc::new(Self { link, answers, stderr: stderr.into(), secrets, state });
        worker.install(&order, signals)?;

        let (this, signals) = (worker.clone(), signals.clone());
        spawn("laneway-link", move || {
            for message in messages {
                match message {
                    ToWorker::Signals(count) => _ = signals.raise_to(count),
                    ToWorker::Output(end) => _ = answer.send(end),
                    ToWorker::Order(_) => {}
                }
            }
            this.take_over(handed.map(PipeReader::from).collect());
            drop(answer);
            signals.raise_to(CANCEL);
            this.read_own_output();
        })?;
        Ok((worker, order))
    }

    /// Has the secrets, the progress and the troubles of all this process's runs go to the watcher.
    fn install(self: &Arc<Self>, order: &Order, signals: &SignalCount) -> io::Result<()> {
        let [for_secrets, for_progress, for_blocking, for_abort] = [(); 4].map(|()| self.clone());
        redact::on_secret(move |secret| {
            for_secrets.secrets.add_quietly(secret);
            if !for_secrets.link.send(&ToWatcher::Secret(secret.to_owned())) {
                lock(&for_secrets.state).output.iter_mut().for_each(|it| it.add_secret(secret));
            }
        });
        self.secrets.add_from_environment();
        progress::relay(order.live_rows, move |update| {
            if matches!(update, Update::Draw(..)) && super::pause::is_asking() {
                return;
            }
            let message = ToWatcher::Show(update);
            if let (false, ToWatcher::Show(Update::Text(text))) =
                (for_progress.link.send(&message), message)
            {
                let _ = (&for_progress.stderr).write_all(format!("{text}\n").as_bytes());
            }
        });
        overdue::when_stuck(move |overdue| for_blocking.give_up(EarlyEnd::of_lanes(&overdue)));
        signals.on(CANCEL, overdue::note_cancelled)?;
        // A watcher that has had the signals too is to act first.
        signals.on(ABORT, move || {
            thread::sleep(2 * ABORT_GRACE);
            for_abort.give_up(EarlyEnd::Aborted);
        })
    }

    fn end(&self, end: EarlyEnd) -> ! {
        if self.link.send(&ToWatcher::Stuck(end.clone())) {
            // The watcher kills this process, unless it is held up or dies first.
            thread::sleep(PATIENCE);
        }
        let mut state = lock(&self.state);
        let alone = state.output.take().map(CapturedOutput::close).zip(state.test.as_mut());
        let summary = alone.map(|(output, test)| test.conclude(&end, &output, &self.secrets));
        summary.inspect(|text| say(text));
        process::exit(if matches!(end, EarlyEnd::Aborted) { INTERRUPTED } else { FAILED })
    }

    fn take_over(&self, pipes: Vec<PipeReader>) {
        let (mut state, mut output) =
            (lock(&self.state), CapturedOutput::new(pipes, &self.secrets, None));
        state.test.iter().filter_map(Unfinished::claimed_folder).for_each(|it| output.store_in(it));
        state.output = Some(output);
    }

    fn read_own_output(&self) {
        loop {
            let has_read = lock(&self.state).output.as_mut().is_some_and(|output| {
                let has_read = output.read(Duration::ZERO, None);
                output.pass_on();
                has_read
            });
            // Even in a flood this pauses, so that others get the lock.
            thread::sleep(if has_read { LOOK / 50 } else { LOOK });
        }
    }
}

impl Overseer for Worker {
    fn claim(&self, place: &TestFolder, stand_in: &Report) -> io::Result<()> {
        let mut state = lock(&self.state);
        state.test.iter_mut().try_for_each(|test| test.claim(stand_in))?;
        state.output.iter_mut().for_each(|output| output.store_in(&place.folder));
        drop(state);
        self.link.send(&ToWatcher::Claimed);
        Ok(())
    }

    fn output(&self) -> String {
        let answers = lock(&self.answers);
        self.link.send(&ToWatcher::WantsOutput);
        answers.recv_timeout(PATIENCE).unwrap_or_else(|_| {
            lock(&self.state).output.as_mut().map_or_else(String::new, |output| {
                output.catch_up();
                output.end()
            })
        })
    }

    fn give_up(&self, end: EarlyEnd) {
        self.end(end)
    }
}
