//! Sharing a run with other processes. The coordinator decides what the run itself otherwise
//! does: which lane starts when, and when a wave is over.

use std::collections::HashMap;
use std::future::{pending, poll_fn};
use std::mem::take;
use std::sync::Arc;

use super::execute::{Ended, Execution};
use super::prepare::skip_rows;
use super::waves::each_wave;
use super::{RootOptions, Run, RunOptions, RunSpec};
use crate::distributed::{BarrierGroup, Digests, LaneEnd, Layout, Link, Membership, Temporal};
use crate::plan::{Compiled, StepBody};
use crate::redact::Secrets;
use crate::report::{Checksum, Event, EventKind, LaneReport, Nanos, Report, Status};
use crate::runtime::{Clock, RunState, Stop, StopLevel};

impl Run {
    /// Shares the run with every process that gives a run of this name the same server and id.
    ///
    /// Each process takes lanes as it has [slots](Temporal::slots) free, and no lane runs twice. Keys,
    /// barriers, waves, concurrency, the timeout, `max_failures`, a monitor's failure and a
    /// cancellation hold across them all. Each runs the setup and the run's monitors itself.
    ///
    /// The report has the verdict of the whole run and its first failure, with this process's lanes.
    /// [`Report::merge`](crate::Report::merge) joins the reports. If a process is lost, the run fails.
    /// The crate's `docs/temporal.md` has the rules and the limits.
    ///
    /// ```no_run
    /// # async fn example(plan: laneway::Plan<String>, pools: Vec<String>, job: &str) {
    /// use laneway::{Stop, Temporal};
    ///
    /// let report = plan
    ///     .run(pools)
    ///     .max_failures(3, Stop::Cancel)
    ///     .report_dir("target/pools")
    ///     .distribute(Temporal::new("temporal.example.com:7233", job).slots(8))
    ///     .await;
    /// report.assert_passed();
    /// # }
    /// ```
    ///
    /// The run fails without starting if it also has a [`shard`](Self::shard) or a paused clock, or if
    /// its lanes, steps or policy differ from those of the first process.
    pub fn distribute(mut self, temporal: Temporal) -> Self {
        self.root.temporal = Some(Box::new(temporal));
        self
    }
}

/// Takes the options of a run that is to be distributed, and refuses it if they cannot be used.
pub(super) fn prepare(
    run: &mut RunSpec,
    root: &mut RootOptions,
    clock: Clock,
    secrets: &Arc<Secrets>,
) -> Option<(Temporal, Arc<Link>)> {
    let mut temporal = *root.temporal.take()?;
    run.require(temporal.check(secrets));
    if root.selector.shard.is_some() {
        run.refuse("a run cannot have both a shard and `distribute`: choose one".to_owned());
    }
    if clock.is_paused() {
        run.refuse("a distributed run needs real time, but tokio's clock is paused".to_owned());
    }
    Some((temporal, Link::new(clock, secrets.clone())))
}

impl Execution {
    /// Like [`carry_out`](Self::carry_out), with the other processes. It ends when their lanes have.
    pub(super) async fn carry_out_with_peers(mut self, membership: &mut Membership) -> Ended {
        let lists_lanes = self.run.setup.is_yet_to_list();
        // Such a run would be over at once, and every other process would come too late.
        if self.report.lanes.is_empty() && !lists_lanes {
            membership.stay_out();
            return self.carry_out().await;
        }
        let state = self.around.run.clone();
        let is_cancelled = self.is_cancelled_already().await;
        let has_joined = !self.is_refused()
            && !is_cancelled
            && self.signals.during(&state, membership.join(self.run.options.waves.is_some())).await;
        let mut skip_reason = None;
        // Lanes that are known already are compared before the setup, which may take long.
        if has_joined
            && (lists_lanes || self.offer(membership).await)
            && self.around.run.may_go_on()
        {
            membership.record(&mut self.report);
            if self.report.setups.is_empty() {
                self.run_given_lanes(membership).await;
            } else {
                let inner = async |this: &mut Self| {
                    if !lists_lanes || this.offer(membership).await {
                        this.run_given_lanes(membership).await;
                    }
                };
                skip_reason = self.run_within_setup(inner).await;
            }
        }
        self.signals.during(&state, membership.withdraw()).await;
        if let Some(reason) = skip_reason {
            skip_rows(&state, &mut self.report.monitors, self.monitors.first_row(), &reason);
            // Unless every process skips them, they are left to the others.
            if !membership.has_any_asked() {
                skip_rows(&state, &mut self.report.lanes, self.lanes.first_row(), &reason);
            }
        }
        self.keep_own_lanes(membership);
        membership.record(&mut self.report);
        self.close()
    }

    /// Says whether the lanes are those of the other processes.
    async fn offer(&mut self, membership: &Membership) -> bool {
        let layout =
            layout(&self.run.options, &self.report, membership.options(), self.lanes.groups());
        let ids = self.report.lanes.iter().map(|lane| lane.id.clone()).collect();
        self.signals.during(&self.around.run, membership.offer(layout, ids)).await
    }

    /// Runs the monitors, and the lanes that it is given, until no process has any running. If it is
    /// cancelled, it waits only for its own, so that its setup can clean up.
    async fn run_given_lanes(&mut self, membership: &Membership) {
        membership.record(&mut self.report);
        self.start_monitors();
        if self.around.run.may_go_on() {
            membership.ask_for_lanes();
        }
        let (state, mut expects_more) = (self.around.run.clone(), true);
        while expects_more || self.lanes.running() > 0 {
            let timeout = state.rules().timeout.filter(|_| self.around.run.may_go_on());
            let deadline = timeout.map_or(Nanos::NEVER, |limit| state.deadline(limit, state.now()));
            let (ended, was_expecting) = (&mut self.ended, expects_more);
            let given = async {
                if was_expecting {
                    membership.has_lanes(StopLevel::Cancel).await
                } else {
                    pending().await
                }
            };
            let change = async {
                tokio::select! {
                    () = poll_fn(|task| state.finished().poll_collect(1, ended, task)) => {}
                    has_lanes = given => expects_more = has_lanes,
                    () = state.clock().until(deadline) => {}
                }
            };
            self.signals.during(&state, change).await;

            let first = self.lanes.first_row();
            let ended: Vec<_> =
                self.ended.iter().filter_map(|row| row.checked_sub(first)).collect();
            self.take_reports().await;
            for lane in ended {
                let end = self.report.lanes.get(lane as usize).map(|it| end_of(it, &state));
                end.into_iter().for_each(|end| membership.lane_ended(lane, end));
            }
            self.start_given_lanes(membership);
        }
        self.end_monitors().await;
    }

    fn start_given_lanes(&mut self, membership: &Membership) {
        for lane in membership.take_lanes() {
            if !self.around.run.may_go_on() {
                membership.lane_ended(lane, LaneEnd::NotPassed);
                continue;
            }
            self.run.failures.extend(self.lanes.skip_to(lane as usize));
            self.lanes.admit(&self.report.lanes, None);
        }
        self.lanes.spawn();
    }

    /// Takes the lanes of other processes out of the report, but for those that were lost.
    fn keep_own_lanes(&mut self, membership: &Membership) {
        let state = &self.around.run;
        for (mut lane, position) in take(&mut self.report.lanes).into_iter().zip(0..) {
            let (is_listed, lost_in) = membership.place_of(position);
            if !is_listed && lane.status == Status::NotRun {
                continue;
            }
            if lost_in.is_some() {
                (lane.status, lane.detail_mut().process) = (Status::Unknown, lost_in);
            }
            // The journal has no other way to tell it from a lane of another process.
            if matches!(lane.status, Status::NotRun | Status::Unknown) {
                let kind = EventKind::LaneFinished(lane.clone());
                let event = Event { at: state.now(), lane: None, index: None, kind };
                state.sinks().store(&event, Some(self.lanes.first_row() + position));
            }
            self.report.lanes.push(lane);
        }
    }
}

/// What the other processes are told of a lane that has ended.
fn end_of(lane: &LaneReport, run: &RunState) -> LaneEnd {
    match lane.status.is_success() {
        true if !run.registry().has_tested(lane) => LaneEnd::Skipped,
        true => LaneEnd::Passed,
        false => LaneEnd::NotPassed,
    }
}

/// What the processes tell each other of their lanes. Each of `groups` is consecutive lanes of one
/// plan: the plan's position, the plan, and how many.
fn layout<'a>(
    run: &RunOptions,
    report: &Report,
    temporal: &Temporal,
    groups: impl Iterator<Item = (usize, &'a Compiled, usize)>,
) -> Layout {
    let (mut barrier_groups, mut numbers, mut steps, mut next) =
        (Vec::new(), HashMap::new(), Vec::new(), 0);
    for (position, plan, count) in groups {
        steps.push(format!("{position} {}", describe_steps(plan)));
        let has_barrier = plan.steps.iter().any(|def| matches!(def.body, StepBody::Barrier));
        for wave in each_wave(&report.lanes[next..next + count]) {
            let (lanes, fresh) = (next as u32..(next + wave.len()) as u32, numbers.len());
            if has_barrier {
                let number = *numbers.entry((position, wave[0].wave)).or_insert(fresh);
                barrier_groups.push(BarrierGroup { lanes, number });
            }
            next += wave.len();
        }
    }
    let waves: Vec<_> = each_wave(&report.lanes).map(|wave| wave.len() as u32).collect();
    let (concurrency, timeout) = (run.concurrency, run.rules.timeout);
    let max_failures = run.rules.max_failures.map(|(max, then)| (max, then == Stop::Cancel));
    let waiting = (temporal.processes, temporal.join_timeout);
    let options = (&waves, concurrency, timeout, max_failures, waiting, report.is_rehearsal());
    let checks = report
        .setups
        .iter()
        .chain(&report.monitors)
        .map(|row| (row.id.name(), row.id.outline.names()));
    let ids = || report.lanes.iter().map(LaneReport::id);
    let digests = Digests {
        lanes: Checksum::of_lanes(ids().map(|id| (id, 0))),
        order: Checksum::of_lanes(ids().zip(0..)),
        steps: Checksum::of(&steps),
        checks: Checksum::of(&checks.collect::<Vec<_>>()),
        options: Checksum::of(&options),
    };
    Layout { waves, barrier_groups, concurrency, max_failures, digests }
}

/// Their names, their order, and what makes them wait for other lanes.
fn describe_steps(plan: &Compiled) -> String {
    let steps = plan.steps.iter().zip(&plan.outline.steps).map(|(def, name)| {
        (
            name,
            matches!(def.body, StepBody::Barrier),
            def.policy.as_ref().and_then(|it| it.concurrency),
        )
    });
    serde_json::json!([steps.collect::<Vec<_>>(), plan.outline.graph.edges().collect::<Vec<_>>()])
        .to_string()
}
