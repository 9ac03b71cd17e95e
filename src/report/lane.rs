//! How one lane went.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::activity::{Activity, ActivityKind, Outage};
use super::actor::{Actor, LaneId, Origin, Parent, RowKind, WaveNumber};
use super::artifact::{Artifact, Snapshot};
use super::cleanup::CleanupReport;
use super::failure::Failure;
use super::labels::Labels;
use super::nanos::Nanos;
use super::notes::{LogLine, Mark, Note};
use super::status::Status;
use super::step::{StepRecord, StepReport};
use crate::shape::StepIndex;

/// How one lane went: every planned step, and all that happened around them.
///
/// Times count from the start of the run. Lists are in the order in which things happened, and
/// cover every attempt of the lane.
#[derive(Clone)]
pub struct LaneReport {
    pub(crate) id: LaneId,
    pub(crate) status: Status,
    /// A child is a `Lane`, even if it was the monitor or the setup of its siblings.
    pub(crate) kind: RowKind,
    pub(crate) wave: Option<WaveNumber>,
    pub(crate) parent: Option<Arc<Parent>>,
    pub(crate) labels: Labels,
    pub(crate) attempts: u32,
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
    /// Steps past the end of this list were not run.
    pub(crate) steps: Vec<StepRecord>,
    pub(crate) detail: Option<Box<Detail>>,
}

/// What a lane records beside its steps. A plain passing lane has none.
#[derive(Clone, Debug, Default)]
pub(crate) struct Detail {
    pub(crate) skip_reason: Option<Arc<str>>,
    pub(crate) process: Option<Arc<str>>,
    pub(crate) step_skips: BTreeMap<StepIndex, Arc<str>>,
    /// The steps that were restored, each with when it had passed.
    pub(crate) restored: BTreeMap<StepIndex, jiff::Timestamp>,
    pub(crate) failures: Vec<Failure>,
    pub(crate) snapshots: Vec<Snapshot>,
    pub(crate) artifacts: Vec<Artifact>,
    pub(crate) cleanups: Vec<CleanupReport>,
    pub(crate) activities: Vec<Activity>,
    pub(crate) outages: Vec<Outage>,
    pub(crate) notes: Vec<Note>,
    pub(crate) marks: Vec<Mark>,
    pub(crate) logs: Vec<LogLine>,
}

impl Detail {
    /// How the reason begins for a step that a known failure leaves out. Stored reports have these words.
    pub(crate) const LEFT_OUT: &str = "it needs a step that has a known failure";

    pub(crate) fn has_left_out_steps(&self) -> bool {
        self.step_skips.values().any(|reason| reason.starts_with(Self::LEFT_OUT))
    }

    /// Drops what it has of single steps, as the lane starts afresh.
    pub(crate) fn forget_steps(&mut self) {
        self.step_skips.clear();
        self.restored.clear();
    }

    /// Whose each entry is.
    pub(crate) fn actors_mut(&mut self) -> impl Iterator<Item = &mut Actor> {
        (self.failures.iter_mut().map(|one| &mut one.facts_mut().by))
            .chain(self.artifacts.iter_mut().map(|one| &mut one.by))
            .chain(self.cleanups.iter_mut().map(|one| &mut one.by))
            .chain(self.activities.iter_mut().map(|one| &mut one.by))
            .chain(self.outages.iter_mut().map(|one| &mut one.by))
            .chain(self.notes.iter_mut().map(|one| &mut one.by))
            .chain(self.marks.iter_mut().map(|one| &mut one.by))
            .chain(self.logs.iter_mut().map(|one| &mut one.by))
    }

    /// Drops the first `count` entries of the list of that name, if it is one that keeps its newest.
    pub(crate) fn drop_oldest(&mut self, list: &str, count: usize) {
        fn drop_first<E>(list: &mut Vec<E>, count: usize) {
            list.drain(..count.min(list.len()));
        }
        match list {
            "notes" => drop_first(&mut self.notes, count),
            "marks" => drop_first(&mut self.marks, count),
            "logs" => drop_first(&mut self.logs, count),
            "outages" => drop_first(&mut self.outages, count),
            _ => {}
        }
    }

    /// The detail as a report holds it: not at all, if there is none.
    pub(crate) fn boxed(self) -> Option<Box<Self>> {
        let lists = [
            self.step_skips.len() + self.restored.len(),
            self.failures.len(),
            self.snapshots.len(),
            self.artifacts.len(),
            self.cleanups.len(),
            self.activities.len(),
            self.outages.len(),
            self.notes.len(),
            self.marks.len(),
            self.logs.len(),
        ];
        (self.skip_reason.is_some() || self.process.is_some() || lists != [0; 10])
            .then(|| Box::new(self))
    }
}

impl LaneReport {
    pub(crate) fn not_run(id: LaneId, kind: RowKind) -> Self {
        let (start, end, steps) = (Nanos(0), Nanos(0), Vec::new());
        Self {
            id,
            status: Status::NotRun,
            kind,
            wave: None,
            parent: None,
            labels: Labels::default(),
            attempts: 0,
            start,
            end,
            steps,
            detail: None,
        }
    }

    /// Which lane this is.
    pub fn id(&self) -> &LaneId {
        &self.id
    }

    /// The lane whose step started it with [`Cx::run`](crate::Cx::run), if it is a child lane.
    pub fn parent(&self) -> Option<&LaneId> {
        Some(&self.parent.as_ref()?.lane)
    }

    /// Which of its run's [waves](crate::Run::waves) it was in, from 1, if the run had any. A
    /// child lane's run is the inner one.
    pub fn wave(&self) -> Option<usize> {
        self.wave.map(|wave| wave.get().into())
    }

    /// Its [labels](crate::PlanBuilder::labels), sorted.
    pub fn labels(&self) -> impl ExactSizeIterator<Item = &str> {
        self.labels.as_slice().iter().map(|label| &**label)
    }

    /// How it ended.
    #[must_use]
    pub fn status(&self) -> Status {
        self.status
    }

    /// How many times it started: more than once after
    /// [`retry_lane`](crate::PlanBuilder::retry_lane), and never if it was not run.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// When it started, or `None` if it was not run.
    pub fn start(&self) -> Option<Duration> {
        (self.attempts > 0).then(|| self.start.duration())
    }

    /// The time from its start to the end of its cleanups.
    pub fn duration(&self) -> Duration {
        self.end.since(self.start)
    }

    /// Why it was skipped, by [`skip_lane`](crate::StepError::skip_lane) or for a
    /// [known failure](crate::StepBuilder::known_failure), if it was.
    pub fn skip_reason(&self) -> Option<&str> {
        self.detail.as_ref()?.skip_reason.as_deref()
    }

    /// Every planned step, in the order declared.
    pub fn steps(&self) -> impl ExactSizeIterator<Item = StepReport<'_>> {
        (0..self.id.outline.steps.len() as StepIndex).map(|step| self.step_at(step))
    }

    /// The step of that name.
    pub fn step(&self, name: &str) -> Option<StepReport<'_>> {
        self.id.outline.position(name).map(|step| self.step_at(step))
    }

    /// The primary failure: the first that is [final](Failure::is_final).
    #[must_use]
    pub fn failure(&self) -> Option<&Failure> {
        let failures = self.list(|detail| &detail.failures);
        primary(failures).map(|at| &failures[at])
    }

    /// Every failure: retried ones, secondary ones and those of hooks too.
    pub fn failures(&self) -> impl DoubleEndedIterator<Item = &Failure> + ExactSizeIterator {
        self.list(|detail| &detail.failures).iter()
    }

    /// Every snapshot.
    pub fn snapshots(&self) -> &[Snapshot] {
        self.list(|detail| &detail.snapshots)
    }

    /// Everything attached, by hooks and by any other code.
    pub fn artifacts(&self) -> &[Artifact] {
        self.list(|detail| &detail.artifacts)
    }

    /// Every cleanup, in the order registered.
    pub fn cleanups(&self) -> &[CleanupReport] {
        self.list(|detail| &detail.cleanups)
    }

    /// The outages that its monitors saw, within their budgets or not.
    pub fn outages(&self) -> &[Outage] {
        self.list(|detail| &detail.outages)
    }

    /// Its notes.
    pub fn notes(&self) -> &[Note] {
        self.list(|detail| &detail.notes)
    }

    /// Its marks, those of failed attempts included.
    pub fn marks(&self) -> &[Mark] {
        self.list(|detail| &detail.marks)
    }

    /// The log lines that the `capture` feature kept, which it does for lanes that had a failure.
    pub fn logs(&self) -> &[LogLine] {
        self.list(|detail| &detail.logs)
    }

    /// What it spent its time on, by start: attempts, queues, backoffs, waits, hooks, monitors
    /// and tasks.
    pub fn activities(&self) -> Vec<Activity> {
        let mut all = lone_attempts(&self.id, self.attempts, &self.steps, self.stored_activities());
        all.splice(..0, self.stored_activities().iter().cloned());
        all.sort_by_key(|activity| activity.start);
        all
    }

    /// Whether it is one of the run's monitors, whose failures belong to no lane.
    pub(crate) fn is_monitor(&self) -> bool {
        self.kind == RowKind::Monitor
    }

    /// Whether it is the outermost run's [setup](crate::Run::setup), which is not among its lanes.
    pub fn is_setup(&self) -> bool {
        self.kind == RowKind::Setup
    }

    /// In a distributed run, the name of the process that ran it.
    pub fn process_name(&self) -> Option<&str> {
        self.detail.as_ref()?.process.as_deref()
    }

    /// Whether all that is known of it is that its process was lost.
    pub(crate) fn is_lost(&self) -> bool {
        self.status == Status::Unknown && self.attempts == 0 && self.process_name().is_some()
    }

    /// Whether it has begun something that has no recorded end. A lane that has failed may still be cleaning up.
    pub(crate) fn is_under_way(&self) -> bool {
        (self.status == Status::Unknown && self.attempts > 0)
            || self.stored_activities().iter().any(|it| it.end.is_none())
            || self.cleanups().iter().any(|it| it.start.is_some() && it.end.is_none())
    }

    /// What to say of it if it [is lost](Self::is_lost).
    #[cfg(any(feature = "html", feature = "junit"))]
    pub(crate) fn lost_with(&self) -> Option<String> {
        let process = self.process_name().filter(|_| self.is_lost())?;
        Some(format!("lost with process '{}'", crate::text::Brief(process, 200)))
    }

    /// A run monitor's name as it was declared. A merge adds to the name of its row, but not to
    /// that of its one step.
    pub(crate) fn monitor_name(&self) -> &str {
        self.id.outline.steps.first().unwrap_or(&self.id.name)
    }

    pub(crate) fn stored_activities(&self) -> &[Activity] {
        self.list(|detail| &detail.activities)
    }

    pub(crate) fn detail_mut(&mut self) -> &mut Detail {
        self.detail.get_or_insert_default()
    }

    pub(crate) fn step_record_mut(&mut self, step: StepIndex) -> &mut StepRecord {
        if self.steps.len() <= step as usize {
            self.steps.resize(step as usize + 1, StepRecord::NOT_RUN);
        }
        &mut self.steps[step as usize]
    }

    pub(crate) fn artifacts_mut(&mut self) -> &mut [Artifact] {
        self.detail.as_mut().map_or(&mut [], |detail| &mut detail.artifacts)
    }

    /// Gives each snapshot its artifacts, and each failure its lane, role and snapshot.
    pub(crate) fn link(&mut self) {
        let is_monitor = self.is_monitor();
        let Some(detail) = &mut self.detail else { return };
        let mut taken = vec![Vec::new(); detail.snapshots.len()];
        for artifact in &detail.artifacts {
            if let Some(list) = artifact.snapshot.and_then(|at| taken.get_mut(at as usize)) {
                list.push(artifact.clone());
            }
        }
        for (snapshot, artifacts) in detail.snapshots.iter_mut().zip(taken) {
            snapshot.artifacts = Some(artifacts.into());
        }
        // One `Arc` for each, so that failures which share a snapshot give the same reference.
        let snapshots: Vec<_> = detail.snapshots.iter().cloned().map(Arc::new).collect();
        let primary = primary(&detail.failures);
        let first = detail.failures.iter().position(Failure::is_final).unwrap_or(usize::MAX);
        for (at, failure) in detail.failures.iter_mut().enumerate() {
            failure.follows_primary = at >= first && Some(at) != primary;
            let facts = failure.facts_mut();
            if facts.lane.is_none() && !is_monitor {
                facts.lane = Some(self.id.clone());
            }
            facts.linked = facts.snapshot.and_then(|at| snapshots.get(at as usize).cloned());
        }
    }

    fn step_at(&self, step: StepIndex) -> StepReport<'_> {
        let skip_reason = self.detail.as_ref().and_then(|detail| detail.step_skips.get(&step));
        StepReport {
            name: self.id.outline.step(step),
            record: self.steps.get(step as usize).unwrap_or(&StepRecord::NOT_RUN),
            skip_reason: skip_reason.map(|reason| &**reason),
            restored: self.detail.as_ref().and_then(|detail| detail.restored.get(&step).copied()),
        }
    }

    fn list<E>(&self, pick: impl FnOnce(&Detail) -> &[E]) -> &[E] {
        self.detail.as_deref().map_or(&[], pick)
    }
}

/// The position of the first final failure, or of a later one that came before it and was noticed late.
fn primary(failures: &[Failure]) -> Option<usize> {
    let mut finals = failures.iter().enumerate().filter(|(_, failure)| failure.is_final());
    let (first, noticed) = finals.next()?;
    let came_before = |it: &Failure| {
        it.facts.lead.is_some_and(|lead| it.facts.at < noticed.facts.at + lead.duration())
    };
    let cause = finals.find(|(_, failure)| noticed.facts.lead.is_none() && came_before(failure));
    Some(cause.map_or(first, |(at, _)| at))
}

/// The attempts that `stored` lacks: a step with one attempt is told by its record alone.
pub(crate) fn lone_attempts(
    id: &LaneId,
    lane_attempt: u32,
    steps: &[StepRecord],
    stored: &[Activity],
) -> Vec<Activity> {
    let attempts = stored.iter().filter(|activity| activity.kind == ActivityKind::Attempt);
    let known: HashSet<&Actor> = attempts.map(|activity| &activity.by).collect();
    let lone = steps.iter().zip(&id.outline.steps).filter(|(record, _)| record.attempts == 1);
    let mut all = Vec::with_capacity(steps.len());
    let lone = lone.map(|(record, name)| Activity {
        kind: ActivityKind::Attempt,
        by: Actor { origin: Origin::Step, name: name.clone(), attempt: 1, lane_attempt },
        start: record.start,
        end: (record.status != Status::Unknown).then_some(record.end),
        status: record.status,
        detail: None,
    });
    all.extend(lone.filter(|activity| !known.contains(&activity.by)));
    all
}

impl fmt::Debug for LaneReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LaneReport")
            .field("id", &self.id)
            .field("parent", &self.parent())
            .field("status", &self.status)
            .field("attempts", &self.attempts)
            .field("duration", &self.duration())
            .field("steps", &self.steps().collect::<Vec<_>>())
            .field("detail", &self.detail)
            .finish()
    }
}
