//! Turning what the engine does into messages, and keeping its requests until they are answered.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use futures::FutureExt;
use indexmap::IndexSet;
use tokio::sync::{Notify, oneshot, watch};

use super::coordinator::Coordinator;
use super::message::{Envelope, FailureNews, Message, ProcessId};
use crate::guard::lock;
use crate::redact::Secrets;
use crate::report::{Failure, LaneId, StopCause};
use crate::runtime::{Clock, Latch, LockName, LockShare, PeerAnswer, PeerGuard, Peers, StopLevel};
use crate::shape::StepIndex;
use crate::store::Registration;
use crate::text::Number;

/// An envelope takes no more messages once it has so many bytes. A server's limit is 2 MB.
const ENVELOPE: usize = 128 << 10;
const MAX_RESOURCE: usize = 64 << 10;

/// This process's end of a distributed run.
#[derive(Debug)]
pub(crate) struct Link {
    id: ProcessId,
    /// When the run's clock read zero.
    started: Instant,
    secrets: Arc<Secrets>,
    outbox: Mutex<Outbox>,
    mail: Notify,
    closed: Latch,
    coordinator: Mutex<Coordinator>,
    /// How hard this process has been asked to stop, by anyone.
    stop: watch::Sender<Option<StopLevel>>,
    head_start: OnceLock<Duration>,
    lanes: OnceLock<IndexSet<LaneId>>,
}

#[derive(Debug, Default)]
struct Outbox {
    messages: VecDeque<Message>,
    tickets: u64,
    unanswered: HashMap<u64, oneshot::Sender<Result<(), String>>>,
    /// The highest level that the others know of.
    stop: Option<StopLevel>,
    has_told_failure: bool,
    left_barriers: HashSet<u32>,
    /// Why nothing more is answered.
    cut_off: Option<String>,
}

/// Releases a ticket when it is dropped.
#[derive(Debug)]
struct HeldTicket(Arc<Link>, u64);

impl Drop for HeldTicket {
    fn drop(&mut self) {
        lock(&self.0.outbox).unanswered.remove(&self.1);
        self.0.send(Message::Release { ticket: self.1 });
    }
}

impl Link {
    pub(crate) fn new(clock: Clock, secrets: Arc<Secrets>) -> Arc<Self> {
        let (outbox, mail, closed, coordinator, stop, head_start, lanes) = Default::default();
        let id = RandomState::new().hash_one(std::process::id());
        let started = Instant::now() - clock.now().duration();
        Arc::new(Self {
            id,
            started,
            secrets,
            outbox,
            mail,
            closed,
            coordinator,
            stop,
            head_start,
            lanes,
        })
    }

    pub(super) fn id(&self) -> ProcessId {
        self.id
    }

    pub(super) fn coordinator(&self) -> MutexGuard<'_, Coordinator> {
        lock(&self.coordinator)
    }

    pub(super) fn stops(&self) -> watch::Receiver<Option<StopLevel>> {
        self.stop.subscribe()
    }

    pub(super) fn set_head_start(&self, head_start: Duration) {
        let _ = self.head_start.set(head_start);
    }

    pub(super) fn set_lanes(&self, lanes: Vec<LaneId>) {
        let _ = self.lanes.set(lanes.into_iter().collect());
    }

    /// `None` until this process has listed its lanes.
    pub(super) fn lane(&self, lane: u32) -> Option<&LaneId> {
        self.lanes.get()?.get_index(lane as usize)
    }

    pub(super) fn news(&self, failure: &Failure) -> FailureNews {
        FailureNews::of(failure, &self.secrets)
    }

    pub(super) fn send(&self, message: Message) {
        let mut outbox = lock(&self.outbox);
        if outbox.cut_off.is_none() && !self.closed.is_open() {
            outbox.messages.push_back(message);
            self.mail.notify_one();
        }
    }

    /// Keeps a stop that came from the others from being sent back.
    pub(super) fn note_stop(&self, level: StopLevel) {
        let mut outbox = lock(&self.outbox);
        outbox.stop = outbox.stop.max(Some(level));
    }

    pub(super) fn answer(&self, ticket: u64, answer: Result<(), String>) {
        let waiter = lock(&self.outbox).unanswered.remove(&ticket);
        waiter.into_iter().for_each(|waiter| _ = waiter.send(answer.clone()));
    }

    /// Fails every request, now and later.
    pub(super) fn cut_off(&self, why: &str) {
        let mut outbox = lock(&self.outbox);
        outbox.cut_off = Some(why.to_owned());
        outbox.messages.clear();
        outbox.unanswered.drain().for_each(|(_, waiter)| _ = waiter.send(Err(why.to_owned())));
    }

    /// Takes no more messages. Those that it has are still sent.
    pub(super) fn close(&self) {
        self.closed.open();
        self.mail.notify_one();
    }

    pub(super) async fn closed(&self) {
        self.closed.opened().await;
    }

    /// Waits until there is something to send, or the link is closed.
    pub(super) async fn has_mail(&self) {
        while !self.has_messages() && !self.closed.is_open() {
            self.mail.notified().await;
        }
    }

    /// Whether anything waits to be sent.
    fn has_messages(&self) -> bool {
        !lock(&self.outbox).messages.is_empty()
    }

    /// `None` once the link is closed and has nothing left to send.
    pub(super) fn next_envelope(&self, number: u64) -> Option<Envelope> {
        let (mut outbox, mut messages, mut bytes) = (lock(&self.outbox), Vec::new(), 0);
        while bytes < ENVELOPE
            && let Some(message) = outbox.messages.pop_front()
        {
            bytes += size(&message);
            messages.push(message);
        }
        let (from, sent) = (self.id, self.started.elapsed().into());
        (!messages.is_empty() || !self.closed.is_open()).then_some(Envelope {
            from,
            number,
            sent,
            throttled: false,
            messages,
        })
    }

    fn new_ticket(&self) -> u64 {
        let mut outbox = lock(&self.outbox);
        outbox.tickets += 1;
        outbox.tickets
    }

    fn ask(&self, ticket: u64, message: Message) -> PeerAnswer<()> {
        let (waiter, answer) = oneshot::channel();
        let mut outbox = lock(&self.outbox);
        match &outbox.cut_off {
            Some(why) => drop(waiter.send(Err(why.clone()))),
            None => drop(outbox.unanswered.insert(ticket, waiter)),
        }
        drop(outbox);
        self.send(message);
        answer.map(|answer| answer.unwrap_or_else(|_| Err("the run has ended".to_owned()))).boxed()
    }

    /// Asks for something that lasts until its guard, or the request, is dropped.
    fn ask_to_hold(self: Arc<Self>, message: impl FnOnce(u64) -> Message) -> PeerAnswer<PeerGuard> {
        let ticket = self.new_ticket();
        let answer = self.ask(ticket, message(ticket));
        let held: PeerGuard = Box::new(HeldTicket(self, ticket));
        answer.map(|answer| answer.map(|()| held)).boxed()
    }
}

impl Peers for Link {
    fn head_start(&self) -> Duration {
        self.head_start.get().copied().unwrap_or_default()
    }

    fn stopped(&self, level: StopLevel, cause: StopCause) {
        match cause {
            // These concern one process, as they would one shard.
            StopCause::Setup | StopCause::Refused | StopCause::CutOff => {
                self.send(Message::Withdraw)
            }
            _ if lock(&self.outbox).stop >= Some(level) => {}
            _ => {
                self.note_stop(level);
                let cause = if cause == StopCause::Dropped { StopCause::Cancelled } else { cause };
                self.send(Message::Stop { level, cause });
            }
        }
        self.stop.send_modify(|reached| *reached = Some(level).max(*reached));
    }

    fn lane_failed(self: Arc<Self>, failure: &Failure) -> PeerGuard {
        let is_first = !std::mem::replace(&mut lock(&self.outbox).has_told_failure, true);
        let ticket = self.new_ticket();
        self.send(Message::Failed { ticket, first: is_first.then(|| self.news(failure)) });
        Box::new(HeldTicket(self, ticket))
    }

    fn monitor_failed(&self, failure: &Failure, halts: bool) {
        self.send(Message::MonitorFailed { failure: self.news(failure), halts });
    }

    fn acquire(
        self: Arc<Self>,
        share: LockShare,
        holder: String,
        lane: &LaneId,
    ) -> PeerAnswer<PeerGuard> {
        let holder = self.secrets.bounded(&holder, 300);
        let lane = self.lanes.get().and_then(|lanes| lanes.get_index_of(lane)).map(|at| at as u32);
        self.ask_to_hold(|ticket| Message::Acquire { ticket, share, holder, lane })
    }

    fn holders(&self, lock: LockName) -> Option<(String, usize)> {
        self.coordinator().holders(lock)
    }

    fn meet(self: Arc<Self>, lane: u32, step: StepIndex) -> PeerAnswer<PeerGuard> {
        self.ask_to_hold(|ticket| Message::Arrive { ticket, lane, step })
    }

    fn absent(&self, lane: u32, step: StepIndex) -> Option<(LaneId, usize)> {
        let (one, count) = self.coordinator().absent(lane, step)?;
        Some((self.lane(one)?.clone(), count))
    }

    fn leave_barriers(&self, lane: u32) {
        if lock(&self.outbox).left_barriers.insert(lane) {
            self.send(Message::LeaveBarriers { lane });
        }
    }

    fn register(&self, mut resource: Registration) -> (u64, PeerAnswer<()>) {
        resource.lane = self.secrets.mask(&resource.lane).into_owned();
        let ticket = self.new_ticket();
        if size(&resource.description) > MAX_RESOURCE {
            let limit = Number(MAX_RESOURCE);
            let why = format!("in a distributed run, a description may have {limit} bytes at most");
            return (ticket, std::future::ready(Err(why)).boxed());
        }
        (ticket, self.ask(ticket, Message::Register { ticket, resource }))
    }

    fn removed(&self, resource: u64) {
        self.send(Message::Release { ticket: resource });
    }
}

fn size(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}
