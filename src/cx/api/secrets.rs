//! Naming a secret while the run is under way.

use std::panic::Location;

use super::context::Cx;
use crate::error::StepError;
use crate::redact::EMPTY_SECRET;

impl<T: Send + Sync + 'static> Cx<T> {
    /// Masks a secret in all that the run records from now on, in every lane. See
    /// [`Run::redact`](crate::Run::redact).
    ///
    /// What was recorded earlier stays as it is, so call this before the secret is used. One that
    /// cannot be masked whole, since it has under 4 bytes or over 1 MiB, fails the lane.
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
        let (cx, secret) = (self.raw(), secret.into());
        if secret.trim().is_empty() {
            cx.run().warn(&cx.actor().to_string(), EMPTY_SECRET, Location::caller());
        } else if let Err(problem) = cx.run().secrets().add(&secret) {
            let error = StepError::at(Location::caller(), problem);
            // A hook's failure changes no verdict, and this one must.
            if cx.scope().hook().is_some() { cx.run().fail(error) } else { cx.fail(error) }
        }
    }
}
