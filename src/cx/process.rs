//! Programs that go on beside a lane's steps.

use std::io;
use std::panic::Location;
use std::pin::pin;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::select;
use smol_str::SmolStr;

use super::SharedState;
use super::background::Background;
use super::cleanups::CleanupOptions;
use super::context::{Cx, RawCx};
use super::evidence::{self, NewArtifact};
use super::ledger_entry::LedgerEntry;
use super::process_groups::{self, KillOnDrop, add_cleanup, add_hook, cannot_start};
use super::program_record::ProgramRecord;
use super::task_control::TaskControl;
use crate::blocking::{at_real_pace, real_sleep};
use crate::copy::{Copied, Draft};
use crate::error::{StepError, StepResult};
use crate::guard::lock;
use crate::process::{
    GroupIdentity, LogEnd, LogFile, Process, ProcessGroup, Streams, command_line, fault_line,
    is_crash, is_error_code, may_be_interrupted, reports_fault, unknown_status,
};
use crate::report::{
    Activity, ActivityKind, ArtifactSource, Failure, FailureKind, Nanos, Origin, Status,
};
use crate::runtime::Latch;
use crate::store::Registration;
use crate::text::{Time, bounded};

/// How much of the output is in the failure for an unasked exit. Its snapshot has more.
const LAST_LINES: usize = 5;
/// A server's death ranks as this much earlier than its first sign, and one this soon before a
/// cancellation is taken for a part of that.
const DOUBT: Duration = Duration::from_millis(250);
/// A server that has been idle for this long since a failure has outlived it.
const IDLE: Duration = Duration::from_millis(200);
/// So has one that is still busy after this long.
const BUSY: Duration = Duration::from_secs(3);
/// When a server has died, as the middle of a sentence.
const UNASKED: &str = "unasked";
const AT_ITS_STOP: &str = "a fault at its stop";

impl<T: Send + Sync + 'static> Cx<T> {
    /// Starts a program that goes on beside the steps, such as a server or a port forward.
    ///
    /// It gets a process group of its own, so Ctrl-C spares it for the cleanups. The cleanup
    /// `stop <name>` [stops](Process::stop) it with all that it has started. If it exits before the
    /// cleanups, and not because its [`Process`] asked, the lane fails. So it does at any crash.
    ///
    /// Its output is the artifact `<name>.log`, or `<name> #2.log` at a second start, and the end of that is
    /// in every snapshot of the lane. Its standard input is empty, and a stream that `command` sends elsewhere is left as it is.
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
    let ready = process_groups::ready(cx, command, true, declared).await?;
    let (log, sink) = ServerLog::new(cx, title)
        .map_err(|error| cannot_start(cx, command, StepError::at(declared, error)))?;
    let (owner, record) =
        process_groups::start(cx, ready, command, Streams::Together, sink, declared)?;
    let line = bounded(&command_line(command, cx.run().secrets()), 300);
    Ok(watch(cx, owner, &record, log, line, declared))
}

/// Takes over a program that an earlier process has started. Says whether it was a server that still runs,
/// which then has a task, a hook and a cleanup.
pub(super) fn take_over(
    cx: &RawCx,
    resource: &Registration,
    entry: &Arc<LedgerEntry>,
    server: Option<(SmolStr, String)>,
    declared: &'static Location<'static>,
) -> bool {
    let (Some(identity), Some(saving)) = (GroupIdentity::of(resource), cx.lane().saving()) else {
        return false;
    };
    let is_stopped = saving.state().read(|lanes| lanes.ended_by(entry.id).is_some());
    let Some((title, line)) = server.filter(|_| !is_stopped) else {
        saving.follow_program(entry.id, identity.watch_for_end());
        return false;
    };
    let record = ProgramRecord::taken_over(entry.clone(), identity.clone(), resource.to_string());
    let adopted = ServerLog::new(cx, title).and_then(|(log, sink)| {
        Ok((log, ProcessGroup::adopt(identity, &record.saved_log().unwrap_or_default(), sink)?))
    });
    let Ok((log, group)) = adopted.map_err(|error| {
        cx.fail(StepError::at(declared, error).context(format_args!("cannot take over {resource}")))
    }) else {
        return false;
    };
    saving.follow_program(entry.id, process_groups::has_stopped(group.clone()));
    let owner = process_groups::answer_for(cx, group, line.clone(), record.clone());
    saving.keep_handle(watch(cx, owner, &record, log, line, declared));
    true
}

/// The artifact for a server's output.
struct ServerLog {
    title: SmolStr,
    /// Its title, with a number from its second start on.
    numbered: SmolStr,
    name: SmolStr,
    draft: Draft,
    end: LogEnd,
}

impl ServerLog {
    fn new(cx: &RawCx, title: SmolStr) -> io::Result<(Self, LogFile)> {
        let count = |state: &mut SharedState| {
            *state.process_starts.entry(title.clone()).and_modify(|it| *it += 1).or_insert(1)
        };
        let numbered = match cx.lane().with(count) {
            Some(number @ 2..) => cx.name(format!("{title} #{number}")),
            _ => title.clone(),
        };
        let name = cx.name(format!("{numbered}.log"));
        let (draft, file) = Draft::create(evidence::new_place(cx, &name))?;
        let cap = cx.run().limits().artifact_bytes as u64;
        let (sink, end) = LogFile::new(file, draft.path(), cap, cx.run().secrets());
        Ok((Self { title, numbered, name, draft, end }, sink))
    }
}

/// Gives a server its artifact, its hook, its cleanup and its task.
fn watch(
    cx: &RawCx,
    owner: KillOnDrop,
    record: &Arc<ProgramRecord>,
    ServerLog { title, numbered, name: log_name, draft, end: log }: ServerLog,
    line: String,
    declared: &'static Location<'static>,
) -> Process {
    let (group, described) = (owner.0.clone(), Some(record.entry.clone()));
    let options = CleanupOptions {
        is_sweepable: record.is_written,
        only_waits: false,
        described,
        is_of_program: true,
    };
    // Only the command line is known of one that was taken over.
    let program = line.split(' ').next().and_then(|it| it.rsplit('/').next()).map(SmolStr::new);
    let artifact = || NewArtifact::of_file(log_name.clone(), Copied::default(), draft);
    process_groups::set_server(
        cx.lane(),
        &group,
        title.clone(),
        log.clone(),
        evidence::add(cx, false, ArtifactSource { program, ..ArtifactSource::default() }, artifact),
    );

    let (rule, record) = (record.identity().stop, Arc::downgrade(record));
    let on_new_rule = move |rule| _ = record.upgrade().map(|record| record.set_stop_rule(rule));
    let handle = Process::new(group.clone(), log.clone(), rule, on_new_rule);
    let (death, suspected_since, unwatched) = Default::default();
    let server = Arc::new(Server {
        handle: handle.clone(),
        group,
        log,
        log_name,
        line,
        declared,
        death,
        suspected_since,
        unwatched,
    });
    let (for_hook, for_cleanup, task) = (server.clone(), server.clone(), ServerTask(server));
    add_hook(cx, numbered, declared, move |cx, failure| for_hook.clone().attach_end(cx, failure));
    add_cleanup(cx, format!("stop {title}"), declared, options, move |cx| {
        for_cleanup.stop(cx, owner)
    });
    let control = TaskControl::watching();
    Background::start(cx, Origin::Task, title.into(), declared, control, |cx, it| task.run(cx, it));
    handle
}

/// What a process's task, hook and cleanup share.
struct Server {
    handle: Process,
    group: ProcessGroup,
    log: LogEnd,
    log_name: SmolStr,
    line: String,
    declared: &'static Location<'static>,
    death: Mutex<Death>,
    /// The time of the failure whose snapshot is waiting to see whether it dies.
    suspected_since: Mutex<Option<Nanos>>,
    /// Opens when its task has ended or was dropped.
    unwatched: Latch,
}

/// What its lane has made of a server's end.
#[derive(Clone, Copy, Default, PartialEq)]
enum Death {
    #[default]
    Unseen,
    /// It has ended unasked, and its task is waiting to see whether the run is cancelled.
    Seen,
    Reported,
}

/// The task of a server.
struct ServerTask(Arc<Server>);

impl ServerTask {
    /// Fails if it exits unasked, up to the moment at which the lane asks this task to end.
    async fn run(self, cx: RawCx, control: Arc<TaskControl>) -> StepResult {
        let server = &self.0;
        select(pin!(server.group.leaderless()), pin!(control.ending().opened())).await;
        if server.group.has_ended() {
            // The status of one that was taken over comes a moment later.
            at_real_pace(server.group.leaderless()).await;
        }
        let Some(status) = server.group.failing_exit() else { return Ok(()) };
        *lock(&server.death) = Death::Seen;
        let (seen, is_excusable) = (Instant::now(), may_be_interrupted(status));
        while is_excusable && !cx.run().is_interrupted() && seen.elapsed() < DOUBT {
            real_sleep(DOUBT / 25).await;
        }
        at_real_pace(server.group.caught_up()).await;
        let Some(mut error) = server.judge(&cx, status, UNASKED) else { return Ok(()) };
        let suspected_for = lock(&server.suspected_since).map(|at| cx.run().now().since(at));
        error.class_mut().lead = DOUBT + seen.elapsed().max(suspected_for.unwrap_or_default());
        Err(error)
    }
}

impl Drop for ServerTask {
    fn drop(&mut self) {
        self.0.unwatched.open();
    }
}

impl Server {
    /// The failure for its end, unless that has been reported or is part of the run's cancellation.
    fn judge(&self, cx: &RawCx, status: ExitStatus, when: &str) -> Option<StepError> {
        let is_excused = may_be_interrupted(status) && cx.run().is_interrupted();
        if std::mem::replace(&mut *lock(&self.death), Death::Reported) == Death::Reported
            || is_excused
        {
            return None;
        }
        // A server's command line is long, and what follows it is cut from one-line accounts.
        let ended = self.group.how_it_ended(status);
        let mut message = format!("the process {ended}, {when}: `{}`", self.line);
        let (output, recent) = (self.log.last_lines(LAST_LINES), self.log.recent());
        if let Some(line) = fault_line(&recent).filter(|line| !output.contains(line)) {
            message += &format!("; it reported `{}`", bounded(&line, 300));
        }
        if !output.is_empty() {
            message += &format!("; its last output was:\n{output}");
        }
        Some(StepError::at(self.declared, message))
    }

    async fn attach_end(self: Arc<Self>, cx: RawCx, failure: Failure) -> StepResult {
        // A client often hears of a server's death before the system tells of it. Holding the snapshot
        // open keeps the lane from stopping the server, which would hide that.
        let may_be_its_death = matches!(failure.kind(), FailureKind::Error | FailureKind::Panic)
            && failure.facts.lead.is_none()
            && !failure.facts.rehearsed;
        *lock(&self.suspected_since) = may_be_its_death.then_some(failure.facts.at);

        let status = self.group.status();
        at_real_pace(self.group.caught_up()).await;
        let mut end = self.log.latest(usize::MAX, false);
        if let Some(status) = status {
            let gap = if end.last().is_some_and(|&byte| byte != b'\n') { "\n" } else { "" };
            end.extend(format!("{gap}[the process {}]\n", self.group.how_it_ended(status)).bytes());
        }
        let Copied { size, cut_from } = self.log.copied();
        let source =
            ArtifactSource { printed: cut_from.or(Some(size)), ..ArtifactSource::default() };
        evidence::attach(&cx, self.log_name.clone(), end, source);

        if may_be_its_death {
            let outcome = pin!(self.outlives(&failure));
            cx.untimed(select(pin!(self.unwatched.opened()), outcome).map(drop)).await;
            *lock(&self.suspected_since) = None;
        }
        Ok(())
    }

    /// Ends once it is not to be expected that the server dies of what caused that failure.
    ///
    /// Only idle time counts, since a dying server may have work to do, and wait long for a processor.
    async fn outlives(&self, failure: &Failure) {
        const LOOK: Duration = Duration::from_millis(25);
        // A retry is not held up, since a death would come first in any case.
        let most = if failure.will_retry() { IDLE } else { BUSY };
        let (start, mut idle) = (Instant::now(), Duration::ZERO);
        while idle < IDLE && start.elapsed() < most {
            real_sleep(LOOK).await;
            idle += if self.group.is_busy().await { Duration::ZERO } else { LOOK };
        }
        if self.group.failing_exit().is_some() {
            // Its task is about to report that.
            real_sleep(BUSY).await;
        }
    }

    async fn stop(self: Arc<Self>, cx: RawCx, _owner: KillOnDrop) -> StepResult {
        // The group is seen to be gone only some time after its leader's exit.
        let (was_gone, had_exited) = (self.group.is_settled(), self.group.has_ended());
        let rule = self.handle.rule();
        let (recorder, doing) = (cx.recorder(), format!("stopping `{}`", self.line));
        let activity = recorder.begin_activity(
            ActivityKind::Wait,
            cx.actor(),
            cx.run().now(),
            Some(doing.as_str().into()),
        );
        self.group.stop(rule);
        let exit = at_real_pace(self.group.gone()).await;
        process_groups::forget_gone(cx.lane());
        let ended = exit
            .as_ref()
            .map(|exit| format!("{doing}; it {}", self.group.how_it_ended(exit.status)));
        recorder
            .update(activity, |it: &mut Activity| it.detail = Some(ended.unwrap_or(doing).into()));
        recorder.end_activity(
            activity,
            if exit.is_ok() { Status::Passed } else { Status::Failed },
            cx.run().now(),
        );

        let exit = exit.map_err(|why| StepError::at(self.declared, why))?;
        if exit.overran_grace && !was_gone {
            let note = format!("it needed SIGKILL, {} after {}", Time(rule.grace), rule.signal);
            recorder.note(cx.actor(), &note);
            let problem = "it needed SIGKILL: see `set_stop_signal` and `set_grace`";
            cx.run().warn(&format!("{} of {}", cx.actor(), cx.lane().id()), problem, self.declared);
        }
        // Whoever has ended it through its handle has its status, unless they were dropped first.
        let is_unasked = self.group.failing_exit().is_some();
        let is_fault = (!had_exited || is_unasked || self.handle.is_stop_unread())
            && reports_fault(exit.status, rule.signal, &self.log.recent());
        let death = *lock(&self.death);
        let has_died = is_crash(exit.status) || is_fault || death == Death::Seen;
        let may_be_bad = !may_be_interrupted(exit.status) || exit.status == unknown_status();
        let has_objected = cfg!(unix) && !had_exited && is_error_code(exit.status);
        let problem = match is_unasked {
            true if may_be_bad => {
                Some("it had ended during the cleanups: if that is meant, call `expect_exit`")
            }
            false if has_objected => {
                Some("it gave an error as it was stopped: if that is meant, call `stop`")
            }
            _ => None,
        };
        if let Some(problem) = problem.filter(|_| !has_died && death == Death::Unseen) {
            let ended = self.group.how_it_ended(exit.status);
            let subject = format!("{} of {}, whose process {ended}", cx.actor(), cx.lane().id());
            cx.run().warn(&subject, problem, self.declared);
        }
        let when = if had_exited && is_unasked { UNASKED } else { AT_ITS_STOP };
        let death = has_died.then(|| self.judge(&cx, exit.status, when)).flatten();
        death.or(self.log.error().map(|why| StepError::at(self.declared, why))).map_or(Ok(()), Err)
    }
}
