//! What other runs have to say of a resource that is about to be removed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use jiff::Timestamp;
use tokio::sync::Mutex;

use crate::blocking::on_thread;
use crate::store::find::live_folders;
use crate::store::folder::is_live;
use crate::store::{LedgerContents, ResourceKey, SweepNotices};

pub(super) struct Witnesses {
    /// The folder that is swept, or the one that it is an earlier run of.
    home: PathBuf,
    /// Where the ledgers that are copies were written.
    originals: Vec<PathBuf>,
    notices: OnceLock<Option<SweepNotices>>,
    seen: Mutex<Testimony>,
}

#[derive(Default)]
pub(super) struct Testimony {
    read_at: Option<Instant>,
    /// The runs that were live then.
    live: Vec<PathBuf>,
    in_use: HashMap<ResourceKey, Arc<Path>>,
    /// Why what a live run is using cannot be told.
    damage: Option<String>,
    /// When each resource was last removed, by any run or sweep.
    pub(super) removed: HashMap<ResourceKey, Timestamp>,
}

pub(super) enum Standing {
    Free,
    /// It has been removed since it was registered.
    Gone,
    /// With the reason.
    InUse(String),
}

impl Testimony {
    pub(super) fn hear(&mut self, removed: &HashMap<ResourceKey, Timestamp>) {
        for (&key, &at) in removed {
            self.removed.entry(key).and_modify(|latest| *latest = at.max(*latest)).or_insert(at);
        }
    }

    /// Reads the ledgers of the runs that are live now, and for the last time of those that were.
    fn read(&mut self, places: &[PathBuf]) {
        let mut folders = std::mem::take(&mut self.live);
        (self.read_at, self.damage) = (Some(Instant::now()), None);
        folders.extend(places.iter().flat_map(|place| live_folders(place)));
        folders.sort();
        folders.dedup();
        self.in_use.clear();
        for folder in folders {
            let (is_live, ledger) =
                (is_live(&folder), LedgerContents::read(&folder).unwrap_or_default());
            self.hear(&ledger.removed);
            if is_live {
                let user = Arc::<Path>::from(&*folder);
                self.in_use.extend(ledger.pending.values().map(|it| (it.key(), user.clone())));
                self.damage = self.damage.take().or(ledger.damage.map(|it| it.to_string()));
                self.live.push(folder);
            }
        }
    }
}

impl Witnesses {
    pub(super) fn new(home: PathBuf, originals: Vec<PathBuf>, seen: Testimony) -> Self {
        Self { home, originals, notices: OnceLock::new(), seen: Mutex::new(seen) }
    }

    /// `None` in a folder that cannot be written, where no run can start either.
    pub(super) fn notices(&self) -> Option<&SweepNotices> {
        self.notices.get_or_init(|| SweepNotices::open(&self.home).ok()).as_ref()
    }

    /// Goes by ledgers that are read after this call. Removals that ask at once share a reading.
    pub(super) async fn ask(&self, key: ResourceKey, registered: Option<Timestamp>) -> Standing {
        let (asked, mut seen) = (Instant::now(), self.seen.lock().await);
        if seen.read_at.is_none_or(|at| at < asked) {
            let places = [std::slice::from_ref(&self.home), &self.originals].concat();
            let mut testimony = Testimony { live: seen.live.clone(), ..Testimony::default() };
            let read = move || {
                testimony.read(&places);
                testimony
            };
            let Some(mut new) = on_thread(read).await else {
                return Standing::InUse("the other runs cannot be read".to_owned());
            };
            std::mem::swap(&mut new.removed, &mut seen.removed);
            let news = std::mem::replace(&mut *seen, new).removed;
            seen.hear(&news);
        }
        match (seen.in_use.get(&key), &seen.damage) {
            _ if seen.removed.get(&key).copied() > registered => Standing::Gone,
            (Some(folder), _) => Standing::InUse(format!("it is in use in {}", folder.display())),
            (_, Some(damage)) => {
                Standing::InUse(format!("a live run may be using it, since {damage}"))
            }
            _ => Standing::Free,
        }
    }

    pub(super) async fn note_removed(&self, key: ResourceKey, at: Timestamp) {
        self.seen.lock().await.removed.insert(key, at);
    }
}
