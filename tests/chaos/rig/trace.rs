//! What user code saw, in the order in which it saw it.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use laneway::{Event, Failure};
use tokio::time::Instant;

use super::scenario::{MonitorSpec, Outcome, WaitSpec};

/// A place in the order of all that was recorded.
pub type Moment = usize;

/// The moment of something that did not happen.
pub const NEVER: Moment = Moment::MAX;

#[derive(Clone, Default)]
pub struct Trace {
    /// When each moment was.
    pub times: Vec<Duration>,
    pub calls: Vec<Call>,
    pub items: Vec<Item>,
    pub asks: Vec<Ask>,
    pub reads: Vec<Read>,
    pub waits: Vec<Waited>,
    pub joins: Vec<Joined>,
    pub events: Vec<(Moment, Event)>,
    pub signals: Vec<(Moment, Signal)>,
}

/// One call of user code, and the life of the future that it gave.
#[derive(Clone)]
pub struct Call {
    pub id: usize,
    /// `None` for the run's monitor.
    pub lane: Option<usize>,
    pub role: Role,
    /// What the report should call it.
    pub name: String,
    /// The call that registered it. A hook has none.
    pub parent: Option<usize>,
    pub attempt: u32,
    pub lane_attempt: u32,
    pub began: Moment,
    pub outcome: Option<Outcome>,
    pub returned: Moment,
    /// The first moment at which its context was found cancelled.
    pub cancelled: Moment,
    pub dropped: Moment,
    pub drop_panicked: bool,
    /// Whether it has more to do, and waits for nothing but its turn.
    pub is_ready: bool,
    /// For a task, whether its handle stopped it.
    pub stopped: bool,
}

#[derive(Clone)]
pub enum Role {
    Condition { step: usize },
    Attempt { step: usize },
    Hook { failure: Failure },
    Cleanup { item: usize },
    Task,
    Probe { item: usize },
}

/// Something that was handed to the engine to hold.
#[derive(Clone)]
pub struct Item {
    pub id: usize,
    pub lane: Option<usize>,
    pub kind: ItemKind,
    pub by: Option<usize>,
    pub made: Moment,
    pub dropped: Moment,
    pub drop_panicked: bool,
}

#[derive(Clone)]
pub enum ItemKind {
    Target,
    Output,
    Kept,
    Cleanup,
    Hook,
    Monitor(MonitorSpec),
}

/// A use of `Cx::exclusive`.
#[derive(Clone)]
pub struct Ask {
    pub call: usize,
    pub key: u8,
    pub asked: Moment,
    pub granted: Moment,
    pub refused: Moment,
    pub released: Moment,
    /// Whether the guard was dropped before the script's end.
    pub released_early: bool,
    /// Whether the guard was handed to the lane.
    pub kept: bool,
}

/// A wait that returned.
#[derive(Clone)]
pub struct Waited {
    pub call: usize,
    pub spec: WaitSpec,
    pub took: Duration,
    pub ended: Moment,
    pub passed: bool,
    pub timed_out: bool,
}

/// A `Background::join` that returned.
#[derive(Clone)]
pub struct Joined {
    pub task: usize,
    pub at: Moment,
    pub passed: bool,
}

/// A use of `Cx::get`, and the call whose output it gave.
#[derive(Clone)]
pub struct Read {
    pub at: Moment,
    pub call: usize,
    pub step: usize,
    pub got: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Cancel,
    Abort,
    Drop,
    Ended,
}

impl Trace {
    pub fn time(&self, moment: Moment) -> Duration {
        self.times.get(moment).copied().unwrap_or(Duration::MAX)
    }

    /// The last moment that is no later than `time`.
    pub fn last_at(&self, time: Duration) -> Moment {
        self.times.partition_point(|at| *at <= time).saturating_sub(1)
    }

    pub fn signal(&self, signal: Signal) -> Moment {
        self.signals.iter().find(|(_, sent)| *sent == signal).map_or(NEVER, |(at, _)| *at)
    }
}

impl Call {
    /// When it returned, or else was dropped.
    pub fn ended(&self) -> Moment {
        self.returned.min(self.dropped)
    }

    /// Its outcome, unless its context had been cancelled by then.
    pub fn timely_outcome(&self) -> Option<Outcome> {
        self.outcome.filter(|_| self.returned < self.cancelled)
    }

    pub fn step(&self) -> Option<usize> {
        match self.role {
            Role::Condition { step } | Role::Attempt { step } => Some(step),
            _ => None,
        }
    }

    pub fn is_attempt(&self) -> bool {
        matches!(self.role, Role::Attempt { .. })
    }

    pub fn is_hook(&self) -> bool {
        matches!(self.role, Role::Hook { .. })
    }

    pub fn is_cleanup(&self) -> bool {
        matches!(self.role, Role::Cleanup { .. })
    }
}

impl Item {
    pub fn name(&self) -> String {
        let kind = match self.kind {
            ItemKind::Target => "target",
            ItemKind::Output => "output",
            ItemKind::Kept => "kept",
            ItemKind::Cleanup => "cleanup",
            ItemKind::Hook => "ownhook",
            ItemKind::Monitor(_) => "monitor",
        };
        format!("{kind}{}", self.id)
    }
}

/// The trace while it is being written.
pub struct Recorder {
    epoch: Instant,
    pad: Mutex<Pad>,
}

pub type IsCancelled = Box<dyn Fn() -> bool + Send>;

#[derive(Default)]
pub struct Pad {
    pub trace: Trace,
    /// The calls that are alive.
    pub watched: Vec<(usize, IsCancelled)>,
    /// How often each script, known by its address, was called in each lane.
    pub counts: HashMap<(Option<usize>, usize), u32>,
}

impl Recorder {
    pub fn new() -> Self {
        Self { epoch: Instant::now(), pad: Mutex::default() }
    }

    pub fn pad(&self) -> MutexGuard<'_, Pad> {
        self.pad.lock().unwrap()
    }

    /// Writes at a new moment. Every live context is looked at first, which dates a cancellation
    /// even if its call is never polled again.
    pub fn write<R>(&self, write: impl FnOnce(&mut Trace, Moment) -> R) -> R {
        let Pad { trace, watched, .. } = &mut *self.pad();
        let now = trace.times.len();
        trace.times.push(self.epoch.elapsed());
        for (call, is_cancelled) in watched {
            let call = &mut trace.calls[*call];
            if call.cancelled == NEVER && is_cancelled() {
                call.cancelled = now;
            }
        }
        write(trace, now)
    }

    /// The trace so far. What is still running, as after a hang, is left a copy to write to.
    pub fn close(&self) -> Trace {
        let mut pad = self.pad();
        if pad.trace.signal(Signal::Ended) == NEVER
            || pad.trace.calls.iter().any(|call| call.dropped == NEVER)
        {
            return pad.trace.clone();
        }
        pad.counts = HashMap::new();
        std::mem::take(&mut pad.trace)
    }

    pub fn signal(&self, signal: Signal) {
        self.write(|trace, now| trace.signals.push((now, signal)));
    }
}

fn lane_name(lane: Option<usize>) -> String {
    lane.map_or("run".to_owned(), |lane| format!("l{lane}"))
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let when = if matches!(self.role, Role::Condition { .. }) { "when " } else { "" };
        let Self { id, name, attempt, lane_attempt, .. } = self;
        write!(f, "{} {when}{name} [{lane_attempt}.{attempt}] call#{id}", lane_name(self.lane))
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", lane_name(self.lane), self.name())
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<(Moment, String)> = Vec::new();
        let dropped = |panicked| if panicked { "panics in its drop" } else { "is dropped" };
        for call in &self.calls {
            lines.push((call.cancelled, format!("{call} is cancelled")));
        }
        for call in &self.calls {
            lines.push((call.began, format!("{call} begins")));
            lines.extend(call.outcome.map(|end| (call.returned, format!("{call} ends: {end:?}"))));
            if call.outcome.is_none() || call.drop_panicked {
                lines.push((call.dropped, format!("{call} {}", dropped(call.drop_panicked))));
            }
        }
        for item in &self.items {
            lines.extend(item.by.map(|by| (item.made, format!("{item} is made by call#{by}"))));
            lines.push((item.dropped, format!("{item} {}", dropped(item.drop_panicked))));
        }
        for ask in &self.asks {
            let (call, key) = (&self.calls[ask.call], ask.key);
            let moments = [ask.asked, ask.granted, ask.refused, ask.released];
            for (at, verb) in moments.into_iter().zip(["asks for", "gets", "is refused", "frees"]) {
                lines.push((at, format!("{call} {verb} key {key}")));
            }
        }
        lines.extend(self.signals.iter().map(|(at, signal)| (*at, format!("{signal:?}"))));
        lines.retain(|(at, _)| *at != NEVER);
        lines.sort_by_key(|(at, _)| *at);
        lines.iter().try_for_each(|(at, line)| writeln!(f, "{at:>4} {:>6?} {line}", self.time(*at)))
    }
}
