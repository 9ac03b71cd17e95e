//! Running a command to its end, and what its lane knows of it meanwhile.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use smol_str::SmolStr;
use tokio::process::Command;

use super::awaiting::{Awaited, Awaiting};
use super::checks::Check;
use super::cleanups::CleanupOptions;
use super::context::{Cx, RawCx};
use super::dropped_tasks::track_error;
use super::evidence::attach;
use super::last_look::unless;
use super::process_groups::{self, KillOnDrop};
use crate::blocking::at_real_pace;
use crate::error::{StepError, StepResult, Wording};
use crate::process::{
    Captured, Daemons, Executed, ProcessGroup, StopRule, Streams, command_line, program_name,
};
use crate::redact::Secrets;
use crate::report::{ActivityKind, Nanos, Status};
use crate::text::{Count, Time, bounded};

impl<T: Send + Sync + 'static> Cx<T> {
    /// Runs a command to its end, and gives its whole output. That output is not recorded.
    ///
    /// The command gets a process group of its own, and whatever it leaves there is stopped. A daemon
    /// that it starts lives until the run ends. Its standard input is empty, and a stream that `command` sends elsewhere is left as it is.
    ///
    /// At a failure in its lane, such as its step's timeout, the command is still alive for the
    /// hooks, and its output so far is in the snapshot. Then it gets SIGTERM, and 5 s later SIGKILL.
    ///
    /// ```no_run
    /// use tokio::process::Command;
    ///
    /// # let mut plan = laneway::Plan::<String>::builder("cluster");
    /// plan.step("has nodes", async |cx| {
    ///     let nodes = cx.exec(Command::new("kubectl").args(["get", "nodes", "-o", "name"])).await?;
    ///     laneway::ensure_eq!(nodes.stdout_text().lines().count(), 3);
    ///     Ok(())
    /// });
    /// ```
    ///
    /// # Errors
    ///
    /// If it cannot be started, writes [too much](Exec::max_output), or ends with a signal or a code
    /// that is neither 0 nor [accepted](Exec::accept). The error has the command, its status and
    /// the end of its output.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future kills the group.
    #[track_caller]
    pub fn exec<'a>(&'a self, command: &'a mut Command) -> Exec<'a> {
        let options = ExecOptions::new(Location::caller());
        Exec { cx: self.raw(), unstarted: Some((command, options)), running: None }
    }
}

/// The future of [`Cx::exec`]. The command starts at its first poll, with the options set by then.
#[must_use = "a command does not run until it is awaited"]
pub struct Exec<'a> {
    cx: &'a RawCx,
    unstarted: Option<(&'a mut Command, ExecOptions)>,
    running: Option<BoxFuture<'a, StepResult<Executed>>>,
}

impl Exec<'_> {
    /// Accepts these exit codes as well as 0, such as `[1]` for `grep` or `1..` for any. It adds.
    pub fn accept(self, codes: impl IntoIterator<Item = i32>) -> Self {
        // A code is one byte, and an open range would go on for long.
        self.with(|options| options.accepted.extend(codes.into_iter().take(256)))
    }

    /// Gives it these bytes as its standard input.
    pub fn input(self, bytes: impl Into<Vec<u8>>) -> Self {
        self.with(|options| options.input = Some(bytes.into()))
    }

    /// Caps its standard output and error together. Past that it is killed, and gives an error. The
    /// default is 64 MiB.
    pub fn max_output(self, bytes: usize) -> Self {
        self.with(|options| options.max_output = bytes)
    }

    /// Leaves running the daemons that it starts, which would otherwise be stopped when the run ends. It is
    /// for one that others use too, such as that of `adb`.
    pub fn leave_daemons(self) -> Self {
        self.with(|options| options.daemons = Daemons::Left)
    }

    fn with(mut self, set: impl FnOnce(&mut ExecOptions)) -> Self {
        match &mut self.unstarted {
            Some((_, options)) => set(options),
            None => {
                let error = StepError::new(
                    "an option was set after the command had started",
                    <_>::default(),
                );
                self.running = Some(Box::pin(std::future::ready(Err(error))));
            }
        }
        self
    }
}

impl Future for Exec<'_> {
    type Output = StepResult<Executed>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some((command, options)) = self.unstarted.take() {
            self.running = Some(Box::pin(run_command(self.cx, command.as_std_mut(), options)));
        }
        self.running.as_mut().map_or(Poll::Pending, |running| running.as_mut().poll(task))
    }
}

impl fmt::Debug for Exec<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exec").field("started", &self.running.is_some()).finish_non_exhaustive()
    }
}

/// How much of the end of each stream is in an error, and how much in a snapshot.
const IN_ERROR: usize = 16 << 10;
const IN_SNAPSHOT: usize = 64 << 10;
/// A longer command line is cut, so that it does not crowd out the output.
const LONGEST_LINE: usize = 4 << 10;

pub(super) struct ExecOptions {
    declared: &'static Location<'static>,
    pub(super) accepted: Vec<i32>,
    pub(super) input: Option<Vec<u8>>,
    pub(super) max_output: usize,
    daemons: Daemons,
}

impl ExecOptions {
    pub(super) fn new(declared: &'static Location<'static>) -> Self {
        Self {
            declared,
            accepted: vec![0],
            input: None,
            max_output: 64 << 20,
            daemons: Daemons::Spared,
        }
    }
}

pub(super) async fn run_command(
    cx: &RawCx,
    command: &mut std::process::Command,
    options: ExecOptions,
) -> StepResult<Executed> {
    let (line, check) = (options.declared, Check::begin(cx, options.declared));
    let mut result = run_checked(cx, command, options, &check).await;
    if let Err(error) = &mut result {
        track_error(cx, line, &check, error);
    }
    result
}

async fn run_checked(
    cx: &RawCx,
    command: &mut std::process::Command,
    ExecOptions { declared, accepted, input, max_output, daemons }: ExecOptions,
    check: &Check,
) -> StepResult<Executed> {
    let output = Captured::new(max_output);
    let (ready, streams) = (
        process_groups::ready(cx, command, false, declared).await?,
        Streams::Apart { input, daemons },
    );
    let (owner, record) =
        process_groups::start(cx, ready, command, streams, output.clone(), declared)?;
    let is_sweepable = record.is_written;
    let running = Arc::new(RunningCommand {
        line: bounded(&command_line(command, cx.run().secrets()), LONGEST_LINE),
        program: cx.name(program_name(command)),
        group: owner.0.clone(),
        output,
        accepted,
        secrets: cx.run().secrets().clone(),
        start: cx.run().now(),
        declared,
        is_of_hook: cx.scope().hook().is_some(),
    });
    let doing = format!("running `{}`", running.line);
    let awaiting = Awaiting::begin(cx, ActivityKind::Wait, running.clone(), &doing);
    let for_hook = running.clone();
    let hook = move |cx, _| for_hook.clone().attach_so_far(cx);
    let hook = process_groups::add_hook(cx, running.program.clone(), declared, hook);
    let _registered = Registered { cx, running: &running, hook, owner: Some(owner), is_sweepable };

    let gone = unless(check.overdue(), running.group.gone());
    let Some(Ok(exit)) = at_real_pace(cx.unless_cancelled(gone)).await else {
        let why =
            if cx.is_cancelled() { cx.cancellation_hint() } else { Check::OVERDUE.to_owned() };
        running.group.stop(StopRule::default());
        let _ = at_real_pace(running.group.gone()).await;
        let problem = format!("was stopped: {why}");
        return Err(StepError::fatal(running.error(&problem)));
    };
    if let Ok(exit) = &exit {
        awaiting.saw(&format!("{doing}; it {}", running.group.how_it_ended(exit.status)));
        if exit.has_daemons {
            record.set_label(process_groups::daemons_of(&running.line));
        }
    }
    let problem = match exit {
        _ if running.output.has_overflowed() => {
            format!("wrote more than {}, which is its max_output", Count(max_output, "byte"))
        }
        Ok(exit) => match running.accepted_code(exit.status) {
            Some(code) => {
                awaiting.end(Status::Passed);
                if exit.had_open_output {
                    let line = &running.line;
                    let note = format!(
                        "`{line}` left a process that held its output open. That was stopped, so the output may lack its end"
                    );
                    cx.recorder().note(cx.actor(), &note);
                }
                return Ok(Executed::new(code, running.output.take()));
            }
            None => running.group.how_it_ended(exit.status),
        },
        Err(why) => format!("failed: {why}"),
    };
    awaiting.end(Status::Failed);
    Err(running.error(&problem))
}

struct RunningCommand {
    line: String,
    program: SmolStr,
    group: ProcessGroup,
    output: Captured,
    accepted: Vec<i32>,
    secrets: Secrets,
    start: Nanos,
    declared: &'static Location<'static>,
    is_of_hook: bool,
}

impl RunningCommand {
    fn accepted_code(&self, status: ExitStatus) -> Option<i32> {
        status.code().filter(|code| self.accepted.contains(code))
    }

    fn output_end(&self, cap: usize) -> String {
        let is_partial = !self.group.is_gone() || self.output.has_overflowed();
        self.output.ends(cap, &self.secrets, is_partial)
    }

    fn error(&self, problem: &str) -> StepError {
        let message = format!("`{}` {problem}{}", self.line, self.output_end(IN_ERROR));
        StepError::at(self.declared, message)
    }

    async fn attach_so_far(self: Arc<Self>, cx: RawCx) -> StepResult {
        at_real_pace(self.group.caught_up()).await;
        // It has succeeded meanwhile, and its output may be a secret that is yet to be named.
        if self.group.status().and_then(|status| self.accepted_code(status)).is_some() {
            return Ok(());
        }
        let text = format!("$ {}{}\n", self.line, self.output_end(IN_SNAPSHOT));
        attach(&cx, cx.name(format!("{}.log", self.program)), text.into(), Default::default());
        Ok(())
    }
}

impl Awaited for RunningCommand {
    fn describe(&self, now: Nanos) -> Wording {
        let doing = format!("running `{}`, {} so far", self.line, Time(now.since(self.start)));
        // A hook's timeout gets no snapshot, which would have the output.
        let output = if self.is_of_hook { self.output_end(IN_ERROR) } else { String::new() };
        Wording::from(doing).then(output)
    }

    fn excused_until(&self) -> Option<Nanos> {
        None
    }

    fn location(&self) -> Option<&'static Location<'static>> {
        Some(self.declared)
    }
}

/// Takes the command out of its lane, however its future ends.
struct Registered<'a> {
    cx: &'a RawCx,
    running: &'a RunningCommand,
    hook: Option<u64>,
    owner: Option<KillOnDrop>,
    is_sweepable: bool,
}

impl Drop for Registered<'_> {
    fn drop(&mut self) {
        let Self { cx, running, is_sweepable, .. } = *self;
        drop(cx.lane().if_any(|state| state.hooks.remove(self.hook?)));
        process_groups::forget_gone(cx.lane());
        // If it is the lane that drops it, the command gets its grace, and the cleanups wait.
        let is_given_grace = !running.group.is_settled()
            && cx.is_cancelled()
            && !cx.run().control().signals().aborted();
        let Some(owner) = self.owner.take().filter(|_| is_given_grace) else { return };
        running.group.stop(StopRule::default());
        let (title, declared) = (format!("wait for {} to stop", running.program), running.declared);
        let options =
            CleanupOptions { is_sweepable, only_waits: true, is_of_program: true, described: None };
        process_groups::add_cleanup(cx, title, declared, options, async move |cx| {
            let owner = owner;
            let exit = at_real_pace(owner.0.gone()).await;
            process_groups::forget_gone(cx.lane());
            exit.map(drop).map_err(|why| StepError::at(declared, why))
        });
    }
}
