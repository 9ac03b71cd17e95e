//! Running one lane.
//!
//! A lane is one tokio task. Whatever it has under way, such as an attempt, a backoff, a hook or a
//! monitor, is a [job](jobs), which that task polls inline. Each file is one feature, with its state
//! and its rules, and [`Lane`] is the sum of those states.
//!
//! A lane *reacts* at any time, to a result, a deadline, a signal or mail: it records what happened,
//! and leaves the rest for [later](call::Todo). It *advances*, by starting, cancelling, unlocking or
//! cleaning up, only while no snapshot is under way. These rules give the order at a failure:
//!
//! 1. Deadlines are looked at before any job is polled.
//! 2. The lane advances only after polling all that was woken, so failures of one instant share a
//!    snapshot.
//! 3. Only the [`driver`] calls, polls and drops user code. The other files ask for that with a
//!    [`Call`], which is made before anything else happens. An error's `Display`, the observers and
//!    the target's drop are exceptions: they cannot reach the lane, and have guards of their own.
//! 4. A job that stands for other lanes is dropped only if the runtime shuts down. It ends when they
//!    have, and until then its attempt is not dropped and the lane does not clean up.
//!
//! What every step passes through is `#[inline(always)]`, since the `ready` benchmark is mostly calls and copies.

mod advance;
mod attempt;
mod background;
mod blocking;
mod call;
mod children;
mod cleanup;
mod decide;
mod driver;
mod earlier;
mod failure;
mod hosts;
mod jobs;
mod last_look;
mod lazy;
mod limits;
mod pause;
mod queue;
mod react;
mod references;
mod resume;
mod retry;
mod setup;
mod shared_plan;
mod snapshot;
mod steps;
mod stop;
mod task;
mod timeout;

use std::sync::Arc;

use self::call::{Call, Todo};
use self::lazy::Lazy;
pub(crate) use self::resume::CURE;
pub(crate) use self::setup::{Handover, Lister, Listers, SetupPart};
pub(crate) use self::shared_plan::SharedPlan;
pub(crate) use self::task::LaneStart;
use crate::cx::{LaneShared, Recorder};
use crate::error::StepError;
use crate::plan::{Settings, StepDef};
use crate::report::{Actor, Failure, LaneEnding, Nanos, Origin};
use crate::runtime::{RunState, Signals};
use crate::shape::StepIndex;

struct Lane {
    shared: Arc<LaneShared>,
    plan: Arc<SharedPlan>,
    /// Its position among its plan's lanes, by which barriers know it.
    position: u32,
    /// When its first attempt started.
    started: Nanos,
    /// When it started or its last job ended, if no user code has run since. The next step starts at that time, which
    /// saves reading the clock.
    just_ended: Option<Nanos>,
    /// Whether any time limit is on the lane as a whole.
    has_limit: bool,
    /// The run's signals, as last acted on.
    signals: Signals,
    phase: Phase,
    /// Whether a failure or a cancellation has ended this attempt of the lane, so that nothing more
    /// starts.
    is_halted: bool,
    /// Whether what is under way is to be stopped, once no snapshot is.
    is_stop_due: bool,
    ending: LaneEnding,
    journal_wait: attempt::JournalWait,
    calls: queue::Queue<Call>,
    todo: call::TodoList,
    jobs: jobs::Jobs,
    steps: steps::Steps,
    failures: Lazy<failure::Failures>,
    snapshots: Lazy<snapshot::Snapshots>,
    references: Lazy<references::ReferenceReads>,
    pause: Lazy<pause::Pause>,
    retries: Lazy<retry::Retries>,
    backgrounds: Lazy<background::Backgrounds>,
    last_looks: Lazy<last_look::LastLooks>,
    children: Lazy<children::ChildRuns>,
    setup: Option<Box<SetupPart>>,
    /// Present if its steps are saved.
    resume: Option<Box<resume::LaneResume>>,
}

/// Each attempt of a lane goes through these in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Steps,
    /// The steps have ended, and their monitors and tasks take their last look.
    LastLook,
    Cleanups,
    /// The delay before the next attempt, if a retry is due.
    Backoff,
    Done,
}

impl Lane {
    fn run(&self) -> &RunState {
        self.shared.run()
    }

    fn now(&self) -> Nanos {
        self.run().now()
    }

    fn recorder(&self) -> Recorder<'_> {
        Recorder::new(&self.shared)
    }

    fn def(&self, step: StepIndex) -> &StepDef {
        &self.plan.compiled().steps[step as usize]
    }

    fn settings(&self) -> &Settings {
        &self.plan.compiled().settings
    }

    /// Whom a failure names if it comes from the run.
    fn run_actor(&self) -> Actor {
        self.shared.new_actor(Origin::Run, self.run().name().clone().into(), 1)
    }

    fn new_failure(&self, by: Actor, error: StepError, now: Nanos) -> Failure {
        let mut failure = self.run().new_failure(by, error, now);
        failure.facts_mut().lane = self.shared.reported_id().cloned();
        failure
    }

    /// Whether it has started any job, in this attempt or an earlier one.
    fn has_started_a_job(&self) -> bool {
        self.shared.next_id() > 0
    }

    /// Has the driver do this as soon as the present reaction or advance ends.
    #[inline(always)]
    fn call(&mut self, call: Call) {
        self.calls.push(call);
    }

    /// Has this done once no snapshot is under way.
    fn later(&mut self, todo: Todo) {
        self.todo.push(todo);
    }

    /// Lets nothing more start, and has what is under way stopped once no snapshot is.
    fn halt(&mut self) {
        self.is_stop_due |= !std::mem::replace(&mut self.is_halted, true);
    }

    /// Notes that a cancellation has cut something short.
    fn note_cancelled(&mut self) {
        if self.ending == LaneEnding::Finished {
            self.ending = LaneEnding::Cancelled;
        }
    }

    /// Whether no step is left to start, or to be retried.
    fn starts_no_more(&self) -> bool {
        self.steps.are_done() || (self.steps.is_skipped() && !self.retries.is_any_step_due())
    }
}
