//! A run's setup, and the lanes that it is to list.

use std::fmt::Display;
use std::mem::take;
use std::panic::Location;
use std::sync::{Arc, Mutex};

use smol_str::SmolStr;
use tokio::sync::oneshot;

use super::Run;
use super::lanes::{LaneGroup, LaneList, by_display, by_name};
use crate::cx::{Cx, Work};
use crate::error::{StepError, StepResult};
use crate::graph::Graph;
use crate::guard::{self, lock};
use crate::lane::{Handover, Lister, Listers, SetupPart};
use crate::plan::{Compiled, Plan, Settings};
use crate::report::{LaneId, LaneReport, RowKind};
use crate::shape::Outline;

/// The name of a setup's lane.
const NAME: &str = "setup";

impl Run {
    /// Runs `plan` once, around all the lanes, to make what they share.
    ///
    /// Its steps end before any lane or monitor of the run starts, and if they fail none does. Any
    /// code in the run can [`get`](Cx::get) its outputs. Its monitors, tasks and processes go on
    /// until the last lane has cleaned up, and only then do its own cleanups run. At the first
    /// failure of a lane, its hooks add to that lane's snapshot.
    ///
    /// It is a lane named `setup` in [`Report::setups`](crate::Report::setups). Every shard runs it,
    /// unless the shard is known to have no lane. A run that is given a second setup is refused.
    ///
    /// - It is retried only before `lanes_from` is called and lanes start. If it fails later,
    ///   running lanes take a snapshot, wait for its own, and are cancelled.
    /// - `lanes_from` is held to the setup's limits and the run's. Until it returns, the report
    ///   lists no lane.
    /// - `skip_lane` in it skips every lane. A setup with a `known_failure` is refused.
    /// - Its hooks run once for the run, at the first final failure of a lane or a run's monitor.
    ///   Lanes that fail meanwhile wait for them.
    /// - While lanes run, its hooks can take no key, and a key that it keeps is lent to the lanes.
    /// - Under `keep_on_failure`, its cleanups are withheld if any lane's were.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// use laneway::{Plan, ensure};
    ///
    /// let mut setup = Plan::<()>::builder("registry");
    /// let address = setup.step("start", async |cx| {
    ///     cx.defer("stop", async |_cx| Ok(()));
    ///     Ok("127.0.0.1:5000")
    /// }).handle();
    ///
    /// let mut push = Plan::<&str>::builder("push");
    /// push.step("push", async move |cx| Ok(ensure!(cx.get(address)?.ends_with(":5000"))));
    ///
    /// push.build()?.run(["amd64", "arm64"]).setup(&setup.build()?).await.assert_passed();
    /// # Ok(()) }
    /// ```
    pub fn setup(mut self, plan: &Plan<()>) -> Self {
        match self.spec.setup.own() {
            Some(first) => {
                let (first, second) = (&first.outline.plan, &plan.compiled.outline.plan);
                self.spec.refuse(format!(
                    "the run has two setups, '{first}' and '{second}': put their steps in one plan"
                ));
            }
            None => self.spec.setup.plan = Some(plan.compiled.clone()),
        }
        self
    }

    /// Adds a lane of `plan` for each target that `targets` lists, once the steps of the
    /// [setup](Self::setup) have passed.
    ///
    /// It gets a context of the setup, and is held to that plan's
    /// [`step_timeout`](crate::PlanBuilder::step_timeout), or else to the default of an hour. Its error
    /// fails the setup, with no retry, and an empty list fails the run.
    /// Shards, filters and reruns then pick from what it lists.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// use laneway::{Plan, Run};
    ///
    /// let mut setup = Plan::<()>::builder("hub");
    /// let versions = setup.step("ask", async |_cx| Ok(vec!["1.33", "1.34"])).handle();
    /// let mut upgrade = Plan::<&str>::builder("upgrade");
    /// upgrade.step("upgrade", async |_cx| Ok(()));
    ///
    /// let report = Run::new("nightly")
    ///     .setup(&setup.build()?)
    ///     .lanes_from(&upgrade.build()?, async move |cx| Ok(cx.get(versions)?.to_vec()))
    ///     .await;
    /// assert_eq!(report.lanes().len(), 2);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn lanes_from<T, I, F, Fut>(self, plan: &Plan<T>, targets: F) -> Self
    where
        T: Display + Send + Sync + 'static,
        I: IntoIterator<Item = T>,
        F: FnOnce(Cx<()>) -> Fut + Send + 'static,
        Fut: Future<Output = StepResult<I>> + Send + 'static,
    {
        self.add_from(plan, targets, by_display())
    }

    /// Adds a lane of `plan` for each name and target that `targets` lists. See
    /// [`lanes_from`](Self::lanes_from).
    #[track_caller]
    pub fn named_lanes_from<T, N, I, F, Fut>(self, plan: &Plan<T>, targets: F) -> Self
    where
        T: Send + Sync + 'static,
        N: Into<String>,
        I: IntoIterator<Item = (N, T)>,
        F: FnOnce(Cx<()>) -> Fut + Send + 'static,
        Fut: Future<Output = StepResult<I>> + Send + 'static,
    {
        self.add_from(plan, targets, |item| by_name(item))
    }

    #[track_caller]
    fn add_from<T: Send + Sync + 'static, I: IntoIterator, Fut>(
        mut self,
        plan: &Plan<T>,
        items: impl FnOnce(Cx<()>) -> Fut + Send + 'static,
        split: impl FnMut(I::Item) -> StepResult<(SmolStr, T)> + Send + 'static,
    ) -> Self
    where
        Fut: Future<Output = StepResult<I>> + Send + 'static,
    {
        let listed = plan.clone();
        self.spec.setup.add_lister(
            &plan.compiled,
            self.spec.lanes.groups().len(),
            async move |cx| {
                let mut lanes = LaneList::default();
                let items = items(cx).await?;
                lanes.add(&listed, items, split).map(|()| lanes)
            },
        );
        self
    }

    /// Whether its setup is to list some of its lanes.
    #[cfg(feature = "harness")]
    pub(crate) fn lists_lanes(&self) -> bool {
        self.spec.setup.is_yet_to_list()
    }
}

#[derive(Default)]
pub(super) struct RunSetup {
    plan: Option<Arc<Compiled>>,
    /// The one around that, which tests share.
    pub(super) shared: Option<Arc<Compiled>>,
    /// Present until the lanes that it lists have joined the others.
    listing: Option<Listing>,
}

#[derive(Default)]
struct Listing {
    listers: Listers,
    plans: Vec<Arc<Compiled>>,
    /// In the order asked for, each with how many groups of lanes were given before it.
    lists: Arc<Mutex<Vec<(usize, LaneList)>>>,
}

impl RunSetup {
    pub(super) fn own(&self) -> Option<&Compiled> {
        self.plan.as_deref()
    }

    /// Those that it was given, the outer first.
    pub(super) fn plans(&self) -> impl Iterator<Item = &Compiled> {
        self.shared.as_deref().into_iter().chain(self.own())
    }

    pub(super) fn ids(&self) -> Vec<LaneId> {
        self.plans().map(id_of).collect()
    }

    /// The plans whose lanes it is yet to list.
    pub(super) fn listed_plans(&self) -> &[Arc<Compiled>] {
        self.listing.as_ref().map_or(&[], |listing| &listing.plans)
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let mut steps = self.plans().flat_map(|setup| setup.steps.iter().zip(&setup.outline.steps));
        match steps.find(|(def, _)| !def.known_failures().is_empty()) {
            Some((_, step)) => Err(format!(
                "step '{step}' of the setup has a known failure, which would skip every lane in silence"
            )),
            None => Ok(()),
        }
    }

    /// Has the setup call `list`, for lanes of `plan` that come after `position` groups.
    #[track_caller]
    fn add_lister<Fut: Future<Output = StepResult<LaneList>> + Send + 'static>(
        &mut self,
        plan: &Arc<Compiled>,
        position: usize,
        list: impl FnOnce(Cx<()>) -> Fut + Send + 'static,
    ) {
        let Listing { listers, plans, lists } = self.listing.get_or_insert_default();
        plans.push(plan.clone());
        let lists = lists.clone();
        let start = Box::new(move |raw| {
            Work::new(async move {
                let lanes = list(Cx::new(raw)).await?;
                lock(&lists).push((position, lanes));
                Ok(())
            })
        });
        let name = format!("list the lanes of {}", plan.outline.plan).into();
        lock(listers).push_back(Lister { name, declared: Location::caller(), start });
    }

    /// Whether the run's lanes are not all known yet.
    pub(super) fn is_yet_to_list(&self) -> bool {
        self.listing.is_some()
    }

    /// Makes the shared setup the run's own, for a saved state that nothing shares it with.
    pub(super) fn unshare(&mut self) -> Result<(), String> {
        if self.shared.is_some() && self.plan.is_some() {
            let problem = "without the harness, a run with both a setup and a shared setup cannot be resumed: \
                put their steps in one plan";
            return Err(problem.to_owned());
        }
        self.plan = self.plan.take().or(self.shared.take());
        Ok(())
    }

    /// Gives a run that only lists its lanes a setup with no steps, under the run's name.
    pub(super) fn fill_in(&mut self, run: &Arc<str>) {
        if self.plan.is_none() && self.is_yet_to_list() {
            let outline = Outline::new(run.clone(), [].into(), Graph::default());
            let bare =
                |outline| Compiled { outline, steps: Vec::new(), settings: Settings::default() };
            self.plan = outline.ok().map(bare).map(Arc::new);
        }
    }

    /// Its rows in the report, the outer first, and what runs there.
    pub(super) fn rows(&self) -> Vec<(LaneReport, LaneGroup)> {
        let row = |plan: Arc<Compiled>| {
            (LaneReport::not_run(id_of(&plan), RowKind::Setup), LaneGroup::single(plan))
        };
        self.shared.iter().chain(&self.plan).cloned().map(row).collect()
    }

    /// What makes a lane a setup, and where that lane says that its steps have passed. The innermost lists.
    pub(super) fn for_lane(
        &self,
        is_innermost: bool,
    ) -> (Box<SetupPart>, oneshot::Receiver<Handover>) {
        let (handover, handed) = oneshot::channel();
        let listers =
            self.listing.as_ref().filter(|_| is_innermost).map(|listing| listing.listers.clone());
        (SetupPart::new(listers.unwrap_or_default(), handover), handed)
    }

    /// Adds what was listed to `lanes`. Drops the listers that were never called, and gives the
    /// panics of those drops.
    pub(super) fn finish_listing(&mut self, lanes: &mut LaneList) -> Vec<StepError> {
        let Some(Listing { listers, lists, .. }) = self.listing.take() else { return Vec::new() };
        let (listers, lists) = (take(&mut *lock(&listers)), take(&mut *lock(&lists)));
        lists.into_iter().rev().for_each(|(position, list)| lanes.insert(position, list));
        listers.into_iter().filter_map(|lister| guard::discard(lister).err()).collect()
    }
}

fn id_of(setup: &Compiled) -> LaneId {
    LaneId { outline: setup.outline.clone(), name: NAME.into() }
}
