//! Acting on what the coordinator decides for this process, in the order in which it decided.

use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use super::coordinator::{Notice, between};
use super::link::Link;
use super::session::SessionEvent;
use crate::error::{Class, StepError};
use crate::report::{Actor, EventKind, Failure, Nanos, Origin, StopCause};
use crate::runtime::{RunState, StopLevel};
use crate::store::Registration;
use crate::text::{Count, Time, names};

/// What the run's supervisor waits for.
#[derive(Debug, Default)]
pub(super) struct Received {
    pub(super) has_joined: bool,
    pub(super) is_offer_accepted: bool,
    pub(super) is_refused: bool,
    pub(super) is_cut_off: bool,
    /// The lanes that it has been given and has not looked at yet.
    pub(super) lanes: Vec<u32>,
    pub(super) have_lanes_ended: bool,
    pub(super) is_over: bool,
    /// Of the run itself. They have been announced.
    pub(super) failures: Vec<Failure>,
    /// The order of those that tell of a lost process.
    pub(super) losses: Vec<(Nanos, u64)>,
}

pub(super) struct Inbox {
    pub(super) run: Arc<RunState>,
    pub(super) link: Arc<Link>,
    pub(super) received: watch::Sender<Received>,
    pub(super) has_waves: bool,
    /// How many lanes it has announced to have gone to other processes.
    pub(super) elsewhere: usize,
}

impl Inbox {
    pub(super) async fn serve(mut self, mut events: mpsc::UnboundedReceiver<SessionEvent>) {
        while let Some(event) = events.recv().await {
            match event {
                SessionEvent::Notice(notice) => self.heed(notice),
                SessionEvent::CutOff(why) => return self.cut_off(&why),
            }
        }
        // The thread is gone, if only by a panic, so nobody may go on waiting for it.
        self.cut_off("its connection to Temporal broke down");
    }

    fn heed(&mut self, notice: Notice) {
        let (run, note) =
            (&self.run, |change: fn(&mut Received)| self.received.send_modify(change));
        match notice {
            Notice::Joined => {
                let coordinator = self.link.coordinator();
                if let Some((_, me)) = coordinator.find(self.link.id()) {
                    self.link.set_head_start(between(coordinator.member(0).started, me.started));
                }
                drop(coordinator);
                note(|it| it.has_joined = true);
            }
            Notice::OfferAccepted => {
                note(|it| it.is_offer_accepted = true);
                self.count_lanes_elsewhere();
            }
            Notice::HandedOut => self.count_lanes_elsewhere(),
            Notice::Refused(why) => {
                self.fail(format!("this process was refused, and ran no lane: {why}"), run.now());
                run.stop(StopLevel::Drain, StopCause::Refused);
                note(|it| it.is_refused = true);
            }
            Notice::Start { lane } => self.received.send_modify(|it| it.lanes.push(lane)),
            Notice::WaveStarted { wave, of, lanes } if self.has_waves => {
                run.sinks().announce(run.now(), EventKind::WaveStarted { wave, of, lanes });
            }
            Notice::WaveStarted { .. } => {}
            Notice::Answer { ticket, answer } => self.link.answer(ticket, answer),
            Notice::Stop { level, cause } => {
                self.link.note_stop(level);
                run.stop(level, cause);
            }
            Notice::MonitorFailed { process, failure, halts } => {
                let mut failure = failure.failure;
                let message = format!("{} (in process '{process}')", failure.message());
                failure.facts_mut().message = message.into();
                run.request_snapshots(failure, halts.then_some(StopCause::Monitor)).carry_out();
            }
            Notice::Lost { member, lanes, resources } => self.lost(member, &lanes, resources),
            Notice::Warning(text) => run.warn_of(&text),
            Notice::LanesEnded => note(|it| it.have_lanes_ended = true),
            Notice::Over => note(|it| it.is_over = true),
        }
    }

    /// Until its own lanes are listed, observers have nothing to take these from.
    fn count_lanes_elsewhere(&mut self) {
        let elsewhere = self.link.coordinator().lanes_elsewhere(self.link.id());
        if self.received.borrow().is_offer_accepted && elsewhere > self.elsewhere {
            let lanes = elsewhere - std::mem::replace(&mut self.elsewhere, elsewhere);
            self.run.sinks().announce(self.run.now(), EventKind::LanesElsewhere { lanes });
        }
    }

    fn lost(&self, member: usize, lanes: &[u32], resources: Vec<Registration>) {
        let coordinator = self.link.coordinator();
        let (lost, me) = (coordinator.member(member), coordinator.find(self.link.id()));
        // Dated so, it comes after what happened before it, and before the failures that it causes.
        let at = me.map_or(Nanos(0), |(_, me)| me.own_time(lost.first_missed_heartbeat()));
        let (name, silence) = (lost.name().to_owned(), Time(lost.joining.lost_after));
        let is_refused = lost.is_refused;
        drop(coordinator);

        self.adopt(&name, resources);
        if is_refused {
            return;
        }
        let mut message =
            format!("process '{name}' was lost, after {silence} without a word from it");
        if !lanes.is_empty() {
            message += &format!(". It had {}", Count(lanes.len(), "lane"));
            let ids: Vec<_> =
                lanes.iter().filter_map(|&lane| Some(self.link.lane(lane)?.to_string())).collect();
            message.extend((!ids.is_empty()).then(|| format!(": {}", names(&ids))));
        }
        let order = self.fail(message, at);
        self.received.send_modify(|it| it.losses.push(order));
    }

    /// Leaves the resources of a lost process to a sweep of this one's folder.
    fn adopt(&self, name: &str, resources: Vec<Registration>) {
        let sinks = self.run.sinks();
        for resource in resources {
            match &sinks.journal {
                // Nothing waits for the sync: the run closes its ledger before it ends.
                Some(journal) => {
                    let id = journal.ledger.new_id();
                    drop(journal.ledger.register(id, resource, true));
                }
                None => self.run.warn_of(&format!(
                    "process '{name}' may have left {resource}, and without a report folder no sweep can remove it"
                )),
            }
        }
    }

    fn cut_off(&self, why: &str) {
        let (has_joined, has_ended) = {
            let received = self.received.borrow();
            (received.has_joined, received.is_over || received.is_refused)
        };
        if !has_ended && has_joined {
            self.fail(format!("this process was cut off from the run: {why}"), self.run.now());
            self.run.stop(StopLevel::Cancel, StopCause::CutOff);
        } else if !has_ended {
            self.fail(
                format!("this process could not join, and ran no lane: {why}"),
                self.run.now(),
            );
            self.run.stop(StopLevel::Drain, StopCause::Refused);
        }
        // After the cancellation, so that a step which waits is cancelled, not failed.
        self.link.cut_off("this process was cut off from the run");
        self.received.send_modify(|it| it.is_cut_off = true);
    }

    /// Fails the run, and gives the failure's order.
    fn fail(&self, message: String, at: Nanos) -> (Nanos, u64) {
        let failure = failure_of(&self.run, message, at);
        self.run.sinks().announce(self.run.now(), EventKind::Failure(failure.clone()));
        self.received.send_modify(|it| it.failures.push(failure.clone()));
        failure.order()
    }
}

/// A failure of the run itself.
pub(super) fn failure_of(run: &RunState, message: String, at: Nanos) -> Failure {
    let by =
        Actor { origin: Origin::Run, name: run.name().clone().into(), attempt: 1, lane_attempt: 1 };
    run.new_failure(by, StepError::new(message, Class::default()), at)
}
