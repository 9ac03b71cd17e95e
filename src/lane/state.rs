use std::sync::Arc;

use smallvec::SmallVec;

use super::call::Call;
use super::parts::agenda::{Agenda, Todo};
use super::parts::backgrounds::Backgrounds;
use super::parts::children::{AttemptsChildren, ChildRuns};
use super::parts::hook_scopes::HookScopes;
use super::parts::jobs::Jobs;
use super::parts::journal_wait::JournalWait;
use super::parts::outcome::LaneOutcome;
use super::parts::queue::ShortQueue;
use super::parts::reading::ClockReading;
use super::parts::retry::{LaneRetry, StepRetries};
use super::parts::setup::{SetupPart, SetupStage};
use super::parts::shared_snapshots::SharedSnapshots;
use super::parts::snapshot::SnapshotState;
use super::parts::soft::SoftFailures;
use super::parts::span::LaneSpan;
use super::parts::steps::LaneSteps;
use super::parts::teardown::Teardown;
use super::shared_plan::SharedPlan;
use crate::cx::{LaneShared, Recorder, ScopeId};
use crate::plan::{Settings, StepDef};
use crate::report::Nanos;
use crate::runtime::{AfterSnapshot, Freeze, RunState, Signals};
use crate::shape::StepIndex;

/// The parts of a lane. It has no rules of its own: those are the [moves](super::moves).
pub(super) struct Lane {
    pub(super) shared: Arc<LaneShared>,
    pub(super) plan: Arc<SharedPlan>,
    /// Its position among its plan's lanes, by which barriers know it.
    pub(super) member: u32,
    /// The run's signals, as last acted on.
    pub(super) signals: Signals,
    pub(super) teardown: Teardown,
    pub(super) steps: LaneSteps,
    pub(super) jobs: Jobs,
    pub(super) backgrounds: Backgrounds,
    pub(super) reading: ClockReading,
    pub(super) span: LaneSpan,
    rare: Option<Box<RareParts>>,
}

/// The parts that a plain passing lane never needs, and so never allocates.
#[derive(Default)]
pub(super) struct RareParts {
    pub(super) calls: ShortQueue<Call>,
    pub(super) agenda: Agenda,
    pub(super) snapshot: SnapshotState,
    pub(super) hook_scopes: HookScopes,
    pub(super) step_retries: StepRetries,
    pub(super) lane_retry: LaneRetry,
    pub(super) soft: SoftFailures,
    pub(super) outcome: LaneOutcome,
    pub(super) journal_wait: JournalWait,
    pub(super) children: ChildRuns,
    pub(super) setup: Option<Box<SetupPart>>,
    pub(super) shared_snapshots: SharedSnapshots,
    pub(super) after_snapshot: SmallVec<[AfterSnapshot; 1]>,
    /// Held until the lane has taken the snapshot that a monitor's failure asks for.
    pub(super) monitor_freeze: Option<Arc<Freeze>>,
}

impl Lane {
    #[inline]
    pub(super) fn new(
        shared: Arc<LaneShared>,
        plan: Arc<SharedPlan>,
        member: u32,
        signals: Signals,
    ) -> Self {
        Self {
            shared,
            plan,
            member,
            signals,
            teardown: Teardown::default(),
            steps: LaneSteps::default(),
            jobs: Jobs::default(),
            backgrounds: Backgrounds::default(),
            reading: ClockReading::NONE,
            span: LaneSpan::default(),
            rare: None,
        }
    }

    #[inline]
    pub(super) fn run(&self) -> &RunState {
        self.shared.run()
    }

    #[inline]
    pub(super) fn recorder(&self) -> Recorder<'_> {
        Recorder::new(&self.shared)
    }

    #[inline]
    pub(super) fn def(&self, step: StepIndex) -> &StepDef {
        &self.plan.compiled().steps[step as usize]
    }

    #[inline]
    pub(super) fn settings(&self) -> &Settings {
        &self.plan.compiled().settings
    }

    /// The time, without reading the clock if the last reading is still good.
    #[inline(always)]
    pub(super) fn now(&self) -> Nanos {
        self.reading.get().unwrap_or_else(|| self.run().now())
    }

    /// Lets the next step start at `now`, unless an observer has run since.
    #[inline]
    pub(super) fn remember(&mut self, now: Nanos) {
        self.reading =
            if self.run().sinks().is_observed { ClockReading::NONE } else { ClockReading::at(now) };
    }

    #[inline]
    pub(super) fn rare(&mut self) -> &mut RareParts {
        #[cold]
        fn allocate() -> Box<RareParts> {
            Box::write(Box::new_uninit(), RareParts::default())
        }
        self.rare.get_or_insert_with(allocate)
    }

    #[inline]
    pub(super) fn rare_if_any(&self) -> Option<&RareParts> {
        self.rare.as_deref()
    }

    #[inline]
    pub(super) fn take_rare(&mut self) -> Option<Box<RareParts>> {
        self.rare.take()
    }

    /// Whether it has been skipped, and so starts no more steps.
    pub(super) fn is_skipped(&self) -> bool {
        self.rare_if_any().is_some_and(|rare| rare.outcome.skip_reason.is_some())
    }

    /// Whether no step is left to start, or to be retried.
    pub(super) fn starts_no_more(&self) -> bool {
        let is_retrying = || self.rare_if_any().is_some_and(|rare| rare.step_retries.is_any_due());
        self.steps.are_done() || (self.is_skipped() && !is_retrying())
    }

    /// How far it has got, if it is a setup.
    #[inline]
    pub(super) fn setup_stage(&self) -> Option<SetupStage> {
        Some(self.rare_if_any()?.setup.as_ref()?.stage())
    }

    /// The child lanes of an attempt, if it has started any.
    pub(super) fn children_of(&mut self, attempt: ScopeId) -> Option<&mut AttemptsChildren> {
        self.rare.as_mut()?.children.of(attempt)
    }

    /// Has the driver do this as soon as the present move ends.
    #[inline]
    pub(super) fn call(&mut self, call: Call) {
        self.rare().calls.push(call);
    }

    /// Has this done once no snapshot is under way.
    #[inline]
    pub(super) fn later(&mut self, todo: Todo) {
        self.rare().agenda.push(todo);
    }

    /// Lets no more steps start. What is under way is stopped once no snapshot is.
    pub(super) fn halt(&mut self) {
        // Only a lane that has its rare parts looks for a halt to carry out.
        self.rare();
        self.teardown.ask_to_halt();
        self.steps.set_deadline(Nanos::NEVER);
    }
}
