use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::order::{SweptLane, lanes};
use super::removal::Kinds;
use super::survey::Survey;
use crate::cx::{Cx, Resource};
use crate::error::StepError;
use crate::plan::Plan;
use crate::redact::Secrets;
use crate::run::Run;

/// Removes what killed, aborted and kept runs have left, and what their cleanups failed to remove.
///
/// It reads every report folder under the one given, earlier runs included, and removes each
/// [`Resource`] and process that is not recorded as removed. It records what it removes, so it is safe to run
/// twice, or to kill. It leaves alone what a live run is using. The manual has
/// [the rules](crate::manual::sweeps#the-rules).
///
/// ```
/// # #[derive(serde::Serialize, serde::Deserialize)] struct Bucket(String);
/// # impl laneway::Resource for Bucket {
/// #     const KIND: &'static str = "bucket";
/// #     async fn remove(self, _: laneway::Cx<()>) -> laneway::StepResult { Ok(()) }
/// # }
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::BoxError> {
/// # let reports = tempfile::tempdir()?;
/// # let reports = reports.path();
/// use laneway::Sweep;
///
/// let report = Sweep::new(reports).kind::<Bucket>().run().concurrency(8).await;
/// report.assert_passed();
/// # Ok(()) }
/// ```
#[must_use = "a sweep does nothing until its run is awaited"]
pub struct Sweep {
    folder: PathBuf,
    /// The only runs under the folder to remove from, in a sweep that nobody asked for.
    only: Option<Vec<PathBuf>>,
    kinds: Kinds,
    secrets: Vec<String>,
    cleanup_timeout: Duration,
}

impl Sweep {
    /// A sweep of a report folder, or of any folder above report folders.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let cleanup_timeout = Duration::from_secs(3600);
        Self {
            folder: folder.into(),
            only: None,
            kinds: Kinds::default(),
            secrets: Vec::new(),
            cleanup_timeout,
        }
    }

    /// Lets it remove resources of this kind. Each call adds one.
    ///
    /// A resource of a kind that it was not given fails the sweep, and stays for a later one.
    pub fn kind<R: Resource>(mut self) -> Self {
        self.kinds.add::<R>();
        self
    }

    #[cfg(feature = "harness")]
    pub(crate) fn narrowed(
        self,
        kinds: Kinds,
        only: Option<Vec<PathBuf>>,
        secrets: Vec<String>,
    ) -> Self {
        Self { kinds, only, secrets, ..self }
    }

    /// Bounds each removal. The default is an hour.
    pub fn cleanup_timeout(mut self, limit: Duration) -> Self {
        self.cleanup_timeout = limit;
        self
    }

    /// Reads the folders, which blocks, and gives the run that removes what they list.
    ///
    /// The run has a lane for each lane that left something, and each removal is a cleanup of that
    /// lane. It passes if there is nothing to do, and fails if the folder is missing.
    ///
    /// As with any cleanups, a timeout or a cancellation of the run does not stop the removals of a
    /// lane that has begun them. [`Run::abort_on`] does. A filter or a shard takes lanes out of the
    /// order, so a setup's resources may then go before its lanes'.
    pub fn run(self) -> Run {
        #[cfg(all(unix, feature = "process"))]
        return self.kind::<crate::process::GroupIdentity>().into_run();
        #[cfg(not(all(unix, feature = "process")))]
        self.into_run()
    }

    fn into_run(self) -> Run {
        // A name that held a secret would have the whole sweep refused.
        let (secrets, mut run) = (Secrets::default(), Run::new("sweep").allow_empty());
        secrets.add_from_environment();
        for secret in self.secrets.iter().filter(|secret| secrets.add(secret).is_ok()) {
            run = run.redact(secret);
        }
        if let Some(problem) = self.kinds.clash() {
            return run.refused(StepError::without_line(problem));
        }
        let Survey { runs, errors, warnings } = Survey::of(&self.folder, self.only.as_deref());
        let kinds = Arc::new(self.kinds);
        let mut plan = Plan::builder("sweep");
        // A lane's turn comes when the removals before it have ended, which have limits of their own.
        plan.cleanup_timeout(self.cleanup_timeout).step_timeout(Duration::MAX);
        plan.step("take its turn", async move |cx: Cx<SweptLane>| {
            let lane = cx.target();
            cx.keep(lane.take_stage());
            lane.turn().await;
            lane.removals.iter().for_each(|removal| removal.clone().defer(&cx, &kinds));
            Ok(())
        });
        let plan = plan.build().expect("the plan is valid");
        run.named_lanes(&plan, lanes(runs, &secrets))
            .failing_with(errors)
            .findings_from(move |run| warnings.iter().for_each(|text| run.warn_of(text)))
    }
}

impl fmt::Debug for Sweep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds: Vec<_> = self.kinds.names().collect();
        let mut sweep = f.debug_struct("Sweep");
        sweep.field("folder", &self.folder).field("kinds", &kinds).finish_non_exhaustive()
    }
}
