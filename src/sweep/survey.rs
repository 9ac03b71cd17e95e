//! Finding what the runs under a folder have left, and what must be left alone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::Mutex;

use super::removal::{Removal, SweptLedger};
use super::witnesses::{Testimony, Witnesses};
use crate::error::StepError;
use crate::file::{cannot, list};
use crate::report::{CleanupStatus, Report};
use crate::store::find::run_folders;
use crate::store::folder::{EARLIER, earlier_runs, is_live};
use crate::store::{
    LedgerContents, LedgerOrigin, Registration, ResourceKey, TEMP_DIR, is_state, tidy,
};
use crate::text::{Count, Plain};

/// How long a lock may outlast a killed run, in a child that the run was just starting.
const LINGERING_LOCK: Duration = Duration::from_millis(250);

/// Which runs a sweep takes from.
#[derive(Clone, Default)]
pub(super) struct SweepScope {
    pub(super) root: PathBuf,
    /// Unless it is all that are under the root.
    pub(super) only: Option<Vec<PathBuf>>,
    /// Whether nobody asked for it, so that it spares what any other run keeps.
    pub(super) is_unasked: bool,
}

#[derive(Default)]
pub(super) struct Survey {
    pub(super) runs: Vec<EndedRun>,
    /// The live runs that are using something or are stopping, each with its name.
    pub(super) live: Vec<(String, PathBuf)>,
    /// The same for the shared setups, live or not, which come after all else.
    pub(super) shared: Vec<(String, PathBuf)>,
    /// The saved states that are to be deleted once they list nothing. One that only a report leads to stays,
    /// so that a resume can say what has gone.
    pub(super) states: Vec<PathBuf>,
    /// Those of the runs that have left something.
    pub(super) secrets: Vec<String>,
    /// What may hide a resource. Each fails the sweep, and stops nothing.
    pub(super) errors: Vec<StepError>,
    pub(super) warnings: Vec<String>,
    seen: Testimony,
    originals: BTreeSet<PathBuf>,
}

/// A run that has left something.
pub(super) struct EndedRun {
    /// Its folder, from the one that is swept.
    pub(super) name: String,
    /// The report folder that it was written to, before any move to `earlier`.
    pub(super) home: PathBuf,
    /// Less for a later run of that folder.
    pub(super) age: Vec<Reverse<u64>>,
    pub(super) removals: Vec<Removal>,
}

impl Survey {
    /// This blocks.
    pub(super) fn of(scope: &SweepScope) -> (Self, Witnesses) {
        let mut survey = Self::default();
        let home = survey.look(scope).inspect_err(|error| survey.fail(error)).unwrap_or_default();
        let (originals, seen) =
            (std::mem::take(&mut survey.originals), std::mem::take(&mut survey.seen));
        (survey, Witnesses::new(home, originals.into_iter().collect(), seen))
    }

    /// Gives the folder in which a run could start that takes the same names.
    fn look(&mut self, SweepScope { root, only, is_unasked }: &SweepScope) -> io::Result<PathBuf> {
        let root = &root.canonicalize().map_err(|error| cannot("sweep", root, &error))?;
        if !root.is_dir() {
            return Err(cannot("sweep", root, &io::ErrorKind::NotADirectory.into()));
        }
        let (found, home) = (run_folders(root)?, history_of(root).0);
        found.unreadable.iter().for_each(|(path, error)| self.fail(&cannot("read", path, error)));
        let name = |folder: &Path| {
            folder
                .strip_prefix(root.parent().unwrap_or(root))
                .unwrap_or(folder)
                .display()
                .to_string()
        };

        let (mut ended, mut kept, patience) =
            (Vec::new(), HashMap::new(), Instant::now() + LINGERING_LOCK);
        let (folders, outside) = with_related(found.reports, root, only.as_deref());
        for folder in folders {
            let is_wanted = only.as_ref().is_none_or(|only| only.contains(&folder));
            while is_wanted && is_live(&folder) && Instant::now() < patience {
                thread::sleep(LINGERING_LOCK / 10);
            }
            let (is_live, ledger) =
                (is_live(&folder), LedgerContents::read(&folder).unwrap_or_default());
            self.seen.hear(&ledger.removed);
            if is_wanted && is_state(&folder) && (!outside.contains(&folder) || *is_unasked) {
                self.states.push(folder.clone());
            }
            if ledger.origin.is_shared && only.is_none() && !ledger.is_settled() {
                self.shared.push((name(&folder), folder));
            } else if !is_wanted {
                let keeps =
                    ledger.pending.values().filter(|_| *is_unasked && ledger.origin.is_kept);
                kept.extend(keeps.map(|resource| (resource.key(), folder.clone())));
            } else if !is_live {
                tidy(&folder).unwrap_or_else(|error| self.fail(&error));
                // Another sweep may have deleted a saved state since it was found.
                let is_run = !is_state(&folder) && list(&folder).is_ok_and(|it| !it.is_empty());
                self.warnings.extend(is_run.then(|| beyond_a_sweep(&folder)).into_iter().flatten());
                ended.extend((!ledger.is_settled()).then_some((folder, ledger)));
            } else if !ledger.is_settled()
                || Report::load(&folder).is_ok_and(|it| it.stop_cause().is_some())
            {
                self.live.push((name(&folder), folder));
            } else if !ledger.origin.is_shared {
                self.warnings
                    .push(format!("{} is left alone: a live run is using it", folder.display()));
            }
        }

        self.hear_from_outside(root, &home, ended.iter().map(|(_, it)| &it.origin), outside);
        let mut locks = HashMap::new();
        for (folder, ledger) in ended {
            let (name, (home, age)) = (name(&folder), history_of(&folder));
            let removals = self.removals(folder, ledger, &kept, &mut locks);
            self.runs.push(EndedRun { name, home, age, removals });
        }
        Ok(home)
    }

    /// Learns what runs beyond the root have removed. The run that has displaced an earlier one is the
    /// likeliest to use the same names.
    fn hear_from_outside<'a>(
        &mut self,
        root: &Path,
        home: &Path,
        ended: impl Iterator<Item = &'a LedgerOrigin>,
        states: BTreeSet<PathBuf>,
    ) {
        let written =
            ended.filter(|it| it.is_of_this_machine()).filter_map(|it| it.folder.as_ref());
        self.originals =
            written.map(PathBuf::from).filter(|it| !it.starts_with(home)).chain(states).collect();
        for outside in self.originals.iter().map(|it| &**it).chain((home != root).then_some(home)) {
            let runs = earlier_runs(outside).into_iter().chain([outside.to_owned()]);
            runs.filter_map(|run| LedgerContents::read(&run))
                .for_each(|it| self.seen.hear(&it.removed));
        }
    }

    fn removals(
        &mut self,
        folder: PathBuf,
        contents: LedgerContents,
        kept: &HashMap<ResourceKey, PathBuf>,
        locks: &mut HashMap<ResourceKey, Arc<Mutex<()>>>,
    ) -> Vec<Removal> {
        contents.damage.iter().for_each(|damage| self.fail(damage));
        self.secrets.extend(contents.private().iter().flat_map(|private| private.secrets()));
        let (ledger, mut removals) = (Arc::new(SweptLedger::new(folder, &contents)), Vec::new());
        let LedgerContents { origin, pending, registered_at, .. } = contents;
        for (id, resource) in pending {
            let is_elsewhere = resource.kind == TEMP_DIR && !origin.is_of_this_machine();
            let elsewhere = is_elsewhere
                .then(|| "it was made on another machine, or in another container".to_owned());
            if let Some(by) = kept.get(&resource.key()) {
                self.warnings.push(format!("{resource} is left alone: {} keeps it", by.display()));
            } else if let Some(why) = elsewhere.or_else(|| why_out_of_sight(&resource)) {
                // What was not kept has gone with its run's process.
                let problem = format!("{resource} is left alone: {why}");
                if origin.is_kept { self.fail(&problem) } else { self.warnings.push(problem) }
            } else {
                let (alone, registered) = (
                    locks.entry(resource.key()).or_default().clone(),
                    registered_at.get(&id).copied(),
                );
                removals.push(Removal {
                    id,
                    resource: resource.into(),
                    registered,
                    ledger: ledger.clone(),
                    alone,
                });
            }
        }
        removals
    }

    fn fail(&mut self, problem: &dyn ToString) {
        self.errors.push(StepError::without_line(problem.to_string()));
    }
}

#[cfg(feature = "process")]
fn why_out_of_sight(resource: &Registration) -> Option<String> {
    let group = crate::process::GroupIdentity::of(resource)?;
    // After an error, its removal looks again, and fails if it cannot tell either.
    let is_unproven = || {
        group.find().is_ok_and(|found| found.is_empty())
            && group.may_be_leaderless().unwrap_or(false)
    };
    let unproven = || is_unproven().then_some("a group has its id, but nothing proves it the same");
    group.why_out_of_sight().or_else(unproven).map(Into::into)
}

#[cfg(not(feature = "process"))]
fn why_out_of_sight(_: &Registration) -> Option<String> {
    None
}

/// Warnings of a run's cleanups that did not pass, and that a sweep cannot finish.
fn beyond_a_sweep(folder: &Path) -> Vec<String> {
    let report = match Report::load(folder) {
        Ok(report) => report,
        Err(error) => return vec![format!("a run's other cleanups are not known: {error}")],
    };
    let mut lanes = BTreeMap::<_, Vec<_>>::new();
    for lane in report.rows().chain(report.superseded()) {
        for cleanup in lane.cleanups().iter().filter(|one| one.status != CleanupStatus::Passed) {
            let why = match (cleanup.is_sweepable, report.leftovers.is_empty()) {
                (true, false) => continue,
                (true, true) => "only the run's own report folder has its description",
                (false, _) => "a sweep cannot run a plain `defer`",
            };
            let what = (cleanup.name(), cleanup.status.to_string(), why);
            lanes.entry(what).or_default().push(lane.id());
        }
    }
    let warn = |((name, status, why), lanes): ((&str, String, &str), Vec<_>)| {
        let others = match lanes.len() - 1 {
            0 => String::new(),
            more => format!(" and {}", Count(more, "other lane")),
        };
        let (folder, name, first) = (folder.display(), Plain(name), &lanes[0]);
        format!("cleanup '{name}' ({status}) of {first}{others} in {folder} is left to you: {why}")
    };
    lanes.into_iter().map(warn).collect()
}

/// The folder that a run was written to, and the numbers of the `earlier` folders below that.
fn history_of(mut folder: &Path) -> (PathBuf, Vec<Reverse<u64>>) {
    let mut age = Vec::new();
    while let Some(number) = folder.file_name().and_then(|name| name.to_str()?.parse().ok())
        && let Some(home) =
            folder.parent().filter(|it| it.ends_with(EARLIER)).and_then(Path::parent)
    {
        age.insert(0, Reverse(number));
        folder = home;
    }
    (folder.to_owned(), age)
}

/// Adds to the `folders` under `root` those that a sweep of it must take too. Also gives the ones of those
/// that are saved states which only a report leads to.
fn with_related(
    mut folders: Vec<PathBuf>,
    root: &Path,
    only: Option<&[PathBuf]>,
) -> (Vec<PathBuf>, BTreeSet<PathBuf>) {
    let mut outside: BTreeSet<_> = only.unwrap_or_default().iter().cloned().collect();
    if only.is_none() {
        folders.extend(built_on(root));
        for folder in folders.iter().filter(|it| !is_state(it)) {
            let origin = LedgerContents::read(folder).unwrap_or_default().origin;
            outside.extend(origin.states().filter_map(|state| state.canonicalize().ok()));
        }
    }
    outside.retain(|it| !it.starts_with(root) && !folders.contains(it) && is_state(it));
    folders.extend(outside.iter().cloned());
    (folders, outside)
}

/// If `setup` is a shared one, the runs and saved states beside it that build on it, and so must go first.
fn built_on(setup: &Path) -> Vec<PathBuf> {
    let origin = |folder: &Path| LedgerContents::read(folder).unwrap_or_default().origin;
    let suite = setup.parent().filter(|_| is_state(setup) && origin(setup).is_shared);

    let beside = suite.and_then(|suite| run_folders(suite).ok()).into_iter();
    beside.flat_map(|found| found.reports).filter(|it| origin(it).builds_on(setup)).collect()
}
