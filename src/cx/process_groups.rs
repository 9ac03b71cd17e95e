//! A lane's process groups. Each begins in [`start`], and is struck off in [`forget_gone`].

use std::panic::Location;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smol_str::SmolStr;

use super::api::cleanups::{CleanupOptions, defer};
use super::ledger_entry::LedgerEntry;
use super::parts::hooks::LaneHook;
use super::parts::processes::LiveGroup;
use super::raw::RawCx;
use super::recorded_group::AnnouncedGroup;
use super::recorder::Recorder;
use super::shared::LaneShared;
use super::work::Work;
use crate::error::{StepError, StepResult};
use crate::process::{LogEnd, OutputSink, ProcessGroup, Streams, command_line};
use crate::report::Artifact;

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
    cx.lane().with(|parts| parts.processes.push(live));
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
    cx.lane().with(|parts| parts.hooks.add(cx.scope().owner(), LaneHook { name, declared, start }))
}

/// Has the artifact at `entry` get the size of `log`, when the group ends.
pub(super) fn set_log(lane: &LaneShared, group: &ProcessGroup, log: LogEnd, entry: Option<u32>) {
    lane.with(|parts| {
        let live = parts.processes.iter_mut().rfind(|live| live.group.id() == group.id());
        live.map(|live| live.log = Some((log, entry)))
    });
}

/// Strikes off the groups whose leader is reaped and that have no member left.
pub(super) fn forget_gone(lane: &LaneShared) {
    let gone: Vec<_> =
        lane.if_any(|parts| parts.processes.extract_if(.., |live| live.group.is_gone()).collect());
    for live in &gone {
        measure_log(lane, live);
        live.entry.iter().for_each(LedgerEntry::mark_removed);
    }
}

/// Kills what is left as the lane ends. If its cleanups were withheld, what is not being stopped
/// already is left running instead.
///
/// This blocks for some milliseconds if anything is left, since the program may exit next.
pub(crate) fn end_process_groups(lane: &LaneShared, is_withholding: bool) {
    let left: Vec<_> =
        lane.if_any(|parts| parts.processes.iter().map(|live| live.group.clone()).collect());
    if left.is_empty() {
        return;
    }
    left.iter().for_each(if is_withholding { ProcessGroup::release } else { ProcessGroup::kill });
    let limit = Instant::now() + LAST_WAIT;
    for group in &left {
        group.block_until_settled(limit);
        // Nothing may be left to follow its SIGTERM. This spares one that is released.
        group.kill();
    }
    forget_gone(lane);
    let running = lane.if_any(|parts| std::mem::take(&mut parts.processes));
    running.iter().for_each(|live| measure_log(lane, live));
}

fn measure_log(lane: &LaneShared, live: &LiveGroup) {
    let Some((log, entry)) = &live.log else { return };
    let copied = log.copied();
    Recorder::new(lane).update(*entry, |artifact: &mut Artifact| {
        (artifact.size, artifact.cut_from) = (copied.size, copied.cut_from);
    });
}
