//! What is known of a process group, and the signals that it is due.
//!
//! A group's id can be reused once its leader is reaped and it has no member. So it is looked at
//! many times a second, and never signalled after it was seen to be empty.

use std::io;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use super::command::Daemons;
use super::os::{self, Child, is_crash, unknown_status};
use super::signal::{Signal, StopRule};
use super::status_file::StatusFile;
use super::system;

/// How long a group may take to go after SIGKILL. One that is stuck in the kernel never does.
pub(super) const AFTER_KILL: Duration = Duration::from_secs(10);

pub(super) fn outlives_kill(id: Option<u32>) -> String {
    let which = id.map_or("one of its processes".to_owned(), |id| format!("process {id}"));
    format!("{which} is still there after SIGKILL: it is stuck, or another user's")
}

/// How a group ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GroupExit {
    /// How its leader exited.
    pub(crate) status: ExitStatus,
    /// Whether SIGKILL had to follow the stop signal.
    pub(crate) overran_grace: bool,
    /// Whether it was stopped after its leader's exit, while a member could still write output.
    pub(crate) had_open_output: bool,
    /// Whether it has left daemons that were [spared](Daemons::Spared).
    pub(crate) has_daemons: bool,
}

#[derive(Debug)]
pub(super) struct GroupState {
    leader: Leader,
    id: u32,
    phase: GroupPhase,
    pub(super) daemons: Daemons,
    status: Option<ExitStatus>,
    /// Whether its leader's exit was asked for.
    exit_allowed: bool,
    overran_grace: bool,
    is_empty: bool,
    is_kept: bool,
    wanted_terminal: bool,
    trouble: Option<io::Error>,
}

#[derive(Debug)]
pub(super) enum Leader {
    /// With the file for its status, if another process may take it over.
    Child(Child, Option<StatusFile>),
    /// Another process has started it, at that many clock ticks since the boot.
    Adopted(u64, StatusFile),
    /// Such a one has exited, and its parent is about to say how.
    Ended(StatusFile),
    /// It had ended before this process heard of it.
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum GroupPhase {
    Running,
    /// It has had its stop signal then, and gets SIGKILL after that grace.
    Stopping(Instant, Duration),
    /// It has had SIGKILL, and is given up on then.
    Killed(Instant),
    /// It is somebody else's now, or gone.
    Released,
}

impl GroupState {
    pub(super) fn new(id: u32, leader: Leader, daemons: Daemons) -> Self {
        Self {
            id,
            leader,
            phase: GroupPhase::Running,
            daemons,
            status: None,
            exit_allowed: false,
            overran_grace: false,
            is_empty: false,
            is_kept: false,
            wanted_terminal: false,
            trouble: None,
        }
    }

    pub(super) fn id(&self) -> u32 {
        self.id
    }

    /// How the leader exited, if it has. This reaps it.
    pub(super) fn status(&mut self) -> Option<ExitStatus> {
        if self.status.is_none() && self.trouble.is_none() {
            match &mut self.leader {
                Leader::Child(child, file) => match child.try_wait() {
                    Ok(status) => {
                        file.iter().zip(status).for_each(|(file, status)| file.write(status));
                        self.status = status;
                    }
                    Err(error) => self.trouble = Some(error),
                },
                // In doubt, it runs.
                Leader::Adopted(started, file) => {
                    if let Ok(None) = system::alive(self.id, *started) {
                        self.leader = Leader::Ended(std::mem::take(file));
                        return self.status();
                    }
                }
                Leader::Ended(file) => self.status = file.read(),
                Leader::Gone => self.status = Some(unknown_status()),
            }
        }
        self.status
    }

    /// The leader's status, if it has crashed, or has exited before that was allowed.
    pub(super) fn failing_exit(&mut self) -> Option<ExitStatus> {
        self.status().filter(|&status| !self.exit_allowed || is_crash(status))
    }

    pub(super) fn allow_exit(&mut self) {
        self.exit_allowed = true;
    }

    /// Whether the leader has exited, even if its parent has yet to say how.
    pub(super) fn has_ended(&mut self) -> bool {
        self.status().is_some() || matches!(self.leader, Leader::Ended(_))
    }

    /// A signal does not excuse an exit that came before it.
    fn ask_for_exit(&mut self) {
        self.exit_allowed |= !self.has_ended();
    }

    pub(super) fn stop(&mut self, rule: StopRule) {
        self.include_daemons();
        self.stop_group(rule);
    }

    pub(super) fn stop_group(&mut self, rule: StopRule) {
        if cfg!(windows) {
            return self.kill_group();
        }
        self.ask_for_exit();
        if self.phase == GroupPhase::Running {
            self.phase = GroupPhase::Stopping(Instant::now(), rule.grace);
            self.signal(rule.signal);
            // A process that a test has paused must wake to act on it.
            self.signal(Signal::Continue);
        }
    }

    fn include_daemons(&mut self) {
        if self.daemons == Daemons::Spared {
            self.daemons = Daemons::Stopped;
        }
    }

    /// Signals the leader, or its whole group. False if it has ended.
    pub(super) fn send(&mut self, signal: Signal, is_for_all: bool) -> io::Result<bool> {
        if self.is_leaderless() {
            return Ok(false);
        }
        let send = if is_for_all { os::send_to_group } else { os::send };
        send(self.id, signal).map(|()| true)
    }

    /// The signal that is due to what has left the group. It first gets time to be stopped by the
    /// program itself, as a database stops its workers.
    pub(super) fn due_to_daemons(&self, is_group_empty: bool) -> Option<Signal> {
        match self.phase {
            _ if self.daemons != Daemons::Stopped => None,
            GroupPhase::Killed(_) => Some(Signal::Kill),
            GroupPhase::Stopping(since, grace)
                if is_group_empty || since.elapsed() >= grace / 2 =>
            {
                Some(Signal::Terminate)
            }
            _ => None,
        }
    }

    pub(super) fn kill(&mut self) {
        self.include_daemons();
        self.kill_group();
    }

    fn kill_group(&mut self) {
        self.ask_for_exit();
        if let GroupPhase::Running | GroupPhase::Stopping(..) = self.phase {
            self.phase = GroupPhase::Killed(Instant::now() + AFTER_KILL);
            self.signal(Signal::Kill);
            // In case the leader has moved to another group.
            let _ = self.send(Signal::Kill, false);
        }
    }

    /// Kills a group that the system has stopped for using the terminal. It is a background job,
    /// so nothing would ever let it go on.
    #[cfg(target_os = "linux")]
    pub(super) fn kill_if_it_prompts(&mut self) {
        use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};

        if self.phase != GroupPhase::Running || self.is_leaderless() {
            return;
        }
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let stop = Pid::from_raw(self.id.cast_signed())
            .and_then(|id| waitid(WaitId::Pid(id), options).ok()?);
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
            (self.phase, self.is_kept) = (GroupPhase::Released, true);
        }
    }

    pub(super) fn is_kept(&self) -> bool {
        self.is_kept
    }

    pub(super) fn is_released(&self) -> bool {
        self.phase == GroupPhase::Released
    }

    pub(super) fn needs_reaping(&mut self) -> bool {
        matches!(self.leader, Leader::Child(..)) && !self.is_leaderless()
    }

    /// Whether the leader has exited, or can no longer be watched.
    pub(super) fn is_leaderless(&mut self) -> bool {
        self.status().is_some() || self.trouble.is_some()
    }

    /// Sends what is due, and gives the outcome if there is nothing more to wait for.
    pub(super) fn advance(
        &mut self,
        is_empty: bool,
        survivor: Option<u32>,
    ) -> Option<Result<GroupExit, String>> {
        let outcome = match (self.phase, self.status, &self.trouble) {
            (_, Some(status), _) if is_empty => Ok(GroupExit {
                status,
                overran_grace: self.overran_grace,
                had_open_output: false,
                has_daemons: false,
            }),
            (_, _, Some(error)) if is_empty => Err(format!("its exit status is lost: {error}")),
            (GroupPhase::Killed(limit), ..) if Instant::now() >= limit => {
                Err(outlives_kill(survivor))
            }
            (GroupPhase::Stopping(since, grace), ..) if since.elapsed() >= grace => {
                self.overran_grace = true;
                self.kill_group();
                return None;
            }
            _ => return None,
        };
        self.phase = GroupPhase::Released;
        Some(outcome)
    }

    /// Notes that the group has no member, so that its id is not used again.
    pub(super) fn note_empty(&mut self) {
        self.is_empty = true;
    }

    fn signal(&self, signal: Signal) {
        if self.is_empty {
            return;
        }
        // It may be gone by now. If it refuses, that shows when it does not go.
        let _ = os::send_to_group(self.id, signal);
    }
}
