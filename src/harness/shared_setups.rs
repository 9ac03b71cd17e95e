//! Where shared setups are saved, and who cleans them up.
//!
//! That is a sweep of the setup's ledger. Under `cargo test` the watcher starts it after the last test. A
//! detached process, the *keeper*, marks the setup as in use until then. It starts the sweep itself if the
//! watcher dies first, or when nextest has exited.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde::{Deserialize, Serialize};

#[cfg(unix)]
use super::arguments::{KEEPER, again_as};
use super::dead_servers::SharedServers;
use super::resume::StateFolders;
#[cfg(unix)]
use super::signals::SignalCount;
use crate::file::list;
use crate::hash;
use crate::run::Sharing;
use crate::store::folder::is_live;
use crate::store::{LedgerContents, StatePlace, dismissal, is_state, is_turn_taken};

const PREFIX: &str = "shared-setup.";
const LOOK: Duration = Duration::from_millis(10);
/// How long the watcher waits for a keeper to let go.
const PATIENCE: Duration = Duration::from_secs(5);

/// One command that runs tests.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Invocation {
    id: String,
    /// The process whose end is the command's.
    owner: u32,
    pub(super) is_nextest: bool,
}

impl Invocation {
    /// For the harness's first process.
    pub(super) fn new() -> Self {
        #[cfg(unix)]
        if let Some(id) = std::env::var("NEXTEST_RUN_ID").ok().filter(|id| !id.is_empty()) {
            let owner = crate::process::ancestor_named("cargo-nextest")
                .unwrap_or_else(std::os::unix::process::parent_id);
            return Self {
                id: format!("{:016x}", hash::stable(0, &[&id])),
                owner,
                is_nextest: true,
            };
        }
        Self { id: hash::random(), owner: std::process::id(), is_nextest: false }
    }
}

/// The shared setups of one test file.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SharedSetups {
    pub(super) invocation: Invocation,
    /// The file's folder of reports, and of saved states.
    reports: OsString,
    states: OsString,
}

/// What a keeper is told.
#[derive(Serialize, Deserialize)]
pub(super) struct KeeperOrder {
    pub(super) setups: SharedSetups,
    folder: OsString,
}

impl SharedSetups {
    pub(super) fn new(invocation: Invocation, reports: &Path, states: &StateFolders) -> Self {
        Self { invocation, reports: reports.into(), states: states.suite.clone().into() }
    }

    /// The folder above those of the test files.
    #[cfg(unix)]
    pub(super) fn root(&self) -> &Path {
        Path::new(&self.reports).parent().unwrap_or(Path::new(""))
    }

    /// One that `is_resumable` outlasts the invocation, so it is among the saved states. The ledger of any
    /// other is with the reports, where CI's sweep finds it.
    pub(super) fn sharing(&self, is_resumable: bool) -> Sharing {
        let (this, for_keeper) = (self.clone(), self.clone());
        let place = move |key: &str| {
            let (id, saved) =
                (&this.invocation.id, Path::new(&this.states).join(format!("{PREFIX}{key}")));
            match is_resumable {
                true => StatePlace { ledger: saved.clone(), steps: saved },
                false => StatePlace {
                    ledger: Path::new(&this.reports).join(format!("{PREFIX}{key}.{id}")),
                    steps: env::temp_dir().join(format!(
                        "laneway-private-{:016x}",
                        hash::stable(0, &[id, key, &this.reports.to_string_lossy()])
                    )),
                },
            }
        };
        let guard = move |place: &StatePlace| {
            start_keeper(
                KeeperOrder { setups: for_keeper, folder: place.ledger.clone().into() },
                place,
            )
        };
        Sharing {
            invocation: self.invocation.id.clone(),
            place: Box::new(place),
            guard: Box::new(guard),
        }
    }

    /// Has this invocation's keepers let go, now that its tests have ended.
    pub(super) fn dismiss_keepers(&self) {
        let is_own = |it: &PathBuf| it.starts_with(&self.states) || self.is_of_this_invocation(it);
        let (own, limit): (Vec<_>, _) = (
            self.all().filter(is_own).filter(|it| is_live(it)).collect(),
            Instant::now() + PATIENCE,
        );
        own.iter().for_each(|folder| _ = fs::write(self.dismissal(folder), ""));
        while own.iter().any(|folder| is_live(folder)) && Instant::now() < limit {
            thread::sleep(LOOK / 5);
        }
        own.iter().for_each(|folder| _ = fs::remove_file(self.dismissal(folder)));
    }

    /// Tells of the servers that have died unseen in this invocation.
    pub(super) fn deaths(&self) -> Vec<String> {
        self.all().filter_map(|folder| self.record_deaths(&folder, true)).collect()
    }

    fn record_deaths(&self, folder: &Path, is_told: bool) -> Option<String> {
        let servers = SharedServers::of(folder).filter(|it| it.invocation == self.invocation.id);
        servers?.record_deaths(self.reports(), is_told)
    }

    /// The servers whose faults a sweep of that folder answers for.
    pub(super) fn servers_to_stop(&self, folder: &Path) -> Option<SharedServers> {
        let all = SharedServers::of(folder)?;
        Some(if all.invocation == self.invocation.id { all } else { all.still_running() })
    }

    pub(super) fn reports(&self) -> &Path {
        self.reports.as_ref()
    }

    pub(super) fn is_of_this_invocation(&self, folder: &Path) -> bool {
        folder.extension().is_some_and(|id| *id == *self.invocation.id)
    }

    /// Those that nothing is using: first the ones to clean up, and then the ones that are kept.
    pub(super) fn idle(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let idle = self.all().filter(|folder| !is_live(folder) && !is_turn_taken(folder));
        idle.partition(|folder| !self.is_kept(folder))
    }

    /// Whether a test of this invocation has used it. Where there is no keeper, only that says that more may.
    pub(super) fn is_used_now(&self, folder: &Path) -> bool {
        let shared = StatePlace::of(folder).peek().shared;
        shared.is_some_and(|(invocation, ..)| invocation == self.invocation.id)
    }

    /// Whether a failed test has kept it, a resume needs it, or it is somebody else's.
    fn is_kept(&self, folder: &Path) -> bool {
        // With no ledger, a test may be just about to use it.
        let Some(ledger) = LedgerContents::read(folder) else { return true };
        let is_copy =
            ledger.origin.folder.as_deref().map(PathBuf::from) != folder.canonicalize().ok();
        let needs_it = |test: &PathBuf| {
            LedgerContents::read(test).is_some_and(|it| it.origin.builds_on(folder))
        };
        (ledger.origin.is_kept && !ledger.is_settled())
            || is_copy
            || !ledger.origin.is_of_this_machine()
            || list(self.states.as_ref()).unwrap_or_default().iter().any(needs_it)
    }

    /// The ended runs that were built on it, and have left something that they did not mean to keep.
    #[cfg(unix)]
    pub(super) fn left_on(&self, setup: &Path) -> Vec<PathBuf> {
        let is_on_it = |run: &PathBuf| {
            let ledger =
                LedgerContents::read(run).filter(|it| !it.origin.is_kept && !it.is_settled());
            ledger.is_some_and(|it| it.origin.builds_on(setup)) && !is_live(run)
        };
        list(self.reports.as_ref()).unwrap_or_default().into_iter().filter(is_on_it).collect()
    }

    fn all(&self) -> impl Iterator<Item = PathBuf> {
        let all = [&self.reports, &self.states]
            .into_iter()
            .flat_map(|it| list(it.as_ref()).unwrap_or_default());
        all.filter(|it| {
            it.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
                && is_state(it)
        })
    }

    fn dismissal(&self, folder: &Path) -> PathBuf {
        dismissal(folder, &self.invocation.id)
    }
}

/// It has the lock as its standard input, so that there is no moment at which nobody holds that.
#[cfg(unix)]
fn start_keeper(order: KeeperOrder, place: &StatePlace) -> std::io::Result<()> {
    use std::os::unix::process::CommandExt;

    let in_use = place.lock_file()?;
    in_use.lock_shared()?;
    let mut keeper = again_as(KEEPER, &serde_json::to_string(&order)?);
    let mut keeper = keeper.stdin(in_use).process_group(0).spawn()?;
    super::signals::spawn("laneway-keeper", move || _ = keeper.wait())
}

#[cfg(not(unix))]
fn start_keeper(_: KeeperOrder, _: &StatePlace) -> std::io::Result<()> {
    Ok(())
}

impl KeeperOrder {
    /// Waits for the end of the invocation and its tests. Gives the setup, if it is now the keeper's to clean up,
    /// with the locks that have the next command wait for that.
    #[cfg(unix)]
    pub(super) fn wait(&self, signals: &SignalCount) -> Option<(PathBuf, [Option<fs::File>; 2])> {
        let (Self { setups, .. }, folder) = (self, Path::new(&self.folder));
        let is_running = crate::process::follow(setups.invocation.owner);
        let is_dismissed = || setups.dismissal(folder).exists() || !is_state(folder);
        while is_running() && !is_dismissed() {
            thread::sleep(LOOK);
        }
        let is_dismissed = is_dismissed();
        // A sweep may start once the lock is free. A signal that has reached this process may have ended the servers.
        if !is_dismissed && signals.get() == 0 {
            setups.record_deaths(folder, false);
        }
        let _ = rustix::fs::flock(std::io::stdin(), rustix::fs::FlockOperation::Unlock);
        while !is_dismissed && is_state(folder) {
            // A turn that cannot be had at all must not stop the cleanup.
            let turn = (!is_live(folder)).then(|| StatePlace::of(folder).take_turn().transpose());
            if let Some(turn) = turn.flatten().filter(|_| !is_live(folder)) {
                let own = folder.canonicalize().ok().filter(|_| !setups.is_kept(folder));
                return Some((
                    own?,
                    [turn.ok(), super::dead_servers::expect_records(setups.reports())],
                ));
            }
            thread::sleep(5 * LOOK);
        }
        None
    }
}
