//! What the lines of a saved state add up to.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use super::lines::{LaneGroupKey, LaneNumber, SavedFailure, SavedStep, SharedPhase, StateLine};
use crate::limits::MAX_DEPTH;
use crate::report::{Actor, Checksum, FailuresByChild, Origin, Unanswered};

#[derive(Debug, Default)]
pub(crate) struct SavedLanes {
    lanes: HashMap<LaneNumber, SavedLane>,
    /// The lanes of each group, by plan and name.
    groups: BTreeMap<LaneGroupKey, HashMap<(SmolStr, SmolStr), LaneNumber>>,
    pub(super) next_lane: LaneNumber,
    /// The top-level lanes that are to start afresh. A lane of the same name takes over the failures of each.
    discarded: HashMap<LaneNumber, SavedLane>,
    discarded_names: HashMap<(SmolStr, SmolStr), LaneNumber>,
    /// Whether a monitor of the run, or something of its shared setup, has failed.
    pub(crate) has_failed_monitor: bool,
    /// Each step of a child lane, with the steps that have started such lanes.
    child_steps: HashMap<SmolStr, BTreeSet<SmolStr>>,
    pub(crate) child_failures: FailuresByChild,
    pub(crate) secrets: BTreeSet<String>,
    pub(crate) uses: Option<String>,
    /// The latest invocation that has used a shared setup, its phase there, and the digest of its plan.
    pub(crate) shared: Option<(String, SharedPhase, u64)>,
    /// The lines that wait for the next.
    later: Vec<StateLine>,
    /// How often a setup has been undone in part or whole.
    pub(super) setbacks: u32,
    /// The programs that were stopped on purpose, each with the step by whose end they were.
    ended: HashMap<u64, (LaneNumber, SmolStr)>,
}

#[derive(Debug)]
pub(crate) struct SavedLane {
    pub(crate) number: LaneNumber,
    pub(crate) group: LaneGroupKey,
    pub(crate) plan: SmolStr,
    pub(crate) name: SmolStr,
    pub(crate) is_setup: bool,
    /// In the order in which they passed. A lane that starts takes them.
    pub(crate) steps: Vec<SavedStep>,
    pub(crate) failures: Vec<SavedFailure>,
    /// With which steps it has passed, and whether it was flaky.
    pub(crate) passed: Option<(Checksum, bool)>,
    suspicion: Suspicion,
    /// Whether all of the setup that it built on has been undone, so that a new one may list other lanes.
    may_be_gone: bool,
}

/// What a top-level lane must do since something outside the lanes has failed, which it may have caused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Suspicion {
    #[default]
    None,
    MustRun,
    /// It had passed, so a skip would hide something.
    MustPass,
}

impl SavedLane {
    /// Whether it has a failure, and neither it nor that step has passed since.
    fn has_open_failure(&self) -> bool {
        self.open_failures().next().is_some()
    }

    fn open_failures(&self) -> impl Iterator<Item = &SavedFailure> {
        let has_passed =
            |name: &str| self.steps.iter().any(|it| it.name == name && it.skipped.is_none());
        let is_open = move |by: &Actor| by.origin() != Origin::Step || !has_passed(by.name());
        self.failures.iter().filter(move |it| self.passed.is_none() && is_open(&it.failure.by))
    }
}

impl SavedLanes {
    /// False for a line that no run writes, and that could make the lanes anything but a tree of bounded depth.
    pub(super) fn fits(&self, line: &StateLine) -> bool {
        let (lane, group) = match line {
            StateLine::Lane { lane, group, .. } => (lane, group),
            StateLine::Later(line) => {
                use StateLine::{Answered, Doubted, Failed, Forgot};
                return matches!(**line, Doubted { .. } | Failed(_) | Answered(_) | Forgot { .. });
            }
            _ => return true,
        };
        let parent = |group: &LaneGroupKey| group.as_ref().map(|it| it.0);
        let mut above = successors(parent(group), |it| parent(&self.lanes.get(it)?.group));
        (self.next_lane..LaneNumber::MAX).contains(lane)
            && parent(group).is_none_or(|it| it < self.next_lane)
            && above.nth(MAX_DEPTH).is_none()
    }

    /// Gives the ids of the resources that no step holds any more.
    pub(super) fn apply(&mut self, line: StateLine) -> Vec<u64> {
        let mut freed = Vec::new();
        match line {
            StateLine::Opened { .. } => {}
            StateLine::Lane { lane: number, group, plan, name, setup: is_setup } => {
                self.next_lane = self.next_lane.max(number.saturating_add(1));
                let key = (plan.clone(), name.clone());
                let earlier = group.is_none().then(|| self.discarded_names.remove(&key)).flatten();
                let earlier = earlier.and_then(|it| self.discarded.remove(&it));
                let (mut failures, suspicion) =
                    earlier.map(|it| (it.failures, it.suspicion)).unwrap_or_default();
                failures.iter_mut().for_each(|it| it.lane = number);
                self.groups.entry(group.clone()).or_default().insert(key, number);
                let (steps, passed, may_be_gone) = Default::default();
                let lane = SavedLane {
                    number,
                    group,
                    plan,
                    name,
                    is_setup,
                    steps,
                    failures,
                    passed,
                    suspicion,
                    may_be_gone,
                };
                self.lanes.insert(number, lane);
            }
            StateLine::ChildSteps { of, steps } => {
                steps.into_iter().for_each(|step| {
                    _ = self.child_steps.entry(step).or_default().insert(of.clone())
                });
            }
            StateLine::Step(step) => {
                if let Some(lane) = self.lanes.get_mut(&step.lane) {
                    for &id in &step.ended {
                        self.ended.entry(id).or_insert_with(|| (step.lane, step.name.clone()));
                    }
                    lane.steps.push(step);
                }
            }
            StateLine::Failed(failure) => {
                if failure.failure.by.origin() == Origin::Cleanup
                    && self.outermost_setup(failure.lane).is_some()
                {
                    self.suspect_lanes();
                }
                if let Some(all) =
                    self.failures_of(failure.lane).filter(|it| !it.contains(&failure))
                {
                    all.push(failure);
                }
            }
            StateLine::Answered(failure) => {
                self.failures_of(failure.lane)
                    .into_iter()
                    .for_each(|all| all.retain(|it| *it != failure));
            }
            StateLine::Child { key, failures } => _ = self.child_failures.insert(key, failures),
            StateLine::Forgot { lane, steps, keeps_lanes } => {
                let has_watched = |it: &SavedFailure| it.failure.by.origin() != Origin::Step;
                let setup = self.outermost_setup(lane).filter(|_| !keeps_lanes);
                if setup.is_some_and(|it| it.open_failures().any(has_watched)) {
                    self.suspect_lanes();
                }
                let steps: HashSet<_> = steps.into_iter().collect();
                self.ended.retain(|_, (by, step)| *by != lane || !steps.contains(step));
                self.forget(lane, &|step| steps.contains(step), keeps_lanes, &mut freed);
            }
            StateLine::Released { lane } => {
                self.forget(lane, &|_| true, false, &mut freed);
                if let Some(lane) =
                    self.lanes.get_mut(&lane).filter(|it| it.suspicion == Suspicion::MustRun)
                {
                    lane.suspicion = Suspicion::None;
                }
            }
            StateLine::Gone { lane } => _ = self.lanes.remove(&lane),
            StateLine::Reset { group } => {
                if group.is_none() {
                    self.has_failed_monitor = true;
                    self.suspect_lanes();
                }
                self.remove_group(&group, false, &mut freed);
            }
            StateLine::Passed { lane, steps, flaky } => {
                if let Some(lane) = self.lanes.get_mut(&lane) {
                    (lane.passed, lane.suspicion) = (Some((steps, flaky)), Suspicion::None);
                }
            }
            StateLine::Doubted { since } => {
                self.suspect_lanes();
                for number in self.lanes.keys().copied().collect::<Vec<_>>() {
                    let steps = self.lanes.get(&number).into_iter().flat_map(|lane| &lane.steps);
                    let steps: HashSet<_> =
                        steps.filter(|it| it.at >= since).map(|it| it.name.clone()).collect();
                    self.ended.retain(|_, (by, step)| *by != number || !steps.contains(step));
                    self.forget(number, &|step| steps.contains(step), steps.is_empty(), &mut freed);
                }
            }
            StateLine::Secret(secret) => _ = self.secrets.insert(secret),
            StateLine::Uses(setup) => self.uses = Some(setup),
            StateLine::Shared { invocation, phase, plan } => {
                self.enter(&invocation);
                self.shared = Some((invocation, phase, plan));
            }
            StateLine::Later(line) => self.later.push(*line),
        }
        freed
    }

    /// Forgets how far another invocation has got, and applies the lines that it has left for this one.
    pub(super) fn enter(&mut self, invocation: &str) {
        if self.shared.take_if(|(its, ..)| its != invocation).is_some() {
            std::mem::take(&mut self.later).into_iter().for_each(|line| _ = self.apply(line));
        }
    }

    fn outermost_setup(&self, number: LaneNumber) -> Option<&SavedLane> {
        self.lanes.get(&number).filter(|it| it.is_setup && it.group.is_none())
    }

    /// Has the top-level lanes run again, even those that have passed.
    fn suspect_lanes(&mut self) {
        let all = self.lanes.values_mut().chain(self.discarded.values_mut());
        for lane in all.filter(|it| it.group.is_none() && !it.is_setup) {
            let must = lane.passed.take().map_or(Suspicion::MustRun, |_| Suspicion::MustPass);
            lane.suspicion = lane.suspicion.max(must);
        }
    }

    /// A lane that is discarded may still be running.
    fn failures_of(&mut self, lane: LaneNumber) -> Option<&mut Vec<SavedFailure>> {
        self.lanes.get_mut(&lane).or(self.discarded.get_mut(&lane)).map(|it| &mut it.failures)
    }

    fn forget(
        &mut self,
        number: LaneNumber,
        pick: &dyn Fn(&SmolStr) -> bool,
        keeps_lanes: bool,
        freed: &mut Vec<u64>,
    ) {
        let Some(lane) = self.lanes.get_mut(&number) else { return };
        let had_steps = !lane.steps.is_empty();
        let steps = lane.steps.extract_if(.., |step| pick(&step.name));
        freed.extend(steps.flat_map(|step| step.resources).map(|it| it.id));
        lane.passed = None;
        if lane.is_setup && !keeps_lanes {
            let group = lane.group.clone();
            let is_all_undone = group.is_none() && had_steps && lane.steps.is_empty();
            self.setbacks += 1;
            self.remove_group(&group, false, freed);
            self.discarded.values_mut().for_each(|it| it.may_be_gone |= is_all_undone);
        }
        let calls: Vec<_> = self
            .calls_of(number)
            .filter(|(_, step)| pick(step))
            .map(|(key, _)| key.clone())
            .collect();
        calls.iter().for_each(|call| self.remove_group(call, true, freed));
    }

    fn remove_group(&mut self, group: &LaneGroupKey, with_setup: bool, freed: &mut Vec<u64>) {
        let doomed = self.group(group).filter(|lane| with_setup || !lane.is_setup);
        for number in doomed.map(|lane| lane.number).collect::<Vec<_>>() {
            let open = self.lanes.get(&number).into_iter().flat_map(SavedLane::open_failures);
            let failures = open.cloned().collect();
            let passed = self.lanes.get(&number).and_then(|lane| lane.passed.clone());
            self.forget(number, &|_| true, true, freed);
            // A child's failures are saved apart from its lane.
            if let Some(lane) = self.lanes.remove(&number).filter(|_| group.is_none()) {
                self.discarded_names.insert((lane.plan.clone(), lane.name.clone()), number);
                self.discarded.insert(number, SavedLane { failures, passed, ..lane });
            }
        }
        if let Some(members) = self.groups.get_mut(group) {
            members.retain(|_, number| self.lanes.contains_key(number));
        }
    }

    /// The steps within which a child lane has had a step of that name, at any depth.
    pub(crate) fn steps_above(&self, step: &str) -> BTreeSet<&SmolStr> {
        let (mut above, mut pending) = (BTreeSet::new(), vec![step]);
        while let Some(step) = pending.pop() {
            let parents = self.child_steps.get(step).into_iter().flatten();
            pending.extend(parents.filter(|it| above.insert(*it)).map(|it| &**it));
        }
        above
    }

    /// The groups of a lane's children, each with its step.
    pub(crate) fn calls_of(
        &self,
        lane: LaneNumber,
    ) -> impl Iterator<Item = (&LaneGroupKey, &SmolStr)> {
        let later = self.groups.range(Some((lane, SmolStr::default(), 0))..);
        later.map_while(move |(key, _)| {
            key.as_ref().filter(|it| it.0 == lane).map(|it| (key, &it.1))
        })
    }

    pub(crate) fn group(&self, group: &LaneGroupKey) -> impl Iterator<Item = &SavedLane> + use<'_> {
        self.groups
            .get(group)
            .into_iter()
            .flat_map(HashMap::values)
            .filter_map(|it| self.lanes.get(it))
    }

    pub(crate) fn find(&self, group: &LaneGroupKey, plan: &str, name: &str) -> Option<&SavedLane> {
        self.lanes.get(self.groups.get(group)?.get(&(plan.into(), name.into()))?)
    }

    pub(crate) fn has_failure(&self, failure: &SavedFailure) -> bool {
        self.lanes.get(&failure.lane).is_some_and(|lane| lane.failures.contains(failure))
    }

    pub(super) fn get_mut(&mut self, number: LaneNumber) -> Option<&mut SavedLane> {
        self.lanes.get_mut(&number)
    }

    /// The lane's children, and theirs.
    pub(crate) fn descendants(&self, lane: LaneNumber) -> Vec<&SavedLane> {
        let children = self.calls_of(lane).flat_map(|(call, _)| self.group(call));
        children.flat_map(|child| [vec![child], self.descendants(child.number)].concat()).collect()
    }

    /// Whether a resume would restore anything of it.
    pub(crate) fn is_kept(&self, lane: &SavedLane) -> bool {
        !lane.steps.is_empty()
            || self.descendants(lane.number).iter().any(|it| !it.steps.is_empty())
    }

    /// The top-level lanes with a failure that stands, in themselves or their children. Some may be discarded.
    pub(crate) fn failed(&self) -> impl Iterator<Item = &SavedLane> {
        self.group(&None).chain(self.discarded.values()).filter(|lane| {
            let mut family = self.descendants(lane.number).into_iter().chain([*lane]);
            lane.passed.is_none() && family.any(SavedLane::has_open_failure)
        })
    }

    /// What a resume must show of the top-level lanes, beside the answers that each must give if it runs.
    pub(crate) fn unanswered(&self, is_listed: impl Fn(&SavedLane) -> bool) -> Vec<Unanswered> {
        let failed: HashSet<_> = self.failed().map(|it| it.number).collect();
        let is_open =
            |it: &&SavedLane| it.suspicion != Suspicion::None || failed.contains(&it.number);
        let all = self.group(&None).chain(self.discarded.values()).filter(is_open);
        let mut lanes: Vec<_> =
            all.filter(|it| !it.is_setup && (!it.may_be_gone || is_listed(it))).collect();
        lanes.sort_unstable_by_key(|it| it.number);
        let need = |lane: &SavedLane| match lane.suspicion {
            Suspicion::MustPass => Unanswered::lane_pass(&lane.plan, &lane.name),
            _ => Unanswered::left_out(&lane.plan, &lane.name),
        };
        lanes.into_iter().map(need).collect()
    }

    /// Whether any lane of the group is kept, its setup aside.
    pub(crate) fn has_kept(&self, group: &LaneGroupKey) -> bool {
        self.group(group).any(|lane| !lane.is_setup && self.is_kept(lane))
    }

    /// Whether a resume would restore or leave out anything.
    pub(crate) fn has_anything(&self) -> bool {
        self.group(&None).any(|lane| lane.passed.is_some() || self.is_kept(lane))
    }

    /// The ids of the resources that steps hold.
    pub(crate) fn held(&self) -> HashSet<u64> {
        let top =
            self.group(&None).flat_map(|lane| [vec![lane], self.descendants(lane.number)].concat());
        top.flat_map(|lane| &lane.steps).flat_map(|step| &step.resources).map(|it| it.id).collect()
    }

    /// The step by whose end that program had been stopped on purpose, with its lane.
    pub(crate) fn ended_by(&self, id: u64) -> Option<&(LaneNumber, SmolStr)> {
        self.ended.get(&id)
    }
}
