//! A run's setup, and the lanes that it is to list.

use std::mem::take;
use std::panic::Location;
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use super::lane_list::LaneList;
use super::targets::Batch;
use crate::cx::{Cx, Work};
use crate::error::{StepError, StepResult};
use crate::graph::Graph;
use crate::guard::{self, lock};
use crate::lane::{Handover, Lister, Listers, SetupPart};
use crate::plan::{Compiled, Settings};
use crate::report::{LaneId, LaneReport, RowKind};
use crate::shape::Outline;

/// The name of a setup's lane.
const NAME: &str = "setup";

#[derive(Default)]
pub(super) struct RunSetup {
    plan: Option<Arc<Compiled>>,
    /// Present until the lanes that it lists have joined the others.
    listing: Option<Listing>,
}

#[derive(Default)]
struct Listing {
    listers: Listers,
    /// In the order asked for, each with how many batches of lanes were given before it.
    lists: Arc<Mutex<Vec<(usize, LaneList)>>>,
}

impl RunSetup {
    pub(super) fn set_plan(&mut self, plan: Arc<Compiled>) {
        self.plan = Some(plan);
    }

    pub(super) fn plan(&self) -> Option<&Compiled> {
        self.plan.as_deref()
    }

    /// Has the setup call `list`, for lanes of `plan` that come after `position` batches.
    #[track_caller]
    pub(super) fn add_lister<Fut: Future<Output = StepResult<LaneList>> + Send + 'static>(
        &mut self,
        plan: &str,
        position: usize,
        list: impl FnOnce(Cx<()>) -> Fut + Send + 'static,
    ) {
        let Listing { listers, lists } = self.listing.get_or_insert_default();
        let lists = lists.clone();
        let start = Box::new(move |raw| {
            Work::new(async move {
                let lanes = list(Cx::new(raw)).await?;
                lock(&lists).push((position, lanes));
                Ok(())
            })
        });
        let name = format!("list the lanes of {plan}").into();
        lock(listers).push_back(Lister { name, declared: Location::caller(), start });
    }

    /// Whether the run's lanes are not all known yet.
    pub(super) fn is_yet_to_list(&self) -> bool {
        self.listing.is_some()
    }

    /// Its row in the report of the run named `run`, and what runs there, if it has one. A run that
    /// only lists its lanes gets a setup with no steps.
    pub(super) fn row(&self, run: &Arc<str>) -> Option<(LaneReport, Batch)> {
        let bare = || {
            let outline = Outline::new(run.clone(), [].into(), Graph::default()).ok()?;
            Some(Arc::new(Compiled { outline, steps: Vec::new(), settings: Settings::default() }))
        };
        let plan = self.plan.clone().or_else(|| self.listing.as_ref().and_then(|_| bare()))?;
        let report = LaneReport::not_run(id_of(&plan), RowKind::Setup);
        Some((report, Batch { plan, targets: Box::new(vec![()].into_iter()) }))
    }

    /// What its lane needs, and where that hands itself to the run.
    pub(super) fn part(&self) -> (Box<SetupPart>, oneshot::Receiver<Handover>) {
        let (handover, handed) = oneshot::channel();
        let listers = self.listing.as_ref().map(|listing| listing.listers.clone());
        (SetupPart::new(listers.unwrap_or_default(), handover), handed)
    }

    /// Adds what was listed to `lanes`. Drops the listers that were never called, and gives the
    /// panics of those drops.
    pub(super) fn finish_listing(&mut self, lanes: &mut LaneList) -> Vec<StepError> {
        let Some(Listing { listers, lists }) = self.listing.take() else { return Vec::new() };
        let (listers, lists) = (take(&mut *lock(&listers)), take(&mut *lock(&lists)));
        lists.into_iter().rev().for_each(|(position, list)| lanes.insert(position, list));
        listers.into_iter().filter_map(|lister| guard::discard(lister).err()).collect()
    }
}

pub(super) fn id_of(setup: &Compiled) -> LaneId {
    LaneId { outline: setup.outline.clone(), name: NAME.into() }
}
