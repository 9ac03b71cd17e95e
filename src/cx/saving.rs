//! A lane's place in a saved state.

use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use smol_str::SmolStr;

use super::kinds::Kinds;
use super::ledger_entry::HasEnded;
use super::scope::Scope;
use super::shared::LaneShared;
use crate::graph::StepIndex;
use crate::guard::lock;
use crate::report::{LaneId, OpenFailure};
use crate::store::{LaneGroupKey, LaneNumber, SavedFailure, SavedState, SavedStep};

/// Where the lanes of one run are saved.
#[derive(Clone)]
pub(crate) struct SavedGroup {
    pub(crate) state: Arc<SavedState>,
    pub(crate) key: LaneGroupKey,
    /// Whether it is a setup that tests share, which outlives each of them.
    pub(crate) is_shared: bool,
    /// False if its lanes may build on something that is not kept. Their passes and failures are still saved.
    pub(crate) saves_steps: bool,
    pub(crate) options: Arc<ResumeOptions>,
    /// What child lanes were called before they got their parent's prefix, by the numbers of their rows.
    pub(crate) own_names: Arc<Mutex<HashMap<u32, SmolStr>>>,
    /// The child lanes that had passed, until their run has taken note of them.
    pub(crate) left_out: Arc<Mutex<Vec<LaneId>>>,
}

impl SavedGroup {
    pub(crate) fn new(
        state: Arc<SavedState>,
        is_shared: bool,
        options: Arc<ResumeOptions>,
    ) -> Self {
        let (own_names, left_out) = Default::default();
        Self { state, key: None, is_shared, saves_steps: true, options, own_names, left_out }
    }

    pub(crate) fn own_name(&self, row: u32) -> Option<SmolStr> {
        self.key.as_ref().and_then(|_| lock(&self.own_names).remove(&row))
    }
}

pub(crate) struct ResumeOptions {
    pub(crate) kinds: Kinds,
    pub(crate) from: Option<String>,
    pub(crate) until: Option<String>,
    /// The state's resources that another run has removed.
    pub(crate) gone: std::collections::HashSet<u64>,
    #[cfg_attr(not(feature = "progress"), allow(dead_code))]
    pub(crate) shows_progress: bool,
}

pub(crate) struct SavingLane {
    pub(crate) group: SavedGroup,
    pub(crate) number: LaneNumber,
    /// Its name in the ledger, if it has restored resources. A child's name in the report changes with its
    /// parent's tries, and only what is listed under one name is removed in order.
    pub(super) listed_as: Option<String>,
    /// The steps that run again in each process, in order.
    reruns: Vec<StepIndex>,
    /// How many times the latest attempt of a step has called `cx.run`, by that attempt's id.
    calls: Mutex<Vec<(u64, u32)>>,
    /// Its saved programs that were running when last asked, by their ids in the ledger.
    programs: Mutex<Vec<(u64, HasEnded)>>,
    #[cfg(feature = "process")]
    handles: Mutex<Vec<crate::process::FindableProcess>>,
}

impl SavingLane {
    pub(crate) fn new(
        group: SavedGroup,
        number: LaneNumber,
        saved: &[SavedStep],
        reruns: Vec<StepIndex>,
    ) -> Arc<Self> {
        let mut held = saved.iter().flat_map(|step| &step.resources);
        let listed_as = held.find_map(|it| Some(group.state.resources.get(&it.id)?.lane.clone()));
        Arc::new(Self {
            group,
            number,
            listed_as,
            reruns,
            calls: Mutex::default(),
            programs: Mutex::default(),
            #[cfg(feature = "process")]
            handles: Mutex::default(),
        })
    }

    pub(crate) fn state(&self) -> &Arc<SavedState> {
        &self.group.state
    }

    pub(crate) fn reruns(&self, step: StepIndex) -> bool {
        self.reruns.binary_search(&step).is_ok()
    }

    /// A failure of its lane, as the state is to have it.
    pub(crate) fn own_failure(&self, lane: &LaneShared, failure: OpenFailure) -> SavedFailure {
        let step = lane.id().outline.position(&failure.step);
        let is_of_one_test = self.group.is_shared && step.is_some_and(|step| self.reruns(step));
        let run = is_of_one_test.then(|| lane.run().name().clone().into());
        SavedFailure { lane: self.number, failure, run }
    }

    pub(crate) fn saves_step(&self, step: StepIndex) -> bool {
        !self.reruns(step) && self.group.saves_steps && !self.state().is_read_only()
    }

    /// Whether what that scope makes may be taken over by a later process.
    pub(super) fn saves(&self, scope: &Scope) -> bool {
        !scope.is_shielded() && scope.step().is_some_and(|step| self.saves_step(step))
    }

    /// The group for the next call of `cx.run` in that attempt of `step`.
    pub(crate) fn next_call(&self, attempt: u64, step: SmolStr) -> SavedGroup {
        let mut calls = lock(&self.calls);
        let at = calls.iter().rposition(|&(its, _)| its == attempt).unwrap_or_else(|| {
            calls.push((attempt, 0));
            calls.len() - 1
        });
        calls[at].1 += 1;
        let key = Some((self.number, step, calls[at].1));
        SavedGroup { key, left_out: Arc::default(), ..self.group.clone() }
    }

    #[cfg(feature = "process")]
    pub(super) fn follow_program(&self, id: u64, has_ended: HasEnded) {
        lock(&self.programs).push((id, has_ended));
    }

    /// Lets a saved output that holds this program's handle find it again, for as long as the lane lasts.
    #[cfg(feature = "process")]
    pub(super) fn keep_handle(&self, handle: crate::process::Process) {
        lock(&self.handles).push(handle.make_findable());
    }

    /// The programs that have been stopped by now.
    pub(super) fn ended_programs(&self) -> Vec<u64> {
        let mut programs = lock(&self.programs);
        programs.iter_mut().filter_map(|(id, has_ended)| has_ended().then_some(*id)).collect()
    }
}

impl LaneShared {
    /// Present if its steps are saved.
    pub(crate) fn saving(&self) -> Option<Arc<SavingLane>> {
        self.if_any(|state| state.saving.clone())
    }
}
