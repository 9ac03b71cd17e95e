//! How a whole run went.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;

use super::actor::{Actor, Origin};
use super::cleanup::{CleanupReport, Leftovers};
use super::differences::DifferenceCache;
use super::failure::{Failure, Role};
use super::header::{Header, ProcessRecord};
use super::lane::LaneReport;
use super::nanos::Nanos;
use super::status::{Status, StopCause, Verdict};
use crate::error::StepError;
use crate::redact::Secrets;

/// How a run went: its verdict, and a [`LaneReport`] for every lane.
///
/// It displays as a summary for people that leads with the first failure. Its serde form is that
/// of `report.json`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
/// use laneway::{Plan, Status, ensure};
///
/// let mut plan = Plan::<u32>::builder("numbers");
/// plan.step("is even", async |cx| {
///     ensure!(cx.target() % 2 == 0, "{} is odd", cx.target());
///     Ok(())
/// });
/// let report = plan.build()?.run([2, 3, 4]).await;
///
/// assert!(!report.passed());
/// assert_eq!(report.count(Status::Passed), 2);
/// assert_eq!(report.failure().unwrap().message(), "3 is odd");
/// println!("{report}");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a failed run goes unnoticed unless its report is checked"]
pub struct Report {
    pub(crate) header: Header,
    pub(crate) verdict: Verdict,
    pub(crate) duration: Nanos,
    pub(crate) stopped: Option<StopCause>,
    /// When that cause came. A report of 0.1.0 does not say.
    pub(crate) stopped_at: Option<Nanos>,
    /// The run's own, apart from those of its lanes and monitors.
    pub(crate) failures: Vec<Failure>,
    pub(crate) warnings: Vec<String>,
    /// The end of what its process printed, under the harness.
    pub(crate) output: String,
    pub(crate) monitors: Vec<LaneReport>,
    pub(crate) setups: Vec<LaneReport>,
    pub(crate) lanes: Vec<LaneReport>,
    /// When each rerun that it has been joined with started.
    pub(crate) reruns: Vec<Timestamp>,
    pub(crate) superseded: Vec<LaneReport>,
    pub(crate) superseded_failures: Vec<Failure>,
    /// One for each of its folders that has a ledger.
    pub(crate) leftovers: Vec<Leftovers>,
    /// Whether its run was still writing to its folder when it was loaded.
    pub(crate) is_running: bool,
    /// The folder that it was written to or loaded from.
    pub(crate) folder: Option<Arc<Path>>,
    pub(crate) differences: DifferenceCache,
}

impl Report {
    /// The report of a run that has only just begun.
    pub(crate) fn new(header: Header) -> Self {
        Self {
            header,
            verdict: Verdict::Incomplete,
            duration: Nanos(0),
            stopped: None,
            stopped_at: None,
            failures: Vec::new(),
            warnings: Vec::new(),
            output: String::new(),
            monitors: Vec::new(),
            setups: Vec::new(),
            lanes: Vec::new(),
            reruns: Vec::new(),
            superseded: Vec::new(),
            superseded_failures: Vec::new(),
            leftovers: Vec::new(),
            is_running: false,
            folder: None,
            differences: DifferenceCache::default(),
        }
    }

    /// Whether the verdict is [`Verdict::Passed`].
    #[must_use]
    pub fn passed(&self) -> bool {
        self.verdict == Verdict::Passed
    }

    /// How the run ended.
    #[must_use]
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The run's name.
    pub fn name(&self) -> &str {
        &self.header.name
    }

    /// When the run began, by the wall clock. Every other time in the report counts from here.
    pub fn started_at(&self) -> SystemTime {
        self.header.started.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// How long the run took.
    pub fn duration(&self) -> Duration {
        self.duration.duration()
    }

    /// The seed of its jitter. Give it to [`Run::seed`](crate::Run::seed) for the same delays.
    pub fn seed(&self) -> u64 {
        self.header.seed
    }

    /// Which shard this was, from 1, and of how many.
    pub fn shard(&self) -> Option<(usize, usize)> {
        self.header.selection.shard.map(|shard| (shard.index, shard.of))
    }

    /// Whether [`Run::filter`](crate::Run::filter) picked its lanes.
    pub fn is_filtered(&self) -> bool {
        self.header.selection.filtered
    }

    /// Whether [`Run::rerun`](crate::Run::rerun) picked its lanes.
    pub fn is_rerun(&self) -> bool {
        self.header.selection.rerun
    }

    /// Whether it [went on](crate::Run::resume) from an earlier run, and so does not prove that its steps pass
    /// together.
    pub fn is_resumed(&self) -> bool {
        self.header.selection.resumed
    }

    /// Whether it is of [`Plan::rehearse`](crate::Plan::rehearse), and so proves nothing of a real run.
    pub fn is_rehearsal(&self) -> bool {
        self.header.rehearsal
    }

    /// Why a [rerun](crate::Run::rerun) took lanes that had already passed, or `None` if it had no
    /// cause to.
    pub fn rerun_reason(&self) -> Option<&str> {
        self.header.selection.rerun_reason.as_deref()
    }

    /// How many lanes the run was given, before any shard, filter or rerun picked from them.
    pub fn lanes_offered(&self) -> usize {
        self.header.selection.offered
    }

    /// Why the run stopped early, if it did.
    pub fn stop_cause(&self) -> Option<StopCause> {
        self.stopped
    }

    /// Every selected lane, in the order given. Each is followed by its [child lanes](LaneReport::parent).
    pub fn lanes(&self) -> &[LaneReport] {
        &self.lanes
    }

    /// The lane of that plan and name. This searches [`lanes`](Self::lanes) from the start.
    pub fn lane(&self, plan: &str, name: &str) -> Option<&LaneReport> {
        self.lanes.iter().find(|lane| lane.id.name() == name && lane.id.plan() == plan)
    }

    /// How many lanes ended with that status.
    #[must_use]
    pub fn count(&self, status: Status) -> usize {
        self.lanes.iter().filter(|lane| lane.status == status).count()
    }

    /// The run's monitors. Each is reported as a lane of its name, with one step for the time
    /// that it watched, and the run's name in place of a plan's.
    pub fn monitors(&self) -> &[LaneReport] {
        &self.monitors
    }

    /// The run's [setup](crate::Run::setup), followed by its child lanes. A merged report has one
    /// for each shard or process.
    pub fn setups(&self) -> &[LaneReport] {
        &self.setups
    }

    /// The tries that [`with_rerun`](Self::with_rerun) replaced, and the child lanes of attempts
    /// that were retried, with all their evidence. Each lane's oldest comes first. They decide no verdict.
    /// If an attempt's failure still stands, as after a retry that was skipped, its children stay among the lanes.
    pub fn superseded(&self) -> &[LaneReport] {
        &self.superseded
    }

    /// The failures of the run itself that [`with_rerun`](Self::with_rerun) found settled.
    pub fn superseded_failures(&self) -> &[Failure] {
        &self.superseded_failures
    }

    /// The earliest final failure, of a lane, a monitor, the setup or the run itself.
    #[must_use]
    pub fn failure(&self) -> Option<&Failure> {
        let all = self.rows().filter_map(LaneReport::failure).chain(&self.failures);
        all.min_by_key(|failure| failure.order())
    }

    /// The failures of the run itself, such as a refusal or a report that could not be written.
    pub fn run_failures(&self) -> &[Failure] {
        &self.failures
    }

    /// Trouble that changed no verdict, such as a step that blocked its thread.
    pub fn warnings(&self) -> impl ExactSizeIterator<Item = &str> {
        self.warnings.iter().map(String::as_str)
    }

    /// The last 64 KiB of what its test printed, with secrets masked. Only the harness records that.
    ///
    /// A joined report has the output of its parts that did not pass.
    pub fn output(&self) -> &str {
        &self.output
    }

    /// The setups, the monitors, then the lanes.
    pub(crate) fn rows(&self) -> impl Iterator<Item = &LaneReport> + Clone {
        self.setups.iter().chain(&self.monitors).chain(&self.lanes)
    }

    /// The rows, then the superseded tries.
    pub(crate) fn tries_mut(&mut self) -> impl Iterator<Item = &mut LaneReport> {
        let Self { setups, monitors, lanes, superseded, differences, .. } = self;
        differences.known.take();
        [setups, monitors, lanes, superseded].into_iter().flatten()
    }

    /// The primary failure of each row, and all the run's own.
    pub(crate) fn primary_failures(&self) -> impl Iterator<Item = &Failure> {
        let of_rows = self.rows().filter_map(LaneReport::failure);
        of_rows.filter(|failure| failure.role() == Role::Primary).chain(&self.failures)
    }

    /// The failures that play this role, in every lane and monitor.
    pub(crate) fn lane_failures(&self, role: Role) -> impl Iterator<Item = &Failure> {
        self.rows().flat_map(|lane| lane.failures()).filter(move |failure| failure.role() == role)
    }

    /// Its verdict as a word for people.
    pub(crate) fn state(&self) -> String {
        if self.is_running { "running".to_owned() } else { self.verdict.to_string() }
    }

    /// Whether a cleanup that did not pass is known to have been finished since.
    pub(crate) fn has_swept(&self, cleanup: &CleanupReport) -> bool {
        cleanup.is_sweepable
            && !self.leftovers.is_empty()
            && self.leftovers.iter().all(Leftovers::is_empty)
    }

    /// Whether it was [loaded](Self::load) from the folder of a run that was still going.
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// Notes that its run goes on, and so has lasted until now.
    pub(crate) fn mark_running(&mut self) {
        self.is_running = true;
        self.last_until(self.time_since_start());
    }

    /// By the wall clock.
    pub(crate) fn time_since_start(&self) -> Nanos {
        Duration::try_from(Timestamp::now().duration_since(self.header.started))
            .unwrap_or_default()
            .into()
    }

    /// Whether all that is known of its length is the time of its last record.
    pub(crate) fn is_cut_off(&self) -> bool {
        self.verdict == Verdict::Incomplete && !self.is_running
    }

    /// Has a run that has not ended last until `now`, with all that was under way in it.
    pub(crate) fn last_until(&mut self, now: Nanos) {
        let now = self.duration.max(now);
        self.duration = now;
        for lane in self.tries_mut().filter(|lane| lane.is_under_way()) {
            lane.end = now;
            lane.steps
                .iter_mut()
                .filter(|it| it.status == Status::Unknown)
                .for_each(|it| it.end = now);
        }
    }

    /// Fails the run for a reason of its own.
    pub(crate) fn fail(
        &mut self,
        error: StepError,
        at: Nanos,
        cap: usize,
        secrets: &Secrets,
    ) -> &mut Failure {
        let name = self.header.name.clone();
        let by = Actor { origin: Origin::Run, name: name.into(), attempt: 1, lane_attempt: 1 };
        let mut failure = Failure::new(error, by, at, cap, secrets);
        // After any lane's failure of the same instant, since that is the likelier cause.
        failure.facts_mut().sequence = u32::MAX.into();
        self.verdict = Verdict::Failed;
        let at = self.failures.len();
        self.failures.push(failure);
        &mut self.failures[at]
    }
}

// The reports of a distributed run.
impl Report {
    /// The name of its process, if it is one process's report of a distributed run.
    ///
    /// It then has the verdict of the whole run, but not the lanes of the other processes.
    /// [`merge`](Self::merge) joins them.
    pub fn process_name(&self) -> Option<&str> {
        self.header.distribution.as_ref()?.process.as_deref()
    }

    pub(crate) fn processes(&self) -> &[ProcessRecord] {
        self.header.distribution.as_ref().map_or(&[], |distribution| &distribution.processes)
    }

    /// How many lanes a merged report lacks because a process's report was missing.
    pub(crate) fn lanes_missing(&self) -> usize {
        let whole = self.header.distribution.as_ref().filter(|it| it.process.is_none());
        whole.map_or(0, |whole| whole.lanes.saturating_sub(self.top_lanes().count()))
    }

    /// What its times count from, on the clock that a merge goes by.
    pub(crate) fn shared_start(&self) -> Timestamp {
        let own = self.processes().iter().find(|it| Some(&*it.name) == self.process_name());
        own.map_or(self.header.started, |own| own.started)
    }

    /// Which shard or process it is of, if it has only some of its run's lanes.
    pub(crate) fn part_name(&self) -> Option<String> {
        let shard =
            self.shard().filter(|&(_, of)| of > 1).map(|(index, _)| format!("shard {index}"));
        shard.or_else(|| Some(format!("process {}", self.process_name()?)))
    }

    /// Gives its process's name to every row that has started.
    pub(crate) fn name_process(&mut self) {
        let Some(name) = self.header.distribution.as_ref().and_then(|it| it.process.clone()) else {
            return;
        };
        let started = self.tries_mut().filter(|row| row.attempts > 0);
        started.for_each(|row| row.detail_mut().process = Some(name.clone()));
    }
}
