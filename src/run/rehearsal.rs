//! Trying a plan's hooks and cleanups before a real failure does.

use super::Run;
use crate::cx::Cx;
use crate::error::StepResult;
use crate::plan::Plan;

impl<T: Send + Sync + 'static> Plan<T> {
    /// A run that fails at each step in turn, to test the hooks and cleanups that a failure there
    /// would need.
    ///
    /// It has a lane for each step, named for it, on the target that `target` gives for that name.
    /// The lane runs as usual up to that step. The step does its work and then fails, with no retry
    /// and without its output. The lane passes only if nothing else goes wrong: here a hook that
    /// fails or overruns fails it, as a cleanup does. If the step is skipped, so is the lane.
    ///
    /// Only the hooks see that failure as final. After a `keep_going` step the others go on, and
    /// child lanes that it cuts short are skipped. The report is no history for risk, leaves no
    /// lane out of a rerun, and joins no real run's report.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// use laneway::{Plan, Status};
    ///
    /// let mut plan = Plan::<String>::builder("servers");
    /// let port = plan.step("start", async |_cx| Ok(8080)).handle();
    /// plan.step("query", async |_cx| Ok(()));
    /// // The mistake: if "start" fails, there is no port.
    /// plan.snapshot("status", async move |cx, _| Ok(cx.note(format!("port {}", cx.get(port)?))));
    ///
    /// let report = plan.build()?.rehearse(|step| format!("server for {step}")).await;
    /// assert_eq!(report.lane("servers", "start").unwrap().status(), Status::Failed);
    /// assert_eq!(report.lane("servers", "query").unwrap().status(), Status::Passed);
    /// # Ok(()) }
    /// ```
    pub fn rehearse(&self, mut target: impl FnMut(&str) -> T) -> Run {
        let steps = self.compiled.outline.steps.iter();
        let mut run =
            Run::new(self.name()).named_lanes(self, steps.map(|step| (&**step, target(step))));
        run.root.rehearsed.push(self.compiled.outline.clone());
        run
    }
}

impl Run {
    /// Adds a [rehearsal](Plan::rehearse) of `plan`, for targets that need the run's
    /// [setup](Self::setup). Each call adds a plan, and the whole run is then a rehearsal.
    ///
    /// `target` is called as for [`lanes_from`](Self::lanes_from), but once with each step's name.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// use laneway::{Plan, Run};
    ///
    /// let mut setup = Plan::<()>::builder("hub");
    /// let hub = setup.step("start", async |_cx| Ok("hub.test")).handle();
    /// let mut plan = Plan::<String>::builder("cluster");
    /// plan.step("create", async |_cx| Ok(()));
    ///
    /// let run = Run::new("rehearsal")
    ///     .setup(&setup.build()?)
    ///     .rehearse_from(&plan.build()?, async move |cx, step| Ok(format!("{}/{step}", *cx.get(hub)?)));
    /// run.await.assert_passed();
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn rehearse_from<T, F, Fut>(mut self, plan: &Plan<T>, target: F) -> Self
    where
        T: Send + Sync + 'static,
        F: FnOnce(Cx<()>, String) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = StepResult<T>> + Send + 'static,
    {
        let outline = plan.compiled.outline.clone();
        self.root.rehearsed.push(outline.clone());
        self.named_lanes_from(plan, async move |cx| {
            let mut lanes = Vec::new();
            for step in &outline.steps {
                let made = target.clone()(cx.clone(), step.to_string());
                lanes.push((step.to_string(), made.await?));
            }
            Ok(lanes)
        })
    }
}
