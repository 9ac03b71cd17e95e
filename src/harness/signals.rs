//! How far the process has been told to stop: by SIGINT, SIGTERM and SIGHUP, or by another process.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{io, process, thread};

use tokio::runtime::Builder;
use tokio::sync::watch;

/// Signals this close are one request: `timeout`, for one, signals its child and then the group.
const ECHO: Duration = Duration::from_millis(100);
/// What a shell reports for a process that an interrupt ended.
pub(super) const INTERRUPTED: i32 = 130;
/// How long runs have to end after the second signal. GitHub's runner kills 2.5 s after it.
pub(super) const ABORT_GRACE: Duration = Duration::from_secs(1);

/// The count of signals from which runs are cancelled, are aborted, and the process exits.
pub(super) const CANCEL: u8 = 1;
pub(super) const ABORT: u8 = 2;
pub(super) const EXIT: u8 = 3;

/// The process's own count of signals, or one that it was told of if that is higher. They do not add
/// up, since a Ctrl-C reaches a watcher and its workers alike.
#[derive(Clone, Default)]
pub(super) struct SignalCount(Arc<watch::Sender<u8>>);

impl SignalCount {
    /// Listens on a thread of its own, which a test that blocks its runtime cannot hold up. `respond`
    /// is called there with each new count, and must not block. After the third, the process exits.
    pub(super) fn listen(
        &self,
        hears_hangup: bool,
        respond: impl Fn(u8) + Send + 'static,
    ) -> io::Result<()> {
        let runtime = Builder::new_current_thread().enable_io().build()?;
        let (mut next, this) = (runtime.block_on(async { source(hears_hangup) })?, self.clone());
        let listen = async move {
            let (mut count, mut latest) = (0, None::<Instant>);
            while poll_fn(&mut next).await.is_some() {
                if latest.is_none_or(|at| at.elapsed() > ECHO) {
                    (count, latest) = (count + 1, Some(Instant::now()));
                    this.raise_to(count);
                    respond(count);
                    if count == EXIT {
                        process::exit(INTERRUPTED);
                    }
                }
            }
        };
        spawn("laneway-signals", move || runtime.block_on(listen))
    }

    pub(super) fn get(&self) -> u8 {
        *self.0.borrow()
    }

    /// Says whether the count was lower.
    pub(super) fn raise_to(&self, count: u8) -> bool {
        self.0.send_if_modified(|seen| std::mem::replace(seen, count.max(*seen)) < count)
    }

    /// Completes when the count is that high, or at once if it is already.
    pub(super) fn reached(&self, count: u8) -> impl Future<Output = ()> + Send + use<> {
        let this = self.clone();
        async move { drop(this.0.subscribe().wait_for(|&seen| seen >= count).await) }
    }

    /// Calls `then` on a thread of its own when the count is that high.
    pub(super) fn on(&self, count: u8, then: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let (reached, waiter) = (self.reached(count), Builder::new_current_thread().build()?);
        spawn("laneway-stop", move || {
            waiter.block_on(reached);
            then();
        })
    }
}

pub(super) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.to_owned()).spawn(work).map(drop)
}

/// False under `nohup`, which listening for SIGHUP would undo. Asking the system takes `unsafe`, but a
/// child inherits what is ignored.
pub(super) fn hears_hangup() -> bool {
    let child = || process::Command::new("/bin/sh").args(["-c", "kill -s HUP $$"]).output();
    cfg!(unix) && !child().is_ok_and(|child| child.status.success())
}

/// Calls `then` on a thread of its own when the process that started this one has ended.
#[cfg(unix)]
pub(super) fn on_parent_death(then: impl FnOnce() + Send + 'static) -> io::Result<()> {
    use std::os::unix::process::parent_id;

    let parent = parent_id();
    spawn("laneway-parent", move || {
        while parent_id() == parent {
            thread::sleep(ECHO);
        }
        then();
    })
}

/// Has a write past `ulimit -f` fail, where it would end this process. A child does not inherit that.
#[cfg(unix)]
pub(super) fn outlive_file_size_limit() -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    let kind = SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw());
    // tokio's handler stays for as long as the process does.
    Builder::new_current_thread().enable_io().build()?.block_on(async { signal(kind).map(drop) })
}

#[cfg(unix)]
fn source(
    hears_hangup: bool,
) -> io::Result<impl FnMut(&mut Context<'_>) -> Poll<Option<()>> + use<>> {
    use tokio::signal::unix::{SignalKind, signal};

    let hangup = hears_hangup.then(SignalKind::hangup);
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
    let mut signals = kinds.map(signal).collect::<io::Result<Vec<_>>>()?;
    Ok(move |task: &mut Context<'_>| {
        let mut polls = signals.iter_mut().map(|signal| signal.poll_recv(task));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    })
}

#[cfg(windows)]
fn source(_hears_hangup: bool) -> io::Result<impl FnMut(&mut Context<'_>) -> Poll<Option<()>>> {
    use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown};

    // After either of the last two, the system ends the process within some seconds.
    let mut all = (ctrl_c()?, ctrl_break()?, ctrl_close()?, ctrl_shutdown()?);
    Ok(move |task: &mut Context<'_>| {
        let mut polls = (0..4).map(|which| match which {
            0 => all.0.poll_recv(task),
            1 => all.1.poll_recv(task),
            2 => all.2.poll_recv(task),
            _ => all.3.poll_recv(task),
        });
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    })
}
