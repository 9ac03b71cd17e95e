use super::builder::Run;
use crate::output::progress::ProgressObserver;

impl Run {
    /// Shows how the run is going on standard error: lanes by status, the longest-running steps
    /// with what they wait for, and failures as they happen.
    ///
    /// A terminal is redrawn in place, in colour unless `NO_COLOR` is set. Anything else, such as
    /// a CI log, gets plain, occasional lines.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// let mut plan = laneway::Plan::<&str>::builder("regions");
    /// plan.step("ping", async |_cx| Ok(()));
    /// plan.build()?.run(["east", "west"]).progress().await.assert_passed();
    /// # Ok(()) }
    /// ```
    pub fn progress(mut self) -> Self {
        if std::mem::replace(&mut self.shows_progress, true) {
            return self;
        }
        let progress = ProgressObserver::default();
        self.observe(move |event| progress.observe(event))
    }
}
