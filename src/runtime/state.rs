//! All that the lanes of one run share.
//!
//! The child lanes of one `Cx::run` are a run too, with rules and signals of their own. For the
//! rest, such as keys, sinks and the freeze, it turns to the outermost run, which is its *root*.

use std::fmt::Display;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::clock::Clock;
use super::control::{Control, Freeze};
use super::counts::FailureCounts;
use super::locks::KeyTable;
use super::pause::Pauses;
use super::peers::Peers;
use super::registry::Registry;
use super::rows::FinishedRows;
use super::rules::{OwnRules, Rules};
use super::signals::StopLevel;
use super::sinks::Sinks;
use super::warnings::{Warning, Warnings};
use crate::error::StepError;
use crate::guard::lock;
use crate::limits::Limits;
use crate::redact::Secrets;
use crate::report::{Actor, EventKind, Failure, Nanos, Parent, RowKind, StopCause};
use crate::report::{ChildFailures, LaneId, LaneReport, OpenFailure, Origin, Status};
use crate::shape::Outline;
use crate::store::{SavedState, StateLine};

/// What a [`RunState`] is made from.
pub(crate) struct RunConfig {
    pub(crate) name: Arc<str>,
    pub(crate) seed: u64,
    pub(crate) clock: Clock,
    pub(crate) limits: Limits,
    pub(crate) rules: Rules,
    pub(crate) sinks: Arc<Sinks>,
    pub(crate) secrets: Arc<Secrets>,
    /// Whether it has a monitor or a setup, whose failure has every lane take a snapshot.
    pub(crate) is_watched: bool,
    pub(crate) nesting: Option<Nesting>,
    /// The other processes, if it is distributed. A run of child lanes never is.
    pub(crate) peers: Option<Arc<dyn Peers>>,
    pub(crate) pauses: Option<Arc<Pauses>>,
    /// That of the outermost run, if it can be resumed.
    pub(crate) saved: Option<Arc<SavedState>>,
    /// The outermost run keeps these for all, and begins with those of a rerun or a resume.
    pub(crate) child_failures: Mutex<ChildFailures>,
}

/// Where a run of child lanes stands.
pub(crate) struct Nesting {
    root: Arc<RunState>,
    parent: Arc<Parent>,
    depth: usize,
    /// When it began, which its timeout counts from.
    start: OnceLock<Nanos>,
    /// Set if it is cancelled only because its parent's step or lane is skipped.
    skip_reason: OnceLock<Arc<str>>,
    /// Whether it is cancelled because its parent is to be retried or cleaned up.
    is_given_up: AtomicBool,
}

// Every step reads this, so it shares no cache line with the count of its `Arc`.
#[repr(align(128))]
pub(crate) struct RunState {
    pub(super) config: RunConfig,
    pub(super) control: Arc<Control>,
    keys: Arc<KeyTable>,
    warnings: Warnings,
    /// Those of the run itself that came up as it went, one for each source line.
    failures: Mutex<Vec<Failure>>,
    finished: FinishedRows,
    pub(super) counts: FailureCounts,
    registry: Registry,
    shared_state: OnceLock<Arc<SavedState>>,
    /// Whether a lane has stopped at the step that it was to run until.
    has_reached_until: AtomicBool,
    #[cfg(feature = "process")]
    programs: super::programs::RunPrograms,
    /// The freeze for a monitor's failure, until that comes. The lanes' snapshots are that
    /// failure's evidence, so each running lane holds a share.
    pub(super) monitor_freeze: Option<Mutex<Option<Arc<Freeze>>>>,
}

impl RunState {
    pub(crate) fn new(config: RunConfig) -> Arc<Self> {
        let control = Arc::new(Control::new(config.clock));
        let monitor_freeze = (config.rules.freeze_on_failure && config.is_watched)
            .then(|| Mutex::new(Some(Freeze::new(&control))));
        let keys = KeyTable::new(config.peers.clone());
        let (warnings, finished, counts, registry) = Default::default();
        Arc::new(Self {
            config,
            control,
            keys,
            warnings,
            failures: Mutex::default(),
            finished,
            counts,
            registry,
            shared_state: OnceLock::new(),
            has_reached_until: false.into(),
            #[cfg(feature = "process")]
            programs: Default::default(),
            monitor_freeze,
        })
    }

    /// The run of the child lanes that `parent` starts within this one.
    pub(crate) fn nest(
        self: &Arc<Self>,
        parent: Parent,
        name: Arc<str>,
        seed: Option<u64>,
        rules: OwnRules,
    ) -> Arc<Self> {
        let root = self.config.nesting.as_ref().map_or(self, |nesting| &nesting.root);
        let (parent, depth, start) = (Arc::new(parent), self.depth() + 1, OnceLock::new());
        let nested = Self::new(RunConfig {
            name,
            seed: seed.unwrap_or(self.seed()),
            clock: self.clock(),
            limits: self.limits().clone(),
            rules: self.rules().for_children(rules),
            sinks: self.config.sinks.clone(),
            secrets: self.config.secrets.clone(),
            is_watched: false,
            peers: None,
            saved: None,
            child_failures: Mutex::default(),
            pauses: self.config.pauses.clone(),
            nesting: Some(Nesting {
                root: root.clone(),
                parent,
                depth,
                start,
                skip_reason: OnceLock::new(),
                is_given_up: false.into(),
            }),
        });
        if root.rules().freeze_on_failure {
            root.control.lead(&nested.control);
        }
        nested
    }

    pub(super) fn root(&self) -> &Self {
        self.config.nesting.as_ref().map_or(self, |nesting| &nesting.root)
    }

    /// The attempt that started this run, if its lanes are child lanes.
    pub(crate) fn parent(&self) -> Option<&Arc<Parent>> {
        Some(&self.config.nesting.as_ref()?.parent)
    }

    /// How many runs this one is inside.
    pub(crate) fn depth(&self) -> usize {
        self.config.nesting.as_ref().map_or(0, |nesting| nesting.depth)
    }

    /// When it began. A run of child lanes does so when it is first asked.
    pub(crate) fn start(&self) -> Nanos {
        let start = |nesting: &Nesting| *nesting.start.get_or_init(|| self.now());
        self.config.nesting.as_ref().map_or(Nanos(0), start)
    }

    /// Has the child lanes that a cancellation cuts short count as skipped, like their parent.
    pub(crate) fn skip(&self, reason: Arc<str>) {
        self.config.nesting.iter().for_each(|nesting| _ = nesting.skip_reason.set(reason.clone()));
    }

    pub(crate) fn skip_reason(&self) -> Option<&Arc<str>> {
        self.config.nesting.as_ref()?.skip_reason.get()
    }

    /// Has its child lanes clean up, even those that a resume could go on with.
    pub(crate) fn give_up(&self) {
        self.config.nesting.iter().for_each(|nesting| nesting.is_given_up.store(true, SeqCst));
    }

    pub(crate) fn is_given_up(&self) -> bool {
        self.config
            .nesting
            .as_ref()
            .is_some_and(|it| it.is_given_up.load(SeqCst) || it.skip_reason.get().is_some())
    }

    /// What one of its lanes must answer, if they are child lanes.
    pub(crate) fn failures_of_child(&self, id: &LaneId) -> Vec<OpenFailure> {
        let of_child = |_| lock(&self.root().config.child_failures).of(id).to_vec();
        self.parent().map(of_child).unwrap_or_default()
    }

    /// What has failed in a child of `plan` under the same step as its own lanes, and has no answer.
    pub(crate) fn open_failure_among(&self, plan: &Outline) -> Option<Actor> {
        lock(&self.root().config.child_failures).open_in_group(self.parent()?, plan)
    }

    pub(crate) fn number_run(&self, parent: Parent, listing: Option<&str>) -> Parent {
        lock(&self.root().config.child_failures).number_run(parent, listing)
    }

    /// Saves the failure of one of its lanes at once, if that is a child, since it may never end.
    pub(crate) fn child_failed(&self, child: &LaneId, parent: Option<&Parent>, failure: &Failure) {
        let Some((parent, state)) = parent.zip(self.own_state()) else { return };
        let changed = lock(&self.root().config.child_failures).note(child, parent, failure);
        for (key, failures) in changed {
            state.record(StateLine::Child { key, failures });
        }
    }

    pub(crate) fn children_added(&self, children: &[LaneReport]) {
        let mut all = lock(&self.root().config.child_failures);
        children.iter().for_each(|child| all.add_child(child));
    }

    /// Notes its lanes that a resume has left out, since they had passed.
    pub(crate) fn children_left_out(&self, children: Vec<LaneId>) {
        let Some(parent) = self.parent().filter(|_| !children.is_empty()) else { return };
        let mut all = lock(&self.root().config.child_failures);
        children.iter().for_each(|child| all.add_left_out(parent, child));
    }

    pub(crate) fn left_out_namesakes(&self, parent: &Parent, child: &LaneId) -> u32 {
        lock(&self.root().config.child_failures).left_out_namesakes(parent, child)
    }

    /// Notes what a later try of that child lane, or of those beside it, must answer.
    pub(crate) fn child_ended(&self, child: &LaneReport) {
        let changed = lock(&self.root().config.child_failures).update(child);
        let Some(state) = self.own_state() else { return };
        for (key, failures) in changed {
            state.record(StateLine::Child { key, failures });
        }
    }

    /// The saved state of the outermost run, if that can be resumed.
    pub(crate) fn own_state(&self) -> Option<&Arc<SavedState>> {
        self.root().config.saved.as_ref()
    }

    /// That of its shared setup, once it has joined that.
    pub(crate) fn shared_state(&self) -> Option<&Arc<SavedState>> {
        self.root().shared_state.get()
    }

    /// Both of those, where it has them.
    pub(crate) fn states(&self) -> impl Iterator<Item = &Arc<SavedState>> {
        self.own_state().into_iter().chain(self.shared_state())
    }

    pub(crate) fn set_shared_state(&self, state: Arc<SavedState>) {
        let _ = self.root().shared_state.set(state);
    }

    pub(crate) fn note_until(&self) {
        self.root().has_reached_until.store(true, SeqCst);
    }

    pub(crate) fn has_reached_until(&self) -> bool {
        self.root().has_reached_until.load(SeqCst)
    }

    /// Whether the outermost run is being cancelled, so that nothing is retried any more.
    pub(crate) fn is_cancelled(&self) -> bool {
        self.root().control.signals().cancelled()
    }

    /// When its timeout passes. Child lanes stand still in a freeze, so theirs leaves that out. That
    /// of a distributed run counts from the start of its first process.
    pub(crate) fn deadline(&self, timeout: Duration, now: Nanos) -> Nanos {
        let (start, end) = (self.start(), self.start() + timeout);
        let end = match &self.config.peers {
            Some(peers) => start + timeout.saturating_sub(peers.head_start()),
            None if self.config.nesting.is_some() && self.rules().freeze_on_failure => {
                self.control.without_freeze(start, end, now)
            }
            None => end,
        };
        self.without_pauses(start, end, now)
    }

    /// Stops it if its timeout has passed, and says whether nothing has stopped it.
    pub(crate) fn may_go_on(&self) -> bool {
        if self.rules().timeout.is_some_and(|limit| self.now() >= self.deadline(limit, self.now()))
        {
            self.stop(StopLevel::Drain, StopCause::Timeout);
        }
        self.control.stop_cause().is_none()
    }

    /// Present if its lanes pause at failures.
    pub(crate) fn pauses(&self) -> Option<&Arc<Pauses>> {
        self.config.pauses.as_ref()
    }

    /// When a limit that would run from `start` to `end` passes, since no pause counts toward it.
    #[inline]
    pub(crate) fn without_pauses(&self, start: Nanos, end: Nanos, now: Nanos) -> Nanos {
        self.pauses().map_or(end, |pauses| pauses.leave_out(start, end, now))
    }

    /// Sleeps until such a limit has passed.
    pub(crate) async fn until_limit(&self, start: Nanos, end: Nanos) {
        loop {
            self.clock().until(self.without_pauses(start, end, self.now())).await;
            if self.without_pauses(start, end, self.now()) <= self.now() {
                return;
            }
        }
    }

    /// What the report takes a row of that kind for.
    pub(crate) fn reported_kind(&self, kind: RowKind) -> RowKind {
        if self.config.nesting.is_some() { RowKind::Lane } else { kind }
    }

    pub(crate) fn registry(&self) -> &Registry {
        &self.root().registry
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.config.name
    }

    pub(crate) fn seed(&self) -> u64 {
        self.config.seed
    }

    pub(crate) fn clock(&self) -> Clock {
        self.config.clock
    }

    pub(crate) fn now(&self) -> Nanos {
        self.config.clock.now()
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.config.limits
    }

    pub(crate) fn rules(&self) -> &Rules {
        &self.config.rules
    }

    pub(crate) fn sinks(&self) -> &Sinks {
        &self.config.sinks
    }

    pub(crate) fn secrets(&self) -> &Secrets {
        &self.config.secrets
    }

    /// A note, a log line or what a probe saw, as the report may hold it: masked, and then cut.
    pub(crate) fn note_text(&self, text: &dyn Display) -> String {
        self.secrets().bounded(text, self.limits().note_bytes)
    }

    pub(crate) fn control(&self) -> &Control {
        &self.control
    }

    pub(crate) fn keys(&self) -> &Arc<KeyTable> {
        &self.root().keys
    }

    /// The other processes that the outermost run is shared with.
    pub(crate) fn peers(&self) -> Option<&Arc<dyn Peers>> {
        self.root().config.peers.as_ref()
    }

    /// Whether the outermost run is being cancelled because it has lost the other processes.
    pub(crate) fn is_cut_off(&self) -> bool {
        self.root().control.stop_cause() == Some(StopCause::CutOff)
    }

    /// Waits until the journal, if there is one, holds all that it has been given.
    pub(crate) async fn journal_caught_up(&self) {
        if let Some(journal) = &self.sinks().journal {
            journal.caught_up().await;
        }
    }

    pub(crate) fn finished(&self) -> &FinishedRows {
        &self.finished
    }

    /// Adds a warning to the report, and at once to the journal, in case the run is killed.
    pub(crate) fn warn(
        &self,
        subject: &str,
        problem: &'static str,
        at: &'static Location<'static>,
    ) {
        let first =
            self.root().warnings.add(Warning { problem, at }, &self.secrets().mask(subject));
        if let (Some(text), Some(journal)) = (first, &self.sinks().journal) {
            journal.warn(self.now(), text);
        }
    }

    /// Fails the outermost run, for something that no lane can answer for. The lanes go on.
    pub(crate) fn fail(&self, error: StepError) {
        // At once, since the process may not live to the run's end.
        self.states().for_each(|state| state.doubt());
        let root = self.root();
        let by = Actor {
            origin: Origin::Run,
            name: root.name().clone().into(),
            attempt: 1,
            lane_attempt: 1,
        };
        let failure = self.new_failure(by, error, self.now());
        let mut failures = lock(&root.failures);
        if failures.iter().all(|other| other.location() != failure.location()) {
            failures.push(failure.clone());
            drop(failures);
            self.sinks().announce(self.now(), EventKind::Failure(failure));
        }
    }

    #[cfg(feature = "process")]
    pub(crate) fn programs(&self) -> &super::programs::RunPrograms {
        &self.root().programs
    }

    /// Whether the outermost run was told to stop from outside, as by a signal.
    #[cfg(feature = "process")]
    pub(crate) fn is_interrupted(&self) -> bool {
        let control = self.root().control();
        control.signals().cancelled()
            && matches!(control.stop_cause(), Some(StopCause::Cancelled | StopCause::Aborted))
    }

    /// Has the secrets so far kept for a sweep, if there is a ledger. Call it once a sweep could need them.
    pub(crate) fn store_secrets(&self) {
        self.sinks()
            .journal
            .iter()
            .for_each(|journal| journal.ledger.store_secrets(self.secrets()));
        self.states().for_each(|it| it.save_secrets(self.secrets()));
    }

    pub(crate) fn take_failures(&self) -> Vec<Failure> {
        std::mem::take(&mut lock(&self.failures))
    }

    /// Notes that a step with a known failure has passed in one lane.
    pub(crate) fn note_known_pass(&self, plan: &str, step: &str, at: &'static Location<'static>) {
        self.root().warnings.note_known_pass(plan, step, at);
    }

    /// Warns of the known failures whose step passed in every one of `lanes` that has it.
    pub(crate) fn warn_of_mended(&self, lanes: &[LaneReport]) {
        for ((plan, step), at) in self.warnings.take_known_passes() {
            let mut steps =
                lanes.iter().filter(|it| it.id.plan() == plan).filter_map(|it| it.step(&step));
            if steps.all(|it| it.status() == Status::Passed) {
                let problem = "it passed in every lane, so its known failure is perhaps mended";
                self.warn(&format!("step '{step}' of '{plan}'"), problem, at);
            }
        }
    }

    /// Adds a warning that has no line in the user's source.
    pub(crate) fn warn_of(&self, text: &str) {
        self.root().warnings.add_text(self.secrets().mask(text).into_owned());
    }

    /// The same, for one that many lanes may give.
    pub(crate) fn warn_once(&self, text: &str) {
        self.root().warnings.add_new_text(self.secrets().mask(text).into_owned());
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.warnings.texts()
    }

    pub(crate) fn stop(&self, level: StopLevel, cause: StopCause) {
        // First, so that they hear of it before they hear of what it makes lanes do.
        self.config.peers.iter().for_each(|peers| peers.stopped(level, cause));
        if self.control.stop(level, cause) {
            self.announce(cause);
        }
    }

    /// The run's next failure, as yet of no lane.
    pub(crate) fn new_failure(&self, by: Actor, error: StepError, now: Nanos) -> Failure {
        let (error, cap) = (self.without_stray_line(error), self.limits().message_bytes);
        let mut failure = Failure::new(error, by, now, cap, self.secrets());
        failure.facts_mut().sequence = self.root().counts.failure();
        failure
    }

    /// Takes the line from a panic if this run opted out of the hook, which another may have installed.
    pub(crate) fn without_stray_line(&self, mut error: StepError) -> StepError {
        if self.rules().without_panic_hook && error.class().panic {
            error.class_mut().line = None;
        }
        error
    }

    /// Counts one more snapshot toward one of the allowances, and gives that count.
    pub(crate) fn count_snapshot(&self, allowance: usize) -> usize {
        self.root().counts.snapshot(allowance)
    }

    /// Says whether a lane that has passed that step is among the first three to do so.
    pub(crate) fn claim_reference(&self, plan: &str, step: &smol_str::SmolStr) -> bool {
        self.root().counts.reference(plan, step) <= 3
    }

    pub(super) fn announce(&self, cause: StopCause) {
        if self.config.nesting.is_none() {
            self.sinks().announce(self.now(), EventKind::Stopping(cause));
        }
    }
}
