//! A lane's process groups. Each begins in [`start`], and is struck off in [`forget_gone`], or is handed
//! to the run or kept when the lane ends.

use std::panic::Location;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smol_str::SmolStr;

use super::awaiting::{Awaited, Awaiting};
use super::cleanups::{CleanupOptions, defer};
use super::context::RawCx;
use super::evidence::LaneHook;
use super::ledger_entry::{HasEnded, LedgerEntry};
use super::program_record::{AnnouncedProgram, ProgramRecord};
use super::recorder::Recorder;

use super::scope::ScopeId;
use super::shared::LaneShared;
use super::work::Work;
use crate::blocking::on_thread;
use crate::error::{StepError, StepResult, Wording};
use crate::process::{LogEnd, OutputSink, ProcessGroup, StartTurn, Starter, Streams, command_line};
use crate::report::{ActivityKind, Artifact, Failure, Nanos, Status};
use crate::store::PrivateFolder;
use crate::text::bounded;

/// A process group that a lane has started, until all that stems from it is known to be gone.
pub(crate) struct LiveGroup {
    group: ProcessGroup,
    /// Its command line, in short.
    line: String,
    /// Its log, if it has one, and that artifact's position in the lane's report.
    log: Option<(LogEnd, Option<u32>)>,
    /// Its name, if it is a server.
    title: Option<SmolStr>,
    record: Arc<ProgramRecord>,
    owner: ScopeId,
    started: Instant,
}

impl LiveGroup {
    fn is_gone(&self) -> bool {
        self.group.is_gone() && !self.group.has_daemons()
    }
}

/// How long the end of a lane may block, for groups that no cleanup has waited for.
const LAST_WAIT: Duration = Duration::from_secs(1);

/// Kills its group when it is dropped, unless that is gone.
pub(super) struct KillOnDrop(pub(super) ProcessGroup);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill();
    }
}

/// A program that may start now.
pub(super) struct ReadyProgram {
    announced: AnnouncedProgram,
    _turn: StartTurn,
}

/// Writes a program down, and waits until there are descriptors for it.
pub(super) async fn ready(
    cx: &RawCx,
    command: &Command,
    is_server: bool,
    declared: &'static Location<'static>,
) -> StepResult<ReadyProgram> {
    let has_server = || cx.lane().if_any(|state| state.processes.iter().any(|it| it.log.is_some()));
    let starter = match is_server {
        _ if cx.scope().is_shielded() => Starter::Cleanup,
        true if has_server() => Starter::Server,
        true => Starter::FirstServer,
        false => Starter::Command,
    };
    let announced = AnnouncedProgram::new(cx, command).await;
    let waits = || Awaiting::begin(cx, ActivityKind::Queue, Arc::new(AwaitedDescriptors), SHORTAGE);
    let cancelled = || StepError::at(declared, cx.cancellation_hint());
    match cx.unless_cancelled(starter.turn(waits)).await {
        Some((_turn, waited)) => {
            waited.into_iter().for_each(|awaiting| awaiting.end(Status::Passed));
            Ok(ReadyProgram { announced, _turn })
        }
        None => Err(StepError::fatal(cannot_start(cx, command, cancelled()))),
    }
}

const SHORTAGE: &str =
    "waiting for other programs to end, since file descriptors are short (`ulimit -n`)";

struct AwaitedDescriptors;

impl Awaited for AwaitedDescriptors {
    fn describe(&self, _: Nanos) -> Wording {
        SHORTAGE.into()
    }

    /// Lanes that each hold some of their servers could wait for each other for ever.
    fn excused_until(&self) -> Option<Nanos> {
        None
    }
}

/// Starts `command` in a new group, which the lane then answers for.
pub(super) fn start(
    cx: &RawCx,
    ReadyProgram { announced, _turn }: ReadyProgram,
    command: &mut Command,
    streams: Streams,
    sink: impl OutputSink,
    declared: &'static Location<'static>,
) -> StepResult<(KillOnDrop, Arc<ProgramRecord>)> {
    forget_gone(cx.lane());
    let (record, is_server) = (announced.record(), matches!(streams, Streams::Together));
    let streams = record.saved_log().filter(|_| is_server).map_or(streams, Streams::IntoFile);
    let group = ProcessGroup::start(command, streams, sink, &record.identity())
        .map_err(|error| cannot_start(cx, command, StepError::at(declared, error)))?;
    let record = announced.started(group.id(), command);
    let line = bounded(&command_line(command, cx.run().secrets()), 200);
    Ok((answer_for(cx, group, line, record.clone()), record))
}

/// Makes a group the lane's.
pub(super) fn answer_for(
    cx: &RawCx,
    group: ProcessGroup,
    line: String,
    record: Arc<ProgramRecord>,
) -> KillOnDrop {
    record.follow_memory(&group);
    let (owner, started) = (cx.scope().owner(), Instant::now());
    let live =
        LiveGroup { group: group.clone(), line, log: None, title: None, record, owner, started };
    cx.lane().with(|state| state.processes.push(live));
    KillOnDrop(group)
}

pub(super) fn cannot_start(cx: &RawCx, command: &Command, cause: StepError) -> StepError {
    cause.context(format_args!("cannot start `{}`", command_line(command, cx.run().secrets())))
}

/// Registers a cleanup of the engine's own.
pub(super) fn add_cleanup<Fut: Future<Output = StepResult> + Send + 'static>(
    cx: &RawCx,
    title: String,
    declared: &'static Location<'static>,
    options: CleanupOptions,
    cleanup: impl FnOnce(RawCx) -> Fut + Send + 'static,
) {
    let lane = cx.lane().clone();
    let start = Box::new(move |scope| Work::new(cleanup(RawCx::new(lane, scope))));
    defer(cx, cx.name(title), declared, start, options);
}

/// Adds a hook that attaches a group's output, and gives its number.
pub(super) fn add_hook<Fut: Future<Output = StepResult> + Send + 'static>(
    cx: &RawCx,
    name: SmolStr,
    declared: &'static Location<'static>,
    hook: impl Fn(RawCx, Failure) -> Fut + Send + Sync + 'static,
) -> Option<u64> {
    let lane = cx.lane().clone();
    let start =
        Arc::new(move |scope, failure| Work::new(hook(RawCx::new(lane.clone(), scope), failure)));
    cx.lane().with(|state| {
        state.hooks.add(cx.scope().owner(), LaneHook { name, declared, start, is_of_program: true })
    })
}

/// Names a server, and has the artifact at `entry` get the size of `log` when it ends.
pub(super) fn set_server(
    lane: &LaneShared,
    group: &ProcessGroup,
    title: SmolStr,
    log: LogEnd,
    entry: Option<u32>,
) {
    lane.with(|state| {
        let live = state.processes.iter_mut().rfind(|live| live.group.id() == group.id());
        live.map(|live| (live.title, live.log) = (Some(title), Some((log, entry))))
    });
}

/// Strikes off the groups of which nothing is left.
pub(super) fn forget_gone(lane: &LaneShared) {
    forget(lane, LiveGroup::is_gone);
}

fn forget(lane: &LaneShared, pick: impl Fn(&LiveGroup) -> bool) {
    let gone: Vec<_> = lane.if_any(|state| state.processes.extract_if(.., |it| pick(it)).collect());
    for live in &gone {
        measure_log(lane, live);
        strike_off(lane, live);
    }
}

/// Its shared memory stays until the run ends, since a restart of the program may look for it.
fn strike_off(lane: &LaneShared, live: &LiveGroup) {
    match live.record.identity().has_memory().then(|| live.record.clone()) {
        Some(record) => {
            lane.run().programs().remove_at_end(Box::new(move |_| record.stop_rest(true)))
        }
        None => live.record.entry.mark_removed(),
    }
}

/// How to describe each of its programs to somebody who has paused it, by the id of its entry.
pub(super) fn descriptions(lane: &LaneShared) -> Vec<(u64, String)> {
    let describe = |live: &LiveGroup| {
        let name = live.title.as_ref().map(|name| format!("program '{name}', "));
        let line =
            format!("{}process {} (`{}`)", name.unwrap_or_default(), live.group.id(), live.line);
        (live.record.entry.id, lane.run().secrets().mask(&line).into_owned())
    };
    lane.if_any(|state| state.processes.iter().map(describe).collect())
}

/// A program's entry, its name and command line if it is a server, and a way to tell whether it has been stopped.
type HeldProgram = (Arc<LedgerEntry>, Option<(SmolStr, String)>, HasEnded);

/// What is running of the programs that an attempt has started.
pub(super) fn of_attempt(lane: &LaneShared, attempt: ScopeId) -> Vec<HeldProgram> {
    let describe = |live: &LiveGroup| {
        let (group, entry) = (live.group.clone(), live.record.entry.clone());
        Some(match live.title.clone().filter(|_| group.status().is_none()) {
            Some(title) => (entry, Some((title, live.line.clone())), has_stopped(group)),
            None if group.has_daemons() || (live.title.is_some() && !group.is_settled()) => {
                (entry, None, live.record.identity().watch_for_end())
            }
            None => return None,
        })
    };
    lane.if_any(|state| {
        state.processes.iter().filter(|it| it.owner == attempt).filter_map(describe).collect()
    })
}

pub(super) fn has_stopped(group: ProcessGroup) -> HasEnded {
    Box::new(move || group.status().is_some() && group.failing_exit().is_none())
}

/// Stops the daemons of the commands that the lane has started since then.
pub(super) async fn stop_daemons(lane: &LaneShared, since: Instant) -> StepResult {
    let is_meant = |live: &mut LiveGroup| live.started >= since && live.group.has_daemons();
    let all: Vec<_> = lane.if_any(|state| state.processes.extract_if(.., is_meant).collect());
    let mut problem = None;
    for live in all.into_iter().rev() {
        problem =
            problem.or(on_thread(move || live.record.stop_rest(false)).await.and_then(Result::err));
    }
    problem.map_or(Ok(()), |problem| Err(StepError::without_line(problem)))
}

/// Leaves running the programs that are a part of a saved state, as the lane's last cleanups begin.
pub(crate) fn leave_saved_programs(lane: &LaneShared, has_failed: bool) {
    // A server that has died since its task's last look stays in the ledger, so that its next user tells of that.
    let has_just_died = |live: &LiveGroup| {
        let is_saved_server = live.record.entry.is_saved() && live.title.is_some();
        !has_failed && is_saved_server && live.group.failing_exit().is_some()
    };
    forget(lane, |live| live.is_gone() && !has_just_died(live));
    let is_saved = |live: &mut LiveGroup| {
        live.record.entry.is_saved() && (live.title.is_some() || live.group.has_daemons())
    };
    let all: Vec<_> = lane.if_any(|state| state.processes.extract_if(.., is_saved).collect());
    all.iter().for_each(|live| {
        if live.group.is_settled() { live.record.entry.keep() } else { release(lane, live) }
    });
    let limit = Instant::now() + LAST_WAIT;
    for live in all {
        live.group.block_until_settled(limit);
        measure_log(lane, &live);
        // It was being stopped already.
        if !live.group.is_released() && !live.group.has_daemons() && !has_just_died(&live) {
            lane.with(|state| state.processes.push(live));
        }
    }
}

/// What the daemons of a command are listed as.
pub(super) fn daemons_of(line: &str) -> String {
    format!("the daemons of `{}`", bounded(&line, 200))
}

/// Kills what is left as the lane ends, and hands the daemons of its commands to the run. With `keep`,
/// what is not being stopped already is left running instead.
///
/// This blocks for some milliseconds if anything is left, since the program may exit next.
pub(crate) fn end_process_groups(lane: &LaneShared, keep: bool) {
    let left = lane.if_any(|state| std::mem::take(&mut state.processes));
    if left.is_empty() {
        return;
    }
    let limit = Instant::now() + LAST_WAIT;
    for live in &left {
        if keep && !live.group.is_settled() { release(lane, live) } else { live.group.kill() }
    }
    for live in left {
        live.group.block_until_settled(limit);
        // Nothing may be left to follow its stop signal. This spares one that is released.
        live.group.kill();
        measure_log(lane, &live);
        match (live.group.has_daemons(), live.record.clone()) {
            (true, record) if keep => record.entry.keep(),
            (true, record) => lane
                .run()
                .programs()
                .remove_at_end(Box::new(move |at_once| record.stop_rest(at_once))),
            (false, _) if live.group.is_gone() => strike_off(lane, &live),
            (false, _) => {}
        }
    }
}

/// Leaves a program running. What it prints from now on cannot be masked, and goes to a private file.
fn release(lane: &LaneShared, live: &LiveGroup) {
    lane.run().store_secrets();
    let journal = lane.run().sinks().journal.as_ref();
    let private = journal.map_or_else(PrivateFolder::new, |it| it.ledger.private().clone());
    let saved_log = live.record.saved_log().filter(|_| live.title.is_some());
    // On Windows it writes to a file that only it can reach.
    let log =
        live.log.as_ref().filter(|_| cfg!(unix) && saved_log.is_none()).and_then(|&(_, entry)| {
            let path =
                Recorder::new(lane).read(|it| it.artifacts.get(entry? as usize)?.path.clone());
            private.append_to(path.flatten().as_deref().unwrap_or("output.log")).ok()
        });
    let (path, file) = log.unzip();
    live.group.release(file);
    if live.group.is_released() {
        let output =
            path.or(saved_log).map(|path| format!(", whose output goes to {}", path.display()));
        let label =
            format!("process {} (`{}`){}", live.group.id(), live.line, output.unwrap_or_default());
        if !live.record.entry.has_ledger() {
            lane.run().warn_of(&format!("{} has kept {label}", lane.id()));
        }
        live.record.entry.keep();
        live.record.set_label(label);
    }
}

fn measure_log(lane: &LaneShared, live: &LiveGroup) {
    let Some((log, entry)) = &live.log else { return };
    let (copied, group) = (log.copied(), &live.group);
    let ended = group.status().map(|status| group.how_it_ended(status).into());
    Recorder::new(lane).update(*entry, |artifact: &mut Artifact| {
        artifact.source.ended = ended;
        (artifact.size, artifact.cut_from) = (copied.size, copied.cut_from);
    });
}
