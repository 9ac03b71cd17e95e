use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::order::{SweptLane, lanes};
use super::removal::SweepState;
use super::survey::{Survey, SweepScope};
use crate::blocking::on_thread;
use crate::cx::{Cx, Kinds, Resource};
use crate::error::{StepError, StepResult};
use crate::plan::Plan;
use crate::redact::Secrets;
use crate::run::Run;
use crate::store::folder::is_live;
use crate::store::{LedgerContents, empty_if_settled};
use crate::text::{Count, Time};

/// Removes what killed, aborted and kept runs have left, and what their cleanups failed to remove.
///
/// It reads every report folder under the one given, earlier runs included, and removes each
/// [`Resource`] and process that is not recorded as removed. It records what it removes, so it is safe to run
/// twice, or to kill. It never removes what a live run is using. The manual has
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
#[derive(Clone)]
#[must_use = "a sweep does nothing until its run is awaited"]
pub struct Sweep {
    scope: SweepScope,
    kinds: Kinds,
    secrets: Vec<String>,
    cleanup_timeout: Duration,
    wait_timeout: Duration,
    check: Option<Arc<PrepareCheck>>,
}

type PrepareCheck = dyn Fn(&Path) -> Option<StateCheck> + Send + Sync;
/// Is called after a saved state's removals and before its files go. It gives a failure of the sweep, if any.
type StateCheck = Box<dyn FnOnce() -> Option<String> + Send>;

impl Sweep {
    /// A sweep of a report folder, or of any folder above report folders.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            scope: SweepScope { root: folder.into(), ..SweepScope::default() },
            kinds: Kinds::default(),
            secrets: Vec::new(),
            cleanup_timeout: Duration::from_secs(3600),
            wait_timeout: Duration::from_secs(30),
            check: None,
        }
    }

    /// Lets it remove resources of this kind. Each call adds one.
    ///
    /// A resource of a kind that it was not given fails the sweep, and stays for a later one.
    pub fn kind<R: Resource>(mut self) -> Self {
        self.kinds.add::<R>();
        self
    }

    /// Masks a secret, as [`Run::redact`] does. Each call adds one.
    ///
    /// It masks the secrets of the runs that it sweeps by itself, if they ran on this machine.
    pub fn redact(mut self, secret: impl Into<String>) -> Self {
        self.secrets.push(secret.into());
        self
    }

    /// With `unasked`, it takes only from those runs, and spares what any other keeps.
    #[cfg(feature = "harness")]
    pub(crate) fn of_harness(self, kinds: Kinds, unasked: Option<Vec<PathBuf>>) -> Self {
        Self {
            kinds,
            scope: SweepScope { is_unasked: unasked.is_some(), only: unasked, ..self.scope },
            ..self
        }
    }

    /// `check` is called for each saved state, before its removals.
    #[cfg(feature = "harness")]
    pub(crate) fn checking(
        self,
        check: impl Fn(&Path) -> Option<StateCheck> + Send + Sync + 'static,
    ) -> Self {
        Self { check: Some(Arc::new(check)), ..self }
    }

    /// Bounds each removal. The default is an hour.
    pub fn cleanup_timeout(mut self, limit: Duration) -> Self {
        self.cleanup_timeout = limit;
        self
    }

    /// Bounds how long it waits for a live run or another sweep that is using something. If that has not
    /// ended by then, the sweep fails. The default is 30 s of real time, from the start of the sweep.
    pub fn wait_timeout(mut self, limit: Duration) -> Self {
        self.wait_timeout = limit;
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
        let patience = Instant::now().checked_add(self.wait_timeout);
        self.into_run(patience)
    }

    fn into_run(self, patience: Option<Instant>) -> Run {
        let mut run = Run::new("sweep").allow_empty();
        if let Some(problem) = self.kinds.clash() {
            return run.refused(StepError::without_line(problem));
        }
        let (
            Survey { runs, live, shared, states, secrets: found, errors, warnings, .. },
            witnesses,
        ) = Survey::of(&self.scope);
        // One that cannot be masked whole would have the sweep refused, and so would a name that holds one.
        let secrets = Secrets::default();
        secrets.add_from_environment();
        for secret in self.secrets.iter().chain(&found).filter(|secret| secrets.add(secret).is_ok())
        {
            run = run.redact(secret);
        }
        // Of the live states and the shared ones, an inner sweep takes care.
        let is_own = |state: &&PathBuf| !is_live(state) && shared.iter().all(|it| it.1 != **state);
        let checks: Vec<_> =
            states.iter().filter(is_own).filter_map(|it| self.check.as_ref()?(it)).collect();
        let state = Arc::new(SweepState { kinds: self.kinds.clone(), witnesses, patience });
        let mut plan = Plan::builder("sweep");
        // A lane's turn comes when the removals before it have ended, which have limits of their own.
        plan.cleanup_timeout(self.cleanup_timeout).step_timeout(Duration::MAX);
        plan.step("take its turn", async move |cx: Cx<SweptLane>| {
            let lane = cx.target();
            cx.keep(lane.take_stage());
            lane.turn().await;
            lane.removals.iter().for_each(|removal| removal.clone().defer(&cx, &state));
            match lane.awaited.clone() {
                Some(folder) => cx.run(self.after(folder, &state).await?).await,
                None => Ok(()),
            }
        });
        let plan = plan.build().expect("the plan is valid");
        run.named_lanes(&plan, lanes(runs, live, shared, &secrets))
            .failing_with(errors)
            .findings_from(move |run| {
                warnings.iter().for_each(|text| run.warn_of(text));
                let problems = checks.into_iter().filter_map(|check| check());
                problems.for_each(|problem| run.fail(StepError::without_line(problem)));
                for state in states.iter().filter(|state| !is_live(state)) {
                    empty_if_settled(state).unwrap_or_else(|error| {
                        run.fail(StepError::without_line(error.to_string()))
                    });
                }
            })
    }

    /// Waits for any live run in `folder`, and gives the sweep of what that then has left.
    async fn after(mut self, folder: PathBuf, state: &SweepState) -> StepResult<Run> {
        while is_live(&folder) {
            if !state.pause().await {
                let left = LedgerContents::read(&folder).unwrap_or_default();
                if left.is_settled() {
                    return Ok(Run::new("sweep").allow_empty());
                }
                let (count, time) =
                    (Count(left.pending.len(), "resource"), Time(self.wait_timeout));
                let problem = format!(
                    "{} is left alone: after {time}, a live run is still using it and {count}",
                    folder.display()
                );
                return Err(StepError::without_line(problem));
            }
        }
        self.scope.only = Some(vec![folder.clone()]);
        let patience = state.patience;
        let run = on_thread(move || self.into_run(patience)).await;
        run.ok_or_else(|| StepError::without_line(format!("reading {} panicked", folder.display())))
    }
}

impl fmt::Debug for Sweep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds: Vec<_> = self.kinds.names().collect();
        let mut sweep = f.debug_struct("Sweep");
        sweep.field("folder", &self.scope.root).field("kinds", &kinds).finish_non_exhaustive()
    }
}
