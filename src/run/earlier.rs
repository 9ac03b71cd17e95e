//! Which lanes an earlier report proves. In any doubt, more lanes run, never fewer.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::monitor::RunMonitor;
use super::strictness::Strictness;
use crate::report::{ChildPlans, Selection, Unanswered};
use crate::report::{LaneId, LaneReport, Report, Status, Verdict, families};
use crate::shape::Outline;
use crate::text::Plain;

/// What a rerun keeps of the earlier report.
pub(super) struct Earlier {
    name: Arc<str>,
    trouble: Option<String>,
    had_warnings: bool,
    is_rehearsal: bool,
    monitors: HashSet<String>,
    setups: Vec<Arc<Outline>>,
    /// Its top-level lanes. Each id holds the steps that its lane had then.
    lanes: HashMap<LaneId, EarlierLane>,
    unanswered: Vec<Unanswered>,
}

struct EarlierLane {
    /// That of a lane that passed, with all its descendants, or that was only skipped.
    success: Option<Status>,
    /// One child lane of each plan that ran under it.
    children: Vec<LaneReport>,
}

/// What shards, filters and a rerun decide for one of the lanes that a run was given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pick {
    Runs,
    LeftOut,
    InOtherShard,
}

/// The lanes that need not run again.
pub(crate) struct Proven {
    /// For each of the run's lanes.
    pub(crate) lanes: Vec<bool>,
    /// Why some that had succeeded must, if so.
    pub(crate) doubt: Option<String>,
}

/// The run that would leave lanes out.
#[derive(Clone, Copy)]
pub(super) struct RerunContext<'a> {
    pub(super) name: &'a str,
    pub(super) lanes: &'a [LaneReport],
    pub(super) monitors: &'a [RunMonitor],
    pub(super) setup: Option<&'a Outline>,
    pub(super) strictness: Strictness,
    pub(super) is_rehearsal: bool,
}

impl Earlier {
    pub(super) fn new(earlier: &Report) -> Self {
        let unanswered = earlier.open_failures();
        let is_open: HashSet<_> = unanswered.iter().map(|it| (&*it.plan, &*it.lane)).collect();
        let describe = |family: &[LaneReport]| {
            let lane = &family[0];
            let success = match family.iter().any(|it| it.status == Status::Flaky) {
                _ if family.iter().any(|it| it.verdict() != Verdict::Passed) => None,
                _ if is_open.contains(&(lane.id.plan(), lane.id.name())) => None,
                _ if !lane.has_passed() => Some(Status::Skipped),
                true => Some(Status::Flaky),
                false => Some(Status::Passed),
            };
            let plans =
                family[1..].chunk_by(|one, other| Arc::ptr_eq(&one.id.outline, &other.id.outline));
            let children = plans.map(|it| LaneReport {
                parent: it[0].parent.clone(),
                ..LaneReport::not_run(it[0].id.clone(), it[0].kind)
            });
            (lane.id.clone(), EarlierLane { success, children: children.collect() })
        };
        Self {
            name: earlier.header.name.clone(),
            trouble: earlier.trouble_outside_lanes(),
            is_rehearsal: earlier.is_rehearsal(),
            had_warnings: earlier.warnings().len() > 0,
            monitors: earlier.monitors().iter().map(|one| one.monitor_name().to_owned()).collect(),
            setups: families(earlier.setups()).map(|setup| setup[0].id.outline.clone()).collect(),
            lanes: families(earlier.lanes()).map(describe).collect(),
            unanswered,
        }
    }

    pub(super) fn proven(&self, run: RerunContext<'_>) -> Proven {
        if let Some(doubt) = self.doubt_of_all(run) {
            return Proven { lanes: vec![false; run.lanes.len()], doubt: Some(doubt) };
        }
        let mut doubt = None;
        let is_proven = |lane: &LaneReport| {
            let Some((
                then,
                EarlierLane { success: Some(status @ (Status::Passed | Status::Flaky)), .. },
            )) = self.lanes.get_key_value(lane.id())
            else {
                return false;
            };
            if then.outline.steps != lane.id.outline.steps {
                let plan = Plain(then.plan());
                doubt.get_or_insert_with(|| format!("the steps of plan '{plan}' have changed"));
                false
            } else if run.strictness.flaky && *status == Status::Flaky {
                doubt.get_or_insert_with(|| "fail_on_flaky is set, and they were flaky".to_owned());
                false
            } else {
                true
            }
        };
        Proven { lanes: run.lanes.iter().map(is_proven).collect(), doubt }
    }

    /// Leaves out the lanes that need not run again, and has `selection` take over what is still
    /// open. Gives the child plans that passed under those lanes.
    pub(super) fn apply(
        self,
        run: RerunContext<'_>,
        picks: &mut [Pick],
        selection: &mut Selection,
    ) -> ChildPlans {
        let Proven { lanes: proven, doubt } = self.proven(run);
        let is_in_doubt = self.doubt_of_all(run).is_some();
        selection.rerun_reason = doubt;
        if !self.is_of_same_run(run) {
            return ChildPlans::default();
        }
        let mut relied_on = Vec::new();
        let mut fates = HashMap::new();
        for ((lane, pick), is_proven) in run.lanes.iter().zip(picks).zip(proven) {
            if is_proven {
                selection.has_earlier_pass = true;
                relied_on.extend(&self.lanes[&lane.id].children);
            }
            if is_proven && *pick == Pick::Runs {
                *pick = Pick::LeftOut;
            }
            fates.insert((lane.id.plan(), lane.id.name()), (*pick, is_proven));
        }

        // A lane that is not listed at all is in no shard, so each must tell of it.
        let needs_to_run = |(id, then): &(&LaneId, &EarlierLane)| match fates
            .get(&(id.plan(), id.name()))
        {
            Some((Pick::Runs | Pick::InOtherShard, _) | (_, true)) => false,
            Some((Pick::LeftOut, false)) => is_in_doubt || then.success != Some(Status::Skipped),
            None => is_in_doubt || then.success.is_none(),
        };
        let mut missing: Vec<_> =
            self.lanes.iter().filter(needs_to_run).map(|(id, _)| id).collect();
        missing.sort_unstable();
        let is_own = |it: &&Unanswered| {
            fates.get(&(&*it.plan, &*it.lane)).is_none_or(|it| it.0 != Pick::InOtherShard)
        };
        selection.unanswered = self.unanswered.iter().filter(is_own).cloned().collect();
        selection
            .unanswered
            .extend(missing.into_iter().map(|id| Unanswered::left_out(id.plan(), id.name())));
        ChildPlans::of(relied_on)
    }

    fn is_of_same_run(&self, run: RerunContext<'_>) -> bool {
        *self.name == *run.name && !self.is_rehearsal && !run.is_rehearsal
    }

    fn doubt_of_all(&self, run: RerunContext<'_>) -> Option<String> {
        if *self.name != *run.name {
            return Some(format!("the earlier report is of another run, '{}'", Plain(&self.name)));
        }
        if self.is_rehearsal || run.is_rehearsal {
            return Some("one of the two runs is a rehearsal".to_owned());
        }
        if run.strictness.warnings && self.had_warnings {
            return Some("fail_on_warnings is set, and the earlier run had warnings".to_owned());
        }
        if run.setup.is_some_and(|now| self.setups.iter().all(|then| then.names() != now.names())) {
            return Some("the earlier run had no setup with these steps".to_owned());
        }
        self.trouble.clone().or_else(|| {
            let new = run.monitors.iter().find(|one| !self.monitors.contains(one.name()))?;
            Some(format!("the earlier run had no monitor '{}'", Plain(new.name())))
        })
    }
}
