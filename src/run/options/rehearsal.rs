//! Trying a plan's hooks and cleanups before a real failure does.

use crate::plan::Plan;
use crate::run::builder::Run;

impl<T: Send + Sync + 'static> Plan<T> {
    /// A run that fails at each step in turn, to test the hooks and cleanups that a failure there
    /// would need.
    ///
    /// It has a lane for each step, named for it, on the target that `target` gives for that name.
    /// The lane runs as usual up to that step. The step does its work and then fails, with no retry
    /// and without its output. The lane passes only if nothing else goes wrong: here a hook that
    /// fails or overruns fails it, as a cleanup does. If the step is skipped, so is the lane.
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
        run.rules.rehearsed = Some(self.compiled.outline.clone());
        run
    }
}
