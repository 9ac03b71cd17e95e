//! Carrying out a run, whether it is the outermost or one of child lanes: its setup, then its
//! monitors and its lanes wave by wave, then the end of the monitors and of the setup.

#[cfg(feature = "temporal")]
mod distributed;

use std::future::poll_fn;
use std::mem::take;
use std::ops::Range;

use tokio::task::unconstrained;

use super::admission::{Admission, Surroundings};
use super::builder::Run;
use super::checks::{check_for_secrets, check_options, select_and_check};
use super::pace::Pace;
use super::refusal::refusal;
use super::register::{self, PlannedRows};
use super::targets::Batch;
use super::waves::each_wave;
use crate::guard;
use crate::lane::Handover;
use crate::report::{EventKind, LaneReport, Report, RowKind, StopCause};
use crate::runtime::StopLevel;

/// How many lanes are started, or reports gathered, between two looks at the signals.
const BATCH: usize = 256;

/// Checks the run and puts its rows in `report`, but for lanes that its setup has yet to list.
pub(super) fn plan_rows(run: &mut Run, report: &mut Report) -> PlannedRows {
    check_options(run);
    let lanes = if run.setup.is_yet_to_list() {
        report.header.selection = run.selector.describe(&[]);
        Vec::new()
    } else {
        select_lanes(run, report)
    };
    let name = &report.header.name;
    let (monitors, setups): (Vec<_>, Vec<_>);
    (report.monitors, monitors) = run.monitors.iter().map(|monitor| monitor.row(name)).unzip();
    (report.setups, setups) = run.setup.row(name).into_iter().unzip();
    report.header.plans.add(setups.iter().chain(&lanes).map(|batch| &batch.plan.outline));
    PlannedRows { monitors, setups, lanes }
}

fn select_lanes(run: &mut Run, report: &mut Report) -> Vec<Batch> {
    report.header.selection = select_and_check(run);
    let batches;
    (report.lanes, batches) = take(&mut run.lanes).into_parts();
    batches
}

pub(super) struct Execution {
    run: Run,
    report: Report,
    around: Surroundings,
    monitors: Admission,
    setups: Admission,
    lanes: Admission,
    pace: Pace,
    ended: Vec<u32>,
}

/// A run of which nothing is alive any more.
pub(super) struct Ended {
    /// What is left of its description. Its refusals are the failures that it has of its own.
    pub(super) run: Run,
    pub(super) report: Report,
    /// The numbers of the first of its monitors, setups and lanes.
    pub(super) first_rows: [u32; 3],
}

impl Execution {
    /// `first_rows` number the monitors, setups and lanes that [`plan_rows`] put in `report`.
    pub(super) fn new(
        run: Run,
        report: Report,
        around: Surroundings,
        rows: PlannedRows,
        first_rows: [u32; 3],
    ) -> Self {
        let admission = |kind, at: usize, batches| {
            Admission::new(around.clone(), kind, first_rows[at], batches)
        };
        Self {
            monitors: admission(RowKind::Monitor, 0, rows.monitors),
            setups: admission(RowKind::Setup, 1, rows.setups),
            lanes: admission(RowKind::Lane, 2, rows.lanes),
            run,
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
        self.run.signals.during(&self.around.run, async {}).await;
        if self.around.run.control().signals().cancelled() {
            return self.close();
        }
        if self.report.setups.is_empty() {
            self.run_lanes().await;
        } else if self.report.lanes.is_empty() && !self.run.setup.is_yet_to_list() {
            let reason = "the run has no lane to run";
            register::skip(
                &self.around.run,
                &mut self.report.setups,
                self.setups.first_row(),
                reason,
            );
            self.skip_the_rest(reason);
        } else if let Some(reason) = self.run_within_setup(Self::run_lanes).await {
            self.skip_the_rest(&reason);
        }
        self.close()
    }

    /// Stops the run if something is wrong with it, and says whether so.
    fn is_refused(&self) -> bool {
        let is_refused = !self.run.refusals.is_empty();
        if is_refused {
            self.around.run.stop(StopLevel::Drain, StopCause::Refused);
        }
        is_refused
    }

    /// Runs the setup, and `guests` between its steps and its cleanups. Gives the reason if it skips.
    async fn run_within_setup(&mut self, guests: impl AsyncFnOnce(&mut Self)) -> Option<String> {
        let (part, handed) = self.run.setup.part();
        self.setups.admit(&self.report.setups, Some(part));
        self.setups.spawn();
        let handover = self.run.signals.during(&self.around.run, handed).await.ok();
        let was_ready = handover.is_some();
        if let Some(handover) = handover {
            self.run_as_guests(handover, guests).await;
        }
        while self.setups.running() > 0 {
            self.gather(1, false).await;
        }
        let setup = &self.report.setups[0];
        match setup.skip_reason().filter(|_| setup.status.is_success()).map(str::to_owned) {
            _ if was_ready => {}
            Some(reason) => {
                // The setup listed nothing, which is no reason for a refusal. The verdict still needs a pass.
                let allow_empty = self.report.header.selection.allow_empty;
                self.run.selector.allow_empty();
                self.add_listed_lanes(allow_empty);
                return Some(reason);
            }
            None if setup.failure().is_some() => {
                self.around.run.stop(StopLevel::Drain, StopCause::Setup)
            }
            None => {}
        }
        None
    }

    /// The setup goes on to its cleanups when this returns.
    async fn run_as_guests(
        &mut self,
        (setup, _release): Handover,
        guests: impl AsyncFnOnce(&mut Self),
    ) {
        self.add_listed_lanes(self.report.header.selection.allow_empty);
        if self.report.lanes.len() < self.report.lanes_offered()
            || self.around.run.peers().is_some()
        {
            setup.lane.note_missing_reader();
        }
        self.monitors.set_host(Some(setup.clone()));
        self.lanes.set_host(Some(setup.clone()));
        if !self.is_refused() {
            guests(self).await;
        }
        if self.report.lanes.iter().all(|lane| lane.attempts == 0)
            || self.around.run.control().stop_cause().is_some()
        {
            setup.lane.note_missing_reader();
        }
    }

    fn add_listed_lanes(&mut self, allow_empty: bool) {
        let Self { run, report, around, .. } = self;
        if !run.setup.is_yet_to_list() {
            return;
        }
        let panics = run.setup.finish_listing(&mut run.lanes);
        run.refusals.extend(panics);
        check_for_secrets(run, around.run.secrets());
        let batches = select_lanes(run, report);
        report.header.selection.allow_empty = allow_empty;
        register::selection(&around.run, &report.header.selection);
        let first_row = register::add(&around.run, &mut report.lanes).unwrap_or_else(|problem| {
            run.refusals.push(refusal(problem));
            report.lanes.clear();
            0
        });
        self.lanes = Admission::new(around.clone(), RowKind::Lane, first_row, batches);
    }

    fn skip_the_rest(&mut self, reason: &str) {
        let Self { report, around, monitors, lanes, .. } = self;
        register::skip(&around.run, &mut report.monitors, monitors.first_row(), reason);
        register::skip(&around.run, &mut report.lanes, lanes.first_row(), reason);
    }

    /// Runs the monitors and the waves of lanes, until none is running.
    async fn run_lanes(&mut self) {
        let state = self.around.run.clone();
        self.start_monitors();
        let waves: Vec<_> = each_wave(&self.report.lanes).map(<[LaneReport]>::len).collect();
        for (&lanes, wave) in waves.iter().zip(1..) {
            if wave > 1 && !self.may_go_on() {
                break;
            }
            if self.run.waves.is_some() && state.parent().is_none() {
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

    fn start_monitors(&mut self) {
        if !self.around.run.control().signals().cancelled() {
            self.report
                .monitors
                .iter()
                .for_each(|_| self.monitors.admit(&self.report.monitors, None));
            self.monitors.spawn();
        }
    }

    async fn end_monitors(&mut self) {
        if self.monitors.running() > 0 {
            self.around.run.control().end_lanes();
        }
        while self.monitors.running() > 0 {
            self.gather(self.monitors.running(), false).await;
        }
    }

    /// Whether more lanes may be admitted.
    fn may_go_on(&self) -> bool {
        let run = &self.around.run;
        if run.rules().timeout.is_some_and(|limit| run.now() >= run.deadline(limit, run.now())) {
            run.stop(StopLevel::Drain, StopCause::Timeout);
        }
        run.control().stop_cause().is_none()
    }

    /// Admits those lanes and gathers their reports, until none is running.
    async fn run_wave(&mut self, wave: Range<usize>) {
        let concurrency = self.run.concurrency.unwrap_or(usize::MAX);
        // The first are admitted together, so that a quick failure does not decide which of them run.
        let may_admit = |this: &Self| {
            !this.around.run.control().signals().cancelled()
                && (this.lanes.next() - wave.start < concurrency || this.may_go_on())
        };
        loop {
            let end = wave.end.min(self.lanes.next() + BATCH);
            while self.lanes.next() < end && self.lanes.running() < concurrency && may_admit(self) {
                self.lanes.admit(&self.report.lanes, None);
            }
            self.lanes.spawn();
            let is_stopping = || self.around.run.control().stop_cause().is_some();
            let more = self.lanes.next() < wave.end && (!is_stopping() || may_admit(self));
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
        self.run.signals.during(run, gather).await;
        self.take_reports().await;
    }

    /// Moves the reports of the rows that have ended into the run's.
    async fn take_reports(&mut self) {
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
                Ok(finished) => *slot = finished.into_report(),
                Err(error) => {
                    let problem = refusal(format!("lane {} broke down: {error}", slot.id));
                    report.fail(problem, run.now(), run.limits().message_bytes, run.secrets());
                }
            }
        }
    }

    /// Drops what never started. A panic there is a failure of the run.
    fn close(self) -> Ended {
        let Self { mut run, mut report, around, monitors, setups, lanes, .. } = self;
        run.outside_findings.drain(..).for_each(|add| add(&around.run));
        let first_rows = [&monitors, &setups, &lanes].map(Admission::first_row);
        if let Some(reason) = around.run.skip_reason() {
            let lists = [&mut report.monitors, &mut report.setups, &mut report.lanes];
            lists
                .into_iter()
                .zip(first_rows)
                .for_each(|(rows, first)| register::skip(&around.run, rows, first, reason));
        }
        let mut panics = run.setup.finish_listing(&mut run.lanes);
        panics.append(&mut run.lanes.retain(&[]));
        let unstarted = (take(&mut run.lanes), take(&mut run.monitors), take(&mut run.setup));
        panics.extend([monitors, setups, lanes].into_iter().flat_map(Admission::close));
        panics.extend(guard::discard(unstarted).err());
        run.refusals.append(&mut panics);
        Ended { run, report, first_rows }
    }
}
