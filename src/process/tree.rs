//! Finding all that stems from a program, even what has left its group and lost its parent.
//!
//! A process is known by a mark that it has inherited. One is the token in its environment, which many
//! servers overwrite with their title. The other is its limit on file locks, which Linux keeps, shows
//! and has not enforced since 2.4. A process with neither has the marks of its parent. On Windows, a
//! program of this process has a job object, which holds all of it.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::os;
use super::signal::Signal;
use super::system::{self, ProcessStat, alive};
use crate::guard::lock;

/// The variable that holds the token.
pub(crate) const TOKEN: &str = "LANEWAY_PROCESS";
/// Within this time, a process with the same id is taken to be the same one.
const RECENT: Duration = Duration::from_secs(1);
/// How often the list is read again because a process ended during a reading, and so may have had a child.
const READINGS: usize = 5;

/// Shared, since thousands of programs may end at once.
static TABLE: Mutex<Option<ProcessTable>> = Mutex::new(None);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TreeMark(pub(super) u64);

impl TreeMark {
    pub(super) fn of(token: &str) -> Option<Self> {
        // The high bit keeps it from being a limit that anybody would set.
        u64::from_str_radix(token.get(..15)?, 16).ok().map(|random| Self(1 << 60 | random))
    }

    /// Whether that process has it by itself.
    pub(super) fn is_on(self, id: u32) -> io::Result<bool> {
        let token = || Ok(system::variable(id, TOKEN)?.and_then(|token| Self::of(token.to_str()?)));
        Ok(system::lock_mark(id)? == Some(self.0)
            || io::Result::map(token(), |it| it == Some(self))?)
    }

    /// The live processes that have it. This blocks.
    fn bearers(self) -> io::Result<Vec<ProcessStat>> {
        for _ in 0..READINGS {
            let (asked, mut table) = (Instant::now(), lock(&TABLE));
            // A reading that began while this waited for the lock will do.
            if table.as_ref().is_none_or(|table| table.read_at < asked) {
                *table = Some(ProcessTable::read(table.take())?);
            }
            let (mut live, mut has_ended) = (Vec::new(), false);
            let all = table.iter_mut().flat_map(|table| &mut table.all);
            for (&id, known) in all.filter(|(_, known)| known.marks.contains(&self)) {
                match alive(id, known.started)? {
                    Some(process) => live.push(process),
                    None => (known.marks, has_ended) = (Vec::new(), true),
                }
            }
            if !(live.is_empty() && has_ended) {
                return Ok(live);
            }
        }
        Err(io::Error::other("its processes end and start too quickly to be found"))
    }
}

struct ProcessTable {
    read_at: Instant,
    all: HashMap<u32, KnownProcess>,
}

struct KnownProcess {
    started: u64,
    marks: Vec<TreeMark>,
}

impl ProcessTable {
    fn read(earlier: Option<Self>) -> io::Result<Self> {
        let is_recent = earlier.as_ref().is_some_and(|earlier| earlier.read_at.elapsed() < RECENT);
        let mut table =
            Self { read_at: Instant::now(), all: earlier.map(|it| it.all).unwrap_or_default() };
        for reading in 0..READINGS {
            let (ids, mut is_whole) = (system::all_ids()?, true);
            table.all.retain(|id, _| ids.contains(id));
            for id in ids.into_iter().filter(|&id| id != std::process::id()) {
                if !((is_recent || reading > 0) && table.all.contains_key(&id)) {
                    is_whole &= table.note(id)?;
                }
            }
            if is_whole {
                break;
            }
        }
        Ok(table)
    }

    /// False if the process is new, and has ended already.
    fn note(&mut self, id: u32) -> io::Result<bool> {
        let Some(process) = system::process(id)? else { return Ok(false) };
        if self.all.get(&id).is_some_and(|known| known.started == process.started) {
            return Ok(true);
        }
        let token = system::variable(id, TOKEN)?.and_then(|token| TreeMark::of(token.to_str()?));
        let mut marks =
            self.all.get(&process.parent).map(|it| it.marks.clone()).unwrap_or_default();
        for own in system::lock_mark(id)?.map(TreeMark).into_iter().chain(token) {
            marks.extend((!marks.contains(&own)).then_some(own));
        }
        let is_live = !marks.is_empty() || alive(id, process.started)?.is_some();
        self.all.insert(id, KnownProcess { started: process.started, marks });
        Ok(is_live)
    }
}

/// Follows the processes that stem from one program. Its methods block.
#[derive(Debug)]
pub(super) struct ProcessTree {
    mark: Option<TreeMark>,
    /// Those that ran at the last look. While one does, no other need be looked for.
    known: Vec<ProcessStat>,
    asked_to_stop: HashSet<(u32, u64)>,
    #[cfg(windows)]
    job: Option<(os::Child, String)>,
}

impl ProcessTree {
    pub(super) fn of(token: &str) -> Self {
        Self {
            mark: TreeMark::of(token),
            known: Vec::new(),
            asked_to_stop: HashSet::new(),
            #[cfg(windows)]
            job: os::Child::of(token).map(|child| (child, token.to_owned())),
        }
    }

    /// In doubt, it says that some are running.
    pub(super) fn any(&mut self) -> bool {
        #[cfg(windows)]
        if let Some((child, token)) = &self.job {
            return child.has_processes(token);
        }
        self.known.retain(|it| alive(it.id, it.started).map_or(true, |it| it.is_some()));
        !self.known.is_empty() || self.look().is_err() || !self.known.is_empty()
    }

    /// Sends each a signal. One that refuses shows when it does not go.
    pub(super) fn signal(&mut self, signal: Signal) {
        #[cfg(windows)]
        if let Some((child, _)) = &self.job {
            return drop((signal == Signal::Kill).then(|| child.kill_job()));
        }
        let _ = self.look();
        // On Windows each kill takes a moment, in which an id may be given to another.
        let is_same = |id, started| !matches!(alive(id, started), Ok(None));
        let same = self.known.iter().filter(|it| cfg!(unix) || is_same(it.id, it.started));
        same.for_each(|process| _ = os::send(process.id, signal));
    }

    /// Sends SIGTERM to those outside `group` that have not had it. A paused one must wake to act on it.
    pub(super) fn ask_to_stop(&mut self, group: Option<u32>) {
        let _ = self.look();
        let outside = self.known.iter().filter(|process| Some(process.group) != group);
        for process in outside.filter(|it| self.asked_to_stop.insert((it.id, it.started))) {
            [Signal::Terminate, Signal::Continue]
                .into_iter()
                .for_each(|signal| _ = os::send(process.id, signal));
        }
    }

    /// The ids of those that ran at the last look.
    pub(super) fn ids(&self) -> impl Iterator<Item = u32> {
        self.known.iter().map(|process| process.id)
    }

    fn look(&mut self) -> io::Result<()> {
        self.known = self.mark.map_or(Ok(Vec::new()), TreeMark::bearers)?;
        Ok(())
    }
}
