//! Carrying out one process's part of a distributed run. The coordinator decides what the run itself
//! otherwise does: which lane starts when, and when a wave is over.

use std::future::{pending, poll_fn};
use std::mem::take;

use super::Execution;
use crate::distributed::{LaneEnd, Membership};
use crate::report::has_tested;
use crate::report::{Event, EventKind, LaneReport, Nanos, Status};
use crate::run::layout::layout;
use crate::run::register;
use crate::runtime::StopLevel;

impl Execution {
    /// Like [`carry_out`](Self::carry_out), with the other processes. It ends when their lanes have.
    pub(in crate::run) async fn take_part(mut self, membership: &mut Membership) -> super::Ended {
        let lists_lanes = self.run.setup.is_yet_to_list();
        // Such a run would be over at once, and every other process would come too late.
        if self.report.lanes.is_empty() && !lists_lanes {
            membership.stay_out();
            return self.carry_out().await;
        }
        let state = self.around.run.clone();
        self.run.signals.during(&state, async {}).await;
        let has_joined = !self.is_refused()
            && !state.control().signals().cancelled()
            && self.run.signals.during(&state, membership.join(self.run.waves.is_some())).await;
        let mut skip_reason = None;
        // Lanes that are known already are compared before the setup, which may take long.
        if has_joined && (lists_lanes || self.offer(membership).await) && self.may_go_on() {
            membership.record(&mut self.report);
            if self.report.setups.is_empty() {
                self.run_given_lanes(membership).await;
            } else {
                let guests = async |this: &mut Self| {
                    if !lists_lanes || this.offer(membership).await {
                        this.run_given_lanes(membership).await;
                    }
                };
                skip_reason = self.run_within_setup(guests).await;
            }
        }
        self.run.signals.during(&state, membership.withdraw()).await;
        if let Some(reason) = skip_reason {
            register::skip(&state, &mut self.report.monitors, self.monitors.first_row(), &reason);
            // Unless every process skips them, they are left to the others.
            if !membership.has_any_asked() {
                register::skip(&state, &mut self.report.lanes, self.lanes.first_row(), &reason);
            }
        }
        self.keep_own_lanes(membership);
        membership.record(&mut self.report);
        self.close()
    }

    /// Says whether the lanes are those of the other processes.
    async fn offer(&mut self, membership: &Membership) -> bool {
        let layout = layout(&self.run, &self.report, membership.options(), self.lanes.batches());
        let ids = self.report.lanes.iter().map(|lane| lane.id.clone()).collect();
        self.run.signals.during(&self.around.run, membership.offer(layout, ids)).await
    }

    /// Runs the monitors, and the lanes that it is given, until no process has any running. If it is
    /// cancelled, it waits only for its own, so that its setup can clean up.
    async fn run_given_lanes(&mut self, membership: &Membership) {
        membership.record(&mut self.report);
        self.start_monitors();
        if self.may_go_on() {
            membership.ask_for_lanes();
        }
        let (state, mut expects_more) = (self.around.run.clone(), true);
        while expects_more || self.lanes.running() > 0 {
            let timeout = state.rules().timeout.filter(|_| self.may_go_on());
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
            self.run.signals.during(&state, change).await;

            let first = self.lanes.first_row();
            let ended: Vec<_> =
                self.ended.iter().filter_map(|row| row.checked_sub(first)).collect();
            self.take_reports().await;
            for lane in ended {
                let end = self.report.lanes.get(lane as usize).map(end_of);
                end.into_iter().for_each(|end| membership.lane_ended(lane, end));
            }
            self.start_given_lanes(membership);
        }
        self.end_monitors().await;
    }

    fn start_given_lanes(&mut self, membership: &Membership) {
        for lane in membership.take_lanes() {
            if !self.may_go_on() {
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

fn end_of(lane: &LaneReport) -> LaneEnd {
    match lane.status.is_success() {
        true if !has_tested(std::slice::from_ref(lane)) => LaneEnd::Skipped,
        true => LaneEnd::Passed,
        false => LaneEnd::NotPassed,
    }
}
