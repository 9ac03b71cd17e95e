//! Starting rows in order, and the pace at which a run does so.
//!
//! Lanes are prepared and then spawned in batches, and their reports are gathered in batches. The
//! benchmarks of many quick lanes depend on that.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinHandle, yield_now};
use tokio::time::Instant;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Span};

use super::lanes::{LaneGroup, Targets};
use crate::cx::{Host, LaneIdentity, SavedGroup};
use crate::error::StepError;
use crate::guard;
use crate::lane::{LaneStart, SetupPart, SharedPlan};
use crate::plan::Compiled;
use crate::report::{LaneId, LaneReport, RowKind, WaveNumber};
use crate::runtime::{NewRows, PeerPlan, RunState};

/// How many lanes are started, or reports gathered, between two looks at the signals.
pub(super) const BATCH: usize = 256;

/// The lanes of each plan, by the address of its outline, in each wave.
type LanesByPlan = HashMap<(usize, Option<WaveNumber>), Vec<LaneId>>;

/// What the rows of a run start with.
#[derive(Clone)]
pub(super) struct Surroundings {
    pub(super) run: Arc<RunState>,
    /// The run's, if there is a subscriber where it was awaited.
    pub(super) span: Option<Span>,
    pub(super) host: Option<Arc<Host>>,
    pub(super) saved: Option<SavedGroup>,
}

/// Consecutive rows of one kind: those that have yet to start, and the tasks of those that have.
pub(super) struct Admission {
    around: Surroundings,
    first_row: u32,
    rows: NewRows,
    plans: Vec<AdmittedPlan>,
    /// Only a plan with a barrier needs these.
    lanes_by_plan: Option<LanesByPlan>,
    /// Targets, with the position of their plan.
    groups: VecDeque<(usize, Box<dyn Targets>)>,
    /// Lanes of the first group that are admitted and not yet spawned.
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
    /// The rows of `groups` are numbered from `first_row`.
    pub(super) fn new(
        around: Surroundings,
        kind: RowKind,
        first_row: u32,
        groups: Vec<LaneGroup>,
    ) -> Self {
        let (mut plans, mut positions) = (Vec::new(), HashMap::new());
        let count: usize = groups.iter().map(|group| group.targets.len()).sum();
        let with_plan = |LaneGroup { plan, targets }| {
            let position = *positions.entry(Arc::as_ptr(&plan).addr()).or_insert(plans.len());
            if position == plans.len() {
                plans.push(AdmittedPlan { compiled: plan, wave: None });
            }
            (position, targets)
        };
        let groups = groups.into_iter().map(with_plan).collect();
        let dispatch = tracing::dispatcher::get_default(|current| {
            (!current.is::<NoSubscriber>()).then(|| current.clone())
        });
        let rows = NewRows::new(kind, first_row..first_row + count as u32);
        Self {
            around,
            first_row,
            rows,
            plans,
            lanes_by_plan: None,
            groups,
            admitted: Vec::new(),
            tasks: Vec::new(),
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

    /// Has the rows of the plans that are yet to start saved there.
    pub(super) fn set_saved(&mut self, saved: Option<SavedGroup>) {
        self.around.saved = saved;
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
        let LaneReport { id, wave, kind, labels, parent, .. } = &all[position];
        while self.groups[0].1.len() == self.admitted.len() {
            self.spawn();
            self.groups.pop_front();
        }
        let Surroundings { run, span, host, saved } = &self.around;
        let row = run.control().rows().add(&mut self.rows).expect("every lane has a row");
        let peers = run.peers().filter(|_| *kind == RowKind::Lane && run.parent().is_none());
        let number = self.groups[0].0;
        let plan = &mut self.plans[number];
        plan.wave.take_if(|(shared, _)| shared.wave() != *wave);
        let (shared, admitted) = plan.wave.get_or_insert_with(|| {
            let at_barriers = || {
                let by_plan = self.lanes_by_plan.get_or_insert_with(|| lanes_by_plan(all));
                by_plan.remove(&(Arc::as_ptr(&id.outline).addr(), *wave)).unwrap_or_default().into()
            };
            let place = peers.map(|peers| PeerPlan {
                peers: peers.clone(),
                plan: number,
                lane: position as u32,
            });
            let compiled = plan.compiled.clone();
            (
                Arc::new(SharedPlan::new(
                    compiled,
                    span.clone(),
                    *wave,
                    place,
                    saved.clone(),
                    at_barriers,
                )),
                0,
            )
        });
        let identity = LaneIdentity {
            id: id.clone(),
            labels: labels.clone(),
            parent: parent.clone(),
            row,
            run: run.clone(),
            host: host.clone(),
        };
        // A barrier knows a lane by its position among those of its plan in the wave. One that spans
        // processes knows it by its position in the run.
        let at_barrier = if peers.is_some() { position as u32 } else { *admitted };
        self.admitted.push(LaneStart::new(identity, shared.clone(), at_barrier, setup));
        *admitted += 1;
        self.running += 1;
    }

    /// Drops the lanes before `position`, and gives the panics of their targets' drops.
    #[cfg(feature = "temporal")]
    pub(super) fn skip_to(&mut self, position: usize) -> Vec<StepError> {
        let mut panics = Vec::new();
        while self.next() < position {
            self.spawn();
            while self.groups[0].1.len() == 0 {
                self.groups.pop_front();
            }
            panics.extend(self.groups[0].1.drop_next().err());
            self.rows.skip();
            self.tasks.push(None);
        }
        panics
    }

    /// Each group of lanes that are yet to start: its plan's position, its plan, and its size.
    #[cfg(feature = "temporal")]
    pub(super) fn groups(&self) -> impl Iterator<Item = (usize, &Compiled, usize)> {
        let groups = self.groups.iter().filter(|(_, targets)| targets.len() > 0);
        groups.map(|(plan, targets)| (*plan, &*self.plans[*plan].compiled, targets.len()))
    }

    /// Starts the admitted lanes. Preparing them together beforehand keeps this thread from
    /// fighting the workers over the reference counts that lanes share.
    pub(super) fn spawn(&mut self) {
        for start in self.admitted.drain(..) {
            self.tasks.push(Some(self.groups[0].1.spawn(start, self.dispatch.as_ref())));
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
        for (_, mut targets) in self.groups {
            panics.append(&mut targets.retain(&mut || false));
        }
        panics.extend(self.plans.into_iter().filter_map(|plan| guard::discard(plan).err()));
        panics
    }
}

fn lanes_by_plan(lanes: &[LaneReport]) -> LanesByPlan {
    let mut by_plan = HashMap::<_, Vec<_>>::new();
    for LaneReport { id, wave, .. } in lanes {
        by_plan.entry((Arc::as_ptr(&id.outline).addr(), *wave)).or_default().push(id.clone());
    }
    by_plan
}

/// The most batches between two pauses.
const LONGEST_BURST: u32 = 16;
const SHORT_PAUSE: Duration = Duration::from_millis(5);

/// How often a run that is starting lanes lets other tasks have its thread.
///
/// A pause lets quick lanes end, so that the next ones reuse their memory. Where lanes wait, it
/// frees nothing, so pauses grow rarer until a lane ends. They do so only while they are short: on
/// one thread, a lane that is woken queues behind the whole burst, with its timeout running.
#[derive(Default)]
pub(super) struct Pace {
    /// How many batches make the present burst, and how many of them have been started.
    burst: u32,
    started: u32,
    any_ended: bool,
}

impl Pace {
    pub(super) async fn after_batch(&mut self) {
        self.started += 1;
        if self.started < self.burst {
            return;
        }
        let paused = Instant::now();
        yield_now().await;
        let grows = !self.any_ended && paused.elapsed() < SHORT_PAUSE;
        let burst = if grows { (2 * self.started).min(LONGEST_BURST) } else { 1 };
        *self = Self { burst, ..Self::default() };
    }

    pub(super) fn lane_ended(&mut self) {
        self.any_ended = true;
    }
}
