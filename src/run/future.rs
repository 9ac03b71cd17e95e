use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tracing::instrument::WithSubscriber;

use super::builder::Run;
use super::refusal::refusal;
use super::supervisor::{blank_report, span_of, supervise};
use crate::redact::Secrets;
use crate::report::{Nanos, Report, StopCause};

/// The future of a [`Run`], which starts when it is first polled.
///
/// When it completes, nothing that the run started is alive. Within a step, give the run to
/// [`Cx::run`](crate::Cx::run) instead, or the outer run knows nothing of its lanes.
///
/// # Cancel safety
///
/// Dropping it cancels the run. The lanes' cleanups and the run's outputs still finish in the
/// background for as long as the runtime lives; cleanups that are lost to its shutdown are named
/// on stderr. To get the report too, use [`Run::cancel_on`].
#[must_use = "a run does nothing until it is awaited"]
pub struct RunFuture {
    run: Option<Box<Run>>,
    started: Option<Supervised>,
}

struct Supervised {
    supervisor: JoinHandle<Option<Report>>,
    /// What to report if the supervisor is lost.
    blank: Box<Report>,
    /// Its drop tells the supervisor to cancel.
    _awaited: oneshot::Sender<()>,
}

impl IntoFuture for Run {
    type Output = Report;
    type IntoFuture = RunFuture;

    fn into_future(self) -> RunFuture {
        RunFuture { run: Some(Box::new(self)), started: None }
    }
}

impl Future for RunFuture {
    type Output = Report;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Report> {
        if let Some(mut run) = self.run.take() {
            let blank = Box::new(blank_report(&run));
            let Ok(runtime) = Handle::try_current() else {
                return Poll::Ready(failed(
                    *blank,
                    "a run must be awaited inside a tokio runtime".to_owned(),
                ));
            };
            let (_awaited, dropped) = oneshot::channel();
            run.signals.add(StopCause::Dropped, dropped);
            #[cfg(feature = "harness")]
            super::strays::adopt(&mut run);
            let supervisor = match span_of(&run) {
                None => runtime.spawn(supervise(*run, None)),
                span => runtime.spawn(supervise(*run, span).with_current_subscriber()),
            };
            self.started = Some(Supervised { supervisor, blank, _awaited });
        }
        let started = self.started.as_mut().expect("a run's future was polled after it completed");
        let outcome = ready!(Pin::new(&mut started.supervisor).poll(task));
        let blank = Report::clone(&started.blank);
        self.started = None;
        Poll::Ready(match outcome {
            Ok(Some(report)) => report,
            Err(error) if error.is_panic() => failed(blank, format!("the run broke down: {error}")),
            _ => failed(blank, "the runtime shut down before the run ended".to_owned()),
        })
    }
}

fn failed(mut report: Report, why: String) -> Report {
    report.fail(refusal(why), Nanos(0), usize::MAX, &Secrets::default());
    report
}

impl fmt::Debug for RunFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunFuture").field("started", &self.run.is_none()).finish_non_exhaustive()
    }
}
