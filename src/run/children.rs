//! Child lanes: a run that a step starts, within the step's own.

use std::mem::take;
use std::panic::Location;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::admission::Surroundings;
use super::durations::LaneOrder;
use super::execute::{Ended, Execution};
use super::outputs::Outputs;
use super::prepare::{add_rows, blank_report, plan_rows, row_lists, span_of};
use super::restore::Restoration;
use super::resume::ResumeSettings;
use super::select::{Picker, Selector, Split};
use super::{RootOptions, Run, RunSpec, policy, secrets};
use crate::cx::{
    Awaited, Awaiting, ChildCall, ChildError, ChildRequest, Cx, Host, Mail, RawCx, Work,
};
use crate::error::{StepResult, Wording};
use crate::guard;
use crate::limits::{Limits, MAX_DEPTH};
use crate::report::{
    ActivityKind, LaneReport, Nanos, Parent, Report, Status, StopCause, Verdict, has_tested,
};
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
    /// # The exact rules
    ///
    /// - A name that is taken gets ` #2` and so on. The setup and monitors of `children` are child
    ///   lanes too.
    /// - The step's failure is secondary to its child's, and has that error as its source.
    /// - Children are cancelled after the parent's snapshot. At a parent's timeout, each running
    ///   descendant takes one too. Those that its known failure cuts short are skipped.
    /// - Children take none of the outer run's concurrency. Their top-level ancestor counts once
    ///   toward its `max_failures`, from the child's failure.
    /// - While an ancestor has attempts left, the outer run treats a child's failure as retried,
    ///   even if `only_if` later declines. The child then cleans up despite `keep_on_failure`.
    /// - A retried attempt's children are in `Report::superseded`. A descendant's failed cleanup
    ///   forbids the retry, but its fatal error does not.
    /// - A retry may have other children than those that failed, unless a setup skips lanes of the
    ///   same plan. Then each that failed must pass, since it could be among the skipped.
    /// - After a monitor or the setup of `children` has failed, a child that had passed may not skip.
    /// - If an ancestor holds any key, a child can have only those that the nearest such ancestor
    ///   holds at least as strongly. Any other is refused at once. Meanwhile the step and the
    ///   parent's hooks can take no key, and dropping a guard releases none.
    /// - A freeze counts toward neither the inner run's timeout nor its step's.
    /// - Barriers and a step's `concurrency` hold among the children of one call. Shards, filters
    ///   and reruns pick only top-level lanes.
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
                Some(ChildError { message, first: None, has_failed: false, line })
            };
            error.unwrap_or_else(outside).map_or(Ok(()), |error| Err(error.into_step_error()))
        }
    }
}

/// Asks the lane to start the children. It knows of them from now on, even if nobody awaits them.
fn request(cx: &RawCx, run: Run, line: &'static Location<'static>) -> Option<PendingChildren> {
    let (lane, attempt) = (cx.lane().clone(), cx.scope().attempt().filter(|_| !cx.is_cancelled())?);
    let Run { spec: mut run, root } = run;
    let listing = run.setup.is_yet_to_list().then_some(&*run.name);
    let parent = lane.run().number_run(Parent::new(lane.id().clone(), cx.actor()), listing);
    let state =
        lane.run().nest(parent, run.name.as_str().into(), run.options.seed, run.options.rules);
    let known = state.secrets().count();
    let (warnings, unmasked) = run.options.secrets.move_to(state.secrets());
    (state.secrets().count() > known).then(|| state.store_secrets());
    warnings.iter().for_each(|text| state.warn_of(text));
    run.refusals.extend(unmasked);
    run.require(check(&root, &state));
    if run.setup.shared.is_some() {
        run.refuse(
            "shared_setup cannot take effect among child lanes: set it on the outermost run"
                .to_owned(),
        );
    }
    if let Some(saving) = lane.saving().filter(|saving| !saving.group.is_shared) {
        let saves = saving.saves_step(attempt.step) && !lane.has_made_something(attempt.id);
        let group = saving.next_call(attempt.id, lane.id().outline.step(attempt.step).clone());
        run.restoration = Some(Restoration::new(group, saves));
    }
    run.refusals.extend(guard::discard(root).err());
    let (call, span) = (ChildCall::new(state.clone(), line), span_of(&run));
    let supervised = call.clone();
    let start = Box::new(move |host| {
        let around = Surroundings {
            run: state,
            span,
            host: Some(Arc::new(Host { lane, state: host })),
            saved: run.saved_group(),
        };
        Work::new(async move { Ok(supervise(run, around, &supervised, line).await) })
    });
    let (reply, replied) = oneshot::channel();

    cx.lane().post(Mail::RunChildren(ChildRequest { attempt, call: call.clone(), start, reply }));
    Some(PendingChildren { cx: cx.clone(), call: Some(call), replied })
}

fn check(root: &RootOptions, state: &RunState) -> Result<(), String> {
    match first_set(root) {
        Some(option) => Err(format!(
            "{option} cannot take effect among child lanes: set it on the outermost run"
        )),
        None if state.depth() > MAX_DEPTH => {
            Err(format!("child lanes are over the limit of {MAX_DEPTH} generations"))
        }
        None => Ok(()),
    }
}

/// The name of the first of these options that is set. The pattern lists every field, so that a
/// new option does not compile until it is named here.
fn first_set(root: &RootOptions) -> Option<&'static str> {
    let RootOptions {
        // Only the harness sets the rest, and always with a folder.
        outputs: Outputs { folder, keep_earlier, files, .. },
        // This only describes the report folder.
        sweeping: _,
        observers,
        shows_progress,
        // Only the harness sets the rest.
        selector:
            Selector { shard, filters, expressions, split, earlier, order, labels: _, unexcused: _ },
        #[cfg(feature = "temporal")]
        temporal,
        limits,
        keep_on_failure,
        freeze_on_failure,
        ask,
        resume: ResumeSettings { folder: state, kinds, from, until, opened: _ },
        // Only the harness sets this.
        sharing: _,
        max_snapshots,
        without_panic_hook,
        rehearsed,
        fail_on_warnings,
        abort_signals,
    } = root;
    let options = [
        folder.is_some().then_some("report_dir"),
        keep_earlier.is_some().then_some("keep_earlier"),
        files.first().map(|(kind, ..)| *kind),
        shard.is_some().then_some("shard"),
        (!filters.is_empty()).then_some("filter"),
        (!expressions.is_empty()).then_some("select"),
        (!matches!(order, LaneOrder::Given)).then_some("longest_first"),
        earlier.is_some().then_some("rerun"),
        (!matches!(split, Split::Hash)).then_some("a split"),
        shows_progress.then_some("progress"),
        #[cfg(feature = "temporal")]
        temporal.is_some().then_some("distribute"),
        (!observers.is_empty()).then_some("observe"),
        (*limits != Limits::new()).then_some("limits"),
        keep_on_failure.then_some("keep_on_failure"),
        freeze_on_failure.then_some("freeze_on_failure"),
        ask.is_some().then_some("pause_on_failure"),
        state.is_some().then_some("resume"),
        kinds.is_some().then_some("sweeps"),
        from.is_some().then_some("from_step"),
        until.is_some().then_some("until_step"),
        max_snapshots.is_some().then_some("max_snapshots"),
        without_panic_hook.then_some("without_panic_hook"),
        (!rehearsed.is_empty()).then_some("rehearse"),
        fail_on_warnings.then_some("fail_on_warnings"),
        (!abort_signals.is_empty()).then_some("abort_on"),
    ];
    options.into_iter().flatten().next()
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
    fn is_on_other_lanes(&self) -> bool {
        true
    }

    fn describe(&self, _: Nanos) -> Wording {
        self.0.clone().into()
    }
}

/// Sees the children through, and says why they did not pass, if so.
async fn supervise(
    mut run: RunSpec,
    around: Surroundings,
    call: &ChildCall,
    line: &'static Location<'static>,
) -> Option<ChildError> {
    call.begun().opened().await;
    let state = call.run();
    state.start();
    let mut picker = Picker::default();
    secrets::check_names(&mut run, &mut picker.selector, state.secrets());
    let mut report = blank_report(&run, false);
    let rows = plan_rows(&mut run, &mut picker, &mut report);
    // The rows of a refused run never join the outermost run's report.
    let first_rows = row_lists(&mut report).map(|rows| {
        if run.refusals.is_empty() {
            match add_rows(state, rows, around.saved.as_ref()) {
                Ok(first_row) => return first_row,
                Err(problem) => run.refuse(problem),
            }
        }
        rows.clear();
        0
    });
    let listed = Vec::from_iter(run.setup.listed_plans().iter().map(|it| it.outline.clone()));
    let Ended { mut report, first_rows, failures, signals, fail_on_flaky, .. } =
        Execution::new(run, picker, report, around, rows, first_rows).carry_out().await;

    let panics = signals.close(state.now()).into_iter().map(|(_, panic)| panic);
    let of_policy = policy::failures(state, &report, fail_on_flaky);
    for error in failures.into_iter().chain(panics).chain(of_policy) {
        report.fail(error, state.now(), state.limits().message_bytes, state.secrets());
    }
    let is_skipped = report.setups.iter().any(|it| it.attempts > 0 && it.skip_reason().is_some());
    if is_skipped {
        let mut plans =
            Vec::from_iter(report.rows().map(|row| row.id.outline.clone()).chain(listed));
        plans.dedup_by(|one, other| Arc::ptr_eq(one, other));
        let _ = call.skipped_plans().set(plans);
    }
    if report.header.selection.has_earlier_pass {
        let _ = call.has_tested().set(true);
    } else if !report.lanes.is_empty() || is_skipped {
        let _ = call.has_tested().set(report.lanes.chunks(1).any(has_tested));
    }
    let error = (report.verdict_of_contents() != Verdict::Passed || state.skip_reason().is_some())
        .then(|| explain(&report, state, line));
    for (rows, first) in row_lists(&mut report).into_iter().zip(first_rows) {
        state.registry().keep_children(first, take(rows));
    }
    error
}

/// Why a run of child lanes did not pass, in one line.
fn explain(report: &Report, state: &RunState, line: &'static Location<'static>) -> ChildError {
    let prefix = state.parent().map_or(0, |parent| parent.prefix().len());
    let failed = || report.rows().filter(|row| row.status == Status::Failed);
    let all = Count(report.rows().count(), "child lane");
    let mut phrases = Vec::new();
    let own_names: Vec<_> = failed().map(|row| &row.id.name()[prefix..]).collect();
    if !own_names.is_empty() {
        phrases.push(format!("{} of {all} failed: {}", Number(own_names.len()), names(&own_names)));
    }
    phrases.extend(report.failures.iter().map(|failure| failure.message().to_owned()));
    if let Some(reason) = state.skip_reason().filter(|_| phrases.is_empty()) {
        phrases.push(format!("the child lanes were skipped with their parent: {reason}"));
    } else if phrases.is_empty() {
        let count = Number(report.rows().filter(|row| !row.status.is_success()).count());
        let why = match state.control().stop_cause() {
            Some(StopCause::Dropped) => "the step did not await `cx.run` to its end".to_owned(),
            cause => cause.unwrap_or(StopCause::Unknown).to_string(),
        };
        phrases.push(format!("{count} of {all} did not finish, because {why}"));
    }
    let first = failed().filter_map(LaneReport::failure).min_by_key(|failure| failure.order());
    let has_failed = first.is_some() || !report.failures.is_empty();
    ChildError { message: phrases.join("; "), first: first.cloned(), has_failed, line }
}
