//! Child lanes: a run that a step starts, within the step's own.

use std::mem::take;
use std::panic::Location;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::admission::Surroundings;
use super::builder::Run;
use super::checks::check_for_secrets;
use super::execution::{Ended, Execution, plan_rows};
use super::refusal::refusal;
use super::register;
use super::supervisor::{blank_report, span_of};
use super::verdict::own_failures;
use crate::cx::{
    Awaited, Awaiting, ChildCall, ChildError, ChildRequest, Cx, Host, Mail, RawCx, Work,
};
use crate::error::{StepResult, Wording};
use crate::limits::{Limits, MAX_DEPTH};
use crate::report::{ActivityKind, LaneReport, Nanos, Parent, Report, Status, StopCause, Verdict};
use crate::runtime::RunState;
use crate::text::{Count, Number, names};

impl<T: Send + Sync + 'static> Cx<T> {
    /// Runs the lanes of `children` as child lanes of this one, for targets that only a step can find.
    ///
    /// They are part of this run's report and outputs, each named `<this lane>/<this step>/<its own
    /// name>`. A child can [`get`](Self::get) what this step can, and is lent the keys that it holds.
    /// At the first child's failure, this lane's hooks run beside the child's. However this step
    /// ends, the children clean up before this lane retries, unlocks or cleans up.
    ///
    /// If the step's children were all skipped, so is the step.
    ///
    /// The policy of `children`, such as its concurrency, timeout, waves, monitors and setup, holds
    /// among them. Outputs, shards and the like can only be the outermost run's.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// use laneway::{Plan, ensure};
    ///
    /// let mut scale = Plan::<&str>::builder("pool");
    /// scale.step("scale", async |cx| Ok(ensure!(*cx.target() != "spot", "no capacity")));
    /// let scale = scale.build()?;
    ///
    /// let mut cluster = Plan::<&str>::builder("cluster");
    /// cluster.step("pools", async move |cx| cx.run(scale.run(["system", "spot"])).await);
    ///
    /// let report = cluster.build()?.run(["east"]).await;
    /// let failure = report.failure().unwrap();
    /// assert_eq!(failure.lane().unwrap().name(), "east/pools/spot");
    /// assert_eq!(failure.message(), "no capacity");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If `children` would not have passed as a run of its own, or has an option that cannot take
    /// effect. **The step then fails whatever it returns.** Also if this is not the context of a
    /// step that is still under way.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future cancels the children. The step then fails, unless all had passed.
    #[track_caller]
    pub fn run(&self, children: Run) -> impl Future<Output = StepResult> + Send + use<T> {
        let line = Location::caller();
        let pending = request(self.raw(), children, line);
        async move {
            let error = match pending {
                Some(pending) => pending.reply().await,
                None => None,
            };
            let outside = || {
                let message = "`cx.run` needs the context of a step that is under way".to_owned();
                Some(ChildError { message, first: None, line })
            };
            error.unwrap_or_else(outside).map_or(Ok(()), |error| Err(error.into_step_error()))
        }
    }
}

/// Asks the lane to start the children. It knows of them from now on, even if nobody awaits them.
fn request(cx: &RawCx, mut run: Run, line: &'static Location<'static>) -> Option<PendingChildren> {
    let (lane, attempt) = (cx.lane().clone(), cx.scope().attempt().filter(|_| !cx.is_cancelled())?);
    let parent = Parent { lane: lane.id().clone(), by: cx.actor() };
    let state = lane.run().nest(parent, run.name.as_str().into(), run.seed, run.rules.clone());
    let (warnings, unmasked) = run.secrets.move_to(state.secrets());
    warnings.iter().for_each(|text| state.warn_of(text));
    run.refusals.extend(unmasked);
    run.refusals.extend(check(&run, &state).err().map(refusal));
    let (call, span) = (ChildCall::new(state.clone()), span_of(&run));
    let supervised = call.clone();
    let start = Box::new(move |host| {
        let around =
            Surroundings { run: state, span, host: Some(Arc::new(Host { lane, state: host })) };
        Work::new(async move { Ok(supervise(run, around, &supervised, line).await) })
    });
    let (reply, replied) = oneshot::channel();
    cx.lane().note_run_called();
    cx.lane().post(Mail::RunChildren(ChildRequest { attempt, call: call.clone(), start, reply }));
    Some(PendingChildren { cx: cx.clone(), call: Some(call), replied })
}

fn check(run: &Run, state: &RunState) -> Result<(), String> {
    #[cfg(feature = "progress")]
    let shows_progress = run.shows_progress;
    #[cfg(not(feature = "progress"))]
    let shows_progress = false;
    let options = [
        (shows_progress, "progress"),
        #[cfg(feature = "temporal")]
        (run.temporal.is_some(), "distribute"),
        (!run.observers.is_empty(), "observe"),
        (run.limits != Limits::new(), "limits"),
        (run.rules.keep_on_failure, "keep_on_failure"),
        (run.rules.freeze_on_failure, "freeze_on_failure"),
        (run.rules.max_snapshots.is_some(), "max_snapshots"),
        (run.rules.without_panic_hook, "without_panic_hook"),
        (run.rules.is_rehearsal(), "rehearse"),
        (run.strictness.warnings, "fail_on_warnings"),
        (run.signals.has(StopCause::Aborted), "abort_on"),
    ];
    let other = || options.into_iter().find_map(|(is_set, option)| is_set.then_some(option));
    match run.outputs.first_option().or(run.selector.picking_option()).or_else(other) {
        Some(option) => Err(format!(
            "{option} cannot take effect among child lanes: set it on the outermost run"
        )),
        None if state.depth() > MAX_DEPTH => {
            Err(format!("child lanes are over the limit of {MAX_DEPTH} generations"))
        }
        None => Ok(()),
    }
}

/// Cancels the children if it is dropped before they have ended.
struct PendingChildren {
    cx: RawCx,
    call: Option<Arc<ChildCall>>,
    replied: oneshot::Receiver<Option<ChildError>>,
}

impl PendingChildren {
    /// `None` if the lane would not start them.
    async fn reply(mut self) -> Option<Option<ChildError>> {
        let call = self.call.as_ref()?;
        call.begun().open();
        let awaited = Arc::new(AwaitedChildren(format!(
            "{} '{}'",
            ActivityKind::AWAITING_CHILDREN,
            call.run().name()
        )));
        let awaiting = Awaiting::begin(&self.cx, ActivityKind::Wait, awaited.clone(), &awaited.0);
        let reply = (&mut self.replied).await.ok();
        awaiting.end(if matches!(reply, Some(None)) { Status::Passed } else { Status::Failed });
        self.call = None;
        reply
    }
}

impl Drop for PendingChildren {
    fn drop(&mut self) {
        if let Some(call) = self.call.take() {
            self.cx.lane().post(Mail::StopChildren(call));
        }
    }
}

struct AwaitedChildren(String);

impl Awaited for AwaitedChildren {
    fn describe(&self, _: Nanos) -> Wording {
        self.0.clone().into()
    }
}

/// Sees the children through, and says why they did not pass, if so.
async fn supervise(
    mut run: Run,
    around: Surroundings,
    call: &ChildCall,
    line: &'static Location<'static>,
) -> Option<ChildError> {
    call.begun().opened().await;
    let state = call.run();
    state.start();
    check_for_secrets(&mut run, state.secrets());
    let mut report = blank_report(&run);
    let rows = plan_rows(&mut run, &mut report);
    let first_rows = [&mut report.monitors, &mut report.setups, &mut report.lanes].map(|rows| {
        let added = run.refusals.is_empty().then(|| register::add(state, rows));
        let first_row =
            added.and_then(|added| added.map_err(|why| run.refusals.push(refusal(why))).ok());
        first_row.unwrap_or_else(|| {
            rows.clear();
            0
        })
    });
    let Ended { run, mut report, first_rows } =
        Execution::new(run, report, around, rows, first_rows).carry_out().await;

    let panics = run.signals.close(state.now()).into_iter().map(|(_, panic)| panic);
    let own = own_failures(state, &report, run.strictness);
    for error in run.refusals.into_iter().chain(run.failures).chain(panics).chain(own) {
        report.fail(error, state.now(), state.limits().message_bytes, state.secrets());
    }
    if !report.lanes.is_empty()
        || report.setups.iter().any(|setup| setup.attempts > 0 && setup.skip_reason().is_some())
    {
        let _ = call.has_passed_lane().set(report.lanes.iter().any(LaneReport::has_passed));
    }
    let error = (report.verdict_of_contents() != Verdict::Passed || state.skip_reason().is_some())
        .then(|| explain(&report, state, line));
    let lists = [&mut report.monitors, &mut report.setups, &mut report.lanes].map(take);
    lists
        .into_iter()
        .zip(first_rows)
        .for_each(|(rows, first)| state.registry().keep_children(first, rows));
    error
}

/// Why a run of child lanes did not pass, in one line.
fn explain(report: &Report, state: &RunState, line: &'static Location<'static>) -> ChildError {
    let prefix = state.parent().map_or(0, |parent| parent.prefix().len());
    let failed = || report.rows().filter(|row| row.status == Status::Failed);
    let all = Count(report.rows().count(), "child lane");
    let mut parts = Vec::new();
    let own_names: Vec<_> = failed().map(|row| &row.id.name()[prefix..]).collect();
    if !own_names.is_empty() {
        parts.push(format!("{} of {all} failed: {}", Number(own_names.len()), names(&own_names)));
    }
    parts.extend(report.failures.iter().map(|failure| failure.message().to_owned()));
    if let Some(reason) = state.skip_reason().filter(|_| parts.is_empty()) {
        parts.push(format!("the child lanes were skipped with their parent: {reason}"));
    } else if parts.is_empty() {
        let count = Number(report.rows().filter(|row| !row.status.is_success()).count());
        let why = match state.control().stop_cause() {
            Some(StopCause::Dropped) => "the step did not await `cx.run` to its end".to_owned(),
            cause => cause.unwrap_or(StopCause::Unknown).to_string(),
        };
        parts.push(format!("{count} of {all} did not finish, because {why}"));
    }
    let first = failed().filter_map(LaneReport::failure).min_by_key(|failure| failure.order());
    ChildError { message: parts.join("; "), first: first.cloned(), line }
}
