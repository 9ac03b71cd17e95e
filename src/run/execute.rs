//! Carrying out a run, whether it is the outermost or one of child lanes: its setup, then its
//! monitors and its lanes wave by wave, then the end of the monitors and of the setup.

use std::future::poll_fn;
use std::mem::take;
use std::ops::Range;

use tokio::task::unconstrained;

use super::admission::{Admission, BATCH, Pace, Surroundings};
use super::prepare::{FirstRows, PlannedRows, add_rows, plan_lanes, row_lists, skip_rows};
use super::restore::Restoration;
use super::select::Picker;
use super::signals::StopSignals;
use super::waves::each_wave;
use super::{RunSpec, secrets};
use crate::cx::save_for_ancestors;
use crate::error::StepError;
use crate::guard;
use crate::lane::Handover;
use crate::report::{ChildPlans, EventKind, LaneReport, Report, RowKind, StopCause};
use crate::runtime::StopLevel;

pub(super) struct Execution {
    pub(super) run: RunSpec,
    pub(super) report: Report,
    pub(super) around: Surroundings,
    pub(super) signals: StopSignals,
    pub(super) monitors: Admission,
    setups: Admission,
    pub(super) lanes: Admission,
    picker: Picker,
    pace: Pace,
    /// The numbers of the rows that have ended, and whose reports are yet to be taken.
    pub(super) ended: Vec<u32>,
}

/// A run of which nothing is alive any more.
pub(super) struct Ended {
    pub(super) report: Report,
    pub(super) first_rows: FirstRows,
    /// The run's own, which the report does not have yet. Its refusals come first.
    pub(super) failures: Vec<StepError>,
    /// Those that have yet to come.
    pub(super) signals: StopSignals,
    /// In a rerun, the child plans that passed under the lanes which it left out.
    pub(super) relied_on: ChildPlans,
    pub(super) fail_on_flaky: bool,
}

impl Execution {
    /// `rows` and their numbers are those that `plan_rows` put in `report`.
    pub(super) fn new(
        mut run: RunSpec,
        picker: Picker,
        report: Report,
        around: Surroundings,
        rows: PlannedRows,
        [first_monitor, first_setup, first_lane]: FirstRows,
    ) -> Self {
        let admission = |kind, first, groups| Admission::new(around.clone(), kind, first, groups);
        Self {
            monitors: admission(RowKind::Monitor, first_monitor, rows.monitors),
            setups: admission(RowKind::Setup, first_setup, rows.setups),
            lanes: admission(RowKind::Lane, first_lane, rows.lanes),
            signals: take(&mut run.options.signals),
            run,
            picker,
            report,
            around,
            pace: Pace::default(),
            ended: Vec::new(),
        }
    }

    pub(super) async fn carry_out(mut self) -> Ended {
        if self.is_refused() {
            return self.close();
        }
        if self.is_cancelled_already().await {
            return self.close();
        }
        if self.report.setups.is_empty() {
            if self.undo_what_is_not_restored(None).await {
                self.run_lanes().await;
            }
        } else if self.report.lanes.is_empty()
            && !self.run.setup.is_yet_to_list()
            && !self.report.is_resumed()
        {
            self.run.failures.extend(self.error_of_skip(false));
            self.skip_the_rest("the run has no lane to run");
        } else {
            // Asked first, since a setup that skips takes the saved lanes with it.
            let if_skipped = self.error_of_skip(true);
            if let Some(reason) = self.run_within_setup(Self::run_lanes).await {
                self.run.failures.extend(if_skipped);
                self.skip_the_rest(&reason);
            }
        }
        self.close()
    }

    fn error_of_skip(&self, setup_runs: bool) -> Option<StepError> {
        self.run.restoration.as_ref()?.check_skip(setup_runs).err().map(StepError::without_line)
    }

    /// Stops the run if something is wrong with it, and says whether so.
    pub(super) fn is_refused(&self) -> bool {
        let is_refused = !self.run.refusals.is_empty();
        if is_refused {
            self.around.run.stop(StopLevel::Drain, StopCause::Refused);
        }
        is_refused
    }

    /// Heeds the signals that came before the start, and says whether one did.
    pub(super) async fn is_cancelled_already(&mut self) -> bool {
        self.signals.during(&self.around.run, async {}).await;
        self.around.run.control().signals().cancelled()
    }

    /// Undoes what is not restored from a saved state. Says whether the run can go on.
    async fn undo_what_is_not_restored(&mut self, shared: Option<Restoration>) -> bool {
        let (state, mut shared) = (self.around.run.clone(), shared);
        for restoration in self.run.restoration.iter_mut().chain(&mut shared) {
            if let Err(error) = self.signals.during(&state, restoration.carry_out(&state)).await {
                self.run.refusals.push(error);
                break;
            }
        }
        !self.is_refused() && !state.control().signals().cancelled()
    }

    /// Runs the setups, and `inner` between their steps and their cleanups. Gives the reason if one skips.
    pub(super) async fn run_within_setup(
        &mut self,
        inner: impl AsyncFnOnce(&mut Self),
    ) -> Option<String> {
        let (state, count) = (self.around.run.clone(), self.report.setups.len());
        let (mut shared, restoration) = match self.run.shared_setup.take() {
            Some(setup) => match self.signals.during(&state, setup.join(&state)).await {
                Ok(joined) => Some(joined?).unzip(),
                Err(error) => {
                    self.run.refusals.push(error);
                    state.stop(StopLevel::Drain, StopCause::Setup);
                    return None;
                }
            },
            None => (None, None),
        };
        let mut ready: Vec<Handover> = Vec::new();
        let may_start = self.undo_what_is_not_restored(restoration).await;
        for at in (0..count).filter(|_| may_start) {
            let is_outer = at == 0 && self.run.setup.shared.is_some();
            let of_shared = shared.as_ref().map(|setup| setup.group.clone());
            self.setups.set_saved(if is_outer {
                of_shared.or_else(|| self.around.saved.clone())
            } else {
                self.around.saved.clone()
            });
            let (as_setup, handed) = self.run.setup.for_lane(at + 1 == count);
            self.setups.admit(&self.report.setups, Some(as_setup));
            self.setups.spawn();
            let Ok(handover) = self.signals.during(&state, handed).await else { break };
            if let Some(shared) = shared.as_mut().filter(|_| is_outer) {
                shared.make_ready(&state);
                // Another test may be the one to read an output.
                handover.0.state.note_missed_step();
            }
            self.setups.set_host(Some(handover.0.clone()));
            ready.push(handover);
        }
        let first_unready = ready.len();
        if first_unready == count {
            self.run_after_setup_steps(&ready, inner).await;
        }
        self.setups.set_host(None);
        // Each goes on to its cleanups once all within it have ended.
        loop {
            while self.setups.running() > ready.len() {
                self.gather(1, false).await;
            }
            let Some((setup, _release)) = ready.pop() else { break };
            (first_unready < count).then(|| setup.state.note_missed_step());
        }
        shared.into_iter().for_each(|shared| shared.leave(&self.report.setups[0], &state));
        let setup = self.report.setups.get(first_unready)?;
        match setup.skip_reason().filter(|_| setup.status.is_success()).map(str::to_owned) {
            Some(reason) => {
                // The setup listed nothing, which is no reason for a refusal. The verdict still needs a pass.
                self.run.options.allow_empty = true;
                self.add_listed_lanes();
                return Some(reason);
            }
            None if setup.failure().is_some() => state.stop(StopLevel::Drain, StopCause::Setup),
            None => {}
        }
        None
    }

    /// Runs `inner` once the steps of all `setups` have passed.
    async fn run_after_setup_steps(
        &mut self,
        setups: &[Handover],
        inner: impl AsyncFnOnce(&mut Self),
    ) {
        // Lanes that an earlier run has kept did without it.
        if let Some(restoration) = &mut self.run.restoration
            && self.around.saved.is_some()
            && !restoration.has_kept_lane()
            && setups.iter().any(|(it, _)| it.state.has_listing_made_something())
        {
            self.around.saved = restoration.save_no_steps();
            self.around.run.warn_once(
                "a resume will start the listed lanes afresh, since their listing has made something that \
                must be undone: make that in a step of the setup",
            );
        }
        self.add_listed_lanes();
        let innermost = setups.last().map(|(setup, _)| setup.clone());
        self.monitors.set_host(innermost.clone());
        self.lanes.set_host(innermost);
        if self.is_refused() {
            // A parent hears of that only after the cleanups, which a kill may cut short.
            setups.iter().for_each(|(setup, _)| save_for_ancestors(&setup.lane));
        } else {
            inner(self).await;
        }
        let (lanes, run) = (&self.report.lanes, &self.around.run);
        // The lanes that would read an output of a setup may run elsewhere, or not at all.
        let has_missed_step = lanes.len() < self.report.lanes_offered()
            || lanes.iter().all(|lane| lane.attempts == 0)
            || self.report.is_resumed()
            || run.peers().is_some()
            || run.control().stop_cause().is_some();
        let is_needed_later =
            self.run.restoration.as_ref().filter(|it| it.group().is_some()).is_some_and(|it| {
                it.has_kept_lane()
                    || !self.run.refusals.is_empty()
                    || !self.report.still_unanswered().is_empty()
                    || (lanes.iter().any(|lane| !lane.status.is_success())
                        && !run.pauses().is_some_and(|it| it.has_cleaned_up()))
            });
        for (setup, _) in setups {
            has_missed_step.then(|| setup.state.note_missed_step());
            is_needed_later.then(|| setup.state.note_withholding_guest());
        }
    }

    /// Selects and numbers the lanes of a run whose setup has listed some.
    fn add_listed_lanes(&mut self) {
        let Self { run, picker, report, around, .. } = self;
        if !run.setup.is_yet_to_list() {
            return;
        }
        let panics = run.setup.finish_listing(&mut run.lanes);
        run.refusals.extend(panics);
        secrets::check_names(run, &mut picker.selector, around.run.secrets());
        // The report has the user's choice, which a skipped setup overrides for the checks alone.
        let allow_empty = report.header.selection.allow_empty;
        let groups = plan_lanes(run, picker, report);
        report.header.selection.allow_empty =
            allow_empty || report.header.selection.unselected.is_some();
        if let (None, Some(journal)) = (around.run.parent(), &around.run.sinks().journal) {
            journal.select(around.run.now(), report.header.selection.clone());
        }
        let first_row = add_rows(&around.run, &mut report.lanes, around.saved.as_ref())
            .unwrap_or_else(|problem| {
                run.refuse(problem);
                report.lanes.clear();
                0
            });
        self.lanes = Admission::new(around.clone(), RowKind::Lane, first_row, groups);
    }

    fn skip_the_rest(&mut self, reason: &str) {
        let Self { report, around, monitors, setups, lanes, .. } = self;
        skip_rows(&around.run, &mut report.setups, setups.first_row(), reason);
        skip_rows(&around.run, &mut report.monitors, monitors.first_row(), reason);
        skip_rows(&around.run, &mut report.lanes, lanes.first_row(), reason);
    }

    /// Runs the monitors and the waves of lanes, until none is running.
    async fn run_lanes(&mut self) {
        let state = self.around.run.clone();
        self.start_monitors();
        let waves: Vec<_> = each_wave(&self.report.lanes).map(<[LaneReport]>::len).collect();
        for (&lanes, wave) in waves.iter().zip(1..) {
            if wave > 1 && !self.around.run.may_go_on() {
                break;
            }
            if self.run.options.waves.is_some() && state.parent().is_none() {
                state
                    .sinks()
                    .announce(state.now(), EventKind::WaveStarted { wave, of: waves.len(), lanes });
            }
            let range = self.lanes.next()..self.lanes.next() + lanes;
            self.run_wave(range.clone()).await;
            if wave < waves.len()
                && self.report.lanes[range].iter().any(|lane| !lane.status.is_success())
            {
                state.stop(StopLevel::Drain, StopCause::Wave);
            }
        }
        self.end_monitors().await;
    }

    pub(super) fn start_monitors(&mut self) {
        if !self.around.run.control().signals().cancelled() {
            for _ in 0..self.report.monitors.len() {
                self.monitors.admit(&self.report.monitors, None);
            }
            self.monitors.spawn();
        }
    }

    pub(super) async fn end_monitors(&mut self) {
        if self.monitors.running() > 0 {
            self.around.run.control().end_lanes();
        }
        while self.monitors.running() > 0 {
            self.gather(self.monitors.running(), false).await;
        }
    }

    /// Admits those lanes and gathers their reports, until none is running.
    async fn run_wave(&mut self, wave: Range<usize>) {
        let concurrency = self.run.options.concurrency.unwrap_or(usize::MAX);
        // The first are admitted together, so that a quick failure does not decide which of them run.
        let may_admit = |this: &Self| {
            !this.around.run.control().signals().cancelled()
                && (this.lanes.next() - wave.start < concurrency || this.around.run.may_go_on())
        };
        loop {
            let end = wave.end.min(self.lanes.next() + BATCH);
            while self.lanes.next() < end && self.lanes.running() < concurrency && may_admit(self) {
                self.lanes.admit(&self.report.lanes, None);
            }
            self.lanes.spawn();
            let is_stopping = || self.around.run.control().stop_cause().is_some();
            let more = self.lanes.next() < wave.end && (!is_stopping() || may_admit(self));
            // With lanes waiting, one free slot is worth waking for. Otherwise a whole batch is.
            let wanted = match (more, self.lanes.running()) {
                (true, running) => usize::from(running >= concurrency),
                (false, 0) => return,
                (false, running) => running.min(BATCH),
            };
            self.gather(wanted, more).await;
        }
    }

    /// Waits until `wanted` rows have ended, and takes their reports. `more` says that lanes are
    /// waiting to start.
    async fn gather(&mut self, wanted: usize, more: bool) {
        let Self { around: Surroundings { run, .. }, pace, ended, .. } = self;
        let gather = async {
            if wanted == 0 {
                pace.after_batch().await;
            }
            if let Some(journal) = run.sinks().journal.as_ref().filter(|it| more && it.is_behind())
            {
                journal.caught_up().await;
            }
            tokio::task::consume_budget().await;
            poll_fn(|task| run.finished().poll_collect(wanted, ended, task)).await;
        };
        self.signals.during(run, gather).await;
        self.take_reports().await;
    }

    /// Moves the reports of the rows that have ended into the run's.
    pub(super) async fn take_reports(&mut self) {
        let Self { report, around: Surroundings { run, .. }, pace, ended, .. } = self;
        for row in ended.drain(..) {
            let lists = [
                (&mut self.lanes, &mut report.lanes),
                (&mut self.monitors, &mut report.monitors),
                (&mut self.setups, &mut report.setups),
            ];
            let found = lists.into_iter().find_map(|(admission, list)| {
                admission.collect(row).map(|(position, task)| (&mut list[position], task))
            });
            let Some((slot, task)) = found else { continue };
            pace.lane_ended();
            // The task is a few instructions from its end, if it is not there already.
            match unconstrained(task).await {
                Ok(finished) => *slot = finished,
                Err(error) => {
                    let problem =
                        StepError::without_line(format!("lane {} broke down: {error}", slot.id));
                    report.fail(problem, run.now(), run.limits().message_bytes, run.secrets());
                }
            }
        }
    }

    /// Drops what never started. A panic there is a failure of the run.
    pub(super) fn close(self) -> Ended {
        let Self { mut run, picker, mut report, around, signals, monitors, setups, lanes, .. } =
            self;
        run.outside_findings.drain(..).for_each(|add| add(&around.run));
        let first_rows = [&monitors, &setups, &lanes].map(Admission::first_row);
        if let Some(reason) = around.run.skip_reason() {
            for (rows, first) in row_lists(&mut report).into_iter().zip(first_rows) {
                skip_rows(&around.run, rows, first, reason);
            }
        }
        let mut failures = run.refusals;
        // A list that came back empty is a fault even if the run was stopped before it could look.
        let is_unchecked =
            run.setup.is_yet_to_list() && failures.is_empty() && !run.options.allow_empty;
        failures.extend(run.setup.finish_listing(&mut run.lanes));
        failures.extend(
            run.lanes.check_each_list().err().filter(|_| is_unchecked).map(StepError::without_line),
        );
        failures.extend(run.lanes.retain(&[]));
        failures.extend([monitors, setups, lanes].into_iter().flat_map(Admission::close));
        failures
            .extend(guard::discard((run.lanes, run.monitors, run.setup, picker.selector)).err());
        failures.extend(run.failures);
        let (relied_on, fail_on_flaky) = (picker.relied_on, run.options.fail_on_flaky);
        Ended { report, first_rows, failures, signals, relied_on, fail_on_flaky }
    }
}
