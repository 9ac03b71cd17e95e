//! Going on from a saved state: the options for that, and opening and closing the state.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use super::restore::{KnownPlans, Restoration};
use super::{RootOptions, Run, RunSpec};
use crate::blocking::on_thread;
use crate::cx::{Kinds, Resource, ResumeOptions, SavedGroup};
use crate::guard::lock;
use crate::plan::Compiled;
use crate::redact::Secrets;
use crate::report::{FailureKind, Report, StopCause};
use crate::runtime::RunState;
use crate::store::folder::earlier_runs;
use crate::store::{LedgerContents, LedgerOrigin, SavedState, StatePlace, is_state};
use crate::text::Plain;

impl Run {
    /// Keeps the run's state in a folder, and goes on from what is there. The manual has
    /// [the rules](crate::manual::resume).
    ///
    /// A lane that fails, is cancelled or is killed keeps its described resources and its programs. The
    /// next run restores the steps that had passed, undoes the attempt that had not, and leaves out the lanes
    /// that have passed. Once all have, everything is cleaned up and the folder is empty.
    ///
    /// The folder may hold credentials, so only its owner can read it, and it must not be in the
    /// [`report_dir`](Self::report_dir). A [`Sweep`](crate::Sweep) of it removes what is kept.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::BoxError> {
    /// # let state = tempfile::tempdir()?;
    /// # let state = state.path();
    /// use laneway::{Plan, ensure};
    ///
    /// let night = |is_mended: bool| {
    ///     let mut plan = Plan::<&str>::builder("upgrade");
    ///     let data = plan.step("create", async |cx| cx.temp_dir().await).saved().handle();
    ///     plan.step("upgrade", async move |cx| Ok(ensure!(cx.get(data)?.exists() && is_mended)));
    ///     plan.build().unwrap().run(["east"]).resume(state)
    /// };
    /// assert!(!night(false).await.passed());
    /// let report = night(true).await;
    /// assert!(report.passed() && report.lanes()[0].step("create").unwrap().restored_from().is_some());
    /// # Ok(()) }
    /// ```
    pub fn resume(mut self, state: impl Into<PathBuf>) -> Self {
        let state = state.into();
        self.root.resume.folder = Some(path::absolute(&state).unwrap_or(state));
        self
    }

    /// Names a kind of resource that a [resume](Self::resume) may have to take over. Each call adds one.
    pub fn sweeps<R: Resource>(mut self) -> Self {
        self.root.resume.kinds.get_or_insert_default().add::<R>();
        self
    }

    /// Has a [resume](Self::resume) go back, so that this step and all after it are undone and run again.
    /// For a step of the setup, every lane starts afresh too.
    pub fn from_step(mut self, step: impl Into<String>) -> Self {
        self.root.resume.from = Some(step.into());
        self
    }

    /// Stops each lane once it has passed this step, and keeps it for a [resume](Self::resume). The run has
    /// then not passed.
    pub fn until_step(mut self, step: impl Into<String>) -> Self {
        self.root.resume.until = Some(step.into());
        self
    }

    #[cfg(feature = "harness")]
    pub(crate) fn with_kinds(mut self, kinds: &Kinds) -> Self {
        self.root.resume.kinds.get_or_insert_default().extend(kinds);
        self
    }

    /// Has `opened` get each of the run's states when that is opened.
    #[cfg(feature = "harness")]
    pub(crate) fn showing_states(mut self, opened: OpenStates) -> Self {
        self.root.resume.opened = opened;
        self
    }
}

/// The saved state of a run and that of its shared setup, for as long as the run has them.
#[derive(Clone, Default)]
pub(crate) struct OpenStates(Arc<Mutex<Vec<Weak<SavedState>>>>);

impl OpenStates {
    pub(super) fn add(&self, state: &Arc<SavedState>) {
        lock(&self.0).push(Arc::downgrade(state));
    }

    #[cfg(feature = "harness")]
    pub(crate) fn doubt(&self) {
        lock(&self.0).iter().filter_map(Weak::upgrade).for_each(|state| state.doubt());
    }
}

#[derive(Default)]
pub(super) struct ResumeSettings {
    pub(super) opened: OpenStates,
    pub(super) folder: Option<PathBuf>,
    pub(super) kinds: Option<Kinds>,
    pub(super) from: Option<String>,
    pub(super) until: Option<String>,
}

/// Opens the run's state, if it is to have one, or refuses the run. Its secrets are added to `secrets`.
pub(super) async fn open(
    run: &mut RunSpec,
    root: &mut RootOptions,
    secrets: &Secrets,
) -> Option<Arc<SavedState>> {
    let ResumeSettings { folder, kinds, from, until, .. } = &root.resume;
    let kinds = kinds.clone().unwrap_or_default();
    let Some(folder) = folder.clone() else {
        let option = from.as_ref().map(|_| "from_step").or(until.as_ref().map(|_| "until_step"));
        run.require(option.map_or(Ok(()), |option| Err(format!("{option} needs `resume`"))));
        return None;
    };
    if run.shared_setup.is_none() {
        let unshared = run.setup.unshare();
        run.require(unshared);
    }
    let (from, until, shows_progress) = (from.clone(), until.clone(), root.shows_progress);
    if let Some(problem) = conflict(root, &folder)
        .or_else(|| kinds.clash())
        .or_else(|| from.iter().chain(&until).find_map(|step| if_shared(run, step)))
    {
        run.refuse(problem);
        return None;
    }
    let place = StatePlace { ledger: folder.clone(), steps: folder.clone() };
    let origin = LedgerOrigin { is_kept: true, state: None, ..root.outputs.origin.clone() };
    let (name, reports) = (run.name.clone(), root.outputs.folder.clone());
    let open = move || {
        let state = SavedState::open(place, &name, origin)?;
        let reports = reports.filter(|_| !state.resources.is_empty());
        let gone = reports.map(|it| removed_since(&state.place.ledger, &it)).unwrap_or_default();
        io::Result::Ok((Arc::new(state), gone))
    };
    let (state, gone) = match on_thread(open).await? {
        Ok(opened) => opened,
        Err(error) => {
            run.refuse(format!("cannot resume from {}: {error}", folder.display()));
            return None;
        }
    };
    // Another setup would be built beside the kept one, perhaps with the same names.
    let has_other_setup = state.built_on != root.outputs.origin.shared_setup
        && (state.built_on.as_ref().is_some_and(|it| is_state(it.as_ref()))
            || state.read(|it| it.uses.is_some() && it.has_anything()));
    if has_other_setup {
        run.refuse(
            "the saved state builds on a shared setup that the run no longer has: start afresh"
                .to_owned(),
        );
    }
    state.read(|lanes| lanes.secrets.iter().for_each(|secret| _ = secrets.add(secret)));
    root.resume.opened.add(&state);
    root.outputs.origin.state = Some(folder.display().to_string());
    let options = Arc::new(ResumeOptions { kinds, from, until, gone, shows_progress });
    run.restoration = Some(Restoration::new(SavedGroup::new(state.clone(), false, options), true));
    Some(state)
}

/// The problem with going from or to that step, if only the shared setup has it.
fn if_shared(run: &RunSpec, step: &str) -> Option<String> {
    let has_it = |plan: &Compiled| plan.outline.position(step).is_some();
    let is_own = KnownPlans::of_run(&run.setup, &run.lanes, false).all().any(has_it);
    (run.shared_setup.is_some() && run.setup.shared.as_deref().is_some_and(has_it) && !is_own).then(|| {
        format!("step '{}' is of the shared setup, which one test can neither stop nor take back: start afresh to run it again", Plain(step))
    })
}

fn conflict(root: &RootOptions, state: &Path) -> Option<String> {
    #[cfg(feature = "temporal")]
    if root.temporal.is_some() {
        return Some(
            "a distributed run cannot be resumed, since its lanes may go to other machines"
                .to_owned(),
        );
    }
    let overlaps = |reports: &&PathBuf| {
        real(state).starts_with(real(reports)) || real(reports).starts_with(real(state))
    };
    let other = match root.outputs.folder.as_ref().filter(overlaps) {
        Some(_) => {
            return Some(format!(
                "the saved state in {} may hold credentials, so keep it and the report_dir apart",
                state.display()
            ));
        }
        None if !root.rehearsed.is_empty() => "a rehearsal",
        None if root.selector.earlier.is_some() => "a rerun",
        None => return None,
    };
    Some(format!("{other} cannot be resumed: choose one of the two"))
}

/// The path with no link in it, as far as it exists.
fn real(path: &Path) -> PathBuf {
    let joined =
        |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    path.ancestors().find_map(joined).unwrap_or_else(|| path.to_owned())
}

/// The state's resources that a run in `reports` has removed since, under the same description. This blocks.
fn removed_since(state: &Path, reports: &Path) -> HashSet<u64> {
    let runs = earlier_runs(reports).into_iter().rev().chain([reports.to_owned()]);
    let removals: HashMap<_, _> =
        runs.filter_map(|run| LedgerContents::read(&run)).flat_map(|it| it.removed).collect();
    let kept = (!removals.is_empty()).then(|| LedgerContents::read(state)).flatten();
    let kept = kept.unwrap_or_default();
    kept.pending.keys().copied().filter(|&id| kept.is_outdated(id, &removals)).collect()
}

/// Closes the run's states, and empties its own if there is nothing to go on from. This blocks.
pub(super) fn close(run: &RunState, report: &Report) -> io::Result<()> {
    let cause = report.stop_cause();
    // A refusal and a failed shared setup are failures of the run too, but no step of its own is to blame.
    let is_in_doubt = match cause {
        Some(StopCause::Refused | StopCause::Setup) => {
            report.failures.iter().any(|it| it.kind() == FailureKind::Panic)
        }
        _ => report.has_own_failure(),
    };
    is_in_doubt.then(|| run.states().for_each(|state| state.doubt()));
    let of_shared = run.shared_state().map_or(Ok(()), |state| state.close(false));
    let Some(state) = run.own_state() else { return of_shared };
    state.close(is_done(state, report) || state.is_new()).and(of_shared)
}

/// Whether the run has left nothing to go on from, and no failure to answer.
fn is_done(state: &SavedState, report: &Report) -> bool {
    let is_cut_short = matches!(
        report.stop_cause(),
        Some(StopCause::Refused | StopCause::Timeout | StopCause::Setup)
    );
    let mut rows = report.setups().iter().chain(report.top_lanes());
    let has_no_failure = || {
        !report.has_own_failure()
            && report.still_unanswered().is_empty()
            && state.read(|lanes| lanes.failed().next().is_none() && !lanes.has_failed_monitor)
    };
    let waits_for_other_shard = || {
        let ran: HashSet<_> = report.top_lanes().map(|it| (it.id.plan(), it.id.name())).collect();
        let open = state.read(|lanes| lanes.unanswered(|_| false));
        open.iter().any(|it| !ran.contains(&(&*it.plan, &*it.lane)))
    };
    !is_cut_short
        && rows.all(|row| row.status().is_success())
        && !state.read(|lanes| lanes.has_kept(&None))
        && (report.passed() || has_no_failure())
        && !(report.shard().is_some() && waits_for_other_shard())
}
