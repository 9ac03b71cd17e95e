//! Naming a secret while the run is under way.

use std::panic::Location;

use super::context::Cx;

impl<T: Send + Sync + 'static> Cx<T> {
    /// Masks a secret in all that the run records from now on, in every lane. See
    /// [`Run::redact`](crate::Run::redact).
    ///
    /// What was recorded earlier stays as it is, so call this before the secret is used.
    ///
    /// ```
    /// # async fn log_in() -> laneway::StepResult<String> { Ok("hunter2".into()) }
    /// # let mut plan = laneway::Plan::<()>::builder("api");
    /// plan.step("log in", async |cx| {
    ///     let token = log_in().await?;
    ///     cx.redact(&token);
    ///     Ok(token)
    /// });
    /// ```
    #[track_caller]
    pub fn redact(&self, secret: impl Into<String>) {
        let cx = self.raw();
        if let Err(problem) = cx.run().secrets().add(&secret.into()) {
            cx.run().warn(&cx.actor().to_string(), problem, Location::caller());
        }
    }
}
