//! Starting lanes, in order.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use tokio::task::JoinHandle;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Span};

use super::targets::{Batch, Targets};
use crate::cx::LaneIdentity;
use crate::error::StepError;
use crate::guard;
use crate::lane::{FinishedLane, LaneStart, SharedPlan};
use crate::report::{LaneId, LaneReport};
use crate::runtime::{NewRows, RowKind, RunState};

/// Consecutive rows of one kind: those that have yet to start, and the tasks of those that have.
pub(super) struct Admission {
    run: Arc<RunState>,
    first_row: u32,
    rows: NewRows,
    /// Each plan, and how many of its lanes have been admitted.
    plans: Vec<(Arc<SharedPlan>, u32)>,
    /// Targets, with the position of their plan.
    batches: VecDeque<(usize, Box<dyn Targets>)>,
    /// Lanes of the first batch that are admitted and not yet spawned.
    admitted: Vec<LaneStart>,
    /// A `JoinSet` would abort them on drop, and lose their cleanups.
    tasks: Vec<Option<JoinHandle<FinishedLane>>>,
    running: usize,
    /// The subscriber where the run was awaited, which worker threads may not have.
    dispatch: Option<Dispatch>,
}

impl Admission {
    /// `lanes` are those of `batches`, and their rows are numbered from `first_row`.
    pub(super) fn new(
        run: &Arc<RunState>,
        span: Option<&Span>,
        (kind, first_row): (RowKind, u32),
        lanes: &[LaneReport],
        batches: Vec<Batch>,
    ) -> Self {
        let (mut plans, mut positions) = (Vec::new(), HashMap::new());
        // Only a plan with a barrier needs these.
        let members = std::cell::LazyCell::new(|| {
            let mut by_plan = HashMap::<_, Vec<LaneId>>::new();
            for LaneReport { id, .. } in lanes {
                by_plan.entry(Arc::as_ptr(&id.outline)).or_default().push(id.clone());
            }
            by_plan
        });
        let with_plan = |Batch { plan, targets }| {
            let position = *positions.entry(Arc::as_ptr(&plan).addr()).or_insert(plans.len());
            if position == plans.len() {
                let its =
                    || members.get(&Arc::as_ptr(&plan.outline)).map_or(&[][..], |ids| ids).into();
                plans.push((Arc::new(SharedPlan::new(plan.clone(), span.cloned(), its)), 0));
            }
            (position, targets)
        };
        let batches = batches.into_iter().map(with_plan).collect();
        let dispatch = tracing::dispatcher::get_default(|current| {
            (!current.is::<NoSubscriber>()).then(|| current.clone())
        });
        let rows = NewRows::new(kind, first_row..first_row + lanes.len() as u32);
        let (run, admitted, tasks) = (run.clone(), Vec::new(), Vec::new());
        Self { run, first_row, rows, plans, batches, admitted, tasks, running: 0, dispatch }
    }

    /// The position of the next lane.
    pub(super) fn next(&self) -> usize {
        self.tasks.len() + self.admitted.len()
    }

    /// How many are admitted and not yet collected.
    pub(super) fn running(&self) -> usize {
        self.running
    }

    /// Prepares the next lane, whose identity is `id`.
    pub(super) fn admit(&mut self, id: LaneId) {
        while self.batches[0].1.len() == self.admitted.len() {
            self.spawn();
            self.batches.pop_front();
        }
        let row = self.run.control().rows().add(&mut self.rows).expect("every lane has a row");
        let (plan, members) = &mut self.plans[self.batches[0].0];
        let identity = LaneIdentity { id, row, run: self.run.clone() };
        self.admitted.push(LaneStart::new(identity, plan.clone(), *members));
        *members += 1;
        self.running += 1;
    }

    /// Starts the admitted lanes. Preparing them together beforehand keeps this thread from
    /// fighting the workers over the reference counts that lanes share.
    pub(super) fn spawn(&mut self) {
        for start in self.admitted.drain(..) {
            self.tasks.push(Some(self.batches[0].1.spawn(start, self.dispatch.as_ref())));
        }
    }

    /// The position and the task of a row that has finished, if it is one of these.
    pub(super) fn collect(&mut self, row: u32) -> Option<(usize, JoinHandle<FinishedLane>)> {
        let position = row.checked_sub(self.first_row)? as usize;
        let task = self.tasks.get_mut(position)?.take()?;
        self.running -= 1;
        Some((position, task))
    }

    /// Drops the targets that never started and the plans, and gives the panics of those drops.
    pub(super) fn close(self) -> Vec<StepError> {
        let mut panics = Vec::new();
        for (_, mut targets) in self.batches {
            panics.append(&mut targets.retain(&mut || false));
        }
        panics.extend(self.plans.into_iter().filter_map(|plan| guard::discard(plan).err()));
        panics
    }
}
