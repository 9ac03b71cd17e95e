//! The task that sees a run through, whether or not anyone still awaits it.

use std::hash::{BuildHasher, RandomState};
use std::mem::take;
use std::sync::Arc;

use jiff::Timestamp;
use tracing::Span;
use tracing::subscriber::NoSubscriber;

use super::admission::Surroundings;
use super::builder::Run;
use super::checks::check_for_secrets;
use super::execution::{Execution, plan_rows};
use super::finish::Ending;
use super::refusal::refusal;
use crate::blocking::on_thread;
use crate::guard;
use crate::output::Sinks;
use crate::redact::Secrets;
use crate::report::{EventKind, Header, Nanos, Report, Selection};
use crate::runtime::{Clock, Peers, RunConfig, RunState};
use crate::watchdog::WatchedRun;

/// The report of a run before anything has happened.
pub(super) fn blank_report(run: &Run) -> Report {
    // Small enough for tools that read JSON numbers as floats.
    let seed = run.seed.unwrap_or_else(|| RandomState::new().hash_one(()) >> 32);
    let started = Timestamp::try_from(std::time::SystemTime::now()).unwrap_or_default();
    let (name, selection, plans) =
        (run.name.as_str().into(), Selection::default(), Default::default());
    let rehearsal = run.rules.is_rehearsal();
    Report::new(Header { name, started, seed, selection, plans, rehearsal, distribution: None })
}

/// `span` is the run's, if there is a subscriber where it was awaited. Gives `None` if the runtime
/// is shutting down.
pub(super) async fn supervise(mut run: Run, span: Option<Span>) -> Option<Report> {
    let clock = Clock::start();
    let _watched = WatchedRun::start(clock);
    if !run.rules.without_panic_hook {
        guard::install_hook();
    }
    let secrets = Arc::new(Secrets::default());
    let ((unset, of_variables), (empty, unmasked)) =
        (secrets.add_from_environment(), run.secrets.move_to(&secrets));
    run.refusals.extend(of_variables.into_iter().map(refusal).chain(unmasked));
    #[cfg(feature = "temporal")]
    let distributed = super::distribution::prepare(&mut run, clock, &secrets);
    check_for_secrets(&mut run, &secrets);
    let mut report = blank_report(&run);
    report.warnings = [unset, empty].concat();
    #[cfg_attr(not(feature = "temporal"), allow(unused_mut))]
    let mut peers: Option<Arc<dyn Peers>> = None;
    #[cfg(feature = "temporal")]
    if let Some((temporal, link)) = &distributed {
        report.header.distribution = Some(temporal.distribution());
        peers = Some(link.clone());
    }
    let rows = plan_rows(&mut run, &mut report);
    if guard::catch(|| drop(tokio::time::sleep(std::time::Duration::ZERO))).is_err() {
        let problem = "the tokio runtime has no timer: build it with `enable_time`";
        run.refusals.push(refusal(problem.to_owned()));
    }

    let (mut outputs, mut journal, mut write_errors) = (take(&mut run.outputs), None, Vec::new());
    if !outputs.is_empty() {
        let limits = run.limits.clone();
        let open = move || (outputs.open(&report, &limits), outputs, report);
        ((journal, write_errors), outputs, report) = on_thread(open).await?;
    }
    let state = RunState::new(RunConfig {
        name: report.header.name.clone(),
        seed: report.seed(),
        clock,
        limits: run.limits.clone(),
        rules: run.rules.clone(),
        sinks: Arc::new(Sinks::new(take(&mut run.observers), journal, take(&mut run.sweeping))),
        secrets,
        is_watched: !report.monitors.is_empty() || !report.setups.is_empty(),
        nesting: None,
        peers,
    });
    let started = EventKind::RunStarted { name: state.name().clone(), lanes: report.lanes.len() };
    state.sinks().announce(Nanos(0), started);

    let first_rows =
        [&report.monitors, &report.setups, &report.lanes].map(|rows| state.registry().count(rows));
    let around = Surroundings { run: state.clone(), span, host: None };
    let execution = Execution::new(run, report, around, rows, first_rows);
    #[cfg(feature = "temporal")]
    if let Some((temporal, link)) = distributed {
        let mut membership = crate::distributed::Membership::new(temporal, state.clone(), link);
        let ended = Box::pin(execution.take_part(&mut membership)).await;
        let (mut ending, mut signals) = Ending::new(state.clone(), ended, outputs, write_errors);
        ending.judge(membership.has_any_checked());
        signals.during(&state, ending.conclude(membership)).await;
        return ending.finish(signals).await;
    }
    let (mut ending, signals) =
        Ending::new(state, execution.carry_out().await, outputs, write_errors);
    ending.judge(false);
    ending.finish(signals).await
}

/// The span of a run, if there is a subscriber here.
pub(super) fn span_of(run: &Run) -> Option<Span> {
    // With no subscriber, `tracing` hands events to `log`. Setting even an empty one would end
    // that for the whole process, and each span would be logged as an error.
    let has_subscriber = tracing::dispatcher::get_default(|it| !it.is::<NoSubscriber>());
    has_subscriber.then(|| tracing::error_span!(target: "laneway", "run", name = run.name()))
}
