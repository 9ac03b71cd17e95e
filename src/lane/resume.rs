//! A lane in a saved state: saving each step that passes, restoring those that have, and going back.
//!
//! A restored step is an attempt like any other, whose work only reads its saved output. What it had
//! left is taken over just before.

use std::cell::LazyCell;
use std::collections::{BTreeMap, VecDeque};
use std::panic::Location;
use std::sync::Arc;

use jiff::Timestamp;
use smol_str::SmolStr;

use super::Lane;
use crate::cx::{Attempt, Mail, Output, SavingLane, Scope, Takeover, Work, save_for_ancestors};
use crate::error::{StepError, StepResult};
use crate::graph::StepIndex;
use crate::plan::StepBody;
use crate::report::{Checksum, Failure, LaneReport, OpenFailure, Origin, RowKind, Status};
use crate::store::{SavedFailure, SavedResource, SavedStep, StateLine};
use crate::text::Plain;
use crate::unchecked::Unchecked;

pub(super) struct LaneResume {
    saving: Arc<SavingLane>,
    saved: Vec<SavedStep>,
    /// Those of earlier processes, which it must answer.
    failures: Vec<SavedFailure>,
    /// Those that it has added to the state.
    own_failures: Vec<SavedFailure>,
    /// The steps that are yet to be restored, each with its place in `saved`.
    steps: BTreeMap<StepIndex, usize>,
    /// What those have left, in its first order.
    resources: VecDeque<(StepIndex, SavedResource)>,
    marks: VecDeque<(u64, StepIndex, SmolStr)>,
    /// The steps whose restoring has begun.
    restored: BTreeMap<StepIndex, usize>,
    /// Why some that were saved could not be restored.
    obstacles: Vec<(StepIndex, String)>,
    /// The steps whose outputs must be read, since they may hold a verdict.
    verdicts: Vec<StepIndex>,
    until: Option<StepIndex>,
    /// Whether something that watched its steps has failed, so that their passing proves nothing.
    is_in_doubt: bool,
    pub(super) is_kept: bool,
}

/// Enters a lane that is starting into its run's saved state, if there is one.
#[inline]
pub(super) fn begin(lane: &mut Lane) {
    let Some(group) = lane.plan.saved().filter(|_| !lane.shared.row().is_monitor()) else { return };
    let (id, is_setup) = (lane.shared.id(), lane.shared.row().kind() == RowKind::Setup);
    let name = group.own_name(lane.shared.row().number()).unwrap_or_else(|| id.name.clone());
    let (number, saved, mut failures) =
        group.state.start_lane(&group.key, id.plan(), &name, is_setup);
    // In a shared setup, the first test answers for the steps that run once.
    let is_first = !group.state.is_read_only();
    failures.retain(|it| it.run.as_ref().map_or(is_first, |run| **run == **lane.run().name()));
    let reruns = (0..id.outline.graph.len()).filter(|&step| lane.def(step).reruns_on_resume());
    let saving = SavingLane::new(group.clone(), number, &saved, reruns.collect());
    lane.shared.with(|state| state.saving = Some(saving.clone()));

    let (mut steps, mut resources, mut marks) = (BTreeMap::new(), Vec::new(), Vec::new());
    for (place, step) in saved.iter().enumerate() {
        let at = id.outline.position(&step.name);
        resources.extend(step.resources.iter().map(|it| (at.unwrap_or_default(), it.clone())));
        marks.extend(
            at.iter().flat_map(|&at| {
                step.marks.iter().map(move |(rank, name)| (*rank, at, name.clone()))
            }),
        );
        steps.extend(at.map(|at| (at, place)));
    }
    resources.sort_by_key(|(_, resource)| resource.id);
    marks.sort();
    let may_be_verdict = |&step: &StepIndex| {
        lane.def(step).has_handle && Unchecked::held_by(lane.def(step).output_type).next().is_some()
    };
    let verdicts = (0..id.outline.graph.len()).filter(may_be_verdict).collect();
    let until = group.options.until.as_ref().and_then(|step| id.outline.position(step));
    lane.resume = Some(Box::new(LaneResume {
        saving,
        saved,
        failures,
        own_failures: Vec::new(),
        steps,
        resources: resources.into(),
        marks: marks.into(),
        restored: BTreeMap::new(),
        obstacles: Vec::new(),
        verdicts,
        until,
        is_in_doubt: false,
        is_kept: false,
    }));
}

/// Takes over what a step has left, if it is to be restored, and says whether so.
pub(super) fn restore(lane: &mut Lane, step: StepIndex) -> bool {
    let Some(resume) = &mut lane.resume else { return false };
    let Some(place) = resume.steps.remove(&step) else { return false };
    resume.restored.insert(step, place);
    let saved = &resume.saved[place];
    let (ports, ran_at) = (saved.ports.clone(), saved.at);
    let (last_id, last_mark) =
        (saved.resources.last().map(|it| it.id), saved.marks.iter().map(|it| it.0).max());
    // What a step beside it has made in between keeps its place too.
    while let Some((its, resource)) = lane.resume.as_mut().and_then(|it| {
        (Some(it.resources.front()?.1.id) <= last_id).then(|| it.resources.pop_front())?
    }) {
        take_over(lane, its, resource, true);
    }
    while let Some((rank, its, name)) = lane
        .resume
        .as_mut()
        .and_then(|it| (Some(it.marks.front()?.0) <= last_mark).then(|| it.marks.pop_front())?)
    {
        takeover(lane, its).mark(rank, name);
    }
    ports.into_iter().for_each(|port| takeover(lane, step).port(port));
    lane.recorder().step_restored(step, ran_at);
    true
}

fn takeover(lane: &Lane, step: StepIndex) -> Takeover {
    let declared = lane.plan.compiled().steps.get(step as usize).map(|def| def.declared);
    Takeover::new(&lane.shared, step, declared.unwrap_or(Location::caller()))
}

fn take_over(lane: &Lane, step: StepIndex, resource: SavedResource, goes_on: bool) {
    let group = lane.resume.iter().map(|resume| &resume.saving.group);
    group.for_each(|group| {
        takeover(lane, step).resource(&group.state, &group.options.kinds, resource.clone(), goes_on)
    });
}

#[inline]
pub(super) fn is_restored(lane: &Lane, step: StepIndex) -> bool {
    lane.resume.as_ref().is_some_and(|resume| resume.restored.contains_key(&step))
}

/// The work of a restored step.
pub(super) fn read_output(lane: &Lane, step: StepIndex) -> Work {
    let saved = lane.resume.as_ref().and_then(|resume| resume.restored_step(step));
    let output = match saved.and_then(SavedStep::bare_skip) {
        Some(reason) => Err(StepError::skip_step(reason.to_owned())),
        None => lane
            .def(step)
            .restore_output(saved.and_then(|it| it.output.as_deref()))
            .map_err(|why| StepError::fatal(format!("it cannot be restored, since {why}"))),
    };
    Work::new(std::future::ready(output))
}

/// Saves a step that has passed. A skip is saved only in a shared setup, where each test would otherwise run
/// the step again. The error is for a step that others need, and could not restore.
pub(super) fn save(
    lane: &mut Lane,
    attempt: Attempt,
    output: Option<&Output>,
    skip_reason: Option<&str>,
) -> StepResult {
    let Some(resume) = &lane.resume else { return Ok(()) };
    let (step, def, saving) = (attempt.step, lane.def(attempt.step), &resume.saving);
    let is_barrier = matches!(def.body, StepBody::Barrier);
    if is_barrier
        || (skip_reason.is_some() && !resume.is_shared())
        || resume.is_in_doubt
        || is_restored(lane, step)
        || !saving.saves_step(step)
        || follows_a_failure(lane, step)
    {
        return Ok(());
    }
    let (name, flaky) =
        (lane.shared.id().outline.step(step).clone(), lane.retries.was_retried(step));
    let mut saved = SavedStep {
        lane: saving.number,
        name,
        at: Timestamp::now(),
        flaky,
        skipped: skip_reason.map(str::to_owned),
        ..SavedStep::default()
    };

    saved.unread = resume
        .verdicts
        .iter()
        .filter(|&&it| !lane.shared.if_any(|state| state.outputs.is_read(it)))
        .map(|&it| lane.shared.id().outline.step(it).clone())
        .collect();
    saved.obstacle = background_of(lane, attempt).map(|by| format!("it has left the {by}"));
    match output.map_or(Ok(None), |output| def.save_output(output)) {
        Ok(json) => saved.output = json,
        Err(why) => saved.obstacle = Some(why),
    }
    lane.shared.save_holdings(attempt.id, &mut saved);
    let obstacle = saved.obstacle.clone().or_else(|| output.and_then(|_| def.unsaved_output()));
    if let Some(why) = obstacle.as_ref().filter(|_| saving.group.is_shared) {
        return Err(StepError::at(
            def.declared,
            format!("other tests cannot restore it, since {why}: {CURE}"),
        ));
    }
    saving.state().record(StateLine::Step(saved));
    lane.resume
        .iter_mut()
        .for_each(|resume| resume.obstacles.extend(obstacle.clone().map(|why| (step, why))));
    Ok(())
}

/// Whether a step before it has failed and kept going. That one is undone and runs again, so this must too.
fn follows_a_failure(lane: &Lane, step: StepIndex) -> bool {
    let has_failed = |&earlier: &StepIndex| {
        lane.steps.record(earlier).status == Status::Failed || lane.steps.known(earlier).is_some()
    };
    lane.recorder().read(|it| !it.failures.is_empty()) == Some(true)
        && (0..step)
            .filter(has_failed)
            .any(|it| lane.shared.id().outline.graph.is_ancestor(it, step))
}

/// Whether a restored step may have read that step's output, in the process in which it ran.
pub(super) fn may_have_read(lane: &Lane, restored: StepIndex, output: StepIndex) -> bool {
    let saved = lane.resume.as_ref().and_then(|resume| resume.restored_step(restored));
    saved.is_some_and(|it| !it.unread.contains(lane.shared.id().outline.step(output)))
}

pub(crate) const CURE: &str = "mark it `rerun_on_resume`, or have it use only `saved`, `defer_removal`, `temp_dir` and `process`";

/// A monitor or task that the attempt has left running, other than a server's.
fn background_of(lane: &Lane, attempt: Attempt) -> Option<String> {
    let is_left = |scope: &Scope| {
        scope.parent() == attempt.id
            && scope.control().is_some_and(|it| !it.is_watching() && !it.stopped().is_open())
    };
    let jobs = lane.backgrounds.of(attempt.id).into_iter().filter_map(|job| lane.jobs.find(job));
    let running =
        jobs.filter_map(|job| job.background().filter(|scope| is_left(scope)).cloned()).next();
    let posted = || {
        lane.shared.find_mail(|mail| {
            if let Mail::Spawn(it) = mail {
                is_left(&it.scope).then(|| it.scope.clone())
            } else {
                None
            }
        })
    };
    running.or_else(posted).map(|scope| lane.shared.actor(&scope).to_string())
}

/// Stops the lane if it has passed the step that it was to run until. Says whether it did.
#[inline]
pub(super) fn stop_if_far_enough(lane: &mut Lane) -> bool {
    let until = lane.resume.as_ref().and_then(|resume| resume.until);
    let is_far_enough = until.is_some_and(|step| lane.steps.record(step).status.is_success());
    is_far_enough.then(|| stop(lane)).is_some()
}

/// Stops it as a cancellation would, so that it is kept.
pub(super) fn stop(lane: &mut Lane) {
    lane.shared.hosts().for_each(|host| host.state.note_stopped_guest());
    lane.run().note_until();
    lane.note_cancelled();
    lane.halt();
}

/// Writes down a failure for the next resume to answer, and goes back as far as it casts doubt.
pub(super) fn note_failure(lane: &mut Lane, failure: &Failure) {
    OpenFailure::of(failure).into_iter().for_each(|open| save_failure(lane, open));
    lane.run().child_failed(lane.shared.id(), lane.shared.parent(), failure);
    go_back(lane, failure);
}

pub(super) fn save_failure(lane: &mut Lane, failure: OpenFailure) {
    save_for_ancestors(&lane.shared);
    if let Some(resume) = &mut lane.resume {
        let saved = resume.saving.own_failure(&lane.shared, failure);
        resume.saving.state().record_setback(StateLine::Failed(saved.clone()));
        resume.own_failures.push(saved);
    }
}

pub(super) fn earlier_failures(lane: &Lane) -> impl Iterator<Item = &OpenFailure> {
    lane.resume.iter().flat_map(|resume| &resume.failures).map(|it| &it.failure)
}

/// At the failure of a monitor, task or program, forgets the steps that it was watching.
fn go_back(lane: &mut Lane, failure: &Failure) {
    if !matches!(failure.by().origin(), Origin::Monitor | Origin::Task) {
        return;
    }
    let is_hosting = lane.setup.as_ref().is_some_and(|setup| setup.has_handed_over());
    match (lane.plan.saved(), lane.run().own_state()) {
        (Some(group), Some(own)) if group.is_shared && is_hosting => {
            _ = own.record(StateLine::Reset { group: None })
        }
        // What a listing has started has watched the lanes, as a monitor of the run has.
        (Some(group), _)
            if lane.shared.row().is_monitor()
                || (is_hosting && failure.facts.started_by.is_none()) =>
        {
            _ = group.state.record(StateLine::Reset { group: group.key.clone() })
        }
        _ => {}
    }
    let outline = lane.shared.id().outline.clone();
    let starter = failure.facts.started_by.as_ref().and_then(|name| outline.position(name));
    let Some((resume, starter)) = lane.resume.as_ref().zip(starter) else { return };
    // One that starts anew in each process has not seen the steps that were restored.
    let reruns = |step| lane.def(step).reruns_on_resume();
    let was_watched = |&step: &StepIndex| {
        let is_old = resume.restored.contains_key(&step) || resume.steps.contains_key(&step);
        !(outline.graph.is_ancestor(step, starter) || (reruns(starter) && is_old))
    };
    let steps: Vec<_> = (0..outline.graph.len()).filter(was_watched).collect();
    // Other tests keep their lanes, unless what they build on is undone.
    let spares_others = resume.is_shared() && steps.iter().copied().all(reruns);
    let line = StateLine::Forgot {
        lane: resume.saving.number,
        keeps_lanes: reruns(starter) && (!is_hosting || spares_others),
        steps: steps.into_iter().map(|step| outline.step(step).clone()).collect(),
    };
    let freed = resume.saving.state().record_setback(line);
    let Some(resume) = &mut lane.resume else { return };
    resume
        .resources
        .extend(freed.into_iter().map(|id| (starter, SavedResource { id, server: None })));
    resume.is_in_doubt = true;
}

/// Leaves what its saved steps have made to a later process.
pub(super) fn keep(lane: &mut Lane) {
    #[cfg(feature = "process")]
    crate::cx::leave_saved_programs(&lane.shared, lane.failures.has_final);
    lane.shared.hold_hosts();
    lane.resume.iter_mut().for_each(|resume| resume.is_kept = true);
    warn_of_obstacles(lane);
}

pub(super) fn warn_of_obstacles(lane: &Lane) {
    for (step, why) in lane.resume.iter().filter(|it| !it.is_in_doubt).flat_map(|it| &it.obstacles)
    {
        let (plan, step) =
            (Plain(lane.shared.id().plan()), Plain(lane.shared.id().outline.step(*step)));
        lane.run().warn_once(&format!(
            "step '{step}' of plan '{plan}' cannot be restored, since {why}: {CURE}"
        ));
    }
}

/// Forgets its steps, and takes over all that is still saved of it and its guests, so that its cleanups
/// remove that.
pub(super) fn release(lane: &mut Lane) {
    let Some(resume) = &mut lane.resume else { return };
    let (state, mut rest) =
        (resume.saving.state().clone(), Vec::from(std::mem::take(&mut resume.resources)));
    let freed = state.record(StateLine::Released { lane: resume.saving.number });
    rest.extend(freed.into_iter().map(|id| (0, SavedResource { id, server: None })));
    rest.sort_by_key(|(_, it)| (state.resources.get(&it.id).map(|it| it.stage), it.id));
    (resume.steps, resume.marks, resume.obstacles, resume.is_in_doubt) = Default::default();
    rest.into_iter().for_each(|(step, resource)| take_over(lane, step, resource, false));
}

/// Has a lane that is retried run every step.
pub(super) fn restart(lane: &mut Lane) {
    lane.resume.iter_mut().for_each(|resume| resume.restored.clear());
}

impl LaneResume {
    fn restored_step(&self, step: StepIndex) -> Option<&SavedStep> {
        self.restored.get(&step).map(|&place| &self.saved[place])
    }

    pub(super) fn is_shared(&self) -> bool {
        self.saving.group.is_shared
    }

    /// Whether it is a shared setup with steps that another test has run, and may still build on.
    pub(super) fn is_borrowed(&self) -> bool {
        self.is_shared() && !self.saved.is_empty()
    }

    /// Says that a shared setup is to stay, since it has failed or a lane that needs it stays.
    pub(super) fn hold(&self) {
        self.saving.state().ledger.mark_kept();
    }

    /// Writes down which of its failures it has answered, or whose steps have been taken out.
    fn save_answers(&self, report: &LaneReport, of_children: &[OpenFailure]) {
        let open = LazyCell::new(|| report.open_after(self.failures.iter().map(|it| &it.failure)));
        for saved in self.failures.iter().chain(&self.own_failures) {
            let stands = || open.contains(&saved.failure) || of_children.contains(&saved.failure);
            if !(saved.failure.concerns(&report.id.outline) && stands()) {
                self.saving.state().record_setback(StateLine::Answered(saved.clone()));
            }
        }
    }

    /// Writes down a failure that came after the lane's state had gone.
    pub(super) fn save_late(&self, failure: &Failure) {
        if let Some(failure) = OpenFailure::of(failure) {
            let saved = SavedFailure { lane: self.saving.number, failure, run: None };
            self.saving.state().record_setback(StateLine::Failed(saved));
        }
    }

    /// Has the next resume leave the lane out, if it has passed. The failures `of_children` stand.
    pub(super) fn finish(self, report: &LaneReport, kind: RowKind, of_children: &[OpenFailure]) {
        self.save_answers(report, of_children);
        if report.has_passed() && kind == RowKind::Lane && !self.is_kept {
            let (steps, flaky) =
                (Checksum::of_steps(&report.id.outline), report.status == Status::Flaky);
            self.saving.state().record(StateLine::Passed {
                lane: self.saving.number,
                steps,
                flaky,
            });
        }
    }
}
