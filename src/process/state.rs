//! What is known of a process group, and the signals that it is due.
//!
//! A group's id can be reused once its leader is reaped and it has no member. So it is looked at
//! many times a second, and never signalled after it was seen to be empty.

use std::io;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

/// How long a group has between SIGTERM and SIGKILL, unless it is told otherwise.
pub(crate) const GRACE: Duration = Duration::from_secs(5);
/// How long a group may take to go after SIGKILL. One that is stuck in the kernel never does.
pub(super) const AFTER_KILL: Duration = Duration::from_secs(10);

pub(super) fn outlives_kill(group: Pid) -> String {
    format!("process group {group} is still there after SIGKILL: it is stuck, or another user's")
}

/// How a group ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GroupExit {
    /// How its leader exited.
    pub(crate) status: ExitStatus,
    /// Whether SIGKILL had to follow SIGTERM.
    pub(crate) overran_grace: bool,
    /// Whether it was stopped after its leader's exit, while a member could still write output.
    pub(crate) had_open_output: bool,
}

#[derive(Debug)]
pub(super) struct GroupState {
    leader: Child,
    id: Pid,
    phase: GroupPhase,
    status: Option<ExitStatus>,
    /// Whether its leader's exit was asked for.
    exit_allowed: bool,
    overran_grace: bool,
    wanted_terminal: bool,
    trouble: Option<io::Error>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum GroupPhase {
    Running,
    /// It has had SIGTERM, and gets SIGKILL then, if ever.
    Stopping(Option<Instant>),
    /// It has had SIGKILL, and is given up on then.
    Killed(Instant),
    /// It is somebody else's now, or gone.
    Released,
}

impl GroupState {
    pub(super) fn new(leader: Child) -> Self {
        Self {
            id: Pid::from_child(&leader),
            leader,
            phase: GroupPhase::Running,
            status: None,
            exit_allowed: false,
            overran_grace: false,
            wanted_terminal: false,
            trouble: None,
        }
    }

    pub(super) fn id(&self) -> Pid {
        self.id
    }

    /// How the leader exited, if it has. This reaps it.
    pub(super) fn status(&mut self) -> Option<ExitStatus> {
        if self.status.is_none() && self.trouble.is_none() {
            match self.leader.try_wait() {
                Ok(status) => self.status = status,
                Err(error) => self.trouble = Some(error),
            }
        }
        self.status
    }

    /// The leader's status, if it exited before that was allowed.
    pub(super) fn unasked_exit(&mut self) -> Option<ExitStatus> {
        self.status().filter(|_| !self.exit_allowed)
    }

    pub(super) fn allow_exit(&mut self) {
        self.exit_allowed = true;
    }

    /// A signal does not excuse an exit that came before it.
    fn ask_for_exit(&mut self) {
        self.exit_allowed |= self.status().is_none();
    }

    pub(super) fn stop(&mut self, grace: Duration) {
        self.ask_for_exit();
        if self.phase == GroupPhase::Running {
            self.phase = GroupPhase::Stopping(Instant::now().checked_add(grace));
            self.signal(Signal::TERM);
            // A process that a test has paused must wake to act on it.
            self.signal(Signal::CONT);
        }
    }

    pub(super) fn kill(&mut self) {
        self.ask_for_exit();
        if let GroupPhase::Running | GroupPhase::Stopping(_) = self.phase {
            self.phase = GroupPhase::Killed(Instant::now() + AFTER_KILL);
            self.signal(Signal::KILL);
            // In case the leader has moved to another group.
            let _ = self.leader.kill();
        }
    }

    /// Kills a group that the system has stopped for using the terminal. It is a background job,
    /// so nothing would ever let it go on.
    #[cfg(target_os = "linux")]
    pub(super) fn kill_if_it_prompts(&mut self) {
        use rustix::process::{WaitId, WaitIdOptions, waitid};

        if self.phase != GroupPhase::Running || self.is_leaderless() {
            return;
        }
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let stop = waitid(WaitId::Pid(self.id), options).ok().flatten();
        let signal = stop.and_then(|stop| Signal::from_named_raw(stop.stopping_signal()?));
        if let Some(Signal::TTIN | Signal::TTOU) = signal {
            let exit_allowed = self.exit_allowed;
            self.kill();
            (self.exit_allowed, self.wanted_terminal) = (exit_allowed, true);
        }
    }

    pub(super) fn wanted_terminal(&self) -> bool {
        self.wanted_terminal
    }

    /// Leaves it running, unless it is being stopped already.
    pub(super) fn release(&mut self) {
        self.ask_for_exit();
        if self.phase == GroupPhase::Running {
            self.phase = GroupPhase::Released;
        }
    }

    pub(super) fn is_released(&self) -> bool {
        self.phase == GroupPhase::Released
    }

    /// Whether the leader has exited, or can no longer be watched.
    pub(super) fn is_leaderless(&mut self) -> bool {
        self.status().is_some() || self.trouble.is_some()
    }

    /// Sends what is due, and gives the outcome if there is nothing more to wait for.
    pub(super) fn advance(&mut self, is_empty: bool) -> Option<Result<GroupExit, String>> {
        let outcome = match (self.phase, self.status, &self.trouble) {
            (_, Some(status), _) if is_empty => {
                Ok(GroupExit { status, overran_grace: self.overran_grace, had_open_output: false })
            }
            (_, _, Some(error)) if is_empty => Err(format!("its exit status is lost: {error}")),
            (GroupPhase::Killed(limit), ..) if Instant::now() >= limit => {
                Err(outlives_kill(self.id))
            }
            (GroupPhase::Stopping(Some(limit)), ..) if Instant::now() >= limit => {
                self.overran_grace = true;
                self.kill();
                return None;
            }
            _ => return None,
        };
        self.phase = GroupPhase::Released;
        Some(outcome)
    }

    fn signal(&self, signal: Signal) {
        // It may be gone by now. If it refuses, that shows when it does not go.
        let _ = kill_process_group(self.id, signal);
    }
}
