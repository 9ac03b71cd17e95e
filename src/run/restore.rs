//! What a run takes from a saved state: which steps it restores, which lanes it leaves out, and what it must
//! undo first. Nothing is changed until all has been checked.

use std::path::Path;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use super::lanes::LaneList;
use super::setup::RunSetup;
use super::undo::undo;
use crate::cx::SavedGroup;
use crate::error::{StepError, StepResult};
use crate::guard;
use crate::lane::CURE;
use crate::plan::Compiled;
use crate::report::{Checksum, LaneReport, Selection, Unanswered};
use crate::runtime::RunState;
use crate::store::{SavedLane, SavedLanes, SavedResource, SavedStep, StateLine, TEMP_DIR};
use crate::text::Plain;

/// The plans that a run's saved lanes may be of.
pub(super) struct KnownPlans<'a> {
    pub(super) setup: Option<&'a Compiled>,
    pub(super) lanes: &'a LaneList,
    /// Those whose lanes are yet to be listed.
    pub(super) listed: &'a [Arc<Compiled>],
    pub(super) fail_on_flaky: bool,
}

pub(super) struct Restoration {
    group: SavedGroup,
    /// False for child lanes that may build on what their parent's attempt has made, which is not kept.
    saves: bool,
    changes: Vec<StateLine>,
    /// Whether every lane is to start afresh, as when the setup goes back.
    is_reset: bool,
    is_checked: bool,
    is_resumed: bool,
}

impl Restoration {
    pub(super) fn new(group: SavedGroup, saves: bool) -> Self {
        Self {
            group,
            saves,
            changes: Vec::new(),
            is_reset: false,
            is_checked: false,
            is_resumed: false,
        }
    }

    pub(super) fn is_reset(&self) -> bool {
        self.is_reset
    }

    /// Where the run's lanes are to be saved.
    pub(super) fn group(&self) -> Option<&SavedGroup> {
        self.saves.then_some(&self.group)
    }

    /// Has the lanes start afresh each time, and gives their new group.
    pub(super) fn save_no_steps(&mut self) -> Option<SavedGroup> {
        (self.group.saves_steps, self.is_reset) = (false, true);
        self.group().cloned()
    }

    pub(super) fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// Checks that every kept lane is among `offered`. Child lanes that are known in time are undone instead.
    pub(super) fn check_offered(&mut self, offered: &[LaneReport]) -> Result<(), String> {
        let Self { group: SavedGroup { state, key, .. }, changes, .. } = self;
        state.read(|saved| {
            let mut missing: HashMap<_, _> = saved
                .group(key)
                .filter(|it| !it.is_setup && saved.is_kept(it))
                .map(|it| ((&*it.plan, &*it.name), it))
                .collect();
            offered.iter().for_each(|lane| _ = missing.remove(&(lane.id.plan(), lane.id.name())));
            match missing.values().min_by_key(|lane| lane.number) {
                Some(lane) if key.is_none() || self.is_checked => {
                    Err(refusal(format!("{} is kept, and the run no longer has it", name_of(lane))))
                }
                _ => {
                    changes
                        .extend(missing.values().map(|it| StateLine::Released { lane: it.number }));
                    Ok(())
                }
            }
        })
    }

    /// Works out what is restored and what is undone, unless that has been done, or says why neither can be.
    pub(super) fn check(&mut self, plans: &KnownPlans<'_>) -> Result<(), String> {
        if std::mem::replace(&mut self.is_checked, true) {
            return Ok(());
        }
        let group = self.group.clone();
        if let Some((_, of, _)) = group.key.clone().filter(|_| self.saves) {
            let new =
                |step: &&SmolStr| group.state.read(|saved| !saved.steps_above(step).contains(&of));
            let steps = plans.all().flat_map(|plan| plan.outline.steps.iter());
            let steps: Vec<_> = steps.filter(new).cloned().collect();
            self.changes.extend((!steps.is_empty()).then_some(StateLine::ChildSteps { of, steps }));
        }
        group.state.read(|saved| {
            if group.key.is_none() {
                check_options(&group, plans, saved)?;
            }
            let mut lanes: Vec<_> = saved.group(&group.key).collect();
            lanes.sort_unstable_by_key(|lane| (!lane.is_setup, lane.number));
            let (by_name, mut restored, mut forgotten) =
                (plans.by_name(), Vec::new(), HashSet::default());
            for lane in lanes {
                let plan = plans.of(lane, &by_name);
                if !self.saves
                    || (plan.is_none()
                        && lane.is_setup
                        && (group.key.is_some() || !saved.is_kept(lane)))
                {
                    self.is_reset |= lane.is_setup;
                    self.changes.push(StateLine::Released { lane: lane.number });
                    let is_gone = lane.is_setup && plan.is_none();
                    self.changes.extend(is_gone.then_some(StateLine::Gone { lane: lane.number }));
                } else if let Some(plan) = plan.filter(|_| lane.is_setup || !self.is_reset) {
                    let again = self.go_back(lane, plan, plans.fail_on_flaky, saved);
                    let steps = lane.steps.iter().filter(|step| !again.contains(&step.name));
                    restored.extend(steps.map(|step| (lane, Some(plan), step)));
                    self.is_resumed |=
                        lane.passed.is_some() || saved.calls_of(lane.number).next().is_some();
                    // What has gone is better told of now than when the children's turn has come.
                    let children = saved
                        .descendants(lane.number)
                        .into_iter()
                        .filter(|_| group.options.from.is_none());
                    restored.extend(
                        children.flat_map(|child| {
                            child.steps.iter().map(move |step| (child, None, step))
                        }),
                    );
                    forgotten.extend(again.into_iter().map(|step| (lane.number, step)));
                } else if lane.is_setup {
                    return Err(refusal(format!(
                        "{} is kept, and the run no longer has that setup",
                        name_of(lane)
                    )));
                }
            }
            self.is_resumed |= !restored.is_empty();
            let is_stopped = |id| saved.ended_by(id).is_some_and(|by| !forgotten.contains(by));
            restored.into_iter().try_for_each(|(lane, plan, step)| {
                let gone = || {
                    step.resources
                        .iter()
                        .filter(|it| !is_stopped(it.id))
                        .find_map(|it| Some((what_is_gone(&group, it)?, last_output(&group, it))))
                };
                let has_earlier = !group.is_shared && lane.steps[0].name != step.name;
                let why = plan.and_then(|plan| obstacle(plan, step, has_earlier)).or_else(|| {
                    let cure = if group.is_shared { "" } else { "go back to that step, or " };
                    gone().map(|(gone, output)| format!("{gone}: {cure}start afresh{output}"))
                });
                why.map_or(Ok(()), |why| {
                    Err(refusal(format!(
                        "step '{}' of {} cannot be restored, since {why}",
                        Plain(&step.name),
                        name_of(lane)
                    )))
                })
            })
        })
    }

    /// Gives the lane's steps that are not to be restored, though they have passed.
    fn go_back(
        &mut self,
        lane: &SavedLane,
        plan: &Compiled,
        fail_on_flaky: bool,
        saved: &SavedLanes,
    ) -> HashSet<SmolStr> {
        let (outline, from) = (&plan.outline, self.group.options.from.as_deref());
        let flaky =
            lane.steps.iter().filter(|step| step.flaky && fail_on_flaky).map(|step| &*step.name);
        // The children of a step that has passed are gone, so all of that step runs again.
        let above = from.map(|from| saved.steps_above(from)).unwrap_or_default();
        let parents = lane.steps.iter().map(|step| &step.name).filter(|it| above.contains(it));
        let firsts: Vec<_> = from
            .into_iter()
            .chain(flaky)
            .chain(parents.map(|it| &**it))
            .filter_map(|name| outline.position(name))
            .collect();
        let mut again = HashSet::default();
        if !firsts.is_empty() && lane.passed.is_none() {
            let is_after = |name: &str| {
                outline.position(name).map(|step| {
                    firsts.iter().any(|&it| it == step || outline.graph.is_ancestor(it, step))
                })
            };
            // One that the plan no longer has goes with those that passed before it.
            for name in lane
                .steps
                .iter()
                .map(|step| &step.name)
                .chain(saved.calls_of(lane.number).map(|(_, step)| step))
            {
                again.extend(is_after(name).unwrap_or(!again.is_empty()).then(|| name.clone()));
            }
            self.is_reset |= lane.is_setup;
            self.changes.push(StateLine::Forgot {
                lane: lane.number,
                steps: again.iter().cloned().collect(),
                keeps_lanes: false,
            });
        }
        let is_first_test = !self.group.state.is_read_only();
        let reruns = |step: &&SavedStep| {
            // A skip holds for one command. It holds longer if tests may build on what the step has made,
            // and it has no failure to answer.
            let lasts = !step.resources.is_empty()
                && lane.failures.iter().all(|it| it.failure.step != step.name);
            (step.skipped.is_some() && is_first_test && !lasts)
                || outline
                    .position(&step.name)
                    .is_some_and(|at| plan.steps[at as usize].reruns_on_resume())
        };
        let steps: Vec<_> =
            lane.steps.iter().filter(reruns).map(|step| step.name.clone()).collect();
        again.extend(steps.clone());
        self.changes.extend((!steps.is_empty()).then_some(StateLine::Forgot {
            lane: lane.number,
            steps,
            keeps_lanes: true,
        }));
        again
    }

    /// For each of `lanes`, whether it is to run. Those that have passed with the same steps are not.
    pub(super) fn picks(
        &self,
        lanes: &[LaneReport],
        fail_on_flaky: bool,
        selection: &mut Selection,
    ) -> Vec<bool> {
        let SavedGroup { state, key, left_out, .. } = &self.group;
        let has_passed = |lane: &LaneReport, saved: &SavedLanes| {
            let passed =
                saved.find(key, lane.id.plan(), lane.id.name()).and_then(|it| it.passed.as_ref());
            passed.is_some_and(|(steps, flaky)| {
                !(*flaky && fail_on_flaky) && *steps == Checksum::of_steps(&lane.id.outline)
            })
        };
        let runs: Vec<_> = state.read(|saved| {
            lanes
                .iter()
                .map(|lane| !self.saves || self.is_reset || !has_passed(lane, saved))
                .collect()
        });
        selection.has_earlier_pass |= runs.contains(&false);
        let children = lanes.iter().zip(&runs).filter(|&(_, runs)| key.is_some() && !runs);
        guard::lock(left_out).extend(children.map(|(lane, _)| lane.id.clone()));
        runs
    }

    /// What the outermost run must show in order to pass.
    pub(super) fn unanswered(&self, is_listed: impl Fn(&SavedLane) -> bool) -> Vec<Unanswered> {
        let SavedGroup { state, key: None, .. } = &self.group else { return Vec::new() };
        state.read(|saved| saved.unanswered(is_listed))
    }

    /// The error for a skip of all the outermost run's lanes, if a saved failure stands. A setup that runs answers
    /// for its own.
    pub(super) fn check_skip(&self, setup_runs: bool) -> Result<(), String> {
        let SavedGroup { state, key: None, .. } = &self.group else { return Ok(()) };
        let failed = state.read(|saved| {
            let lanes = saved.failed().filter(|it| !(it.is_setup && setup_runs));
            let lane = lanes.min_by_key(|it| it.number).map(name_of);
            lane.or_else(|| saved.has_failed_monitor.then(|| "a monitor".to_owned()))
        });
        let cure = if setup_runs { "have the setup let it run" } else { "give the run a lane" };
        failed.map_or(Ok(()), |it| {
            Err(format!("{it} failed in an earlier run, and a skip does not answer that: {cure}"))
        })
    }

    /// Whether a lane is kept that the run has not started.
    pub(super) fn has_kept_lane(&self) -> bool {
        self.group.state.read(|saved| saved.has_kept(&self.group.key))
    }

    /// Writes down what is not restored, and then removes all that no step holds.
    pub(super) async fn carry_out(&mut self, run: &Arc<RunState>) -> StepResult {
        let SavedGroup { state, key, .. } = &self.group;
        let mut loose: Vec<_> =
            self.changes.drain(..).flat_map(|line| state.record(line)).collect();
        if key.is_none() && !state.is_read_only() {
            let held = if state.resources.is_empty() {
                Default::default()
            } else {
                state.read(SavedLanes::held)
            };
            loose = state.resources.keys().copied().filter(|id| !held.contains(id)).collect();
            state.begin().map_err(|error| StepError::without_line(error.to_string()))?;
            run.store_secrets();
        }
        undo(&self.group, loose, run).await
    }
}

impl<'a> KnownPlans<'a> {
    pub(super) fn of_run(setup: &'a RunSetup, lanes: &'a LaneList, fail_on_flaky: bool) -> Self {
        Self { setup: setup.own(), lanes, listed: setup.listed_plans(), fail_on_flaky }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &'a Compiled> {
        let of_lanes = self.lanes.groups().iter().map(|group| &group.plan).chain(self.listed);
        self.setup.into_iter().chain(of_lanes.map(|plan| &**plan))
    }

    fn by_name(&self) -> HashMap<(&'a str, &'a str), &'a Compiled> {
        let plans = self
            .lanes
            .groups()
            .iter()
            .flat_map(|group| std::iter::repeat_n(&*group.plan, group.targets.len()));
        self.lanes
            .reports()
            .iter()
            .map(|lane| (lane.id.plan(), lane.id.name()))
            .zip(plans)
            .collect()
    }

    /// `None` for a lane that this run leaves alone.
    fn of(
        &self,
        lane: &SavedLane,
        by_name: &HashMap<(&str, &str), &'a Compiled>,
    ) -> Option<&'a Compiled> {
        let is_its = |plan: &&Compiled| *plan.outline.plan == *lane.plan;
        match lane.is_setup {
            true => self.setup.filter(is_its),
            false => by_name.get(&(&*lane.plan, &*lane.name)).copied().or(self
                .listed
                .iter()
                .map(|it| &**it)
                .find(is_its)),
        }
    }
}

/// Checks the names of steps that the run was given, and that it can remove all that the state lists.
fn check_options(
    group: &SavedGroup,
    plans: &KnownPlans<'_>,
    saved: &SavedLanes,
) -> Result<(), String> {
    for step in group.options.from.iter().chain(&group.options.until) {
        if saved.steps_above(step).is_empty()
            && plans.all().all(|plan| plan.outline.position(step).is_none())
        {
            let known: Vec<_> = plans
                .all()
                .flat_map(|plan| plan.outline.steps.iter())
                .take(30)
                .map(|it| format!("'{}'", Plain(it)))
                .collect();
            return Err(format!(
                "the run has no step '{}' to go from or to; it has {}",
                Plain(step),
                known.join(", ")
            ));
        }
    }
    group.state.resources.values().try_for_each(|resource| {
        let read =
            guard::catch(|| group.options.kinds.read(resource, "run", "Run::sweeps").map(drop));
        read.flatten().map_err(|error| refusal(format!("it cannot take over {resource}: {error}")))
    })
}

/// Why the plan, as it is now, cannot restore that step. `has_earlier` says that a resume can go back before it.
fn obstacle(plan: &Compiled, step: &SavedStep, has_earlier: bool) -> Option<String> {
    let Some(at) = plan.outline.position(&step.name) else {
        let cure = if has_earlier { "go back to a step before it, or " } else { "" };
        return Some(format!("it has been renamed or removed: {cure}start afresh"));
    };
    let restore = || plan.steps[at as usize].restore_output(step.output.as_deref()).err();
    let output = if step.bare_skip().is_some() { Ok(None) } else { guard::catch(restore) };
    let why = step.obstacle.clone().or(output.unwrap_or_else(|panic| Some(panic.to_string())))?;
    Some(format!("{why}: {CURE} and go back to it"))
}

/// What has become of a resource, unless it is still there as far as can be seen.
fn what_is_gone(group: &SavedGroup, saved: &SavedResource) -> Option<String> {
    let Some(resource) = group.state.resources.get(&saved.id) else {
        return Some(match &saved.server {
            Some((name, _)) => format!("its program '{}' has been stopped", Plain(name)),
            None => "a resource of it has been removed".to_owned(),
        });
    };
    if group.options.gone.contains(&saved.id) {
        return Some(format!("a later run has removed {resource}"));
    }
    #[cfg(feature = "process")]
    if let Some(program) = crate::process::GroupIdentity::of(resource) {
        let unseen =
            program.why_out_of_sight().map(|why| format!("{resource} cannot be found: {why}"));
        let died = || {
            let status =
                crate::process::StatusFile::beside(&group.state.place.log_of(program.token()))
                    .wait();
            let how = (status != crate::process::unknown_status())
                .then(|| crate::process::how_it_ended(status));
            format!("{resource} has died{}", how.map_or(String::new(), |how| format!(": it {how}")))
        };
        return unseen.or_else(|| (!program.is_running(saved.server.is_none())).then(died));
    }
    let folder = resource.description.as_str().filter(|_| resource.kind == TEMP_DIR)?;
    (!Path::new(folder).is_dir()).then(|| format!("{resource} has been removed"))
}

/// What a kept program wrote last, to follow a refusal.
#[cfg_attr(not(feature = "process"), allow(unused_variables))]
fn last_output(group: &SavedGroup, saved: &SavedResource) -> String {
    #[cfg(feature = "process")]
    if let Some(program) =
        group.state.resources.get(&saved.id).and_then(crate::process::GroupIdentity::of)
    {
        return group.state.place.last_output(program.token()).read();
    }
    String::new()
}

fn name_of(lane: &SavedLane) -> String {
    format!("{}/{}", Plain(&lane.plan), Plain(&lane.name))
}

fn refusal(why: String) -> String {
    format!("the saved state cannot be used: {why}")
}
