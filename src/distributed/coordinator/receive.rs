//! What each message does to the run, and what a member's silence does.

use jiff::Timestamp;

use super::barriers::SharedBarriers;
use super::lanes::{LaneFate, LaneQueue};
use super::member::{Member, MemberStage, between};
use super::notice::{MemberTicket, Notice};
use super::state::Coordinator;
use crate::distributed::message::{
    Envelope, FailureNews, Joining, LaneEnd, Layout, Message, ProcessId,
};
use crate::distributed::pace::THROTTLED_PATIENCE;
use crate::report::{StopCause, Verdict};
use crate::runtime::StopLevel;

/// Each reads all that the others write, so the work grows with the square of their number.
pub(in crate::distributed) const MAX_PROCESSES: usize = 64;

impl Coordinator {
    /// Takes in an envelope that the server stored at `now`.
    pub(in crate::distributed) fn receive(&mut self, envelope: Envelope, now: Timestamp) {
        let Envelope { from, number, sent, throttled, messages } = envelope;
        let gap = between(std::mem::replace(&mut self.now, now), now);
        self.throttled_at = throttled.then_some(now).or(self.throttled_at);
        let is_throttled = self.is_throttled();
        if is_throttled {
            self.time_throttled = (self.time_throttled + gap).min(THROTTLED_PATIENCE);
        }
        let mut sender = self.members.iter().position(|member| member.id == from);
        for member in (0..self.members.len()).filter(|&member| Some(member) != sender) {
            if self.members[member].stay_silent(gap, is_throttled) {
                self.lose(member);
            }
        }
        if let (None, Some(Message::Join(joining))) = (sender, messages.first()) {
            sender = Some(self.join(from, joining.clone()));
        }
        if let Some(sender) = sender.filter(|&it| self.members[it].hear(number, sent, now)) {
            messages.into_iter().for_each(|message| self.apply(sender, message));
        }
        self.advance();
    }

    /// Someone has asked the server to cancel the workflow.
    pub(in crate::distributed) fn cancel(&mut self) {
        self.stop(StopLevel::Cancel, StopCause::Cancelled);
        self.advance();
    }

    fn join(&mut self, id: ProcessId, joining: Joining) -> usize {
        let refusal = if self.have_lanes_ended {
            Some(self.why_too_late())
        } else if self.members().any(|(_, other)| other.name() == joining.name) {
            Some(format!("the run has another process named '{}'", joining.name))
        } else if self.members().count() == MAX_PROCESSES {
            Some(format!("the run has {MAX_PROCESSES} processes, which is the limit"))
        } else {
            None
        };
        let member = self.members.len();
        self.members.push(Member::new(id, joining, self.now));
        if let Some(why) = refusal {
            // It has started nothing that anyone need wait for.
            self.members[member].stage = MemberStage::Done(Verdict::Failed);
            self.refuse(member, why);
            return member;
        }
        self.stalled_since = None;
        // What it has missed comes first, so that it starts nothing in a run that is stopping.
        let lost =
            self.members.iter().enumerate().filter(|(_, other)| other.stage == MemberStage::Lost);
        let mut missed: Vec<_> = lost.map(|(other, _)| self.notice_of_loss(other)).collect();
        missed.extend(self.stop.map(|(level, cause)| Notice::Stop { level, cause }));
        missed.extend(self.notice_of_wave());
        missed.into_iter().chain([Notice::Joined]).for_each(|notice| self.tell(member, notice));
        member
    }

    fn apply(&mut self, from: usize, message: Message) {
        let member = &mut self.members[from];
        match message {
            Message::Acquire { ticket, share, holder, lane } => {
                let holder = format!("{holder} in process '{}'", member.name());
                let answers = self.locks.acquire((from, ticket), share, holder, lane);
                self.answer(answers);
            }
            Message::Register { ticket, resource } => {
                member.resources.insert(ticket, resource);
                self.answer(vec![((from, ticket), Ok(()))]);
            }
            Message::Release { ticket } => self.release((from, ticket)),
            Message::Done { verdict, first } => {
                (member.stage, member.first_failure) = (MemberStage::Done(verdict), first);
                // An abort may have cut its messages short.
                for lane in self.lanes.running_in(from) {
                    self.end_lane(lane, LaneEnd::NotPassed);
                }
                let answers = self.locks.release_all(from);
                self.answer(answers);
                self.stop_awaiting_snapshots(from);
            }
            _ if member.is_refused => {}
            Message::Join(_) => {}
            Message::Offer(layout) => self.offer(from, layout),
            Message::Ready if member.stage == MemberStage::Joined => {
                (member.stage, self.has_had_ready_member) = (MemberStage::Ready, true);
                self.stalled_since = None;
            }
            Message::Withdraw if member.is_active() => member.stage = MemberStage::Withdrawn,
            Message::Ready | Message::Withdraw => {}
            Message::Ended { lane, end } => self.end_lane(lane, end),
            Message::Failed { ticket, first } => {
                member.first_failure = member.first_failure.take().or(first);
                self.count_failure((from, ticket));
            }
            Message::MonitorFailed { failure, halts } => self.monitor_failed(from, failure, halts),
            Message::Stop { level, cause } => self.stop(level, cause),
            Message::Arrive { ticket, lane, step } => {
                let answers = self.barriers.arrive((from, ticket), lane, step);
                self.answer(answers);
            }
            Message::LeaveBarriers { lane } => self.leave_barriers(lane),
        }
    }

    fn offer(&mut self, from: usize, layout: Layout) {
        match &self.layout {
            None => {
                self.lanes = LaneQueue::new(&layout);
                self.barriers = SharedBarriers::new(layout.barrier_groups.clone());
                self.layout = Some((layout, from));
            }
            Some((first, by)) => {
                if let Some(difference) = layout.difference(first) {
                    let first = self.members[*by].name();
                    let why = format!("compared with process '{first}', it has {difference}");
                    return self.refuse(from, why);
                }
            }
        }
        self.tell(from, Notice::OfferAccepted);
    }

    fn refuse(&mut self, member: usize, why: String) {
        self.members[member].is_refused = true;
        self.tell(member, Notice::Refused(why));
    }

    fn release(&mut self, ticket: MemberTicket) {
        self.members[ticket.0].resources.remove(&ticket.1);
        self.barriers.withdraw(ticket);
        let answers = self.locks.release(ticket);
        self.answer(answers);
        if self.cancel_after == Some(ticket) {
            self.stop_awaiting_snapshots(ticket.0);
        }
    }

    fn end_lane(&mut self, lane: u32, end: LaneEnd) {
        self.lanes.end(lane, end);
        self.leave_barriers(lane);
    }

    fn count_failure(&mut self, snapshot: MemberTicket) {
        self.failed_lanes += 1;
        let limit = self.layout.as_ref().and_then(|(layout, _)| layout.max_failures);
        // The run's timeout stops every lane by itself, each with a failure and a snapshot.
        if let Some((_, cancels)) = limit.filter(|(max, _)| *max == self.failed_lanes)
            && !matches!(self.stop, Some((_, StopCause::Timeout)))
        {
            self.cancel_after = cancels.then_some(snapshot);
            self.stop(StopLevel::Drain, StopCause::MaxFailures);
        }
    }

    fn stop_awaiting_snapshots(&mut self, member: usize) {
        if self.cancel_after.take_if(|(of, _)| *of == member).is_some() {
            self.stop(StopLevel::Cancel, StopCause::MaxFailures);
        }
    }

    fn monitor_failed(&mut self, from: usize, failure: FailureNews, halts: bool) {
        let member = &mut self.members[from];
        member.first_failure.get_or_insert_with(|| failure.clone());
        let notice = Notice::MonitorFailed { process: member.name().to_owned(), failure, halts };
        let others: Vec<_> = self.members().map(|(at, _)| at).filter(|&at| at != from).collect();
        others.into_iter().for_each(|other| self.tell(other, notice.clone()));
        if halts {
            self.stop(StopLevel::Cancel, StopCause::Monitor);
        }
    }

    fn lose(&mut self, member: usize) {
        self.members[member].stage = MemberStage::Lost;
        let lanes = self.lanes.lose(member);
        self.tell_all(self.notice_of_loss(member));
        self.stop_awaiting_snapshots(member);
        let mut answers = self.locks.lose(member);
        for lane in lanes {
            answers.extend(self.barriers.lose(lane, self.members[member].name()));
        }
        self.answer(answers);
    }

    fn notice_of_loss(&self, member: usize) -> Notice {
        let fates = self.lanes.fates().iter().zip(0..);
        let lanes =
            fates.filter(|(fate, _)| **fate == LaneFate::Lost(member)).map(|(_, lane)| lane);
        let resources = self.members[member].resources.values().cloned().collect();
        Notice::Lost { member, lanes: lanes.collect(), resources }
    }
}
