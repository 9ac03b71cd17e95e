//! What is under way, as far as the events tell.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::report::{
    Activity, ActivityKind, Actor, CleanupStatus, Event, EventKind, LaneId, Origin, Status, Verdict,
};
use crate::text::{Plain, bounded};

/// The state of a run. Its size follows the lanes that are running, not those that have ended.
#[derive(Default)]
pub(super) struct Tracker {
    name: Arc<str>,
    lanes: usize,
    /// The present wave, and how many there are.
    wave: Option<(usize, usize)>,
    is_setup_running: bool,
    ended: HashMap<Status, usize>,
    running: HashMap<LaneId, Operations>,
    /// The time of the latest event.
    clock: Duration,
    events: u64,
    verdict: Option<Verdict>,
}

type Operations = HashMap<(Origin, SmolStr), Operation>;

/// A step, hook or cleanup that is under way.
struct Operation {
    since: Duration,
    /// Keeps operations of one instant from changing places between frames.
    serial: u64,
    /// Zero for a step that is queued for its first attempt.
    attempt: u32,
    /// Its open waits, queues and backoffs, by their events' index, each with its detail.
    waits: BTreeMap<Option<u32>, (ActivityKind, Option<Arc<str>>)>,
}

/// One frame's worth of the tracker. Its texts are safe for a terminal.
#[derive(Serialize, Deserialize)]
pub(crate) struct Frame {
    pub(super) name: String,
    pub(super) elapsed: Duration,
    pub(super) lanes: usize,
    /// The statuses that some lane has ended with, the worst first.
    pub(super) ended: Vec<(Status, usize)>,
    pub(super) running: usize,
    pub(super) wave: Option<(usize, usize)>,
    pub(super) verdict: Option<Verdict>,
    /// The operations that have taken longest so far.
    pub(super) longest: Vec<(Duration, String)>,
    /// How many other operations are under way.
    pub(super) others: usize,
}

impl Tracker {
    pub(super) fn apply(&mut self, event: &Event) {
        self.clock = self.clock.max(event.at());
        self.events += 1;
        match (event.kind(), event.lane()) {
            (EventKind::RunStarted { name, lanes }, _) => {
                (self.name, self.lanes) = (name.clone(), *lanes);
            }
            (EventKind::RunFinished { verdict }, _) => self.verdict = Some(*verdict),
            (EventKind::LanesAdded { lanes }, _) => self.lanes += lanes,
            (EventKind::LanesElsewhere { lanes }, _) => {
                self.lanes = self.lanes.saturating_sub(*lanes)
            }
            (&EventKind::WaveStarted { wave, of, .. }, _) => self.wave = Some((wave, of)),
            (EventKind::LaneStarted { is_setup, .. }, Some(lane)) => {
                self.is_setup_running |= is_setup;
                self.running.insert(lane.clone(), Operations::default());
            }
            (EventKind::LaneFinished(report), Some(lane)) => {
                self.running.remove(lane);
                match report.is_setup() {
                    true => self.is_setup_running = false,
                    false => *self.ended.entry(report.status()).or_default() += 1,
                }
            }
            (_, Some(lane)) => {
                if let Some(operations) = self.running.get_mut(lane) {
                    follow(operations, event, self.events);
                }
            }
            (_, None) => {}
        }
    }

    /// `waited` is the real time since the run began. A paused clock may be ahead of it.
    pub(super) fn frame(&self, waited: Duration, rows: usize) -> Frame {
        let elapsed = if self.verdict.is_some() { self.clock } else { self.clock.max(waited) };
        let operations = self.running.iter().flat_map(|(lane, operations)| {
            // Whoever holds up a queue says more than those who stand in it, and a child more
            // than its parent.
            operations.iter().map(move |(who, operation)| {
                (
                    (operation.attempt == 0 || operation.awaits_children(), operation.serial),
                    lane,
                    who,
                    operation,
                )
            })
        });
        let mut operations: Vec<_> = operations.collect();
        let others = operations.len().saturating_sub(rows);
        if others > 0 {
            operations.select_nth_unstable_by_key(rows, |(rank, ..)| *rank);
            operations.truncate(rows);
        }
        operations.sort_unstable_by_key(|(rank, ..)| *rank);
        let longest = operations.into_iter().map(|(_, lane, (origin, name), operation)| {
            (elapsed.saturating_sub(operation.since), operation.describe(lane, *origin, name))
        });
        let ended = Status::ALL.iter().filter_map(|&one| Some((one, *self.ended.get(&one)?)));
        Frame {
            name: Plain(&self.name).to_string(),
            elapsed,
            lanes: self.lanes,
            ended: ended.collect(),
            running: self.running.len() - usize::from(self.is_setup_running),
            wave: self.wave,
            verdict: self.verdict,
            longest: longest.collect(),
            others,
        }
    }
}

/// Applies an event from within a lane to that lane's operations.
fn follow(operations: &mut Operations, event: &Event, serial: u64) {
    let fresh = |attempt| Operation { since: event.at(), serial, attempt, waits: BTreeMap::new() };
    let key = |by: &Actor| (by.origin, by.name.clone());
    let mut set_running = |by: &Actor, running: bool| {
        if running {
            operations.insert(key(by), fresh(1));
        } else {
            operations.remove(&key(by));
        }
    };
    match event.kind() {
        // Cleanups may share a name, so one that is only registered must not end another.
        EventKind::Cleanup(cleanup) if cleanup.status() != CleanupStatus::Pending => {
            set_running(cleanup.by(), cleanup.status() == CleanupStatus::Running);
        }
        EventKind::Activity(hook) if hook.kind() == ActivityKind::Hook => {
            set_running(hook.by(), hook.end().is_none());
        }
        EventKind::StepStarted { step, attempt } => {
            let operation =
                operations.entry((Origin::Step, step.clone().into())).or_insert_with(|| fresh(0));
            if *attempt == 1 {
                *operation = fresh(1);
            }
            operation.attempt = *attempt;
            operation.waits.clear();
        }
        EventKind::StepFinished { step, .. } => {
            operations.remove(&(Origin::Step, step.clone().into()));
        }
        EventKind::Activity(wait) if is_waiting(wait) => {
            let open = wait.end().is_none();
            if open && wait.by().origin() == Origin::Step && wait.kind() != ActivityKind::Wait {
                operations.entry(key(wait.by())).or_insert_with(|| fresh(0));
            }
            if let Some(operation) = operations.get_mut(&key(wait.by())) {
                if open {
                    operation.waits.insert(event.index, (wait.kind(), wait.detail.clone()));
                } else {
                    operation.waits.remove(&event.index);
                }
            }
        }
        _ => {}
    }
}

fn is_waiting(activity: &Activity) -> bool {
    matches!(activity.kind(), ActivityKind::Wait | ActivityKind::Queue | ActivityKind::Backoff)
}

impl Operation {
    fn awaits_children(&self) -> bool {
        let mut details = self.waits.values().filter_map(|(_, detail)| detail.as_deref());
        details.any(|detail| detail.starts_with(ActivityKind::AWAITING_CHILDREN))
    }

    fn describe(&self, lane: &LaneId, origin: Origin, name: &str) -> String {
        let mut text = format!("{}: ", bounded(lane, 200));
        if origin != Origin::Step {
            let _ = write!(text, "{origin} ");
        }
        let _ = write!(text, "'{}'", bounded(&Plain(name), 200));
        if self.attempt > 1 {
            let _ = write!(text, ", attempt {}", self.attempt);
        }
        if let Some((kind, detail)) = self.waits.values().next() {
            let detail = match (kind, detail.as_deref()) {
                (ActivityKind::Backoff, _) => "waiting to retry",
                (_, detail) => detail.unwrap_or("waiting"),
            };
            let _ = write!(text, ", {}", bounded(&Plain(detail), 300));
        }
        text
    }
}
