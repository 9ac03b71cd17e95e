//! The coordinator's rules, on histories that are written by hand and at random.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;

use super::{Coordinator, MAX_PROCESSES, MemberStage, Notice};
use crate::distributed::message::{
    BarrierGroup, Envelope, Joining, LaneEnd, Layout, Message, ProcessId,
};
use crate::report::{Nanos, StopCause, Verdict};
use crate::runtime::{LockName, LockShare, StopLevel};

const LOST_AFTER: u64 = 10;
const DONE: Message = Message::Done { verdict: Verdict::Passed, first: None };

#[derive(Default)]
struct Script {
    coordinator: Coordinator,
    entries: Vec<(Envelope, Timestamp)>,
    seconds: u64,
    is_throttled: bool,
}

impl Script {
    fn send(
        &mut self,
        from: ProcessId,
        messages: impl Into<Vec<Message>>,
    ) -> Vec<(ProcessId, Notice)> {
        let number = self.entries.len() as u64 + 1;
        self.deliver(Envelope {
            from,
            number,
            sent: Nanos(0),
            throttled: self.is_throttled,
            messages: messages.into(),
        })
    }

    fn deliver(&mut self, envelope: Envelope) -> Vec<(ProcessId, Notice)> {
        let now = Timestamp::from_second(self.seconds as i64).unwrap();
        self.entries.push((envelope.clone(), now));
        self.coordinator.receive(envelope, now);
        std::mem::take(&mut self.coordinator.notices)
    }

    fn join(&mut self, id: ProcessId, slots: usize, layout: &Layout) -> Vec<(ProcessId, Notice)> {
        let (lost_after, join_timeout) = (Duration::from_secs(LOST_AFTER), Duration::from_secs(30));
        let joining =
            Joining { name: id.to_string(), slots, lost_after, expected: None, join_timeout };
        self.send(id, [Message::Join(joining), Message::Offer(layout.clone()), Message::Ready])
    }

    /// Lets seconds pass, in each of which only those are heard.
    fn wait(&mut self, seconds: u64, heard: &[ProcessId]) -> Vec<(ProcessId, Notice)> {
        let mut notices = Vec::new();
        for _ in 0..seconds {
            self.seconds += 1;
            heard.iter().for_each(|&id| notices.extend(self.send(id, [])));
        }
        notices
    }

    fn is_lost(&self, id: ProcessId) -> bool {
        self.coordinator.find(id).unwrap().1.stage == MemberStage::Lost
    }
}

fn lanes(count: u32) -> Layout {
    Layout { waves: vec![count], ..Layout::default() }
}

fn acquire(ticket: u64, permits: usize) -> Message {
    let share = LockShare { lock: LockName::Key(7), permits, of: 2 };
    Message::Acquire { ticket, share, holder: "a step".to_owned(), lane: Some(ticket as u32 / 2) }
}

/// Each with its process and ticket, and whether it is a yes.
fn answers(notices: Vec<(ProcessId, Notice)>) -> Vec<(ProcessId, u64, bool)> {
    let answer = |(to, notice)| match notice {
        Notice::Answer { ticket, answer } => Some((to, ticket, answer.is_ok())),
        _ => None,
    };
    notices.into_iter().filter_map(answer).collect()
}

fn with_members(count: ProcessId, layout: &Layout) -> Script {
    let mut script = Script::default();
    (1..=count).for_each(|id| drop(script.join(id, 1, layout)));
    script
}

#[test]
fn silence_counts_only_while_someone_is_heard() {
    let mut script = with_members(2, &lanes(2));
    script.wait(1000, &[]);
    script.wait(LOST_AFTER - 2, &[1]);
    assert!(!script.is_lost(2));
    script.wait(1, &[1]);
    assert!(script.is_lost(2) && !script.is_lost(1));
}

#[test]
fn an_envelope_that_arrives_twice_counts_once() {
    let mut script = with_members(1, &Layout { max_failures: Some((2, false)), ..lanes(5) });
    script.send(1, [Message::Failed { ticket: 1, first: None }]);
    script.deliver(script.entries.last().unwrap().0.clone());
    assert_eq!(script.coordinator.stop, None);
    script.send(1, [Message::Failed { ticket: 2, first: None }]);
    assert_eq!(script.coordinator.stop, Some((StopLevel::Drain, StopCause::MaxFailures)));
}

#[test]
fn the_cancellation_waits_for_the_last_snapshot_unless_its_process_is_lost() {
    for is_lost in [false, true] {
        let mut script = with_members(2, &Layout { max_failures: Some((1, true)), ..lanes(5) });
        script
            .send(2, [Message::Failed { ticket: 1, first: None }, Message::Release { ticket: 9 }]);
        assert_eq!(script.coordinator.stop.unwrap().0, StopLevel::Drain);
        match is_lost {
            true => script.wait(LOST_AFTER, &[1]),
            false => script.send(2, [Message::Release { ticket: 1 }]),
        };
        assert_eq!(script.coordinator.stop.unwrap().0, StopLevel::Cancel);
    }
}

#[test]
fn a_lock_serves_in_order_and_a_lost_share_fails_only_those_who_need_it() {
    let mut script = with_members(3, &lanes(3));
    assert_eq!(answers(script.send(1, [acquire(1, 1)])), [(1, 1, true)]);
    assert_eq!(answers(script.send(2, [acquire(1, 2)])), []);
    assert_eq!(answers(script.send(3, [acquire(1, 1)])), []);
    assert_eq!(answers(script.wait(LOST_AFTER, &[2, 3])), [(2, 1, false), (3, 1, true)]);
    // What a lost process says no longer counts.
    assert_eq!(answers(script.send(1, [Message::Release { ticket: 1 }])), []);
    assert_eq!(
        answers(script.send(3, [Message::Release { ticket: 1 }, acquire(2, 2)])),
        [(3, 2, false)]
    );
}

#[test]
fn a_barrier_awaits_a_lane_again_after_it_withdraws_but_not_one_that_will_never_start() {
    let barrier_groups = vec![BarrierGroup { lanes: 0..3, number: 0 }];
    let mut script = with_members(2, &Layout { barrier_groups, ..lanes(3) });
    let arrive = |ticket, lane| Message::Arrive { ticket, lane, step: 0 };
    script.send(1, [arrive(1, 0), Message::Release { ticket: 1 }]);
    script.send(2, [arrive(1, 1)]);
    assert_eq!(script.coordinator.absent(1, 0), Some((2, 2)));
    let stop = Message::Stop { level: StopLevel::Drain, cause: StopCause::MaxFailures };
    assert_eq!(answers(script.send(2, [stop])), []);
    assert_eq!(answers(script.send(1, [arrive(2, 0)])), [(1, 2, true), (2, 1, true)]);
}

#[test]
fn a_barrier_is_given_up_if_the_other_slots_are_queued_for_a_key_that_is_kept_there() {
    let barrier_groups = vec![BarrierGroup { lanes: 1..3, number: 0 }];
    let mut script = with_members(2, &Layout { barrier_groups, ..lanes(3) });
    script.send(2, [acquire(2, 2), Message::Arrive { ticket: 3, lane: 1, step: 0 }]);
    assert_eq!(answers(script.wait(100, &[1, 2])), []);
    script.send(1, [acquire(1, 2)]);
    assert_eq!(answers(script.wait(29, &[1, 2])), []);
    assert_eq!(answers(script.wait(1, &[1, 2])), [(2, 3, false)]);
}

#[test]
fn a_lane_that_is_queued_for_a_key_in_use_will_free_its_slot() {
    let barrier_groups = vec![BarrierGroup { lanes: 1..3, number: 0 }];
    let mut script = with_members(2, &Layout { barrier_groups, ..lanes(3) });
    script.send(2, [Message::Arrive { ticket: 3, lane: 1, step: 0 }]);
    assert_eq!(answers(script.send(1, [acquire(0, 2), acquire(1, 2)])), [(1, 0, true)]);
    assert_eq!(answers(script.wait(100, &[1, 2])), []);
}

#[test]
fn a_refused_process_is_waited_for_and_its_loss_fails_nothing() {
    let mut script = with_members(1, &lanes(1));
    script.join(2, 1, &lanes(2));
    script.send(1, [Message::Ended { lane: 0, end: LaneEnd::Passed }, DONE]);
    assert!(!script.coordinator.is_over());
    let notices = script.wait(LOST_AFTER, &[1]);
    assert!(matches!(notices[..], [(1, Notice::Lost { .. }), (1, Notice::Over)]));
    assert_eq!(script.coordinator.verdict(), Verdict::Passed);
}

#[test]
fn the_lanes_of_a_lost_process_go_on_counting_toward_the_concurrency() {
    let mut script = with_members(2, &Layout { concurrency: Some(1), ..lanes(3) });
    let notices = script.wait(LOST_AFTER, &[2]);
    assert!(!notices.iter().any(|(_, notice)| matches!(notice, Notice::Start { .. })));
    script.send(2, [DONE]);
    assert_eq!(
        (script.coordinator.is_over(), script.coordinator.verdict()),
        (true, Verdict::Failed)
    );
}

#[test]
fn a_process_past_the_limit_is_refused() {
    let mut script = with_members(MAX_PROCESSES as u64, &lanes(100));
    let notices = script.join(1000, 1, &lanes(100));
    assert!(matches!(&notices[..], [(1000, Notice::Refused(why))] if why.contains("64 processes")));
}

/// A lane takes the key, lets go, meets the others and ends.
#[derive(Clone, Copy, Debug, PartialEq)]
enum LaneAt {
    Start,
    Queue,
    Key,
    BeforeBarrier,
    Barrier,
    End(LaneEnd),
}

/// Processes that do as they are told.
#[derive(Default)]
struct Model {
    script: Script,
    alive: BTreeSet<ProcessId>,
    running: BTreeMap<u32, (ProcessId, LaneAt)>,
    started: Vec<u32>,
    passed: BTreeSet<u32>,
    may_finish: BTreeSet<ProcessId>,
    has_failed: bool,
}

impl Model {
    fn heed(&mut self, notices: Vec<(ProcessId, Notice)>, layout: &Layout) {
        for (to, notice) in notices {
            match notice {
                Notice::Start { lane } => {
                    assert_eq!(lane as usize, self.started.len(), "lanes go in order, each once");
                    let ends = layout
                        .waves
                        .iter()
                        .scan(0, |end, size| Some(std::mem::replace(end, *end + size)));
                    let wave_start = ends.take_while(|start| *start <= lane).last().unwrap();
                    assert!((0..wave_start).all(|earlier| self.passed.contains(&earlier)));
                    self.started.push(lane);
                    self.running.insert(lane, (to, LaneAt::Start));
                    assert!(self.running.len() <= layout.concurrency.unwrap_or(usize::MAX));
                    assert!(self.running.values().filter(|(by, _)| *by == to).count() <= 2);
                }
                Notice::Answer { ticket, answer } => {
                    let lane = ticket as u32 / 2;
                    let at = &mut self.running.get_mut(&lane).unwrap().1;
                    *at = match (*at, answer) {
                        (_, Err(_)) => LaneAt::End(LaneEnd::NotPassed),
                        (LaneAt::Queue, _) => LaneAt::Key,
                        (LaneAt::Barrier, _) => LaneAt::End(LaneEnd::Passed),
                        other => panic!("an answer to nothing: {other:?}"),
                    };
                    // A dead process's lanes stay here, since it may only be frozen.
                    let holders = self.running.iter().filter(|(_, (_, at))| *at == LaneAt::Key);
                    assert!(holders.map(|(lane, _)| permits(*lane)).sum::<usize>() <= 2);
                }
                Notice::LanesEnded => _ = self.may_finish.insert(to),
                Notice::Refused(_) => _ = self.alive.remove(&to),
                _ => {}
            }
        }
    }

    /// Has one lane of a live process make a move, and says whether any could.
    fn step(&mut self, pick: usize, fails: bool, layout: &Layout) -> bool {
        let can_move = |(by, at): &(ProcessId, LaneAt)| {
            self.alive.contains(by) && !matches!(at, LaneAt::Queue | LaneAt::Barrier)
        };
        let movable: Vec<_> = self
            .running
            .iter()
            .filter(|(_, it)| can_move(it))
            .map(|(lane, it)| (*lane, *it))
            .collect();
        let Some(&(lane, (by, at))) = movable.get(pick % movable.len().max(1)) else {
            return false;
        };
        let ticket = 2 * u64::from(lane);
        let (next, message) = match at {
            LaneAt::Start if fails => {
                (Some(LaneAt::End(LaneEnd::NotPassed)), Message::Failed { ticket, first: None })
            }
            LaneAt::Start => (Some(LaneAt::Queue), acquire(ticket, permits(lane))),
            LaneAt::Key if layout.barrier_groups.is_empty() => {
                (Some(LaneAt::End(LaneEnd::Passed)), Message::Release { ticket })
            }
            LaneAt::Key => (Some(LaneAt::BeforeBarrier), Message::Release { ticket }),
            LaneAt::End(end) => (None, Message::Ended { lane, end }),
            _ => (Some(LaneAt::Barrier), Message::Arrive { ticket: ticket + 1, lane, step: 0 }),
        };
        self.passed.extend((at == LaneAt::End(LaneEnd::Passed)).then_some(lane));
        self.has_failed |= at == LaneAt::End(LaneEnd::NotPassed);
        self.running.remove(&lane);
        self.running.extend(next.map(|next| (lane, (by, next))));
        let notices = self.script.send(by, [message]);
        self.heed(notices, layout);
        true
    }

    fn wait(&mut self, seconds: u64, layout: &Layout) {
        let notices = self.script.wait(seconds, &Vec::from_iter(self.alive.iter().copied()));
        self.heed(notices, layout);
    }
}

fn permits(lane: u32) -> usize {
    1 + lane as usize % 2
}

fn layouts() -> impl Strategy<Value = Layout> {
    let waves = prop::collection::vec(1..6u32, 1..4);
    (waves, any::<bool>(), prop::option::of(1..6usize), prop::option::of(1..3usize)).prop_map(
        |(waves, has_barrier, concurrency, max)| {
            let mut start = 0;
            let groups = waves.iter().zip(0..).map(|(size, number)| {
                start += size;
                BarrierGroup { lanes: start - size..start, number }
            });
            let barrier_groups = groups.filter(|_| has_barrier).collect();
            Layout {
                waves,
                barrier_groups,
                concurrency,
                max_failures: max.map(|max| (max, false)),
                ..Layout::default()
            }
        },
    )
}

proptest! {
    #[test]
    fn every_history_ends_and_passes_only_if_every_lane_did(
        layout in layouts(),
        moves in prop::collection::vec((0..100u8, any::<usize>()), 0..150),
    ) {
        let (mut model, mut has_died) = (Model::default(), false);
        for ((kind, pick), id) in [(0, 0)].into_iter().chain(moves).zip(1..) {
            match kind {
                0..6 => {
                    model.alive.insert(id);
                    let notices = model.script.join(id, 2, &layout);
                    model.heed(notices, &layout);
                }
                6 if model.alive.len() > 1 => {
                    let victim = *model.alive.iter().nth(pick % model.alive.len()).unwrap();
                    has_died |= model.alive.remove(&victim);
                }
                7..12 => model.wait(3, &layout),
                12..16 => {
                    let again = model.script.entries[pick % model.script.entries.len()].0.clone();
                    let notices = model.script.deliver(again);
                    model.heed(notices, &layout);
                }
                _ => _ = model.step(pick, kind == 16, &layout),
            }
        }
        for _ in 0..20 {
            while model.step(0, false, &layout) {}
            model.wait(if model.may_finish.is_empty() { 31 } else { 0 }, &layout);
        }
        let verdict = if model.has_failed { Verdict::Failed } else { Verdict::Passed };
        for id in model.alive.clone() {
            prop_assert!(model.may_finish.contains(&id), "process {id} would wait for ever");
            model.script.send(id, [Message::Done { verdict, first: None }]);
        }
        model.wait(LOST_AFTER, &layout);

        let coordinator = &model.script.coordinator;
        prop_assert!(coordinator.is_over());
        let has_all = model.passed.len() == layout.lanes() as usize;
        prop_assert_eq!(coordinator.verdict() == Verdict::Passed, has_all && !has_died);

        // One that reads it all later, through JSON, comes to the same state.
        let mut late = Coordinator::default();
        for (envelope, at) in &model.script.entries {
            late.receive(serde_json::from_value(serde_json::to_value(envelope).unwrap()).unwrap(), *at);
        }
        late.notices.clear();
        prop_assert_eq!(format!("{late:?}"), format!("{coordinator:?}"));
    }
}

#[test]
fn under_throttling_only_a_long_silence_loses_a_process() {
    for (throttled, calm, is_lost) in
        [(590, 0, false), (610, 0, true), (60, 35, false), (60, 45, true)]
    {
        let mut script = Script { is_throttled: true, ..Script::default() };
        (1..=2).for_each(|id| drop(script.join(id, 1, &lanes(2))));
        script.wait(throttled, &[1]);
        script.is_throttled = false;
        script.wait(calm, &[1]);
        assert_eq!(script.is_lost(2), is_lost, "{throttled} s and {calm} s");
    }
}
