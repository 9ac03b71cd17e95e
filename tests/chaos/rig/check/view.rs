//! The trace and the report, joined lane by lane.

use std::fmt;
use std::time::Duration;

use laneway::{EventKind, Failure, FailureKind, LaneReport, Origin, Stop};

pub use super::super::run::Record;
pub use super::super::scenario::*;
pub use super::super::trace::*;

pub struct Case<'a> {
    pub scenario: &'a Scenario,
    pub policy: &'a Policy,
    pub record: &'a Record,
    pub trace: &'a Trace,
    /// The lanes that started.
    pub lanes: Vec<Lane<'a>>,
    pub aborted: Moment,
}

pub struct Lane<'a> {
    pub trace: &'a Trace,
    pub index: usize,
    pub plan: usize,
    pub spec: &'a PlanSpec,
    pub report: &'a LaneReport,
    pub calls: Vec<&'a Call>,
    pub items: Vec<&'a Item>,
    pub failures: Vec<Fail<'a>>,
    pub snapshots: Vec<Window<'a>>,
}

/// A reported failure, and what the trace has of it.
pub struct Fail<'a> {
    pub report: &'a Failure,
    pub cause: Cause<'a>,
    /// A moment by which it had surely happened.
    pub known: Moment,
}

#[derive(Clone, Copy)]
pub enum Cause<'a> {
    Outcome(&'a Call),
    CallDrop(&'a Call),
    ItemDrop(&'a Item),
    /// Something cut this call's time short.
    Overrun(&'a Call),
    Monitor(&'a Item, &'a MonitorSpec),
    /// The run asked for a snapshot: it was cancelled, or its monitor failed.
    Asked,
    /// A limit that found no call running, or an abort.
    Outside,
}

/// The hooks that one failure started, and any that a later one added while those ran.
pub struct Window<'a> {
    pub failure: &'a Failure,
    pub hooks: Vec<&'a Call>,
    /// The failure, or the first hook's start if the trace cannot date the failure.
    pub open: Moment,
    pub close: Moment,
}

impl Window<'_> {
    pub fn spans(&self, moment: Moment) -> bool {
        self.open < moment && moment <= self.close
    }
}

pub fn same(one: &Failure, other: &Failure) -> bool {
    (one.by(), one.at(), one.kind(), one.message())
        == (other.by(), other.at(), other.kind(), other.message())
}

/// The call of that hook in a failure's snapshot. Each attaches its own number.
pub fn evidence(failure: &Failure, hook: &str) -> Option<usize> {
    String::from_utf8(failure.artifact(hook)?.read().ok()?).ok()?.parse().ok()
}

/// The number after `tag` in a failure's message or causes.
fn tagged(failure: &Failure, tag: &str) -> Option<usize> {
    let mut texts = std::iter::once(failure.message()).chain(failure.causes());
    let (_, rest) = texts.find_map(|text| text.split_once(tag))?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

impl<'a> Case<'a> {
    pub fn new(scenario: &'a Scenario, record: &'a Record) -> Self {
        let lanes = scenario.lanes().enumerate().filter_map(|(index, plan)| {
            let report = record.lane(index).filter(|lane| lane.attempts() > 0)?;
            Some(Lane::new(record, index, plan, &scenario.plans[plan], report))
        });
        let (policy, trace) = (&scenario.policy, &record.trace);
        Self {
            scenario,
            policy,
            record,
            trace,
            lanes: lanes.collect(),
            aborted: trace.signal(Signal::Abort),
        }
    }

    pub fn exact(&self) -> bool {
        self.record.exact_times
    }

    /// The failures of the run's monitor.
    pub fn monitor_failures(&self) -> Vec<&'a Failure> {
        if let Some(report) = &self.record.report {
            return report.monitors().iter().flat_map(LaneReport::failures).collect();
        }
        let failures = self.trace.events.iter().filter_map(|(_, event)| match event.kind() {
            EventKind::Failure(failure) if event.lane().is_none() => Some(failure),
            _ => None,
        });
        failures.collect()
    }

    /// When the run was first told to cancel its lanes, by a signal or by its monitor.
    pub fn interrupted_at(&self) -> Duration {
        let signal = [Signal::Cancel, Signal::Abort, Signal::Drop].map(|it| self.trace.signal(it));
        let stops = self.policy.monitor.as_ref().is_some_and(|monitor| !monitor.keep_going);
        let breaches = self.monitor_failures().into_iter().filter(|_| stops).map(Failure::at);
        signal.into_iter().map(|at| self.trace.time(at)).chain(breaches).min().unwrap()
    }

    /// When as many lanes had failed as `max_failures` allows, by that measure of a lane's failure.
    pub fn too_many_at(&self, failed_at: impl Fn(&Lane<'a>) -> Option<Duration>) -> Duration {
        let mut times: Vec<_> = self.lanes.iter().filter_map(failed_at).collect();
        times.sort();
        let reached = self.policy.max_failures.and_then(|(lanes, _)| times.get(lanes - 1));
        reached.copied().unwrap_or(Duration::MAX)
    }

    /// A time before which nothing outside a lane can have stopped it.
    pub fn earliest_stop(&self) -> Duration {
        let cancels = matches!(self.policy.max_failures, Some((_, Stop::Cancel)));
        let too_many =
            self.too_many_at(|lane| lane.report.failure().filter(|_| cancels).map(Failure::at));
        self.interrupted_at().min(too_many).min(self.policy.timeout.map_or(Duration::MAX, span))
    }

    /// Whether an abort had come by that moment.
    pub fn aborted_by(&self, moment: Moment) -> bool {
        self.aborted < moment
    }
}

impl<'a> Lane<'a> {
    fn new(
        record: &'a Record,
        index: usize,
        plan: usize,
        spec: &'a PlanSpec,
        report: &'a LaneReport,
    ) -> Self {
        let trace = &record.trace;
        let mut lane = Self {
            trace,
            index,
            plan,
            spec,
            report,
            calls: trace.calls.iter().filter(|call| call.lane == Some(index)).collect(),
            items: trace.items.iter().filter(|item| item.lane == Some(index)).collect(),
            failures: Vec::new(),
            snapshots: Vec::new(),
        };
        for &hook in &lane.calls {
            let Role::Hook { failure } = &hook.role else { continue };
            let joined = |window: &&mut Window<'_>| {
                same(window.failure, failure) || hook.began < window.close
            };
            match lane.snapshots.last_mut().filter(joined) {
                Some(window) => {
                    window.hooks.push(hook);
                    window.close = window.close.max(hook.ended());
                }
                None => {
                    let (open, close) = (hook.began, hook.ended());
                    lane.snapshots.push(Window { failure, hooks: vec![hook], open, close });
                }
            }
        }
        for failure in report.failures() {
            let cause = lane.cause(failure, record.exact_times);
            let known = lane.date(failure, cause, record.exact_times);
            lane.failures.push(Fail { report: failure, cause, known });
            for window in lane.snapshots.iter_mut().filter(|window| same(window.failure, failure)) {
                window.open = window.open.min(known);
            }
        }
        lane
    }

    fn cause(&self, failure: &Failure, exact: bool) -> Cause<'a> {
        // A timeout may quote what the call said at the last moment.
        let timeout = failure.kind() == FailureKind::Timeout;
        let call = |tag| self.trace.calls.get(tagged(failure, tag).filter(|_| !timeout)?);
        let by = failure.by();
        let monitor = self.items.iter().find_map(|item| match &item.kind {
            ItemKind::Monitor(spec) if item.name() == by.name() => Some(Cause::Monitor(item, spec)),
            _ => None,
        });
        let mut of_run = self.trace.items.iter().filter(|item| item.lane.is_none());
        if by.origin() == Origin::Run || of_run.any(|item| item.name() == by.name()) {
            Cause::Asked
        } else if let Some(call) = call("drop#") {
            Cause::CallDrop(call)
        } else if let Some(item) = tagged(failure, "item#").and_then(|id| self.trace.items.get(id))
        {
            Cause::ItemDrop(item)
        } else if let Some(monitor) = monitor {
            monitor
        } else if let Some(call) = call("call#") {
            Cause::Outcome(call)
        } else if timeout {
            let reported = |call: &Call| self.failures_of(call).next().is_some();
            let mut named = self.calls.iter().filter(|call| call.name == by.name());
            let overran = named.find(|call| match call.role {
                Role::Attempt { .. } => {
                    (call.attempt, call.lane_attempt) == (by.attempt(), by.lane_attempt())
                        && !reported(call)
                        && (!exact
                            || self.trace.time(call.ended().min(call.cancelled)) >= failure.at())
                }
                Role::Hook { .. } => evidence(failure, by.name()) == Some(call.id),
                _ => call.is_cleanup(),
            });
            overran.map_or(Cause::Outside, |call| Cause::Overrun(call))
        } else {
            Cause::Outside
        }
    }

    fn date(&self, failure: &Failure, cause: Cause<'_>, exact: bool) -> Moment {
        let direct = match cause {
            Cause::Outcome(call) => call.returned,
            Cause::CallDrop(call) => call.dropped,
            Cause::ItemDrop(item) => item.dropped,
            Cause::Overrun(call) => call.dropped,
            Cause::Monitor(..) | Cause::Asked | Cause::Outside => NEVER,
        };
        let hooked = self.snapshots.iter().find(|window| same(window.failure, failure));
        let observed = self.trace.events.iter().find(|(_, event)| {
            event.lane() == Some(self.report.id())
                && matches!(event.kind(), EventKind::Failure(told) if same(told, failure))
        });
        let timed = exact.then(|| self.trace.last_at(failure.at()));
        let others = [hooked.map(|window| window.open), observed.map(|(at, _)| *at), timed];
        others.into_iter().flatten().fold(direct, Moment::min)
    }

    /// The attempt or condition that a call descends from, or the hook or cleanup if one is nearer.
    pub fn owner(&self, call: Option<usize>) -> Option<&'a Call> {
        self.lineage(call).find(|call| !matches!(call.role, Role::Task | Role::Probe { .. }))
    }

    pub fn end(&self) -> Duration {
        self.report.start().unwrap_or_default() + self.report.duration()
    }

    /// A step's conditions and attempts in one attempt of the lane.
    pub fn tries(&self, step: usize, round: u32) -> impl DoubleEndedIterator<Item = &'a Call> {
        self.calls
            .iter()
            .copied()
            .filter(move |call| call.step() == Some(step) && call.lane_attempt == round)
    }

    pub fn failures_of(&self, call: &Call) -> impl Iterator<Item = &Fail<'a>> {
        self.failures.iter().filter(move |fail| fail.call().is_some_and(|it| it.id == call.id))
    }

    /// The outcome of a call that came in time and was no failure.
    pub fn success(&self, call: &Call) -> Option<Outcome> {
        let good = |outcome: &Outcome| match outcome {
            Outcome::Ok => !matches!(call.role, Role::Condition { .. }),
            Outcome::False | Outcome::SkipStep | Outcome::SkipLane => true,
            _ => false,
        };
        call.timely_outcome().filter(good).filter(|_| self.failures_of(call).next().is_none())
    }

    /// When a step passed or was skipped, so that those after it could start. For a barrier, when
    /// the lane reached it.
    pub fn cleared(&self, step: usize, round: u32) -> Moment {
        if self.spec.steps[step].script.is_none() {
            return self.ready(step, round);
        }
        let cleared = |call: &&Call| self.success(call).is_some_and(|it| it != Outcome::SkipLane);
        self.tries(step, round).find(cleared).map_or(NEVER, |call| call.returned)
    }

    /// When all that a step needs had cleared.
    pub fn ready(&self, step: usize, round: u32) -> Moment {
        self.ancestors(step).into_iter().map(|need| self.cleared(need, round)).max().unwrap_or(0)
    }

    pub fn ancestors(&self, step: usize) -> Vec<usize> {
        let Some(needs) = &self.spec.steps[step].needs else { return (0..step).collect() };
        needs.iter().flat_map(|&need| self.ancestors(need).into_iter().chain([need])).collect()
    }

    /// The call that skipped the lane's last attempt.
    pub fn skipped(&self) -> Option<&'a Call> {
        self.skipped_in(self.report.attempts())
    }

    pub fn skipped_in(&self, round: u32) -> Option<&'a Call> {
        let skips = |call: &&Call| {
            call.is_attempt()
                && call.lane_attempt == round
                && self.success(call) == Some(Outcome::SkipLane)
        };
        self.calls.iter().copied().filter(skips).min_by_key(|call| call.returned)
    }

    pub fn step_of(&self, failure: &Failure) -> Option<usize> {
        failure.name().strip_prefix('s').filter(|_| failure.origin() == Origin::Step)?.parse().ok()
    }

    /// The step's own retry policy, if it has an attempt left for this failure.
    pub fn step_retry(&self, failure: &Failure) -> Option<RetrySpec> {
        let retry = self.spec.steps[self.step_of(failure)?].retry?;
        allows(retry, failure, failure.attempt()).then_some(retry)
    }

    /// Whether a failure surely ends the lane's attempt, where a retry of the step would not.
    pub fn halts(&self, fail: &Fail<'_>) -> bool {
        let keeps_going = self.items.iter().any(|item| {
            matches!(&item.kind, ItemKind::Monitor(spec) if spec.keep_going)
                && item.name() == fail.report.name()
        });
        let retried = fail.report.will_retry() && self.step_retry(fail.report).is_some();
        fail.counts() && !keeps_going && !retried
    }

    /// Whether a failure may have ended the lane's attempt.
    pub fn may_halt(&self, fail: &Fail<'_>) -> bool {
        let surely_retried = self.step_retry(fail.report).is_some_and(|it| it.within.is_none());
        fail.counts() && !(fail.report.will_retry() && surely_retried)
    }

    /// Whether anything but that failure may have stopped this attempt of the lane by then. A skip
    /// stops nothing that is at work.
    pub fn may_have_stopped(
        &self,
        case: &Case<'_>,
        round: u32,
        by: Duration,
        but: Option<&Failure>,
    ) -> bool {
        // In real time the report's clock starts a little after the trace's.
        let by = if case.exact() { by } else { Duration::MAX - span(1) };
        let failed = self.failures.iter().any(|fail| {
            (fail.report.by().lane_attempt() == round || fail.is_final_at_once())
                && fail.report.at() <= by
                && self.may_halt(fail)
                && !but.is_some_and(|it| std::ptr::eq(it, fail.report))
        });
        failed || case.earliest_stop() <= by
    }

    /// A call, the one that registered it, and so on.
    pub fn lineage(&self, call: Option<usize>) -> impl Iterator<Item = &'a Call> + use<'a> {
        let calls = &self.trace.calls;
        std::iter::successors(call.map(|id| &calls[id]), |call| Some(&calls[call.parent?]))
    }

    /// The cleanups that descend from an attempt.
    pub fn cleanups_of(&self, attempt: &Call) -> impl Iterator<Item = &'a Call> {
        let owned = move |call: &&Call| self.lineage(call.parent).any(|it| it.id == attempt.id);
        self.calls.iter().copied().filter(|call| call.is_cleanup()).filter(owned)
    }

    /// The next condition or attempt of the same step, in the same attempt of the lane.
    pub fn retry_of(&self, call: &Call) -> Option<&'a Call> {
        self.tries(call.step()?, call.lane_attempt).find(|next| next.attempt > call.attempt)
    }

    /// Whether a retry of the step may have been meant to follow this attempt.
    pub fn may_retry(&self, call: &Call) -> bool {
        self.failures_of(call)
            .any(|fail| fail.report.will_retry() && self.step_retry(fail.report).is_some())
    }
}

pub fn allows(retry: RetrySpec, failure: &Failure, attempt: u32) -> bool {
    attempt < retry.attempts
        && !retry.only_if_panics
        && (!retry.only_errors || failure.kind() == FailureKind::Error)
}

impl<'a> Fail<'a> {
    pub fn call(&self) -> Option<&'a Call> {
        match self.cause {
            Cause::Outcome(call) | Cause::CallDrop(call) | Cause::Overrun(call) => Some(call),
            _ => None,
        }
    }

    /// Whether it is the panic of a call that had already timed out or been told to stop.
    pub fn is_late(&self, lane: &Lane<'_>) -> bool {
        let call = match self.cause {
            Cause::Outcome(call) | Cause::CallDrop(call) => Some(call),
            // An output that is dropped because its step panicked as it gave it.
            Cause::ItemDrop(item) if self.report.origin() == Origin::Step => {
                lane.lineage(item.by).next()
            }
            _ => None,
        };
        call.is_some_and(|call| {
            call.timely_outcome().is_none() || lane.failures.iter().any(|it| it.overran(call))
        })
    }

    /// Whether it was final when it happened, and not only once its retry had come to nothing.
    pub fn is_final_at_once(&self) -> bool {
        self.report.is_final() && !self.report.will_retry()
    }

    pub fn overran(&self, call: &Call) -> bool {
        matches!(self.cause, Cause::Overrun(it) if it.id == call.id)
    }

    /// Whether it bears on the lane's status, as a hook's failure and a cancellation do not.
    pub fn counts(&self) -> bool {
        self.report.origin() != Origin::Snapshot && !matches!(self.cause, Cause::Asked)
    }
}

impl fmt::Display for Fail<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (failure, lane) = (self.report, self.report.lane().map_or("", |lane| lane.name()));
        write!(f, "the {} of {lane} {} at {:?}", failure.kind(), failure.by(), failure.at())
    }
}
