//! Requests to stop: Ctrl-C, and on Unix also a CI job's SIGTERM and a closed terminal's SIGHUP.

use std::sync::LazyLock;

use tokio::sync::watch;

/// One count for the process, so that a request made between two runs stops the second.
static REQUESTS: LazyLock<watch::Sender<u32>> = LazyLock::new(|| {
    for mut signal in listen().expect("signal handlers can be installed") {
        tokio::spawn(async move {
            while signal.recv().await.is_some() {
                REQUESTS.send_modify(|count| *count += 1);
            }
        });
    }
    watch::Sender::new(0)
});

/// Completes once the process has been asked to stop that many `times`.
///
/// The handlers are in place when this returns, before the future is first polled.
pub fn interrupted(times: u32) -> impl Future<Output = ()> + Send + 'static {
    let mut requests = REQUESTS.subscribe();
    async move {
        // The sender is a static, so the channel never closes.
        let _ = requests.wait_for(|count| *count >= times).await;
    }
}

#[cfg(unix)]
fn listen() -> std::io::Result<Vec<tokio::signal::unix::Signal>> {
    use tokio::signal::unix::{SignalKind, signal};

    Ok(vec![
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    ])
}

#[cfg(windows)]
fn listen() -> std::io::Result<Vec<tokio::signal::windows::CtrlC>> {
    Ok(vec![tokio::signal::windows::ctrl_c()?])
}
