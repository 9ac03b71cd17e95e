//! The signals that a program can be sent, and how one is asked to stop.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::Signal as Raw;
use serde::{Deserialize, Serialize};

/// How long a program has between its stop signal and SIGKILL, unless it is told otherwise.
const GRACE: Duration = Duration::from_secs(5);

/// A signal for a [`Process`](crate::Process). It displays as its usual name, such as `SIGINT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Signal {
    /// SIGINT, as from Ctrl-C.
    Interrupt,
    /// SIGTERM.
    Terminate,
    /// SIGQUIT.
    Quit,
    /// SIGHUP, at which many servers read their settings again.
    Hangup,
    /// SIGSTOP, which freezes a process.
    Stop,
    /// SIGCONT, which lets a frozen process go on.
    Continue,
    /// SIGUSR1.
    User1,
    /// SIGUSR2.
    User2,
    /// SIGKILL.
    Kill,
}

impl Signal {
    pub(super) fn raw(self) -> Raw {
        self.describe().0
    }

    /// As `kill -s` takes it.
    pub(super) fn name(self) -> &'static str {
        self.describe().1
    }

    fn describe(self) -> (Raw, &'static str) {
        match self {
            Self::Interrupt => (Raw::INT, "INT"),
            Self::Terminate => (Raw::TERM, "TERM"),
            Self::Quit => (Raw::QUIT, "QUIT"),
            Self::Hangup => (Raw::HUP, "HUP"),
            Self::Stop => (Raw::STOP, "STOP"),
            Self::Continue => (Raw::CONT, "CONT"),
            Self::User1 => (Raw::USR1, "USR1"),
            Self::User2 => (Raw::USR2, "USR2"),
            Self::Kill => (Raw::KILL, "KILL"),
        }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SIG{}", self.name())
    }
}

/// The signal that asks a program to stop, and how long it then has until SIGKILL.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StopRule {
    pub(crate) signal: Signal,
    pub(crate) grace: Duration,
}

impl Default for StopRule {
    fn default() -> Self {
        Self { signal: Signal::Terminate, grace: GRACE }
    }
}

impl StopRule {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// That of a program which is not this process's child. It has neither a code nor a signal.
pub(super) fn unknown_status() -> ExitStatus {
    ExitStatus::from_raw(0xff)
}

/// Whether a program has ended by a fault of its own.
pub(crate) fn is_crash(status: ExitStatus) -> bool {
    let crashes = [Raw::SEGV, Raw::ABORT, Raw::BUS, Raw::ILL, Raw::FPE];
    crashes.iter().any(|signal| status.signal() == Some(signal.as_raw()))
}

/// Whether a program may have ended because of a signal that would also cancel a run. Many exit by
/// themselves then, with 0 or as a shell does.
pub(crate) fn may_be_interrupted(status: ExitStatus) -> bool {
    let number = status.signal().or(status.code().map(|code| code - 128));
    status.success()
        || number.is_none()
        || [Raw::INT, Raw::TERM, Raw::HUP].iter().any(|it| number == Some(it.as_raw()))
}
