//! Programs that go on beside a lane's steps.

use std::panic::Location;
use std::pin::pin;
use std::process::Command;
use std::sync::Arc;

use futures::future::select;
use smol_str::SmolStr;

use super::background::Background;
use super::cleanups::CleanupOptions;
use super::context::{Cx, RawCx};
use super::evidence::{self, NewArtifact};
use super::process_groups::{
    self, AnnouncedGroup, KillOnDrop, add_cleanup, add_hook, cannot_start,
};
use super::task_control::TaskControl;
use crate::blocking::at_real_pace;
use crate::copy::{Copied, Draft};
use crate::error::{StepError, StepResult};
use crate::process::{LogEnd, LogFile, Process, ProcessGroup, Streams, command_line};
use crate::report::Origin;
use crate::text::{Time, bounded};

/// How much of the output is in the failure for an unasked exit. Its snapshot has more.
const LAST_LINES: usize = 5;

impl<T: Send + Sync + 'static> Cx<T> {
    /// Starts a program that goes on beside the steps, such as a server or a port forward.
    ///
    /// It gets a process group of its own, so Ctrl-C spares it for the cleanups. The cleanup
    /// `stop <name>` sends that group SIGTERM, and SIGKILL after a [grace](Process::set_grace). If
    /// it exits before the cleanups, and not because its [`Process`] asked, the lane fails at once.
    ///
    /// Its output is the artifact `<name>.log`, and the end of that is in every snapshot of the
    /// lane. Its standard input is empty, and a stream that `command` sends elsewhere is left as it is.
    ///
    /// ```no_run
    /// use std::time::Duration;
    /// use tokio::process::Command;
    ///
    /// # let mut plan = laneway::Plan::<()>::builder("cache");
    /// plan.step("start", async |cx| {
    ///     let redis = cx.process("redis", Command::new("redis-server").args(["--port", "7000"])).await?;
    ///     let is_ready = async || Ok(redis.recent_output().contains("Ready to accept"));
    ///     cx.wait("redis to listen", Duration::from_secs(10)).until(is_ready).await?;
    ///     Ok(redis)
    /// });
    /// ```
    ///
    /// # Errors
    ///
    /// If the program cannot be started, or its log cannot be created.
    #[track_caller]
    pub fn process(
        &self,
        name: impl Into<String>,
        command: &mut tokio::process::Command,
    ) -> impl Future<Output = StepResult<Process>> + Send {
        let (name, declared) = (self.raw().name(name), Location::caller());
        start(self.raw(), name, command.as_std_mut(), declared)
    }
}

async fn start(
    cx: &RawCx,
    title: SmolStr,
    command: &mut Command,
    declared: &'static Location<'static>,
) -> StepResult<Process> {
    let announced = AnnouncedGroup::new(cx, command).await;
    let options = CleanupOptions { is_sweepable: announced.is_written(), only_waits: false };
    let log_name = cx.name(format!("{title}.log"));
    let (draft, file) = Draft::create(evidence::new_place(cx, &log_name))
        .map_err(|error| cannot_start(cx, command, StepError::at(declared, error)))?;
    let (cap, secrets) = (cx.run().limits().artifact_bytes, cx.run().secrets());
    let (sink, log) = LogFile::new(file, draft.path(), cap as u64, secrets);
    let owner = process_groups::start(cx, announced, command, Streams::Together, sink, declared)?;
    let group = owner.0.clone();
    let artifact = || NewArtifact::of_file(log_name.clone(), Copied::default(), draft);
    process_groups::set_log(cx.lane(), &group, log.clone(), evidence::add(cx, false, artifact));

    let handle = Process::new(group.clone(), log.clone());
    let line = bounded(&command_line(command, secrets), 300);
    let server = Arc::new(Server { handle: handle.clone(), group, log, log_name, line, declared });
    let (for_hook, for_cleanup) = (server.clone(), server.clone());
    add_hook(cx, title.clone(), declared, move |cx| for_hook.clone().attach_end(cx));
    add_cleanup(cx, format!("stop {title}"), declared, options, move |cx| {
        for_cleanup.stop(cx, owner)
    });
    Background::start(cx, Origin::Task, title.into(), declared, |_, it| server.watch(it));
    Ok(handle)
}

/// What a process's task, hook and cleanup share.
struct Server {
    handle: Process,
    group: ProcessGroup,
    log: LogEnd,
    log_name: SmolStr,
    line: String,
    declared: &'static Location<'static>,
}

impl Server {
    /// Fails if it exits unasked, up to the moment at which the lane asks this task to end.
    async fn watch(self: Arc<Self>, control: Arc<TaskControl>) -> StepResult {
        control.note_watching();
        select(pin!(self.group.leaderless()), pin!(control.ending().opened())).await;
        let Some(status) = self.group.unasked_exit() else { return Ok(()) };
        at_real_pace(self.group.caught_up()).await;
        // A server's command line is long, and what follows it is cut from one-line accounts.
        let ended = self.group.how_it_ended(status);
        let mut message = format!("the process {ended}, unasked: `{}`", self.line);
        let output = self.log.last_lines(LAST_LINES);
        if !output.is_empty() {
            message += &format!("; its last output was:\n{output}");
        }
        Err(StepError::at(self.declared, message))
    }

    async fn attach_end(self: Arc<Self>, cx: RawCx) -> StepResult {
        let status = self.group.status();
        at_real_pace(self.group.caught_up()).await;
        let mut end = self.log.latest(usize::MAX);
        if let Some(status) = status {
            let gap = if end.last().is_some_and(|&byte| byte != b'\n') { "\n" } else { "" };
            end.extend(format!("{gap}[the process {}]\n", self.group.how_it_ended(status)).bytes());
        }
        evidence::attach(&cx, self.log_name.clone(), end);
        Ok(())
    }

    async fn stop(self: Arc<Self>, cx: RawCx, _owner: KillOnDrop) -> StepResult {
        let grace = self.handle.grace();
        self.group.stop(grace);
        let exit = at_real_pace(self.group.gone()).await;
        process_groups::forget_gone(cx.lane());
        if exit.map_err(|why| StepError::at(self.declared, why))?.overran_grace {
            let note = format!("it needed SIGKILL, {} after SIGTERM", Time(grace));
            cx.recorder().note(cx.actor(), &note);
        }
        self.log.error().map_or(Ok(()), |why| Err(StepError::at(self.declared, why)))
    }
}
