//! Starting lanes, in order.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use tokio::task::JoinHandle;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Span};

use super::targets::{Batch, Targets};
use crate::cx::{Host, LaneIdentity};
use crate::error::StepError;
use crate::guard;
use crate::lane::{LaneStart, SetupPart, SharedPlan};
use crate::plan::Compiled;
use crate::report::{LaneId, LaneReport, RowKind, WaveNumber};
use crate::runtime::{NewRows, PeerPlan, RunState};

/// The lanes of each plan, by the address of its outline, in each wave.
type PlanMembers = HashMap<(usize, Option<WaveNumber>), Vec<LaneId>>;

/// What the rows of a run start with.
#[derive(Clone)]
pub(super) struct Surroundings {
    pub(super) run: Arc<RunState>,
    /// The run's, if there is a subscriber where it was awaited.
    pub(super) span: Option<Span>,
    pub(super) host: Option<Arc<Host>>,
}

/// Consecutive rows of one kind: those that have yet to start, and the tasks of those that have.
pub(super) struct Admission {
    around: Surroundings,
    first_row: u32,
    rows: NewRows,
    plans: Vec<AdmittedPlan>,
    /// Only a plan with a barrier needs these.
    members: Option<PlanMembers>,
    /// Targets, with the position of their plan.
    batches: VecDeque<(usize, Box<dyn Targets>)>,
    /// Lanes of the first batch that are admitted and not yet spawned.
    admitted: Vec<LaneStart>,
    /// A `JoinSet` would abort them on drop, and lose their cleanups.
    tasks: Vec<Option<JoinHandle<LaneReport>>>,
    running: usize,
    /// The subscriber where the run was awaited, which worker threads may not have.
    dispatch: Option<Dispatch>,
}

struct AdmittedPlan {
    compiled: Arc<Compiled>,
    /// What its lanes share in the latest wave that had any, and how many of them are admitted.
    wave: Option<(Arc<SharedPlan>, u32)>,
}

impl Admission {
    /// The rows of `batches` are numbered from `first_row`.
    pub(super) fn new(
        around: Surroundings,
        kind: RowKind,
        first_row: u32,
        batches: Vec<Batch>,
    ) -> Self {
        let (mut plans, mut positions) = (Vec::new(), HashMap::new());
        let count: usize = batches.iter().map(|batch| batch.targets.len()).sum();
        let with_plan = |Batch { plan, targets }| {
            let position = *positions.entry(Arc::as_ptr(&plan).addr()).or_insert(plans.len());
            if position == plans.len() {
                plans.push(AdmittedPlan { compiled: plan, wave: None });
            }
            (position, targets)
        };
        let batches = batches.into_iter().map(with_plan).collect();
        let dispatch = tracing::dispatcher::get_default(|current| {
            (!current.is::<NoSubscriber>()).then(|| current.clone())
        });
        let rows = NewRows::new(kind, first_row..first_row + count as u32);
        let (members, admitted, tasks) = Default::default();
        Self {
            around,
            first_row,
            rows,
            plans,
            members,
            batches,
            admitted,
            tasks,
            running: 0,
            dispatch,
        }
    }

    pub(super) fn first_row(&self) -> u32 {
        self.first_row
    }

    /// Has the rows that are yet to start run within `host`.
    pub(super) fn set_host(&mut self, host: Option<Arc<Host>>) {
        self.around.host = host;
    }

    /// The position of the next lane.
    pub(super) fn next(&self) -> usize {
        self.tasks.len() + self.admitted.len()
    }

    /// How many are admitted and not yet collected.
    pub(super) fn running(&self) -> usize {
        self.running
    }

    /// Prepares the next of `all` its rows.
    pub(super) fn admit(&mut self, all: &[LaneReport], setup: Option<Box<SetupPart>>) {
        let position = self.next();
        let LaneReport { id, wave, kind, .. } = &all[position];
        while self.batches[0].1.len() == self.admitted.len() {
            self.spawn();
            self.batches.pop_front();
        }
        let Surroundings { run, span, host } = &self.around;
        let row = run.control().rows().add(&mut self.rows).expect("every lane has a row");
        let peers = run.peers().filter(|_| *kind == RowKind::Lane && run.parent().is_none());
        let number = self.batches[0].0;
        let plan = &mut self.plans[number];
        plan.wave.take_if(|(shared, _)| shared.wave() != *wave);
        let (shared, admitted) = plan.wave.get_or_insert_with(|| {
            let members = || {
                let by_plan = self.members.get_or_insert_with(|| members_of(all));
                by_plan.remove(&(Arc::as_ptr(&id.outline).addr(), *wave)).unwrap_or_default().into()
            };
            let place = peers.map(|peers| PeerPlan {
                peers: peers.clone(),
                plan: number,
                lane: position as u32,
            });
            (
                Arc::new(SharedPlan::new(
                    plan.compiled.clone(),
                    span.clone(),
                    *wave,
                    place,
                    members,
                )),
                0,
            )
        });
        let identity = LaneIdentity { id: id.clone(), row, run: run.clone(), host: host.clone() };
        let member = if peers.is_some() { position as u32 } else { *admitted };
        self.admitted.push(LaneStart::new(identity, shared.clone(), member, setup));
        *admitted += 1;
        self.running += 1;
    }

    /// Drops the lanes before `position`, and gives the panics of their targets' drops.
    #[cfg(feature = "temporal")]
    pub(super) fn skip_to(&mut self, position: usize) -> Vec<StepError> {
        let mut panics = Vec::new();
        while self.next() < position {
            self.spawn();
            while self.batches[0].1.len() == 0 {
                self.batches.pop_front();
            }
            panics.extend(self.batches[0].1.drop_next().err());
            self.rows.skip();
            self.tasks.push(None);
        }
        panics
    }

    /// Each plan that has lanes yet to start: its position among the plans, and how many in a row.
    #[cfg(feature = "temporal")]
    pub(super) fn batches(&self) -> impl Iterator<Item = (usize, &Compiled, usize)> {
        let batches = self.batches.iter().filter(|(_, targets)| targets.len() > 0);
        batches.map(|(plan, targets)| (*plan, &*self.plans[*plan].compiled, targets.len()))
    }

    /// Starts the admitted lanes. Preparing them together beforehand keeps this thread from
    /// fighting the workers over the reference counts that lanes share.
    pub(super) fn spawn(&mut self) {
        for start in self.admitted.drain(..) {
            self.tasks.push(Some(self.batches[0].1.spawn(start, self.dispatch.as_ref())));
        }
    }

    /// The position and the task of a row that has finished, if it is one of these.
    pub(super) fn collect(&mut self, row: u32) -> Option<(usize, JoinHandle<LaneReport>)> {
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

fn members_of(lanes: &[LaneReport]) -> PlanMembers {
    let mut by_plan = HashMap::<_, Vec<_>>::new();
    for LaneReport { id, wave, .. } in lanes {
        by_plan.entry((Arc::as_ptr(&id.outline).addr(), *wave)).or_default().push(id.clone());
    }
    by_plan
}
