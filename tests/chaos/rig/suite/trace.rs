//! What a suite's own code saw, in one order over all lanes.

use std::fmt;
use std::sync::{Arc, Mutex};

use laneway::{LaneId, Report};
use tempfile::TempDir;

use super::spec::{Fault, RunSpec};

/// A place in that order.
pub type Moment = usize;
pub const NEVER: Moment = Moment::MAX;

#[derive(Default)]
pub struct Trace {
    clock: Moment,
    pub runs: Vec<RunSeen>,
    pub spans: Vec<Span>,
}

/// The outermost run, or one call of `cx.run`.
pub struct RunSeen {
    pub spec: Arc<RunSpec>,
    /// The span of the attempt that started it.
    pub parent: Option<usize>,
    /// What `cx.run` gave, if it returned.
    pub passed: Option<bool>,
}

/// One piece of the suite's code, from its call to its drop.
#[derive(Clone, Debug)]
pub struct Span {
    pub what: What,
    pub run: usize,
    pub row: Row,
    pub lane: LaneId,
    /// Of the lane, and of the step.
    pub attempt: (u32, u32),
    pub start: Moment,
    pub end: Moment,
    pub returned: bool,
    /// The fault that struck it, if it returned.
    pub fault: Option<Fault>,
    /// Whether it raised an error or a panic, whose message names it.
    pub raised: bool,
    /// Whether its context was cancelled by then.
    pub was_cancelled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Row {
    Setup,
    Monitor,
    Lane(usize),
}

/// A cleanup or task has the span of the attempt that registered it, and a hook the failed lane.
#[derive(Clone, Debug, PartialEq)]
pub enum What {
    Attempt(usize),
    Listing,
    Probe,
    Cleanup(usize),
    Task(usize),
    Hook(Option<LaneId>),
}

#[derive(Clone, Default)]
pub struct Tracer(pub Arc<Mutex<Trace>>);

impl Tracer {
    pub fn write<R>(&self, write: impl FnOnce(&mut Trace, Moment) -> R) -> R {
        let mut trace = self.0.lock().unwrap();
        trace.clock += 1;
        let now = trace.clock;
        write(&mut trace, now)
    }
}

/// All that is known of a suite once it has run.
pub struct Played {
    pub trace: Trace,
    pub has_ended: bool,
    /// `None` if the run was dropped, or hung.
    pub report: Option<Report>,
    pub folder: Option<TempDir>,
    /// Two sweeps of that folder, one after the other.
    pub sweeps: Option<[Report; 2]>,
    /// How many of its closures and of tokio's tasks were alive afterwards, where that can be told.
    pub survivors: usize,
}

impl fmt::Display for Played {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, span) in self.trace.spans.iter().enumerate() {
            let Span { what, lane, attempt, start, end, .. } = span;
            let how = if span.raised {
                "raised"
            } else if span.returned {
                "returned"
            } else {
                "dropped"
            };
            writeln!(f, "#{number} {start}..{end} {lane} {what:?} {attempt:?} {how}")?;
        }
        let Some(report) = &self.report else { return Ok(()) };
        let lists = [report.setups(), report.monitors(), report.lanes(), report.superseded()];
        for lane in lists.into_iter().flatten() {
            let steps: Vec<_> = lane.steps().map(|step| (step.status(), step.attempts())).collect();
            writeln!(f, "{}: {} {} {steps:?}", lane.id(), lane.status(), lane.attempts())?;
            for failure in lane.failures() {
                let (by, fate) = (failure.by(), (failure.will_retry(), failure.is_final()));
                writeln!(f, "  {:?} {by} {fate:?}: {}", failure.at(), failure.message())?;
            }
        }
        writeln!(
            f,
            "{} superseded; {} {:?}",
            report.superseded().len(),
            report.verdict(),
            report.stop_cause()
        )
    }
}
