//! What follows from any change: lanes start, a wave or the run ends, or a barrier is given up.

use super::member::{Member, MemberStage, between};
use super::notice::Notice;
use super::state::Coordinator;
use crate::report::StopCause;
use crate::runtime::StopLevel;
use crate::text::{Count, Time};

impl Coordinator {
    pub(super) fn advance(&mut self) {
        if !self.have_lanes_ended && !self.members.is_empty() {
            self.start_lanes();
            self.give_up_barriers();
            self.end_lanes();
        }
        // One that was refused may still need a key to clean up its setup.
        if self.have_lanes_ended && !self.is_over && !self.members.iter().any(Member::is_active) {
            self.is_over = true;
            self.tell_all(Notice::Over);
        }
    }

    fn start_lanes(&mut self) {
        if self.stop.is_none() && self.lanes.is_between_waves() {
            if !self.lanes.has_all_passed() {
                self.stop(StopLevel::Drain, StopCause::Wave);
            } else if self.has_had_ready_member {
                self.lanes.start_wave();
                self.notice_of_wave().into_iter().for_each(|notice| self.tell_all(notice));
            }
        }
        let before = self.lanes.fates().len();
        while self.stop.is_none()
            && let Some(member) = self.least_loaded()
            && let Some(lane) = self.lanes.hand_out(member)
        {
            self.tell(member, Notice::Start { lane });
        }
        if self.lanes.fates().len() > before {
            self.tell_all(Notice::HandedOut);
        }
    }

    /// Of the members that have a free slot.
    fn least_loaded(&self) -> Option<usize> {
        let ready = self.members().filter(|(_, member)| member.stage == MemberStage::Ready);
        let free = ready.filter(|(at, member)| self.lanes.load(*at) < member.joining.slots);
        free.map(|(at, _)| at).min_by_key(|&at| self.lanes.load(at))
    }

    /// Fails the barriers whose lanes fill every slot, once no more slots are to be hoped for.
    fn give_up_barriers(&mut self) {
        // A setup that waits for a key may be waiting for another setup, which outlasts the lanes.
        let is_coming = |(at, member): (usize, &Member)| {
            member.stage == MemberStage::Joined && !self.locks.is_awaited_by(at)
        };
        let (running, mut waiting) = (self.lanes.running().len(), self.barriers.waiting_lanes());
        let are_all_at_barriers = waiting.len() == running;
        let is_stalled = !waiting.is_empty()
            && self.stop.is_none()
            && !self.lanes.unstarted().is_empty()
            && !self.members().any(is_coming)
            && {
                // A lane at a barrier may be keeping the key that another is queued for.
                self.locks.add_lanes_behind(&mut waiting);
                self.lanes.running().all(|lane| waiting.contains(&lane))
            };
        if !is_stalled {
            self.stalled_since = None;
            return;
        }
        let waited = between(*self.stalled_since.get_or_insert(self.now), self.now);
        let (timeout, has_all) = (self.members[0].joining.join_timeout, self.missing() == Some(0));
        if (has_all && are_all_at_barriers) || waited >= timeout {
            let more = match has_all {
                true => "every process has joined".to_owned(),
                false => format!("no process has joined for {}", Time(timeout)),
            };
            let answers = self.barriers.give_up(self.lanes.unstarted().start, |size| {
                let lanes = Count(size, "lane");
                format!("it needs {lanes} running at once, but there are slots for only {running}, and {more}")
            });
            self.answer(answers);
        }
    }

    fn end_lanes(&mut self) {
        let could_take =
            |(_, it): (_, &Member)| matches!(it.stage, MemberStage::Joined | MemberStage::Ready);
        let has_more = self.layout.is_none() || self.lanes.has_more();
        let could_start = self.stop.is_none() && has_more && self.members().any(could_take);
        if could_start || self.lanes.running().len() > 0 {
            return;
        }
        // One that came after the end would fail, so the run stays open for those that are expected.
        if let (None, Some(missing @ 1..)) = (self.stop, self.missing()) {
            let first = &self.members[0];
            let timeout = first.joining.join_timeout;
            // One that is late may have been held up by the server.
            if between(first.started, self.now) < timeout.saturating_add(self.time_throttled) {
                return;
            }
            let joined = self.members().count();
            self.tell_all(Notice::Warning(format!(
                "only {joined} of the {} processes that were expected joined within {}",
                joined + missing,
                Time(timeout)
            )));
        }
        self.have_lanes_ended = true;
        self.tell_all(Notice::LanesEnded);
    }

    /// How many of the expected processes have yet to ask to join, if a number was given.
    fn missing(&self) -> Option<usize> {
        Some(self.members.first()?.joining.expected?.saturating_sub(self.members.len()))
    }
}
