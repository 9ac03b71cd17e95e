//! Waiting for a process on a clock that may be paused.

use std::pin::pin;
use std::sync::mpsc;
use std::time::Duration;

use futures::future::select;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::Instant;

/// Awaits work outside the runtime that may never end, such as a process.
///
/// Meanwhile a paused clock moves by a second for each real second. If it jumped, any timeout would
/// pass at once, and if it stood still, none ever would.
pub(crate) async fn at_real_pace<O>(work: impl Future<Output = O>) -> O {
    const TICK: Duration = Duration::from_secs(1);
    // tokio does not say whether its clock is paused. If a coarse clock seems so, no harm is done.
    let seems_paused = Handle::try_current()
        .is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::CurrentThread)
        && Instant::now().elapsed().is_zero();
    if !seems_paused {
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
