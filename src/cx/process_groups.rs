//! A lane's process groups. Each begins in [`start`], and is struck off in [`forget_gone`]. Meanwhile
//! it is in the ledger, by which a sweep stops it if its lane does not.

use std::io;
use std::panic::Location;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smol_str::SmolStr;

use super::cleanups::{CleanupOptions, defer};
use super::context::{Cx, RawCx};
use super::evidence::LaneHook;
use super::recorder::Recorder;
use super::resources::{Durability, LedgerEntry, Resource};
use super::shared::LaneShared;
use super::work::Work;
use crate::blocking::on_thread;
use crate::error::{Class, StepError, StepResult};
use crate::process::{
    GroupIdentity, LogEnd, OutputSink, ProcessGroup, Streams, TOKEN, command_line, program_name,
    stop_orphan,
};
use crate::report::Artifact;

/// A process group that a lane has started, until it is known to be gone.
pub(crate) struct LiveGroup {
    pub(crate) group: ProcessGroup,
    /// Its log, if it has one, and that artifact's position in the lane's report.
    pub(crate) log: Option<(LogEnd, Option<u32>)>,
    /// Present in a run with a report folder.
    pub(crate) entry: Option<LedgerEntry>,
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

/// Starts `command` in a new group, which the lane then answers for.
pub(super) fn start(
    cx: &RawCx,
    announced: AnnouncedGroup,
    command: &mut Command,
    streams: Streams,
    sink: impl OutputSink,
    declared: &'static Location<'static>,
) -> StepResult<KillOnDrop> {
    if cx.is_cancelled() {
        let cause = StepError::at(declared, cx.cancellation_hint());
        return Err(StepError::fatal(cannot_start(cx, command, cause)));
    }
    forget_gone(cx.lane());
    let (group, entry) = announced
        .start(command, |command| ProcessGroup::start(command, streams, sink))
        .map_err(|error| cannot_start(cx, command, StepError::at(declared, error)))?;
    let live = LiveGroup { group: group.clone(), log: None, entry };
    cx.lane().with(|state| state.processes.push(live));
    Ok(KillOnDrop(group))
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
    hook: impl Fn(RawCx) -> Fut + Send + Sync + 'static,
) -> Option<u64> {
    let lane = cx.lane().clone();
    let start = Arc::new(move |scope, _| Work::new(hook(RawCx::new(lane.clone(), scope))));
    cx.lane().with(|state| state.hooks.add(cx.scope().owner(), LaneHook { name, declared, start }))
}

/// Has the artifact at `entry` get the size of `log`, when the group ends.
pub(super) fn set_log(lane: &LaneShared, group: &ProcessGroup, log: LogEnd, entry: Option<u32>) {
    lane.with(|state| {
        let live = state.processes.iter_mut().rfind(|live| live.group.id() == group.id());
        live.map(|live| live.log = Some((log, entry)))
    });
}

/// Strikes off the groups whose leader is reaped and that have no member left.
pub(super) fn forget_gone(lane: &LaneShared) {
    let gone: Vec<_> =
        lane.if_any(|state| state.processes.extract_if(.., |live| live.group.is_gone()).collect());
    for live in &gone {
        measure_log(lane, live);
        live.entry.iter().for_each(LedgerEntry::mark_removed);
    }
}

/// Kills what is left as the lane ends. With `keep`, what is not being stopped already is left
/// running instead.
///
/// This blocks for some milliseconds if anything is left, since the program may exit next.
pub(crate) fn end_process_groups(lane: &LaneShared, keep: bool) {
    let left: Vec<_> =
        lane.if_any(|state| state.processes.iter().map(|live| live.group.clone()).collect());
    if left.is_empty() {
        return;
    }
    left.iter().for_each(if keep { ProcessGroup::release } else { ProcessGroup::kill });
    let limit = Instant::now() + LAST_WAIT;
    for group in &left {
        group.block_until_settled(limit);
        // Nothing may be left to follow its SIGTERM. This spares one that is released.
        group.kill();
    }
    forget_gone(lane);
    let running = lane.if_any(|state| std::mem::take(&mut state.processes));
    running.iter().for_each(|live| measure_log(lane, live));
}

fn measure_log(lane: &LaneShared, live: &LiveGroup) {
    let Some((log, entry)) = &live.log else { return };
    let copied = log.copied();
    Recorder::new(lane).update(*entry, |artifact: &mut Artifact| {
        (artifact.size, artifact.cut_from) = (copied.size, copied.cut_from);
    });
}

/// How long a start waits for the disk. A cleanup's command must run even if that never answers.
const PATIENCE: Duration = Duration::from_secs(5);

/// A group that is written down and has yet to start. Dropping this strikes it off.
#[derive(Default)]
pub(super) struct AnnouncedGroup {
    record: Option<(LedgerEntry, GroupIdentity)>,
    is_written: bool,
}

impl AnnouncedGroup {
    pub(super) async fn new(cx: &RawCx, command: &Command) -> Self {
        if cx.run().sinks().journal.is_none() {
            return Self::default();
        }
        let (entry, identity) = (LedgerEntry::new(cx), GroupIdentity::new());
        let written = write(&entry, &identity, format!("process `{}`", program_name(command)));
        let mut announced = Self { record: Some((entry, identity)), is_written: false };
        // A failure to write fails the run at its end.
        announced.is_written = tokio::time::timeout(PATIENCE, written).await == Ok(Ok(()));
        announced
    }

    /// Whether a sweep is sure to learn of it.
    pub(super) fn is_written(&self) -> bool {
        self.is_written
    }

    /// Has `start` start the command with its token, and adds the group's id to the entry.
    pub(super) fn start(
        mut self,
        command: &mut Command,
        start: impl FnOnce(&mut Command) -> io::Result<ProcessGroup>,
    ) -> io::Result<(ProcessGroup, Option<LedgerEntry>)> {
        let Some((entry, identity)) = &mut self.record else { return Ok((start(command)?, None)) };
        let started = start(command.env(TOKEN, identity.token()));
        command.env_remove(TOKEN);
        let group = started?;
        let id = group.id();
        identity.set_id(id);
        drop(write(entry, identity, format!("process {id} (`{}`)", program_name(command))));
        Ok((group, self.record.take().map(|(entry, _)| entry)))
    }
}

impl Drop for AnnouncedGroup {
    fn drop(&mut self) {
        self.record.iter().for_each(|(entry, _)| entry.mark_removed());
    }
}

fn write(
    entry: &LedgerEntry,
    identity: &GroupIdentity,
    label: String,
) -> impl Future<Output = Result<(), String>> + use<> {
    let description = serde_json::to_value(identity).expect("it has only text and numbers");
    entry.write(GroupIdentity::KIND, description, Some(label), Durability::Written)
}

impl Resource for GroupIdentity {
    const KIND: &'static str = "laneway::process";

    async fn remove(self, cx: Cx<()>) -> StepResult {
        let stop = move || {
            self.find()?.into_iter().try_for_each(stop_orphan)?;
            self.may_be_leaderless()
        };
        let panicked = || Err(io::Error::other("stopping it panicked"));
        let stopped = on_thread(stop).await.unwrap_or_else(panicked);
        if stopped.map_err(|why| StepError::new(why, Class::default()))? {
            let problem = "a group with its id is left alone, since nothing proves it the same";
            let subject = format!("{} of {}", cx.raw().actor(), cx.lane());
            cx.raw().run().warn(&subject, problem, std::panic::Location::caller());
        }
        Ok(())
    }
}
