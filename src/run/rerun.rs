//! Which lanes an earlier report proves. In any doubt, more lanes run, never fewer.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{Run, RunSpec};
use crate::report::{
    ChildFailures, ChildPlans, FailuresByChild, LaneId, LaneReport, Report, Selection, Status,
    Unanswered, Verdict, families,
};
use crate::shape::Outline;
use crate::text::Plain;

impl Run {
    /// Leaves out the lanes that `earlier` shows as passed or flaky. Skipped ones run again.
    /// [`Report::with_rerun`] joins the two reports.
    ///
    /// The rerun passes only if the joined report would. So it fails if a step that had failed is
    /// skipped, or a lane that had not passed is not listed or is filtered out.
    ///
    /// A pass that proves too little does not count, and [`Report::rerun_reason`] then says why:
    ///
    /// - Every lane runs if `earlier` is of another run, was killed or resumed, lacks a monitor or the setup that
    ///   this run has, or had a failure outside its lanes, such as a monitor's, the setup's or that of
    ///   [`fail_on_flaky`](Self::fail_on_flaky). The run's timeout is no such failure. So it
    ///   does if `earlier` had warnings and this run fails on those.
    /// - A lane runs if the names or the order of its plan's steps have changed, or if it was
    ///   flaky and this run fails on that. A change to a step's code cannot be seen.
    ///
    /// Every lane also runs if `earlier` was refused, could not write a file, or left a failure of
    /// its setup or of a monitor unanswered.
    pub fn rerun(mut self, earlier: &Report) -> Self {
        self.root.selector.earlier = Some(Earlier::new(earlier));
        self
    }

    /// The same for the repetitions of a run, if there are several. They disagree on which lanes pass, so all
    /// run, and must answer the failures of each.
    #[cfg(feature = "harness")]
    pub(crate) fn rerun_all(mut self, repetitions: &[Report]) -> Self {
        let Some((first, others)) = repetitions.split_first() else { return self };
        let mut all = Earlier::new(first);
        for next in others.iter().map(Earlier::new) {
            all.trouble = Some("the earlier run was repeated".to_owned());
            all.lanes.extend(next.lanes);
            all.unanswered.extend(next.unanswered);
            for (child, failures) in next.child_failures {
                all.child_failures.entry(child).or_default().extend(failures);
            }
        }
        Unanswered::dedup(&mut all.unanswered);
        self.root.selector.earlier = Some(all);
        self
    }

    /// `None` unless this is a rerun.
    #[cfg(feature = "harness")]
    pub(crate) fn proven(&self) -> Option<Proven> {
        Some(self.root.selector.earlier.as_ref()?.proven(&self.spec, self.rerun_terms()))
    }

    pub(super) fn rerun_terms(&self) -> RerunTerms {
        RerunTerms {
            is_rehearsal: !self.root.rehearsed.is_empty(),
            fail_on_warnings: self.root.fail_on_warnings,
        }
    }
}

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
    child_failures: FailuresByChild,
    shard: Option<(usize, usize)>,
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

impl Pick {
    /// Whether a run takes over `need`, given its pick for that lane. It has none for a lane that is not listed.
    pub(super) fn must_answer(pick: Option<Self>, need: &Unanswered) -> bool {
        match pick {
            Some(Self::InOtherShard) => false,
            Some(Self::Runs) => !need.is_left_out(),
            Some(Self::LeftOut) | None => true,
        }
    }
}

/// The lanes that need not run again.
pub(crate) struct Proven {
    /// For each of the run's lanes.
    pub(crate) lanes: Vec<bool>,
    /// Why some that had succeeded must, if so.
    pub(crate) doubt: Option<String>,
}

/// The options of the outermost run that decide whether an earlier pass counts.
#[derive(Clone, Copy, Default)]
pub(super) struct RerunTerms {
    is_rehearsal: bool,
    fail_on_warnings: bool,
}

impl Earlier {
    fn new(earlier: &Report) -> Self {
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
            child_failures: ChildFailures::in_report(earlier),
            name: earlier.header.name.clone(),
            trouble: earlier
                .is_resumed()
                .then(|| "the earlier run was resumed".to_owned())
                .or_else(|| earlier.trouble_outside_lanes()),
            is_rehearsal: earlier.is_rehearsal(),
            had_warnings: earlier.warnings().len() > 0,
            monitors: earlier.monitors().iter().map(|one| one.monitor_name().to_owned()).collect(),
            setups: families(earlier.setups()).map(|setup| setup[0].id.outline.clone()).collect(),
            lanes: families(earlier.lanes()).map(describe).collect(),
            unanswered,
            shard: earlier.shard(),
        }
    }

    fn proven(&self, run: &RunSpec, terms: RerunTerms) -> Proven {
        if let Some(doubt) = self.doubt_of_all(run, terms) {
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
            } else if run.options.fail_on_flaky && *status == Status::Flaky {
                doubt.get_or_insert_with(|| "fail_on_flaky is set, and they were flaky".to_owned());
                false
            } else {
                true
            }
        };
        Proven { lanes: run.lanes.reports().iter().map(is_proven).collect(), doubt }
    }

    /// What a rerun takes over, even if it never gets as far as its lanes.
    pub(super) fn unanswered(&self, run: &RunSpec, terms: RerunTerms) -> Vec<Unanswered> {
        if self.is_of_same_run(run, terms) { self.unanswered.clone() } else { Vec::new() }
    }

    pub(super) fn child_failures(&self, run: &RunSpec, terms: RerunTerms) -> FailuresByChild {
        match self.is_of_same_run(run, terms) {
            true => self.child_failures.clone(),
            false => FailuresByChild::default(),
        }
    }

    /// Leaves out the lanes that need not run again, and narrows what `selection` has taken over to this
    /// shard. Gives the child plans that passed under those lanes.
    pub(super) fn apply(
        self,
        run: &RunSpec,
        terms: RerunTerms,
        picks: &mut [Pick],
        selection: &mut Selection,
    ) -> ChildPlans {
        let Proven { lanes: proven, doubt } = self.proven(run, terms);
        let is_in_doubt = self.doubt_of_all(run, terms).is_some();
        selection.rerun_reason = doubt;
        if !self.is_of_same_run(run, terms) {
            return ChildPlans::default();
        }
        let mut relied_on = Vec::new();
        let mut fates = HashMap::new();
        // If the earlier report is of this shard alone, no other shard knows what its lanes left open.
        let is_of_this_shard = self.shard == selection.shard.map(|it| (it.index, it.of));
        for ((lane, pick), is_proven) in run.lanes.reports().iter().zip(picks).zip(proven) {
            let has_failed_here =
                is_of_this_shard && self.lanes.get(&lane.id).is_some_and(|it| it.success.is_none());
            if (is_proven && *pick == Pick::Runs)
                || (has_failed_here && *pick == Pick::InOtherShard)
            {
                *pick = Pick::LeftOut;
            }
            if is_proven {
                selection.has_earlier_pass = true;
                relied_on.extend(&self.lanes[&lane.id].children);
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
        let pick_of = |it: &Unanswered| Some(fates.get(&(&*it.plan, &*it.lane))?.0);
        selection.unanswered.retain(|it| Pick::must_answer(pick_of(it), it));
        selection
            .unanswered
            .extend(missing.into_iter().map(|id| Unanswered::left_out(id.plan(), id.name())));
        ChildPlans::of(relied_on)
    }

    fn is_of_same_run(&self, run: &RunSpec, terms: RerunTerms) -> bool {
        *self.name == *run.name && !self.is_rehearsal && !terms.is_rehearsal
    }

    /// Why no earlier pass counts, if so.
    fn doubt_of_all(&self, run: &RunSpec, terms: RerunTerms) -> Option<String> {
        if *self.name != *run.name {
            return Some(format!("the earlier report is of another run, '{}'", Plain(&self.name)));
        }
        if self.is_rehearsal || terms.is_rehearsal {
            return Some("one of the two runs is a rehearsal".to_owned());
        }
        if terms.fail_on_warnings && self.had_warnings {
            return Some("fail_on_warnings is set, and the earlier run had warnings".to_owned());
        }
        if run
            .setup
            .plans()
            .map(|plan| &plan.outline)
            .any(|now| self.setups.iter().all(|then| then.names() != now.names()))
        {
            return Some("the earlier run had no setup with these steps".to_owned());
        }
        self.trouble.clone().or_else(|| {
            let new = run.monitors.iter().find(|one| !self.monitors.contains(one.name()))?;
            Some(format!("the earlier run had no monitor '{}'", Plain(new.name())))
        })
    }
}
