//! The barriers of all the processes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::notice::{MemberTicket, TicketAnswers};
use crate::distributed::message::BarrierGroup;
use crate::shape::StepIndex;

#[derive(Debug, Default)]
pub(super) struct SharedBarriers {
    layout: Vec<BarrierGroup>,
    groups: BTreeMap<usize, Meetings>,
    /// The lane and the step of each arrival that has no answer yet.
    waiting: BTreeMap<MemberTicket, (u32, StepIndex)>,
}

/// The lanes that meet each other, and their barriers.
#[derive(Debug, Default)]
struct Meetings {
    lanes: Vec<Range<u32>>,
    size: usize,
    gone: BTreeSet<u32>,
    /// The lanes that were lost before they had left, each with the name of its process.
    lost: BTreeMap<u32, String>,
    /// Who waits at each barrier that is still closed. None of them is gone or lost.
    here: BTreeMap<StepIndex, BTreeMap<u32, MemberTicket>>,
    outcomes: BTreeMap<StepIndex, Result<(), String>>,
}

impl SharedBarriers {
    pub(super) fn new(layout: Vec<BarrierGroup>) -> Self {
        let mut groups = BTreeMap::<_, Meetings>::new();
        for BarrierGroup { lanes, number } in &layout {
            let group = groups.entry(*number).or_default();
            group.size += lanes.len();
            group.lanes.push(lanes.clone());
        }
        Self { layout, groups, waiting: BTreeMap::new() }
    }

    pub(super) fn arrive(
        &mut self,
        ticket: MemberTicket,
        lane: u32,
        step: StepIndex,
    ) -> TicketAnswers {
        self.waiting.insert(ticket, (lane, step));
        self.change(lane, |group| _ = group.here.entry(step).or_default().insert(lane, ticket))
    }

    /// The lane is awaited again.
    pub(super) fn withdraw(&mut self, ticket: MemberTicket) {
        if let Some((lane, step)) = self.waiting.remove(&ticket) {
            self.change(lane, |group| {
                group.here.entry(step).or_default().retain(|_, waiter| *waiter != ticket);
            });
        }
    }

    /// Stops waiting for a lane that will not come.
    pub(super) fn leave(&mut self, lane: u32) -> TicketAnswers {
        self.change(lane, |group| {
            group.here.values_mut().for_each(|here| _ = here.remove(&lane));
            group.gone.insert(lane);
        })
    }

    /// A lost lane may still be at work, so no barrier that it could come to may open.
    pub(super) fn lose(&mut self, lane: u32, process: &str) -> TicketAnswers {
        self.waiting.retain(|_, (waiter, _)| *waiter != lane);
        self.change(lane, |group| {
            group.here.values_mut().for_each(|here| _ = here.remove(&lane));
            if !group.gone.contains(&lane) {
                group.lost.insert(lane, process.to_owned());
            }
        })
    }

    pub(super) fn waiting_lanes(&self) -> BTreeSet<u32> {
        self.waiting.values().map(|(lane, _)| *lane).collect()
    }

    /// Fails the barriers at which lanes wait for one from `unstarted` on. `why` is given the size of a group.
    pub(super) fn give_up(
        &mut self,
        unstarted: u32,
        why: impl Fn(usize) -> String,
    ) -> TicketAnswers {
        let waiting: Vec<_> = self.waiting.values().copied().collect();
        let fail = |(lane, step)| {
            self.change(lane, |group| {
                if group.lanes.iter().any(|lanes| lanes.end > unstarted) {
                    group.outcomes.entry(step).or_insert_with(|| Err(why(group.size)));
                }
            })
        };
        waiting.into_iter().flat_map(fail).collect()
    }

    /// One lane that is awaited at that barrier of `lane`, and how many are.
    pub(super) fn absent(&self, lane: u32, step: StepIndex) -> Option<(u32, usize)> {
        let group = self.groups.get(&self.number_of(lane)?)?;
        let here = group.here.get(&step);
        let is_absent = |lane: &u32| {
            !group.gone.contains(lane) && !here.is_some_and(|here| here.contains_key(lane))
        };
        // The last are the likeliest not to have started.
        let one = group.lanes.iter().cloned().flatten().rfind(is_absent)?;
        Some((one, group.size.saturating_sub(group.gone.len() + here.map_or(0, BTreeMap::len))))
    }

    fn number_of(&self, lane: u32) -> Option<usize> {
        let at = self.layout.partition_point(|group| group.lanes.end <= lane);
        self.layout.get(at).filter(|group| group.lanes.contains(&lane)).map(|group| group.number)
    }

    /// Changes the group of `lane`, if it has one, and answers those who need wait no longer.
    fn change(&mut self, lane: u32, change: impl FnOnce(&mut Meetings)) -> TicketAnswers {
        let group = self.number_of(lane).and_then(|number| self.groups.get_mut(&number));
        let Some(group) = group else { return Vec::new() };
        change(group);
        let answers = group.settle();
        answers.iter().for_each(|(ticket, _)| _ = self.waiting.remove(ticket));
        answers
    }
}

impl Meetings {
    fn settle(&mut self) -> TicketAnswers {
        let mut answers = Vec::new();
        for (step, here) in &mut self.here {
            if let Some(process) = self.lost.values().next() {
                let why = format!(
                    "one of its lanes was lost with process '{process}', and may still be running"
                );
                self.outcomes.entry(*step).or_insert(Err(why));
            } else if here.len() + self.gone.len() >= self.size {
                self.outcomes.entry(*step).or_insert(Ok(()));
            }
            if let Some(outcome) = self.outcomes.get(step) {
                answers.extend(std::mem::take(here).into_values().map(|it| (it, outcome.clone())));
            }
        }
        answers
    }
}
