//! A saved state: the steps that have passed, in `steps.jsonl`, and a ledger of what they have made.
//!
//! Both files only grow, a whole line at a time, so a kill leaves a state that was true a moment before.
//! A step is forgotten before anything of it is removed, and whatever no step holds is removed by the next
//! resume.
//!
//! # The format
//!
//! Its folder also has its programs' output and exit statuses in `logs/`, and `state.lock`, which is locked while it is in use.
//! Each line of `steps.jsonl` is an object with one key. A failure may also have `of_child`, `group` and `listing`, as in a report.
//!
//! | key | fields | meaning |
//! |---|---|---|
//! | `opened` | `format`, `run`, `id` | the first line; the format is 1 |
//! | `lane` | `lane`, `plan`, `name`, `setup?`, `group?` | gives a lane its number; a child's `group` is its parent's number, the step, and which call of `cx.run` it was |
//! | `step` | `lane`, `name`, `at`, `flaky?`, `skipped?`, `output?`, `resources?`, `ports?`, `marks?`, `ended?`, `unread?`, `obstacle?` | the step has passed, or a shared setup has `skipped` it for that reason; `output` is JSON text, `resources` and the programs that have `ended` are ids in the ledger, `unread` names the steps whose verdicts nothing had read, and `obstacle` says why it cannot be restored |
//! | `forgot` | `lane`, `steps`, `keeps_lanes?` | those steps and their children run again, and so do the lanes of a setup unless it `keeps_lanes` |
//! | `released`, `reset` | `lane`; `group` | the same for all the steps of a lane, or for all the lanes of a group; a top-level lane's failures go to the next of its name |
//! | `gone` | `lane` | that setup has been released, and the run no longer has it |
//! | `passed` | `lane`, `steps`, `flaky` | the lane has passed with the steps of that digest, and is left out |
//! | `doubted` | `since` | no lane is left out any more, and the steps that passed since that time run again |
//! | `child_steps` | `of`, `steps` | the steps of the child lanes of a step |
//! | `secret`, `uses` | | a secret; the version of the shared setup that the lanes build on |
//! | `failed` | `lane`, `by`, `step`, `run?` | a failure that a resume of the lane must answer; in a shared setup, perhaps only that `run`; that of a setup's cleanup has the lanes that had passed run again |
//! | `answered` | the same | that failure needs no more answers |
//! | `child` | `key`, `failures` | what a child lane must answer, each with `by` and `step`; the key is a digest of its place |
//! | `shared` | `invocation`, `phase`, `plan?` | how far a shared setup has got in one command: `started`, `ready`, `skipped` or `failed`; `plan` is a digest of its steps |
//! | `later` | | a `forgot`, `doubted`, `failed` or `answered` line of a shared setup, which holds from the next command on |

mod files;
mod lanes;
mod lines;

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashSet;
use jiff::Timestamp;

#[cfg(feature = "harness")]
pub(crate) use self::files::LastOutput;
use self::files::{PRIVATE, STEPS, append_to, each_line, read_ledger, whole_lines};
pub(crate) use self::files::{StatePlace, empty_if_settled, is_state};
#[cfg(feature = "harness")]
pub(crate) use self::files::{dismissal, is_turn_taken};
pub(crate) use self::lanes::{SavedLane, SavedLanes};
pub(crate) use self::lines::{
    LaneGroupKey, LaneNumber, SavedFailure, SavedResource, SavedStep, SharedPhase, StateLine,
};
use super::folder::{LEDGER, STATE_LOCK, check_in_place};
use super::ledger::{Ledger, LedgerContents, LedgerOrigin, Registration};
use super::private::PrivateFolder;
use super::record::json_line;
use super::sweeping::strike_off_saved_states;
use crate::file::cannot;
use crate::guard::lock;
use crate::hash;
use crate::redact::Secrets;
use crate::report::FORMAT;

/// How often a lock is tried. A sweep that only looks at it holds it for a moment.
const TRIES: u32 = 25;

#[derive(Debug)]
pub(crate) struct SavedState {
    pub(crate) place: StatePlace,
    pub(crate) ledger: Arc<Ledger>,
    /// What the ledger listed when it was opened.
    pub(crate) resources: BTreeMap<u64, Registration>,
    /// The folder of the shared setup that its last run had.
    pub(crate) built_on: Option<String>,
    id: String,
    in_use: File,
    is_shared: bool,
    /// Whether only secrets and lines for later are written, as to a shared setup that is ready.
    is_read_only: AtomicBool,
    writer: Mutex<StateWriter>,
}

#[derive(Debug)]
struct StateWriter {
    /// After a failure nothing more is written, so only the last line can be cut short.
    file: io::Result<File>,
    /// The first line, until there is a second.
    opening: Option<StateLine>,
    lanes: SavedLanes,
    /// The lanes that have started in this process. One that starts again is a new one.
    started: HashSet<LaneNumber>,
    /// How many of the run's secrets have been looked at.
    secrets: usize,
    /// When it was opened, or `None` once all that has passed since is doubted.
    trusted_since: Option<Timestamp>,
}

impl SavedState {
    /// Opens the state for one run alone. This blocks.
    pub(crate) fn open(place: StatePlace, run: &str, origin: LedgerOrigin) -> io::Result<Self> {
        let in_use = place.lock_file()?;
        let is_taken = || matches!(in_use.try_lock(), Err(TryLockError::WouldBlock));
        let is_busy = (0..TRIES).all(|_| {
            is_taken() && {
                std::thread::sleep(Duration::from_millis(10));
                true
            }
        });
        // The run before it may have emptied the folder meanwhile.
        if is_busy || check_in_place(&in_use, &place.ledger.join(STATE_LOCK)).is_err() {
            return Err(io::Error::other("another run is using it"));
        }
        Self::load(place, in_use, run, origin)
    }

    /// `in_use` is its locked [file](StatePlace::lock_file). This blocks.
    pub(crate) fn load(
        place: StatePlace,
        in_use: File,
        run: &str,
        mut origin: LedgerOrigin,
    ) -> io::Result<Self> {
        let contents = read_ledger(&place.ledger)?;
        let (path, mut lanes, mut id) = (place.steps.join(STEPS), SavedLanes::default(), None);
        each_line(&whole_lines(&path)?, &path, |number, line| {
            let refuse = |why: String| Err(io::Error::other(why));
            match (line, &id) {
                (StateLine::Opened { run: its, .. }, None) if its != run => {
                    return refuse(format!("it is of another run, '{its}'"));
                }
                (StateLine::Opened { id: its, .. }, None) => id = Some(its),
                (_, None) => return refuse(format!("{} lacks its first line", path.display())),
                (line, Some(_)) if lanes.fits(&line) => _ = lanes.apply(line),
                _ => return refuse(format!("line {number} of {} is out of place", path.display())),
            }
            Ok(())
        })?;
        let is_new = id.is_none();
        let id = id.unwrap_or_else(hash::random);
        let opening = is_new.then(|| StateLine::Opened {
            format: FORMAT,
            run: run.to_owned(),
            id: id.clone(),
        });
        origin.is_kept |= contents.origin.is_kept;
        let (is_shared, built_on) = (origin.is_shared, contents.origin.shared_setup.clone());
        let private = if place.steps == place.ledger {
            place.steps.join(PRIVATE)
        } else {
            place.steps.clone()
        };
        let ledger =
            Ledger::continuing(&place.ledger, origin, PrivateFolder::at(private), contents.next_id);
        let writer = Mutex::new(StateWriter {
            file: Ok(append_to(&path)?),
            opening,
            lanes,
            started: HashSet::default(),
            secrets: 0,
            trusted_since: Some(Timestamp::now()),
        });
        let (resources, is_read_only) = (contents.pending, false.into());
        Ok(Self {
            place,
            ledger: ledger.into(),
            resources,
            built_on,
            id,
            in_use,
            is_shared,
            is_read_only,
            writer,
        })
    }

    /// Whether nothing has ever been written to it.
    pub(crate) fn is_new(&self) -> bool {
        lock(&self.writer).opening.is_some()
    }

    /// Writes the first lines of both its files.
    pub(crate) fn begin(&self) -> io::Result<()> {
        lock(&self.writer).append(b"");
        if self.place.ledger == self.place.steps {
            append_to(&self.place.ledger.join(LEDGER))?;
        }
        self.ledger.start()
    }

    /// What tells this state, as its setup now stands, from any other.
    pub(crate) fn version(&self) -> String {
        format!("{}.{}", self.id, self.read(|lanes| lanes.setbacks))
    }

    pub(crate) fn read<R>(&self, visit: impl FnOnce(&SavedLanes) -> R) -> R {
        visit(&lock(&self.writer).lanes)
    }

    /// Writes a line, and gives the ids of the resources that no step holds any more. This blocks briefly.
    pub(crate) fn record(&self, line: StateLine) -> Vec<u64> {
        if self.is_read_only() {
            return Vec::new();
        }
        let (bytes, mut writer) = (json_line(&line), lock(&self.writer));
        let is_pass = matches!(line, StateLine::Step(_) | StateLine::Passed { .. });
        if !is_pass || writer.trusted_since.is_some() {
            writer.append(&bytes);
        }
        // A step that passes now is for the next run.
        if is_pass { Vec::new() } else { writer.lanes.apply(line) }
    }

    /// The same for what a failure means, which a shared setup that is ready keeps for the next command.
    pub(crate) fn record_setback(&self, line: StateLine) -> Vec<u64> {
        if !(self.is_shared && self.is_read_only()) {
            return self.record(line);
        }
        lock(&self.writer).append(&json_line(&StateLine::Later(line.into())));
        Vec::new()
    }

    /// Has a shared setup stand as it does for that invocation of the tests. This writes nothing.
    pub(crate) fn enter(&self, invocation: &str) {
        lock(&self.writer).lanes.enter(invocation);
    }

    /// Has all that passes in this run go again, since the run has failed outside its lanes and any step may
    /// be to blame. This blocks briefly.
    pub(crate) fn doubt(&self) {
        let mut writer = lock(&self.writer);
        // The other tests of this command must still restore a shared setup's steps.
        let since = if self.is_shared { writer.trusted_since } else { writer.trusted_since.take() };
        if let Some(since) = since.filter(|_| writer.opening.is_none()) {
            let line = StateLine::Doubted { since };
            let line = if self.is_shared { StateLine::Later(line.into()) } else { line };
            writer.append(&json_line(&line));
        }
    }

    /// The number of a lane that is starting, its saved steps, and its earlier failures.
    pub(crate) fn start_lane(
        &self,
        group: &LaneGroupKey,
        plan: &str,
        name: &str,
        setup: bool,
    ) -> (LaneNumber, Vec<SavedStep>, Vec<SavedFailure>) {
        let mut writer = lock(&self.writer);
        let known = writer.lanes.find(group, plan, name).map(|lane| lane.number);
        let known = known.filter(|&number| writer.started.insert(number));
        if let Some(lane) =
            known.and_then(|number| writer.lanes.get_mut(number)).filter(|it| it.passed.is_none())
        {
            return (lane.number, std::mem::take(&mut lane.steps), lane.failures.clone());
        }
        let lane = writer.lanes.next_lane;
        writer.started.insert(lane);
        let line = StateLine::Lane {
            lane,
            group: group.clone(),
            plan: plan.into(),
            name: name.into(),
            setup,
        };
        if !self.is_read_only() {
            writer.append(&json_line(&line));
        }
        writer.lanes.apply(line);
        let failures = writer.lanes.get_mut(lane).map(|it| it.failures.clone());
        (lane, Vec::new(), failures.unwrap_or_default())
    }

    pub(crate) fn save_secrets(&self, secrets: &Secrets) {
        let mut writer = lock(&self.writer);
        if writer.opening.is_some() {
            return;
        }
        for secret in secrets.after(writer.secrets) {
            writer.secrets += 1;
            if writer.lanes.secrets.insert(secret.to_string()) {
                writer.append(&json_line(&StateLine::Secret(secret.to_string())));
            }
        }
        drop(writer);
        self.ledger.store_secrets(secrets);
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.is_read_only.load(Relaxed)
    }

    pub(crate) fn make_read_only(&self) {
        self.is_read_only.store(true, Relaxed);
    }

    /// Lets another run use it, and says whether all was written. If it `is_done` and nothing is left, the
    /// folder is emptied. This blocks.
    pub(crate) fn close(&self, is_done: bool) -> io::Result<()> {
        self.make_read_only();
        let (path, mut writer) = (self.place.steps.join(STEPS), lock(&self.writer));
        let file = std::mem::replace(&mut writer.file, Err(io::Error::other("the run has ended")));
        let written = self.ledger.close().and(file.map_err(|error| cannot("write", &path, &error)));
        let outcome = written.and_then(|file| check_in_place(&file, &path));
        let folder = &self.place.ledger;
        let emptied = match is_done {
            true => empty_if_settled(folder),
            false => {
                strike_off_saved_states(folder, &LedgerContents::read(folder).unwrap_or_default())
            }
        };
        let _ = self.in_use.unlock();
        outcome.and(emptied)
    }
}

/// If the runtime shuts down under a run, the next must still see all that this one has removed.
impl Drop for SavedState {
    fn drop(&mut self) {
        let _ = self.ledger.close();
    }
}

impl StateWriter {
    fn append(&mut self, line: &[u8]) {
        let opening = self.opening.take().map(|opening| [&json_line(&opening), line].concat());
        if let Some(Err(error)) =
            self.file.as_mut().ok().map(|file| file.write_all(opening.as_deref().unwrap_or(line)))
        {
            self.file = Err(error);
        }
    }
}
