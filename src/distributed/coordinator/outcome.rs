//! How the whole run stands.

use jiff::Timestamp;

use super::Coordinator;
use super::lanes::LaneFate;
use super::member::{Member, MemberStage};
use crate::distributed::message::{FailureNews, ProcessId};
use crate::report::{ProcessRecord, Verdict};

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
}
