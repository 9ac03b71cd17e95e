//! Starting lanes, in order.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use tokio::task::JoinHandle;
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

use super::targets::{Batch, Targets};
use crate::cx::Seat;
use crate::error::StepError;
use crate::guard;
use crate::lane::{Ended, Group, Shared, Start};
use crate::report::{LaneId, Report};

/// The lanes that have yet to start, monitors first.
pub(super) struct Queue {
    run: Arc<Shared>,
    /// Each plan's group, and how many of its lanes have been admitted.
    groups: Vec<(Arc<Group>, u32)>,
    /// Targets, with the position of their group.
    batches: VecDeque<(usize, Box<dyn Targets>)>,
    /// Lanes of the first batch that are admitted and not yet spawned.
    admitted: Vec<Start>,
    /// The task of each running lane, by row. A `JoinSet` would abort them on drop, and lose their
    /// cleanups.
    tasks: Vec<Option<JoinHandle<Ended>>>,
    /// The subscriber where the run was awaited, which worker threads may not have.
    dispatch: Option<Dispatch>,
}

impl Queue {
    pub(super) fn new(run: Arc<Shared>, batches: Vec<Batch>, report: &Report) -> Self {
        let (mut groups, mut positions) = (Vec::new(), HashMap::new());
        let with_group = |Batch { plan, targets }| {
            let position = *positions.entry(Arc::as_ptr(&plan).addr()).or_insert(groups.len());
            if position == groups.len() {
                let ids = report.lanes.iter().map(|lane| &lane.id);
                let members =
                    || ids.filter(|id| Arc::ptr_eq(&id.outline, &plan.outline)).cloned().collect();
                groups.push((Arc::new(Group::new(plan.clone(), run.clone(), members)), 0));
            }
            (position, targets)
        };
        let batches = batches.into_iter().map(with_group).collect();
        let dispatch = tracing::dispatcher::get_default(|current| {
            (!current.is::<NoSubscriber>()).then(|| current.clone())
        });
        Self { run, groups, batches, admitted: Vec::new(), tasks: Vec::new(), dispatch }
    }

    /// The row of the next lane.
    pub(super) fn next(&self) -> usize {
        self.tasks.len() + self.admitted.len()
    }

    /// Prepares the next lane, whose identity is `id`.
    pub(super) fn admit(&mut self, id: LaneId) {
        while self.batches[0].1.len() == self.admitted.len() {
            self.spawn();
            self.batches.pop_front();
        }
        let seat = Seat { id, row: self.next() as u32, env: self.run.env.clone() };
        let (group, members) = &mut self.groups[self.batches[0].0];
        self.admitted.push(Start::new(seat, group.clone(), *members));
        *members += 1;
    }

    /// Starts the admitted lanes. Preparing them together beforehand keeps this thread from
    /// fighting the workers over the reference counts that lanes share.
    pub(super) fn spawn(&mut self) {
        for start in self.admitted.drain(..) {
            self.tasks.push(Some(self.batches[0].1.spawn(start, self.dispatch.as_ref())));
        }
    }

    /// The task of a lane that has pinned its row to the board.
    pub(super) fn take_task(&mut self, row: usize) -> JoinHandle<Ended> {
        self.tasks[row].take().expect("a lane ends once")
    }

    /// Drops the targets that never started and the plans, and gives the panics of those drops.
    pub(super) fn close(self) -> Vec<StepError> {
        let mut panics = Vec::new();
        for (_, mut targets) in self.batches {
            panics.append(&mut targets.retain(&mut || false));
        }
        panics.extend(self.groups.into_iter().filter_map(|group| guard::discard(group).err()));
        panics
    }
}
