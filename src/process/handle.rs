//! The user's handle to a process.

use std::fmt;
use std::panic::Location;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::group::ProcessGroup;
use super::log::LogEnd;
use super::state::GRACE;
use crate::blocking::at_real_pace;
use crate::error::{StepError, StepResult};
use crate::guard::lock;

/// A process from [`Cx::process`](crate::Cx::process). Dropping this leaves it running until its
/// lane's cleanups.
///
/// [`stop`](Self::stop), [`kill`](Self::kill) and [`expect_exit`](Self::expect_exit) act when they
/// are called, and their futures only wait. After any of them, its exit does not fail the lane.
#[derive(Clone)]
pub struct Process {
    group: ProcessGroup,
    log: LogEnd,
    grace: Arc<Mutex<Duration>>,
}

impl Process {
    pub(crate) fn new(group: ProcessGroup, log: LogEnd) -> Self {
        Self { group, log, grace: Arc::new(Mutex::new(GRACE)) }
    }

    /// Its process id, which is also its group's.
    pub fn id(&self) -> u32 {
        self.group.id()
    }

    /// The last 64 KiB of its standard output and error so far, with secrets masked.
    pub fn recent_output(&self) -> String {
        String::from_utf8_lossy(&self.log.latest(usize::MAX)).into_owned()
    }

    /// Sets the real time between SIGTERM and SIGKILL, for [`stop`](Self::stop) and for its cleanup.
    /// The default is 5 s.
    pub fn set_grace(&self, grace: Duration) {
        *lock(&self.grace) = grace;
    }

    pub(crate) fn grace(&self) -> Duration {
        *lock(&self.grace)
    }

    /// Sends its group SIGTERM, and SIGKILL after the grace, and waits until all of it is gone.
    ///
    /// # Errors
    ///
    /// If something of the group outlasts SIGKILL, as a process of another user does.
    #[track_caller]
    pub fn stop(&self) -> impl Future<Output = StepResult<ExitStatus>> + Send + use<> {
        self.group.stop(self.grace());
        gone(self.group.clone(), Location::caller())
    }

    /// Sends its group SIGKILL, as a crash would end it, and waits until all of it is gone.
    ///
    /// # Errors
    ///
    /// As for [`stop`](Self::stop).
    #[track_caller]
    pub fn kill(&self) -> impl Future<Output = StepResult<ExitStatus>> + Send + use<> {
        self.group.kill();
        gone(self.group.clone(), Location::caller())
    }

    /// Lets it exit by itself, with any status, and waits until it has.
    ///
    /// ```
    /// # async fn ask_to_shut_down() -> laneway::StepResult { Ok(()) }
    /// # async fn step(server: laneway::Process) -> laneway::StepResult {
    /// let exit = server.expect_exit();
    /// ask_to_shut_down().await?;
    /// laneway::ensure!(exit.await?.success());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If its lane has left it running, or something else has reaped it.
    #[track_caller]
    pub fn expect_exit(&self) -> impl Future<Output = StepResult<ExitStatus>> + Send + use<> {
        self.group.allow_exit();
        let (group, declared) = (self.group.clone(), Location::caller());
        async move {
            at_real_pace(group.leaderless()).await;
            match group.status() {
                Some(status) => Ok(status),
                None => gone(group, declared).await,
            }
        }
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("id", &self.id()).finish_non_exhaustive()
    }
}

async fn gone(group: ProcessGroup, declared: &'static Location<'static>) -> StepResult<ExitStatus> {
    let failed = |why| StepError::at(declared, format!("process {}: {why}", group.id()));
    Ok(at_real_pace(group.gone()).await.map_err(failed)?.status)
}
