//! The signals that a program can be sent, and how one is asked to stop.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How long a program has between its stop signal and SIGKILL, unless it is told otherwise.
const GRACE: Duration = Duration::from_secs(5);

/// A signal for a [`Process`](crate::Process). It displays as its usual name, such as `SIGINT`.
///
/// Windows has none of these but [`Kill`](Self::Kill).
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
    /// As `kill -s` takes it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Interrupt => "INT",
            Self::Terminate => "TERM",
            Self::Quit => "QUIT",
            Self::Hangup => "HUP",
            Self::Stop => "STOP",
            Self::Continue => "CONT",
            Self::User1 => "USR1",
            Self::User2 => "USR2",
            Self::Kill => "KILL",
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
    /// Whether it has been allowed to exit by itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_exit_expected: bool,
}

impl Default for StopRule {
    fn default() -> Self {
        Self { signal: Signal::Terminate, grace: GRACE, is_exit_expected: false }
    }
}

impl StopRule {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}
