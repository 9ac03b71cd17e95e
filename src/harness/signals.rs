//! Counting the process's SIGINTs, SIGTERMs and SIGHUPs, for every test to see.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{io, process, thread};

use tokio::runtime::Builder;
use tokio::sync::watch;

use super::stderr::say_within;

/// Signals this close are one request: `timeout`, for one, signals its child and then the group.
const ECHO: Duration = Duration::from_millis(100);
/// What a shell reports for a process that an interrupt ended.
pub(super) const INTERRUPTED: i32 = 130;
/// How long runs have to end after the second signal. GitHub's runner kills 2.5 s after it.
const ABORT_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct SignalCount(watch::Receiver<u8>);

impl SignalCount {
    /// Listens on a thread of its own, which a test that blocks its runtime cannot hold up.
    ///
    /// `stuck` is called on another if the process is still there soon after the second signal.
    pub(super) fn listen(stuck: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_io().build()?;
        let mut next = runtime.block_on(async { source() })?;
        let (sender, receiver) = watch::channel(0);
        let count = async move {
            let mut latest: Option<Instant> = None;
            while poll_fn(&mut next).await.is_some() {
                if latest.is_none_or(|at| at.elapsed() > ECHO) {
                    latest = Some(Instant::now());
                    sender.send_modify(|count| *count += 1);
                    let count = *sender.borrow();
                    respond(count);
                }
            }
        };
        thread::Builder::new().name("laneway-signals".to_owned()).spawn(move || {
            runtime.block_on(count);
        })?;
        let signals = Self(receiver);
        let (second, waiter) = (signals.clone().second(), Builder::new_current_thread().build()?);
        thread::Builder::new().name("laneway-exit".to_owned()).spawn(move || {
            waiter.block_on(second);
            thread::sleep(ABORT_GRACE);
            stuck();
        })?;
        Ok(signals)
    }

    /// Completes at the first signal, or at once if it has come.
    pub(super) async fn first(self) {
        self.reached(1).await;
    }

    pub(super) async fn second(self) {
        self.reached(2).await;
    }

    async fn reached(mut self, count: u8) {
        // The sender lives as long as the process.
        let _ = self.0.wait_for(|&seen| seen >= count).await;
    }
}

fn respond(count: u8) {
    let text = match count {
        // Cargo dies at a Ctrl-C and leaves its child behind, where only an id can reach it.
        1 => format!(
            "Interrupted: taking snapshots and cleaning up. To give that up, signal process {} again.",
            process::id()
        ),
        2 => "Interrupted again: writing reports without cleaning up. A third signal exits.".into(),
        _ => process::exit(INTERRUPTED),
    };
    // Standard error may be a full pipe, which must not keep the next signal from counting.
    say_within(text, Duration::ZERO);
}

#[cfg(unix)]
fn source() -> io::Result<impl FnMut(&mut Context<'_>) -> Poll<Option<()>>> {
    use tokio::signal::unix::{SignalKind, signal};

    let hangup = (!is_hangup_ignored()).then(SignalKind::hangup);
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
    let mut signals = kinds.map(signal).collect::<io::Result<Vec<_>>>()?;
    Ok(move |task: &mut Context<'_>| {
        let mut polls = signals.iter_mut().map(|signal| signal.poll_recv(task));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    })
}

/// It is under `nohup`, which listening for it would undo. Asking the system takes `unsafe`, but a
/// child inherits what is ignored.
#[cfg(unix)]
fn is_hangup_ignored() -> bool {
    let child = process::Command::new("/bin/sh").args(["-c", "kill -s HUP $$"]).output();
    child.is_ok_and(|child| child.status.success())
}

#[cfg(windows)]
fn source() -> io::Result<impl FnMut(&mut Context<'_>) -> Poll<Option<()>>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(move |task: &mut Context<'_>| interrupt.poll_recv(task))
}
