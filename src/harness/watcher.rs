//! Starting a worker, and following it to its end.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use slab::Slab;

use super::arguments::WORKER;
use super::execute::TestEnd;
use super::link::{Order, Sender, ToWatcher, ToWorker, WatcherInbox, send_descriptors};
use super::output::CapturedOutput;
use super::printer::Printer;
use super::root::own_program;
use super::signals::SignalCount;
use super::unfinished::EarlyEnd;
use crate::guard::lock;

use crate::redact::Secrets;

/// The longest wait between two looks at a worker, and the wait once it is about to exit.
const LOOKS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_micros(200));
/// How long a worker may take to exit once it has finished. Coverage data is written then.
const EXITING: Duration = Duration::from_secs(60);

const LAST_OUTPUT: Duration = Duration::from_millis(500);

/// The workers that are running.
#[derive(Default)]
pub(super) struct Workers(Mutex<Slab<Arc<WorkerHandle>>>);

struct WorkerHandle {
    child: Mutex<Child>,
    link: Sender,
}

/// What came of a worker.
pub(super) struct WorkerEnd {
    pub(super) outcome: Result<TestEnd, EarlyEnd>,
    /// The end of what it printed.
    pub(super) output: String,
    /// Those that it named.
    pub(super) secrets: Vec<String>,
    /// Dropping this waits until all its progress and output have been shown.
    pub(super) printer: Option<Arc<Printer>>,
}

/// What a watcher does with a worker's news.
pub(super) struct Watching<'a> {
    pub(super) signals: &'a SignalCount,
    /// Whether its output is passed on as it comes.
    pub(super) echoes: bool,
    /// Is told when a test has claimed its folder, and gives that.
    pub(super) claimed: &'a dyn Fn() -> Option<PathBuf>,
}

impl Workers {
    pub(super) fn tell(&self, signals: u8) {
        self.all().iter().for_each(|worker| _ = worker.link.send(&ToWorker::Signals(signals)));
    }

    /// It waits a moment for their output to be stored and masked.
    pub(super) fn kill(&self) {
        self.all().iter().for_each(|worker| _ = lock(&worker.child).kill());
        let limit = Instant::now() + LAST_OUTPUT;
        while !lock(&self.0).is_empty() && Instant::now() < limit {
            thread::sleep(LOOKS.1);
        }
    }

    /// Has a new worker carry out the order, and blocks until it has ended.
    pub(super) fn perform(&self, order: Order, watching: &Watching<'_>) -> WorkerEnd {
        let start =
            || io::Result::Ok((Arc::new(Printer::start()?), WorkerHandle::start(watching.echoes)?));
        let (printer, (worker, socket, pipes)) = match start() {
            Ok(started) => started,
            Err(error) => {
                let outcome = Err(EarlyEnd::Died(format!("could not be started: {error}")));
                return WorkerEnd {
                    outcome,
                    output: String::new(),
                    secrets: Vec::new(),
                    printer: None,
                };
            }
        };
        worker.link.send(&ToWorker::Order(order));
        let key = lock(&self.0).insert(worker.clone());
        worker.link.send(&ToWorker::Signals(watching.signals.get()));
        let secrets = Secrets::default();
        secrets.add_from_environment();
        let output = CapturedOutput::new(pipes, &secrets, watching.echoes.then(|| printer.clone()));
        let end = worker.follow(WatcherInbox::new(socket), output, printer, watching);
        lock(&self.0).remove(key);
        end
    }

    fn all(&self) -> Vec<Arc<WorkerHandle>> {
        lock(&self.0).iter().map(|(_, worker)| worker.clone()).collect()
    }
}

impl WorkerHandle {
    /// It stays in this process's group, so that the terminal and a runner treat the two as one.
    fn start(has_two_pipes: bool) -> io::Result<(Arc<Self>, UnixStream, Vec<PipeReader>)> {
        let ((socket, its_socket), (out, its_out)) = (UnixStream::pair()?, io::pipe()?);
        // One pipe keeps the order of the two streams.
        let (err, its_err) = match has_two_pipes {
            true => io::pipe().map(|(err, its_err)| (Some(err), its_err))?,
            false => (None, its_out.try_clone()?),
        };
        let pipes: Vec<_> = [out].into_iter().chain(err).collect();
        // It holds the pipes' other ends too, so that its printing cannot fail if this process dies.
        let (stdin, stderr) = (io::stdin(), io::stderr());
        let handed =
            [stdin.as_fd(), stderr.as_fd()].into_iter().chain(pipes.iter().map(AsFd::as_fd));
        send_descriptors(&socket, &handed.collect::<Vec<_>>())?;

        let (link, mut arguments) = (Sender::new(&socket)?, env::args_os());
        let mut command = Command::new(own_program());
        command
            .arg0(arguments.next().unwrap_or_default())
            .arg(format!("--{WORKER}"))
            .args(arguments);
        let child =
            command.stdin(OwnedFd::from(its_socket)).stdout(its_out).stderr(its_err).spawn()?;
        Ok((Arc::new(Self { child: Mutex::new(child), link }), socket, pipes))
    }

    fn follow(
        &self,
        mut inbox: WatcherInbox,
        mut output: CapturedOutput,
        printer: Arc<Printer>,
        watching: &Watching<'_>,
    ) -> WorkerEnd {
        let (mut secrets, mut told) = (Vec::new(), None);
        let (mut is_output_wanted, mut kill_at, mut stays) = (false, None, false);
        let status = loop {
            let has_left = (stays && inbox.fd().is_none()).then(|| Ok(ExitStatus::default()));
            let status = lock(&self.child).try_wait().transpose().or(has_left);
            if status.is_some() || is_output_wanted {
                output.catch_up();
            } else if printer.is_behind() {
                thread::sleep(10 * LOOKS.1);
            } else if !output.read(inbox.fd().map_or(Duration::ZERO, |_| LOOKS.0), inbox.fd())
                && inbox.fd().is_none()
            {
                thread::sleep(LOOKS.1);
            }
            // The messages are read after the output, so they have every secret that is in it.
            let (is_answer_due, mut updates) = (std::mem::take(&mut is_output_wanted), Vec::new());
            for message in inbox.take() {
                match message {
                    ToWatcher::Secret(secret) => {
                        output.add_secret(&secret);
                        secrets.push(secret);
                    }
                    ToWatcher::Claimed => _ = (watching.claimed)().map(|it| output.store_in(&it)),
                    ToWatcher::Show(update) => updates.push(update),
                    ToWatcher::WantsOutput => is_output_wanted = true,
                    ToWatcher::Stays => stays = true,
                    ToWatcher::Stuck(end) => {
                        (told, kill_at) = (Some(Err(end)), Some(Instant::now()))
                    }
                    ToWatcher::Finished(outcome) => {
                        (told, kill_at) = (Some(Ok(outcome)), Some(Instant::now() + EXITING));
                    }
                }
            }
            output.pass_on();
            if is_answer_due {
                self.link.send(&ToWorker::Output(output.end()));
            }
            updates.into_iter().for_each(|update| printer.show(update));
            if let Some(status) = status {
                break status;
            } else if kill_at.is_some_and(|at| Instant::now() >= at) {
                let _ = lock(&self.child).kill();
            }
        };
        let outcome = match (told, status) {
            (Some(Ok(end)), Ok(status)) if status.success() || stays || end.outcome.is_err() => {
                Ok(end)
            }
            (Some(Err(end)), _) => Err(end),
            (Some(Ok(_)), Ok(status)) => Err(died(status, "after its run had ended")),
            (None, Ok(status)) => Err(died(status, "before its run had ended")),
            (_, Err(error)) => Err(EarlyEnd::Died(format!("could not be waited for: {error}"))),
        };
        WorkerEnd { outcome, output: output.close(), secrets, printer: Some(printer) }
    }
}

fn died(status: ExitStatus, when: &str) -> EarlyEnd {
    EarlyEnd::Died(match status.code() {
        Some(code) => format!("exited with code {code} {when}"),
        None => format!("was ended by {status} {when}"),
    })
}
