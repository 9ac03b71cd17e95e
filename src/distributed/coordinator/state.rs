//! How the whole run stands, and the notices that wait to be taken.

use std::time::Duration;

use jiff::Timestamp;

use super::barriers::SharedBarriers;
use super::lanes::{LaneFate, LaneQueue};
use super::locks::SharedLocks;
use super::member::{Member, MemberStage, between};
use super::notice::{MemberTicket, Notice, TicketAnswers};
use crate::distributed::message::{FailureNews, Layout, ProcessId};
use crate::distributed::pace::LONGEST_PAUSE;
use crate::report::{ProcessRecord, StopCause, Verdict};
use crate::runtime::{LockName, StopLevel};
use crate::shape::StepIndex;
use crate::text::{Count, Number};

#[derive(Debug, Default)]
pub(in crate::distributed) struct Coordinator {
    /// In the order in which they joined.
    pub(super) members: Vec<Member>,
    /// With the member that offered it.
    pub(super) layout: Option<(Layout, usize)>,
    pub(super) lanes: LaneQueue,
    pub(super) locks: SharedLocks,
    pub(super) barriers: SharedBarriers,
    pub(super) stop: Option<(StopLevel, StopCause)>,
    pub(super) failed_lanes: usize,
    /// The snapshot after which the run is cancelled for its failures.
    pub(super) cancel_after: Option<MemberTicket>,
    /// The time of the latest envelope.
    pub(super) now: Timestamp,
    /// When a member last said that it was throttled, and for how long in all the run has been.
    pub(super) throttled_at: Option<Timestamp>,
    pub(super) time_throttled: Duration,
    /// Since when nothing could happen unless another process joined.
    pub(super) stalled_since: Option<Timestamp>,
    pub(super) has_had_ready_member: bool,
    pub(super) have_lanes_ended: bool,
    pub(super) is_over: bool,
    pub(super) notices: Vec<(ProcessId, Notice)>,
}

impl Coordinator {
    /// Those that are part of the run, each with its position.
    pub(in crate::distributed) fn members(&self) -> impl Iterator<Item = (usize, &Member)> {
        self.members.iter().enumerate().filter(|(_, member)| !member.is_refused)
    }

    pub(in crate::distributed) fn member(&self, position: usize) -> &Member {
        &self.members[position]
    }

    /// `None` until its request to join has been read.
    pub(in crate::distributed) fn find(&self, id: ProcessId) -> Option<(usize, &Member)> {
        self.members.iter().enumerate().find(|(_, member)| member.id == id)
    }

    pub(in crate::distributed) fn fate(&self, lane: u32) -> LaneFate {
        self.lanes.fate(lane)
    }

    pub(in crate::distributed) fn lane_count(&self) -> usize {
        self.layout.as_ref().map_or(0, |(layout, _)| layout.lanes() as usize)
    }

    /// How many lanes have gone to other processes.
    pub(in crate::distributed) fn lanes_elsewhere(&self, id: ProcessId) -> usize {
        self.lanes.fates().len() - self.find(id).map_or(0, |(at, _)| self.lanes.given_to(at))
    }

    pub(in crate::distributed) fn has_had_ready_member(&self) -> bool {
        self.has_had_ready_member
    }

    /// Whether any lane was not skipped.
    pub(in crate::distributed) fn has_checked_something(&self) -> bool {
        self.lanes.has_checked_something()
    }

    pub(in crate::distributed) fn is_over(&self) -> bool {
        self.is_over
    }

    /// Whether a silent member may only be waiting its turn with the server.
    pub(super) fn is_throttled(&self) -> bool {
        self.throttled_at.is_some_and(|at| between(at, self.now) < 3 * LONGEST_PAUSE)
    }

    /// How the run stands, for somebody who looks at its workflow.
    pub(in crate::distributed) fn progress(&self) -> String {
        let running = self.lanes.running().len();
        let (ended, all) =
            (Number(self.lanes.fates().len() - running), Count(self.lane_count(), "lane"));
        let (running, failed) = (Number(running), Number(self.failed_lanes));
        let lost = self.members().filter(|(_, it)| it.stage == MemberStage::Lost).count();
        let processes = self.members().count();
        format!(
            "{ended} of {all} ended, {running} running, {failed} failed; processes: {processes} joined, {lost} lost"
        )
    }

    /// What a report says of the members.
    pub(in crate::distributed) fn records(&self) -> Vec<ProcessRecord> {
        let record = |(at, member): (usize, &Member)| ProcessRecord {
            name: member.name().into(),
            started: member.started,
            lanes: self.lanes.given_to(at),
            lost: member.stage == MemberStage::Lost,
        };
        self.members().map(record).collect()
    }

    /// The worst of the members' verdicts, once the run is over.
    pub(in crate::distributed) fn verdict(&self) -> Verdict {
        let of_member = |(_, member): (_, &Member)| match member.stage {
            MemberStage::Done(verdict) => verdict,
            MemberStage::Lost => Verdict::Failed,
            _ => Verdict::Incomplete,
        };
        let has_unstarted =
            self.has_had_ready_member && self.lanes.fates().len() < self.lane_count();
        let floor = if has_unstarted { Verdict::Cancelled } else { Verdict::Passed };
        self.members().map(of_member).fold(floor, Verdict::or_worse)
    }

    /// The earliest that any member but `except` has told of, with its time by the server's clock.
    pub(in crate::distributed) fn first_failure(
        &self,
        except: Option<ProcessId>,
    ) -> Option<(&Member, &FailureNews, Timestamp)> {
        let firsts = self.members().filter_map(|(_, member)| {
            let news = member.first_failure.as_ref().filter(|_| Some(member.id) != except)?;
            Some((member, news, member.server_time(news.failure.at())))
        });
        firsts.min_by_key(|(.., at)| *at)
    }

    /// What to tell a process that comes after the last lane.
    pub(in crate::distributed) fn why_too_late(&self) -> String {
        let ended = match self.is_over {
            true => format!("has already finished, as {}", self.verdict()),
            false => "has no lanes left".to_owned(),
        };
        let mut why = format!(
            "a run with this id {ended}. Give each run a new id, and the number of its processes if one may come late"
        );
        if let Some((member, news, _)) = self.first_failure(None) {
            why += &format!("\nIts first failure: {}", news.describe(member.name()));
        }
        why
    }

    /// Takes what has been decided since the last call, and gives what concerns `process`.
    pub(in crate::distributed) fn take_notices(&mut self, process: ProcessId) -> Vec<Notice> {
        self.notices.drain(..).filter(|(to, _)| *to == process).map(|(_, notice)| notice).collect()
    }

    pub(in crate::distributed) fn holders(&self, lock: LockName) -> Option<(String, usize)> {
        self.locks.holders(lock)
    }

    pub(in crate::distributed) fn absent(
        &self,
        lane: u32,
        step: StepIndex,
    ) -> Option<(u32, usize)> {
        self.barriers.absent(lane, step)
    }

    pub(super) fn stop(&mut self, level: StopLevel, cause: StopCause) {
        if self.stop.is_none_or(|(reached, _)| reached < level) {
            self.stop = Some((level, cause));
            self.tell_all(Notice::Stop { level, cause });
            self.lanes.unstarted().for_each(|lane| self.leave_barriers(lane));
        }
    }

    pub(super) fn leave_barriers(&mut self, lane: u32) {
        let answers = self.barriers.leave(lane);
        self.answer(answers);
    }

    pub(super) fn notice_of_wave(&self) -> Option<Notice> {
        self.lanes.wave().map(|(wave, of, lanes)| Notice::WaveStarted { wave, of, lanes })
    }

    pub(super) fn answer(&mut self, answers: TicketAnswers) {
        for ((member, ticket), answer) in answers {
            self.tell(member, Notice::Answer { ticket, answer });
        }
    }

    pub(super) fn tell(&mut self, member: usize, notice: Notice) {
        self.notices.push((self.members[member].id, notice));
    }

    pub(super) fn tell_all(&mut self, notice: Notice) {
        let members = self.members.iter().filter(|member| !member.is_refused);
        self.notices.extend(members.map(|member| (member.id, notice.clone())));
    }
}
