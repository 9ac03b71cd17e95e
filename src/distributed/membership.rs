//! This process's part in a distributed run, as its supervisor sees it: from joining to the verdict.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::coordinator::LaneFate;
use super::inbox::{Inbox, Received, failure_of};
use super::link::Link;
use super::message::{Joining, LaneEnd, Layout, Message};
use super::options::Temporal;
use super::session::{Session, SessionEvent};
use crate::error::{Class, StepError};
use crate::report::{EventKind, Failure, LaneId, LaneReport, Report, Verdict};
use crate::runtime::{RunState, StopLevel};

/// How long the last messages may take, at the end and after an abort. A process whose last word
/// does not arrive is taken for lost.
const FAREWELL: [Duration; 2] = [Duration::from_secs(15), Duration::from_millis(400)];

pub(crate) struct Membership {
    options: Temporal,
    run: Arc<RunState>,
    link: Arc<Link>,
    received: watch::Sender<Received>,
    /// Once it has asked to join: the end of its thread, and the task of its inbox.
    session: Option<(Option<oneshot::Receiver<()>>, JoinHandle<()>)>,
}

impl Membership {
    pub(crate) fn new(options: Temporal, run: Arc<RunState>, link: Arc<Link>) -> Self {
        Self { options, run, link, received: watch::Sender::default(), session: None }
    }

    pub(crate) fn options(&self) -> &Temporal {
        &self.options
    }

    /// Says whether the process is now part of the run.
    pub(crate) async fn join(&mut self, has_waves: bool) -> bool {
        let Self { options, run, link, received, .. } = &*self;
        link.send(Message::Join(Joining {
            name: options.process_name.clone(),
            slots: options.slots,
            lost_after: options.lost_after,
            expected: options.processes,
            join_timeout: options.join_timeout,
        }));
        let (events, inbox_events) = mpsc::unbounded_channel();
        let session = Session {
            link: link.clone(),
            options: options.clone(),
            run: run.name().clone(),
            events: events.clone(),
            slowdown: Default::default(),
            has_sent: Default::default(),
        };
        let ended = session.start().inspect_err(|error| {
            let _ = events.send(SessionEvent::CutOff(format!("it cannot start a thread: {error}")));
        });
        drop(events);
        let inbox = Inbox {
            run: run.clone(),
            link: link.clone(),
            received: received.clone(),
            has_waves,
            elsewhere: 0,
        };
        let inbox = inbox.serve(inbox_events);
        // Observers may log. Passing on an absent subscriber would end tracing's fallback to `log`.
        let task = match tracing::dispatcher::get_default(|it| !it.is::<NoSubscriber>()) {
            true => tokio::spawn(inbox.with_current_subscriber()),
            false => tokio::spawn(inbox),
        };
        self.session = Some((ended.ok(), task));
        self.until(StopLevel::Cancel, |it| it.has_joined).await
    }

    /// For a process that will not join. Whatever would need the others fails.
    pub(crate) fn stay_out(&self) {
        self.link.cut_off("a run with no lanes does not join the other processes");
    }

    /// Says whether its lanes are those of the others.
    pub(crate) async fn offer(&self, layout: Layout, lanes: Vec<LaneId>) -> bool {
        self.link.set_lanes(lanes);
        self.link.send(Message::Offer(layout));
        self.until(StopLevel::Abort, |it| it.is_offer_accepted).await
    }

    pub(crate) fn ask_for_lanes(&self) {
        self.link.send(Message::Ready);
    }

    /// The positions of the lanes that it has been given since the last call, in order.
    pub(crate) fn take_lanes(&self) -> Vec<u32> {
        let mut lanes = Vec::new();
        self.received.send_if_modified(|it| {
            lanes = take(&mut it.lanes);
            false
        });
        lanes
    }

    /// Waits for a lane, and gives false once no process is running any or will, or this one is
    /// stopped at `level`.
    pub(crate) async fn has_lanes(&self, level: StopLevel) -> bool {
        self.until(level, |it| !it.lanes.is_empty() || it.have_lanes_ended).await;
        !self.received.borrow().lanes.is_empty()
    }

    pub(crate) fn lane_ended(&self, lane: u32, end: LaneEnd) {
        self.link.send(Message::Ended { lane, end });
    }

    /// Takes no more lanes, and waits until the others have ended theirs.
    pub(crate) async fn withdraw(&self) {
        self.link.send(Message::Withdraw);
        while self.has_joined() && self.has_lanes(StopLevel::Abort).await {
            self.take_lanes()
                .into_iter()
                .for_each(|lane| self.lane_ended(lane, LaneEnd::NotPassed));
        }
    }

    /// Whether any process got as far as asking for lanes.
    pub(crate) fn has_any_asked(&self) -> bool {
        self.has_joined() && self.link.coordinator().has_had_ready_member()
    }

    pub(crate) fn has_any_checked(&self) -> bool {
        self.link.coordinator().has_checked_something()
    }

    /// Whether its report is to list that lane, and the name of the process that was lost with it.
    pub(crate) fn place_of(&self, lane: u32) -> (bool, Option<Arc<str>>) {
        if !self.received.borrow().is_offer_accepted {
            return (!self.has_any_asked(), None);
        }
        let coordinator = self.link.coordinator();
        let is_me = |member| coordinator.member(member).id == self.link.id();
        match coordinator.fate(lane) {
            LaneFate::Unstarted => (true, None),
            LaneFate::Lost(member) if !is_me(member) => {
                (true, Some(coordinator.member(member).name().into()))
            }
            LaneFate::Given(member) | LaneFate::Lost(member) => (is_me(member), None),
        }
    }

    /// Writes down what it knows of the processes, and its failures that concern no lane.
    pub(crate) fn record(&self, report: &mut Report) {
        self.received.send_if_modified(|it| {
            report.failures.append(&mut it.failures);
            false
        });
        let Some(distribution) = report.header.distribution.as_mut() else { return };
        let coordinator = self.link.coordinator();
        (distribution.lanes, distribution.processes) = match self.has_joined() {
            true => (coordinator.lane_count(), coordinator.records()),
            false => Default::default(),
        };
        let journal = self.run.sinks().journal.as_ref();
        journal.inspect(|journal| journal.distribute(self.run.now(), distribution.clone()));
    }

    /// Gives this process's verdict to the others, and waits until `report` can have the whole run's.
    /// `unwritten` is why its evidence is not whole.
    pub(crate) async fn conclude(mut self, report: &mut Report, unwritten: Option<String>) {
        let unwritten = unwritten.map(|why| failure_of(&self.run, why, self.run.now()));
        // Each process finds a loss by itself.
        let losses = self.received.borrow().losses.clone();
        let own =
            report.rows().filter_map(LaneReport::failure).chain(&report.failures).chain(&unwritten);
        let first = own.filter(|it| !losses.contains(&it.order())).min_by_key(|it| it.order());
        let first = first.map(|failure| self.link.news(failure));
        let verdict = if unwritten.is_some() { Verdict::Failed } else { report.verdict };
        self.link.send(Message::Done { verdict, first });
        if self.has_joined() {
            self.until(StopLevel::Abort, |it| it.is_over).await;
        }
        self.leave().await;
        self.record(report);
        if self.has_joined() {
            self.add_verdict(report);
        }
        if !report.failures.is_empty() {
            report.verdict = Verdict::Failed;
        }
        report.duration = self.run.now();
        // What stopped nothing here may have stopped the lanes of another process.
        if !report.passed() {
            report.stopped = self.run.control().stop_cause();
            report.stopped_at = report.stopped.and(self.run.sinks().stopped_at());
        }
    }

    async fn leave(&mut self) {
        let Some((ended, inbox)) = self.session.take() else { return };
        inbox.abort();
        let _ = inbox.await;
        self.link.close();
        let is_hurried =
            self.run.control().signals().aborted() || !self.received.borrow().has_joined;
        if let Some(ended) = ended {
            let _ = tokio::time::timeout(FAREWELL[usize::from(is_hurried)], ended).await;
        }
        self.link.cut_off("the run has ended");
    }

    /// Adds the verdict of the others, and the first of their failures.
    fn add_verdict(&self, report: &mut Report) {
        let coordinator = self.link.coordinator();
        let verdict = coordinator.is_over().then(|| coordinator.verdict());
        // Only an abort, or a failure that says why, ends the wait early.
        report.verdict = report.verdict.or_worse(verdict.unwrap_or(Verdict::Cancelled));
        let Some(((member, news, at), (_, me))) =
            coordinator.first_failure(Some(self.link.id())).zip(coordinator.find(self.link.id()))
        else {
            return;
        };
        let at = me.own_time(at);
        // Every process has the failure of a timeout that left lanes unstarted.
        let is_known =
            |own: &Failure| own.message() == news.failure.message() && news.lane.is_none();
        if report.failures.iter().any(is_known) {
            return;
        }
        let (process, message, theirs) =
            (member.name().into(), news.describe(member.name()), news.failure.clone());
        drop(coordinator);
        let error = StepError::new(message, Class::default());
        let failure = report.fail(error, at, self.run.limits().message_bytes, self.run.secrets());
        let facts = failure.facts_mut();
        (facts.kind, facts.line, facts.sequence) = (theirs.kind(), theirs.facts.line.clone(), 0);
        facts.causes =
            theirs.causes().map(|cause| self.run.secrets().mask(cause).into_owned()).collect();
        facts.in_process = Some(process);
        self.run.sinks().announce(self.run.now(), EventKind::Failure(failure.clone()));
    }

    fn has_joined(&self) -> bool {
        let received = self.received.borrow();
        received.has_joined && !received.is_refused
    }

    /// Waits until `is_there`, and gives false if the process is out of the run or stopped at `level` first.
    async fn until(&self, level: StopLevel, is_there: impl Fn(&Received) -> bool) -> bool {
        let (mut received, mut stops) = (self.received.subscribe(), self.link.stops());
        tokio::select! {
            _ = received.wait_for(|it| is_there(it) || it.is_refused || it.is_cut_off) => {}
            _ = stops.wait_for(|reached| *reached >= Some(level)) => {}
        }
        is_there(&self.received.borrow())
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.session.iter().for_each(|(_, inbox)| inbox.abort());
    }
}
