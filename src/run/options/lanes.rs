//! Saying which lanes, monitors and setup a run has.

use std::fmt::Display;

use smol_str::SmolStr;

use crate::cx::Cx;
use crate::error::StepResult;
use crate::limits::MAX_NAME;
use crate::plan::Plan;
use crate::run::builder::Run;
use crate::run::lane_list::LaneList;
use crate::run::monitor::RunMonitor;
use crate::run::refusal;
use crate::text::write_bounded;
use crate::wait::Monitor;

impl Run {
    /// Adds a lane of `plan` for each target, named as the target displays.
    ///
    /// Lanes are admitted in the order given. A plan's name and a lane's must together be unique
    /// in the run, and a lane's name at most 1,024 bytes.
    pub fn lanes<T>(self, plan: &Plan<T>, targets: impl IntoIterator<Item = T>) -> Self
    where
        T: Display + Send + Sync + 'static,
    {
        self.add(plan, targets, by_display())
    }

    /// Adds a lane of `plan` for each name and target. See [`lanes`](Self::lanes).
    pub fn named_lanes<T, N>(
        self,
        plan: &Plan<T>,
        targets: impl IntoIterator<Item = (N, T)>,
    ) -> Self
    where
        T: Send + Sync + 'static,
        N: Into<String>,
    {
        self.add(plan, targets, by_name)
    }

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
        match self.setup.plan() {
            Some(first) => {
                let (first, second) = (&first.outline.plan, &plan.compiled.outline.plan);
                self.refusals.push(refusal(format!(
                    "the run has two setups, '{first}' and '{second}': put their steps in one plan"
                )));
            }
            None => self.setup.set_plan(plan.compiled.clone()),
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

    /// Adds a [`Monitor`] of the whole run, which starts with the first lanes and probes until
    /// the last has cleaned up, after a cancellation too. Lanes do not wait for its first probe.
    /// It then ends as a lane's monitor does, or at once if the run is cancelled.
    ///
    /// Its failure fails the run: running lanes take a snapshot and are cancelled, or with
    /// [`keep_going`](Monitor::keep_going) take a snapshot and go on.
    ///
    /// ```
    /// # async fn api_is_up() -> std::io::Result<()> { Ok(()) }
    /// use laneway::{Monitor, Run};
    ///
    /// let run = Run::new("nightly").monitor(Monitor::new("API is up"), async |_cx| Ok(api_is_up().await?));
    /// ```
    #[track_caller]
    pub fn monitor<F, Fut>(mut self, monitor: Monitor, probe: F) -> Self
    where
        F: FnOnce(Cx<()>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = StepResult> + Send + 'static,
    {
        self.monitors.push(RunMonitor::new(monitor, probe));
        self
    }

    fn add<T: Send + Sync + 'static, I>(
        mut self,
        plan: &Plan<T>,
        items: impl IntoIterator<Item = I>,
        split: impl FnMut(I) -> StepResult<(SmolStr, T)>,
    ) -> Self {
        self.refusals.extend(self.lanes.add(plan, items, split).err());
        self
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
        self.setup.add_lister(plan.name(), self.lanes.batches().len(), async move |cx| {
            let mut lanes = LaneList::default();
            let items = items(cx).await?;
            lanes.add(&listed, items, split).map(|()| lanes)
        });
        self
    }
}

fn by_display<T: Display>() -> impl FnMut(T) -> StepResult<(SmolStr, T)> {
    let mut buffer = String::new();
    move |target| {
        buffer.clear();
        write_bounded(&mut buffer, &target, MAX_NAME)?;
        Ok((SmolStr::new(&buffer), target))
    }
}

fn by_name<N: Into<String>, T>((name, target): (N, T)) -> StepResult<(SmolStr, T)> {
    Ok((SmolStr::new(name.into()), target))
}

impl<T: Send + Sync + 'static> Plan<T> {
    /// A [`Run`] with this plan's name, and a lane for each target.
    pub fn run(&self, targets: impl IntoIterator<Item = T>) -> Run
    where
        T: Display,
    {
        Run::new(self.name()).lanes(self, targets)
    }
}
