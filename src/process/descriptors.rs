//! Having a program wait its turn while this process is short of file descriptors.
//!
//! The more a start matters to freeing descriptors, the more of them may be in use. So servers cannot
//! crowd out the commands of their own lanes, nor those the cleanups, and the last are left for the report.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

#[cfg(unix)]
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Mutex, MutexGuard};

use crate::blocking::{at_real_pace, real_sleep};

/// The soft limit is raised this far. Some programs walk through every descriptor that they may have.
#[cfg(unix)]
const RAISED: u64 = 65_536;
const LOOK: Duration = Duration::from_millis(10);

/// Who is to start a program.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Starter {
    /// A step, for a server, in a lane that has none yet.
    FirstServer,
    Server,
    Command,
    /// A cleanup or a hook.
    Cleanup,
}

static QUEUES: [Mutex<()>; 4] = [const { Mutex::const_new(()) }; 4];
/// How many servers are running, and how many commands.
static RUNNING: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// Leave to start one program. The next in its queue waits until this is dropped.
pub(crate) struct StartTurn {
    _first_in_queue: MutexGuard<'static, ()>,
}

impl Starter {
    /// Calls `waits` if there are too few descriptors for now, and gives what that gave.
    pub(crate) async fn turn<W>(self, waits: impl Fn() -> W) -> (StartTurn, Option<W>) {
        #[cfg(unix)]
        {
            static RAISE: std::sync::Once = std::sync::Once::new();
            RAISE.call_once(raise_limit);
        }
        let mut waiting = (!self.has_room()).then(&waits);
        // The one ahead may be on another runtime, for which a paused clock would not wait.
        let _first_in_queue = at_real_pace(QUEUES[self as usize].lock()).await;
        while !self.has_room() {
            waiting.get_or_insert_with(&waits);
            real_sleep(LOOK).await;
        }
        (StartTurn { _first_in_queue }, waiting)
    }

    /// A process may have millions of handles.
    #[cfg(windows)]
    fn has_room(self) -> bool {
        true
    }

    #[cfg(unix)]
    fn has_room(self) -> bool {
        let [servers, commands] = RUNNING.each_ref().map(|count| count.load(Relaxed));
        let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |it| it as usize);
        let (percent, may_end_first) = match self {
            // Each takes two, and a lane that has begun must be able to start its others.
            Self::FirstServer if servers > limit / 10 => return false,
            Self::FirstServer | Self::Server => (75, servers + commands),
            Self::Command => (83, commands),
            Self::Cleanup => (92, commands),
        };
        may_end_first == 0
            || super::system::open_files().is_ok_and(|open| open * 100 / percent < limit)
    }
}

/// Counts a program as running until this is dropped.
pub(super) struct RunningProgram(&'static AtomicUsize);

impl RunningProgram {
    pub(super) fn new(is_command: bool) -> Self {
        let count = &RUNNING[usize::from(is_command)];
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for RunningProgram {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[cfg(unix)]
fn raise_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS refuses more than the second, whatever the hard limit says.
    let wanted = [RAISED, 10_240].map(|wanted| maximum.map_or(wanted, |most| most.min(wanted)));
    let higher = wanted.into_iter().filter(|&wanted| current.is_some_and(|now| now < wanted));
    higher
        .map(|wanted| setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }))
        .find(Result::is_ok);
}
