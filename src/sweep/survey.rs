//! Finding what the runs under a folder have left, and what must be left alone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use serde_json::Value;
use tokio::sync::Mutex;

use super::removal::Removal;
use crate::error::StepError;
use crate::file::cannot;
use crate::report::{CleanupStatus, Report};
use crate::store::find::run_folders;
use crate::store::folder::{EARLIER, is_live};
use crate::store::{LedgerClaim, LedgerContents, Registration};
use crate::text::{Count, Plain};

/// How long a lock may outlast a killed run, in a child that the run was just starting.
const LINGERING_LOCK: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Survey {
    pub(super) runs: Vec<EndedRun>,
    /// What may hide a resource. Each fails the sweep, and stops nothing.
    pub(super) errors: Vec<StepError>,
    pub(super) warnings: Vec<String>,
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

/// What tells one resource from another.
type Identity = (String, Value);

fn identity(resource: &Registration) -> Identity {
    (resource.kind.clone(), resource.description.clone())
}

impl Survey {
    /// With `only`, it takes from those runs, and spares what any other is using or keeps. This blocks.
    pub(super) fn of(root: &Path, only: Option<&[PathBuf]>) -> Self {
        let mut survey = Self::default();
        if let Err(error) = survey.look_under(root, only) {
            survey.fail(&error);
        }
        survey
    }

    fn look_under(&mut self, root: &Path, only: Option<&[PathBuf]>) -> io::Result<()> {
        let root = &root.canonicalize().map_err(|error| cannot("sweep", root, &error))?;
        if !root.is_dir() {
            return Err(cannot("sweep", root, &io::ErrorKind::NotADirectory.into()));
        }
        let found = run_folders(root)?;
        found.unreadable.iter().for_each(|(path, error)| self.fail(&cannot("read", path, error)));

        let (mut claimed, mut in_use) = (Vec::new(), Vec::new());
        let patience = Instant::now() + LINGERING_LOCK;
        let is_wanted = |folder: &PathBuf| only.is_none_or(|only| only.contains(folder));
        let (wanted, mut others): (Vec<_>, Vec<_>) = found.reports.into_iter().partition(is_wanted);
        others.retain(|it| {
            is_live(it) || LedgerContents::read(it).is_some_and(|it| it.origin.is_kept)
        });
        for folder in wanted {
            match self.claim(&folder, patience) {
                Ok(Standing::InUse) => in_use.push(folder),
                Ok(Standing::Settled) => {}
                Ok(Standing::Claimed(claim, contents)) => claimed.push((folder, claim, contents)),
                Err(error) => self.fail(&error),
            }
        }
        for folder in &in_use {
            let folder = folder.display();
            self.warnings.push(format!("{folder} is left alone: a live run or sweep is using it"));
        }
        in_use.append(&mut others);
        // The run that has displaced an earlier one is the likeliest to use the same names.
        in_use.extend(Some(history_of(root).0).filter(|home| home != root && is_live(home)));
        let Some(held) = self.pending_in(&in_use) else { return Ok(()) };

        let mut locks = HashMap::<_, Arc<Mutex<()>>>::new();
        for (folder, claim, contents) in claimed {
            contents.damage.inspect(|damage| self.fail(damage));
            let (ledger, mut removals) = (Arc::new(claim), Vec::new());
            for (id, resource) in contents.pending {
                let identity = identity(&resource);
                let in_use =
                    held.get(&identity).map(|by| format!("it is in use in {}", by.display()));
                if let Some(why) = in_use.or_else(|| why_out_of_sight(&resource)) {
                    self.warnings.push(format!("{resource} is left alone: {why}"));
                    continue;
                }
                let (resource, alone) = (resource.into(), locks.entry(identity).or_default());
                removals.push(Removal {
                    id,
                    resource,
                    ledger: ledger.clone(),
                    alone: alone.clone(),
                });
            }
            let name = folder.strip_prefix(root.parent().unwrap_or(root)).unwrap_or(&folder);
            let (home, age) = history_of(&folder);
            self.runs.push(EndedRun { name: name.display().to_string(), home, age, removals });
        }
        Ok(())
    }

    fn claim(&mut self, folder: &Path, patience: Instant) -> io::Result<Standing> {
        let mut standing = Standing::of(folder)?;
        while matches!(standing, Standing::InUse) && Instant::now() < patience {
            thread::sleep(LINGERING_LOCK / 10);
            standing = Standing::of(folder)?;
        }
        if !matches!(standing, Standing::InUse) {
            self.warnings.extend(beyond_a_sweep(folder));
        }
        Ok(standing)
    }

    /// What is pending in those folders, and in which. `None` if that is not known, since then
    /// anything may be.
    fn pending_in<'a>(&mut self, folders: &'a [PathBuf]) -> Option<HashMap<Identity, &'a Path>> {
        let mut held = HashMap::new();
        for folder in folders {
            let contents = LedgerContents::read(folder).unwrap_or_default();
            if let Some(damage) = contents.damage {
                self.fail(&format!(
                    "nothing is removed, since a live run may be using it: {damage}"
                ));
                return None;
            }
            held.extend(contents.pending.values().map(|resource| (identity(resource), &**folder)));
        }
        Some(held)
    }

    fn fail(&mut self, problem: &dyn ToString) {
        self.errors.push(StepError::without_line(problem.to_string()));
    }
}

#[cfg(all(unix, feature = "process"))]
fn why_out_of_sight(resource: &Registration) -> Option<String> {
    use crate::cx::Resource;
    use crate::process::GroupIdentity;

    let description =
        (resource.kind == GroupIdentity::KIND).then(|| resource.description.clone())?;
    let group: GroupIdentity = serde_json::from_value(description).ok()?;
    // After an error, its removal looks again, and fails if it cannot tell either.
    let is_unproven = || {
        group.find().is_ok_and(|found| found.is_empty())
            && group.may_be_leaderless().unwrap_or(false)
    };
    let unproven = || is_unproven().then_some("a group has its id, but nothing proves it the same");
    group.why_out_of_sight().or_else(unproven).map(Into::into)
}

#[cfg(not(all(unix, feature = "process")))]
fn why_out_of_sight(_: &Registration) -> Option<String> {
    None
}

enum Standing {
    InUse,
    /// It has ended, and has left nothing for a sweep.
    Settled,
    Claimed(LedgerClaim, LedgerContents),
}

impl Standing {
    fn of(folder: &Path) -> io::Result<Self> {
        if is_live(folder) {
            return Ok(Self::InUse);
        }
        let Some(contents) = LedgerContents::read(folder).filter(|it| !it.is_settled()) else {
            return Ok(Self::Settled);
        };
        match contents.damage.filter(|damage| damage.io_kind().is_some()) {
            Some(unreadable) => Err(io::Error::other(unreadable)),
            None => Ok(LedgerClaim::take(folder)?
                .map_or(Self::InUse, |(claim, contents)| Self::Claimed(claim, contents))),
        }
    }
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
