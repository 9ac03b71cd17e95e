//! The outermost run's future, and the task that sees the run through whether or not anyone still
//! awaits it.

use std::fmt;
use std::mem::take;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tracing::Span;
use tracing::instrument::WithSubscriber;

use super::Run;
use super::admission::Surroundings;
use super::execute::Execution;
use super::finish::Ending;
use super::prepare::{blank_report, plan_rows, row_lists, span_of};
use super::resume;
use super::secrets::check_names;
use super::select::Picker;
use super::shared_setup::SharedSetup;
use crate::blocking::on_thread;
use crate::error::StepError;
use crate::guard;
use crate::redact::Secrets;
use crate::report::{ChildFailures, EventKind, Nanos, Report, StopCause};
use crate::runtime::Sinks;
use crate::runtime::{Clock, Pauses, Peers, RunConfig, RunState};
use crate::watchdog::WatchedRun;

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
            let blank = Box::new(blank_report(&run.spec, run.rules().is_rehearsal()));
            let Ok(runtime) = Handle::try_current() else {
                return Poll::Ready(failed(
                    *blank,
                    "a run must be awaited inside a tokio runtime".to_owned(),
                ));
            };
            let (_awaited, dropped) = oneshot::channel();
            run.spec.options.signals.add(StopCause::Dropped, dropped);
            #[cfg(feature = "harness")]
            super::signals::strays::adopt(&mut run.spec.options.signals);
            let supervisor = match span_of(&run.spec) {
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
    report.fail(StepError::without_line(why), Nanos(0), usize::MAX, &Secrets::default());
    report
}

impl fmt::Debug for RunFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunFuture").field("started", &self.run.is_none()).finish_non_exhaustive()
    }
}

/// `span` is the run's, if there is a subscriber where it was awaited. Gives `None` if the runtime
/// is shutting down.
async fn supervise(run: Run, span: Option<Span>) -> Option<Report> {
    let clock = Clock::start();
    let _watched = WatchedRun::start(clock);
    let (rules, terms) = (run.rules(), run.rerun_terms());
    let Run { spec: mut run, mut root } = run;
    if !rules.without_panic_hook {
        guard::install_hook();
    }
    run.options.signals.prepend(take(&mut root.abort_signals));

    let secrets = Arc::new(Secrets::default());
    let (unset, problems) = secrets.add_from_environment();
    problems.into_iter().for_each(|problem| run.refuse(problem));
    let (empty, unmasked) = run.options.secrets.move_to(&secrets);
    run.refusals.extend(unmasked);
    run.require(super::durations::read_folder(&mut root).await);
    run.shared_setup = SharedSetup::of(&run, &mut root);
    let saved = resume::open(&mut run, &mut root, &secrets).await;
    #[cfg(feature = "temporal")]
    let distributed = super::distributed::prepare(&mut run, &mut root, clock, &secrets);
    check_names(&mut run, &mut root.selector, &secrets);

    let mut report = blank_report(&run, rules.is_rehearsal());
    report.warnings = [unset, empty].concat();
    #[cfg_attr(not(feature = "temporal"), allow(unused_mut))]
    let mut peers: Option<Arc<dyn Peers>> = None;
    #[cfg(feature = "temporal")]
    if let Some((temporal, link)) = &distributed {
        report.header.distribution = Some(temporal.distribution());
        peers = Some(link.clone());
    }
    run.require(root.outputs.check());
    let of_rerun = root.selector.earlier.as_ref().map(|it| it.child_failures(&run, terms));
    let of_resume = saved.as_ref().map(|state| state.read(|it| it.child_failures.clone()));
    let mut picker = Picker::new(root.selector, terms);
    let rows = plan_rows(&mut run, &mut picker, &mut report);
    if guard::catch(|| drop(tokio::time::sleep(Duration::ZERO))).is_err() {
        run.refuse("the tokio runtime has no timer: build it with `enable_time`".to_owned());
    }

    root.outputs.origin.is_kept = rules.keep_on_failure;
    let (mut outputs, mut journal, mut write_errors) = (root.outputs, None, Vec::new());
    if !outputs.is_empty() {
        let limits = root.limits.clone();
        let open = move || (outputs.open(&report, &limits), outputs, report);
        ((journal, write_errors), outputs, report) = on_thread(open).await?;
    }
    let state = RunState::new(RunConfig {
        name: report.header.name.clone(),
        seed: report.seed(),
        clock,
        limits: root.limits,
        rules,
        sinks: Arc::new(Sinks::new(root.observers, journal, root.sweeping)),
        secrets,
        is_watched: !report.monitors.is_empty() || !report.setups.is_empty(),
        nesting: None,
        saved,
        child_failures: ChildFailures::new(of_rerun.or(of_resume).unwrap_or_default()).into(),
        pauses: root.ask.map(Pauses::new),
        peers,
    });
    let started = EventKind::RunStarted { name: state.name().clone(), lanes: report.lanes.len() };
    state.sinks().announce(Nanos(0), started);

    let first_rows = row_lists(&mut report).map(|rows| state.registry().count(rows));
    let around = Surroundings { run: state.clone(), span, host: None, saved: run.saved_group() };
    let execution = Execution::new(run, picker, report, around, rows, first_rows);
    let first_secrets = state.secrets().count();
    let end = async |ended| {
        #[cfg(feature = "process")]
        for problem in state.programs().finish(state.control().signals().aborted()).await {
            state.fail(StepError::without_line(problem));
        }
        Ending::new(
            state.clone(),
            ended,
            outputs,
            write_errors,
            root.fail_on_warnings,
            first_secrets,
        )
    };
    #[cfg(feature = "temporal")]
    if let Some((temporal, link)) = distributed {
        let mut membership = crate::distributed::Membership::new(temporal, state.clone(), link);
        let ended = Box::pin(execution.carry_out_with_peers(&mut membership)).await;
        let (mut ending, mut signals) = end(ended).await;
        ending.judge(membership.has_any_checked());
        signals.during(&state, ending.conclude(membership)).await;
        return ending.finish(signals).await;
    }
    let (mut ending, signals) = end(execution.carry_out().await).await;
    ending.judge(false);
    ending.finish(signals).await
}
