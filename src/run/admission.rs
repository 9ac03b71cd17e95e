//! Starting lanes, in order.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use tracing::Dispatch;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::targets::{Batch, Targets};
use crate::cx::Seat;
use crate::error::StepError;
use crate::guard;
use crate::lane::{Group, LaneTask, Shared};
use crate::report::{LaneId, Report};

/// The lanes that have yet to start, monitors first.
pub(super) struct Queue {
    run: Arc<Shared>,
    /// Each plan's group, and how many of its lanes have been admitted.
    groups: Vec<(Arc<Group>, u32)>,
    /// Targets, with the position of their group.
    batches: VecDeque<(usize, Box<dyn Targets>)>,
    /// Lanes that are admitted and not yet spawned.
    admitted: Vec<LaneTask>,
    /// The row of the next lane.
    pub(super) next: usize,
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
        Self { run, groups, batches, admitted: Vec::new(), next: 0, dispatch }
    }

    /// Prepares the next lane, whose identity is `id`.
    pub(super) fn admit(&mut self, id: LaneId) {
        while self.batches.pop_front_if(|(_, targets)| targets.len() == 0).is_some() {}
        let seat = Seat { id, row: self.next as u32, env: self.run.env.clone() };
        let next = self
            .batches
            .front_mut()
            .and_then(|(group, targets)| Some((*group, targets.admit(seat)?)));
        let (group, core) = next.expect("every lane has a target");
        let (group, admitted) = &mut self.groups[group];
        self.admitted.push(LaneTask::new(core, group.clone(), *admitted));
        *admitted += 1;
        self.next += 1;
    }

    /// Starts the admitted lanes. Preparing them together beforehand keeps this thread from
    /// fighting the workers over the reference counts that lanes share.
    pub(super) fn spawn(&mut self) {
        // Detached, since aborting a lane would lose its cleanups. It reports through the board.
        for task in self.admitted.drain(..) {
            match &self.dispatch {
                Some(dispatch) => drop(tokio::spawn(task.with_subscriber(dispatch.clone()))),
                None => drop(tokio::spawn(task)),
            }
        }
    }

    /// Drops the targets that never started and the plans, and gives the panics of those drops.
    pub(super) async fn close(self) -> Vec<StepError> {
        let mut panics = Vec::new();
        for (_, mut targets) in self.batches {
            panics.append(&mut targets.retain(&mut || false));
        }
        for (group, _) in self.groups {
            // A lane lets go of its group just after it reports, maybe on another thread.
            while Arc::strong_count(&group) > 1 {
                tokio::task::yield_now().await;
            }
            panics.extend(guard::discard(group).err());
        }
        panics
    }
}
