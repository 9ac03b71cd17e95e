//! Waiting for a plain thread, without tokio's blocking pool, which users' code can fill.

use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError, Weak, mpsc};
use std::thread;
use std::time::Duration;

use futures::future::select;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::oneshot;
use tokio::time::Instant;

/// While this lives, a paused clock does not run on, and dropping the runtime waits.
///
/// tokio does both for a blocking task, even one that is still queued. Nothing awaits this one, so
/// a full pool holds nobody up.
#[derive(Debug)]
pub(crate) struct RuntimeHold {
    _release: mpsc::Sender<()>,
}

impl RuntimeHold {
    pub(crate) fn new() -> Self {
        let (release, released) = mpsc::channel();
        tokio::task::spawn_blocking(move || released.recv());
        Self { _release: release }
    }
}

/// One [`RuntimeHold`] for all who wait for the same thread.
#[derive(Debug, Default)]
pub(crate) struct SharedHold(Mutex<Weak<RuntimeHold>>);

impl SharedHold {
    /// Keeps a paused clock from running on while this lives.
    pub(crate) fn take(&self) -> Option<Arc<RuntimeHold>> {
        // No other kind of runtime can be paused.
        (Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread).then(|| {
            let mut shared = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let hold = shared.upgrade().unwrap_or_else(|| Arc::new(RuntimeHold::new()));
            *shared = Arc::downgrade(&hold);
            hold
        })
    }
}

/// Does blocking work on a thread of its own, in the runtime's context. `None` if it panicked.
pub(crate) async fn on_thread<W, O>(work: W) -> Option<O>
where
    W: FnOnce() -> O + Send + 'static,
    O: Send + 'static,
{
    let hold = Arc::new(RuntimeHold::new());
    let (runtime, held) = (Handle::current(), hold.clone());
    let ((give, take), (answer, answered)) = (mpsc::channel::<W>(), oneshot::channel());
    // The work is sent afterwards, so that it comes back if the system has no thread to spare.
    let _ = thread::Builder::new().name("laneway-files".to_owned()).spawn(move || {
        let (_held, _context) = (held, runtime.enter());
        take.recv().map(|work| drop(answer.send(work())))
    });
    match give.send(work) {
        Ok(()) => answered.await.ok(),
        Err(mpsc::SendError(work)) => Some(work()),
    }
}

/// Whether tokio's clock is paused. tokio does not say, but it then stands while the system's moves.
pub(crate) fn is_clock_paused() -> bool {
    /// How often the system's clock is read, at most, before it has moved.
    const SPINS: u32 = 1_000_000;
    let (start, real) = (Instant::now(), std::time::Instant::now());
    (0..SPINS).any(|_| !real.elapsed().is_zero()) && Instant::now() == start
}

/// Awaits work outside the runtime that may never end, such as a process or a copy.
///
/// Meanwhile a paused clock moves by a second for each real second. If it jumped, any timeout would
/// pass at once, and if it stood still, none ever would.
pub(crate) async fn at_real_pace<O>(work: impl Future<Output = O>) -> O {
    const TICK: Duration = Duration::from_secs(1);
    if !is_clock_paused() {
        return work.await;
    }
    let pace = async {
        loop {
            let (_release, released) = mpsc::channel::<()>();
            let _ = tokio::task::spawn_blocking(move || released.recv_timeout(TICK)).await;
            tokio::time::sleep(TICK).await;
        }
    };
    select(pin!(work), pin!(pace)).await.factor_first().0
}

/// Sleeps for that much real time, even on a paused clock.
pub(crate) async fn real_sleep(time: Duration) {
    if !is_clock_paused() {
        return tokio::time::sleep(time).await;
    }
    let (wake, woken) = oneshot::channel();
    let _ = thread::Builder::new().name("laneway-sleep".to_owned()).spawn(move || {
        thread::sleep(time);
        wake.send(())
    });
    let _ = at_real_pace(woken).await;
}
