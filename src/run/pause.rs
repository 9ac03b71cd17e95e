//! Asking what is to follow a failure.

use super::Run;
use crate::report::Failure;
use crate::runtime::{AfterPause, Ask};

impl Run {
    /// Pauses at each failure that would be final, after its snapshot and while all is still alive, until
    /// `ask` has said what follows.
    ///
    /// One lane asks at a time. The others go on, and paused time counts toward no time limit of any step,
    /// wait, lane or run. A step that passes after [`Retry`](AfterPause::Retry) is flaky. A failure that
    /// no retry can answer, such as a cleanup's or a lane's timeout, stands whatever the answer. A
    /// cancellation ends the pause, and drops the future of `ask`.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// use laneway::{AfterPause, Plan, Status, ensure};
    ///
    /// let mut plan = Plan::<&str>::builder("hosts");
    /// plan.step("log in", async |cx| Ok(ensure!(cx.attempt() > 1, "the token has expired")));
    ///
    /// let run = plan.build()?.run(["alpha"]).pause_on_failure(async |failure| {
    ///     if failure.message().contains("expired") { AfterPause::Retry } else { AfterPause::Keep }
    /// });
    /// assert_eq!(run.await.lanes()[0].status(), Status::Flaky);
    /// # Ok(()) }
    /// ```
    pub fn pause_on_failure<F, Fut>(self, ask: F) -> Self
    where
        F: FnOnce(Failure) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = AfterPause> + Send + 'static,
    {
        self.asking(Box::new(move |lane| Box::pin(ask.clone()(lane.failure))))
    }

    pub(crate) fn asking(mut self, ask: Ask) -> Self {
        self.root.ask = Some(ask);
        self
    }
}
