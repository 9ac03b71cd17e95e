//! The user's handle to a process.

use std::fmt;
use std::panic::Location;
use std::process::ExitStatus;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::TryFutureExt;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::group::ProcessGroup;
use super::log::LogEnd;
use super::signal::{Signal, StopRule};
use super::state::GroupExit;
use crate::blocking::at_real_pace;
use crate::error::{StepError, StepResult};
use crate::guard::lock;
use crate::text::Time;

/// A process from [`Cx::process`](crate::Cx::process). Dropping this leaves it running until its
/// lane's cleanups.
///
/// [`stop`](Self::stop), [`kill`](Self::kill) and [`expect_exit`](Self::expect_exit) act when they
/// are called, and their futures only wait. After any of them, its exit fails the lane only if it
/// crashed, or if it showed a fault at a `stop` whose status nothing read.
///
/// It can be a part of a [`saved`](crate::StepBuilder::saved) output. If its [parent has gone](crate::manual::resume#the-rules)
/// by then, one that was restored ends with a status that has neither a code nor a signal.
#[derive(Clone)]
pub struct Process {
    group: ProcessGroup,
    log: LogEnd,
    rule: Arc<Mutex<StopRule>>,
    /// Tells whoever would have to stop it in this process's place.
    on_new_rule: Arc<dyn Fn(StopRule) + Send + Sync>,
    /// Whether `stop` was called, and has given nobody the status.
    is_stop_unread: Arc<AtomicBool>,
}

impl Process {
    pub(crate) fn new(
        group: ProcessGroup,
        log: LogEnd,
        rule: StopRule,
        on_new_rule: impl Fn(StopRule) + Send + Sync + 'static,
    ) -> Self {
        let (rule, on_new_rule) = (Arc::new(Mutex::new(rule)), Arc::new(on_new_rule));
        Self { group, log, rule, on_new_rule, is_stop_unread: Arc::default() }
    }

    pub(crate) fn is_stop_unread(&self) -> bool {
        self.is_stop_unread.load(SeqCst)
    }

    /// Its process id, which is also its group's.
    pub fn id(&self) -> u32 {
        self.group.id()
    }

    /// The last 64 KiB of its standard output and error so far, with secrets masked.
    pub fn recent_output(&self) -> String {
        self.log.recent()
    }

    /// Sets the real time between its stop signal and SIGKILL. The default is 5 s.
    pub fn set_grace(&self, grace: Duration) {
        self.change_rule(|rule| rule.grace = grace);
    }

    /// Sets the signal that asks it to stop: at [`stop`](Self::stop), in its cleanup and in a sweep. The
    /// default is [`Signal::Terminate`].
    ///
    /// ```
    /// # fn step(postgres: laneway::Process) {
    /// // At SIGTERM, PostgreSQL would wait for its clients to leave.
    /// postgres.set_stop_signal(laneway::Signal::Interrupt);
    /// # }
    /// ```
    pub fn set_stop_signal(&self, signal: Signal) {
        self.change_rule(|rule| rule.signal = signal);
    }

    /// Sends the program itself a signal. [`Signal::Stop`] and [`Signal::Continue`] go to all its
    /// processes, so that the whole of it is frozen or goes on.
    ///
    /// If it ends of the signal, its lane fails, unless you have called [`expect_exit`](Self::expect_exit).
    ///
    /// # Errors
    ///
    /// If it has ended, or the system refuses.
    #[track_caller]
    pub fn signal(&self, signal: Signal) -> StepResult {
        let why = match self.group.signal(signal) {
            Ok(true) => return Ok(()),
            Ok(false) => "it has ended".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(StepError::at(
            Location::caller(),
            format!("cannot send {signal} to process {}: {why}", self.id()),
        ))
    }

    fn change_rule(&self, change: impl FnOnce(&mut StopRule)) {
        let mut rule = lock(&self.rule);
        change(&mut rule);
        (self.on_new_rule)(*rule);
    }

    pub(crate) fn rule(&self) -> StopRule {
        *lock(&self.rule)
    }

    /// Sends its group the [stop signal](Self::set_stop_signal), and waits until all its processes are
    /// gone, also those that have left the group.
    ///
    /// # Errors
    ///
    /// If that took SIGKILL, which follows after the [grace](Self::set_grace), or if a process outlasts
    /// even that, as one of another user does.
    #[track_caller]
    pub fn stop(&self) -> impl Future<Output = StepResult<ExitStatus>> + Send + use<> {
        let (rule, id, declared) = (self.rule(), self.id(), Location::caller());
        self.group.stop(rule);
        let (gone, is_unread) = (gone(self.group.clone(), declared), self.is_stop_unread.clone());
        is_unread.store(true, SeqCst);
        async move {
            let exit = gone.await?;
            is_unread.store(false, SeqCst);
            let (grace, signal) = (Time(rule.grace), rule.signal);
            let problem = format!(
                "process {id} had not stopped {grace} after {signal}, so it was killed: see `set_stop_signal` and `set_grace`"
            );
            if exit.overran_grace { Err(StepError::at(declared, problem)) } else { Ok(exit.status) }
        }
    }

    /// Sends all its processes SIGKILL, as a crash would end it, and waits until they are gone.
    ///
    /// # Errors
    ///
    /// If one outlasts that.
    #[track_caller]
    pub fn kill(&self) -> impl Future<Output = StepResult<ExitStatus>> + Send + use<> {
        self.group.kill();
        gone(self.group.clone(), Location::caller()).map_ok(|exit| exit.status)
    }

    /// Lets it exit by itself, with any status but a crash's, and waits until it has.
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
        self.change_rule(|rule| rule.is_exit_expected = true);
        let (group, declared) = (self.group.clone(), Location::caller());
        async move {
            at_real_pace(group.leaderless()).await;
            match group.status() {
                Some(status) => Ok(status),
                None => Ok(gone(group, declared).await?.status),
            }
        }
    }
}

/// The programs that this process has taken over, by their tokens.
static TAKEN_OVER: Mutex<Vec<(String, Process)>> = Mutex::new(Vec::new());

/// While this lives, a stored handle leads to its program.
pub(crate) struct FindableProcess(Process);

impl Process {
    pub(crate) fn make_findable(self) -> FindableProcess {
        lock(&TAKEN_OVER).push((self.group.token().to_owned(), self.clone()));
        FindableProcess(self)
    }
}

impl Drop for FindableProcess {
    fn drop(&mut self) {
        lock(&TAKEN_OVER).retain(|(_, other)| !Arc::ptr_eq(&other.rule, &self.0.rule));
    }
}

impl Serialize for Process {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.id(), self.group.token()).serialize(serializer)
    }
}

/// Unless a lane has taken the program over, the handle is that of one which has ended.
impl<'de> Deserialize<'de> for Process {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (id, token) = <(u32, String)>::deserialize(deserializer)?;
        let found =
            lock(&TAKEN_OVER).iter().rfind(|(its, _)| *its == token).map(|(_, it)| it.clone());
        let ended = || {
            Some(Self::new(
                ProcessGroup::ended(id, token)?,
                LogEnd::default(),
                StopRule::default(),
                drop,
            ))
        };
        found.or_else(ended).ok_or_else(|| D::Error::custom("that is no process id"))
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("id", &self.id()).finish_non_exhaustive()
    }
}

async fn gone(group: ProcessGroup, declared: &'static Location<'static>) -> StepResult<GroupExit> {
    let failed = |why| StepError::at(declared, format!("process {}: {why}", group.id()));
    at_real_pace(group.gone()).await.map_err(failed)
}
