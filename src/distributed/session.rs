//! The thread that sends this process's messages and reads everyone's.
//!
//! It has a runtime of its own, so that a step which blocks does not get the process lost.

use std::cell::Cell;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use jiff::Timestamp;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::coordinator::{MemberStage, Notice, between};
use super::link::Link;
use super::message::Envelope;
use super::options::Temporal;
use super::pace::{CallPace, HEARTBEATS, LONGEST_PAUSE, Slowdown, THROTTLED_PATIENCE, retry_delay};
use super::workflow::{CallError, Cursor, HistoryEntry, Workflow};
use crate::report::Verdict;
use crate::text::Time;

/// How often the workflow shows the run's progress, at most: first, and later.
const SHOWINGS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(15));
/// The workflow continues as new at so many signals or bytes. A server's limits are 10,000 and 50 MB.
const FULL: (usize, usize) = (1000, 4 << 20);

/// What the thread tells the run.
#[derive(Debug)]
pub(super) enum SessionEvent {
    Notice(Notice),
    /// Nothing more is sent or read, for this reason.
    CutOff(String),
}

/// How much the workflow's present execution holds.
#[derive(Clone, Debug, Default)]
struct Fill {
    execution: String,
    expiry: Duration,
    signals: usize,
    bytes: usize,
    /// The times of its first and its latest signal.
    span: Option<(Timestamp, Timestamp)>,
}

pub(super) struct Session {
    pub(super) link: Arc<Link>,
    pub(super) options: Temporal,
    pub(super) run: Arc<str>,
    pub(super) events: mpsc::UnboundedSender<SessionEvent>,
    pub(super) slowdown: Cell<Slowdown>,
    /// Tells the reader that an answer is to be expected.
    pub(super) has_sent: Notify,
}

impl Session {
    /// The thread ends when the link is closed and has nothing left to send, or at once when the
    /// answer is dropped.
    pub(super) fn start(self) -> io::Result<oneshot::Receiver<()>> {
        let (mut alive, ended) = oneshot::channel();
        let serve = move || match tokio::runtime::Builder::new_current_thread().enable_all().build()
        {
            Ok(runtime) => {
                runtime.block_on(async {
                    tokio::select! {
                        () = alive.closed() => {}
                        served = self.serve() => served.unwrap_or_else(|why| self.cut_off(why)),
                    }
                });
                // A look-up of the server's name cannot be cancelled.
                runtime.shutdown_background();
            }
            Err(error) => self.cut_off(format!("it cannot start a runtime: {error}")),
        };
        thread::Builder::new().name("laneway-temporal".to_owned()).spawn(serve).map(|_| ended)
    }

    fn cut_off(&self, why: String) {
        let _ = self.events.send(SessionEvent::CutOff(why));
    }

    async fn serve(&self) -> Result<(), String> {
        let open = async {
            let connect = || Workflow::connect(&self.options, &self.run);
            let workflow = self.retry(Instant::now(), connect).await?;
            self.retry(Instant::now(), || workflow.start(self.expiry())).await?;
            Ok((self.retry(Instant::now(), || workflow.beginning()).await?, workflow))
        };
        let (cursor, workflow) = open.await.map_err(|error| self.explain(error))?;
        let fill = watch::Sender::new(Fill::default());
        tokio::select! {
            biased;
            why = self.read(&workflow, cursor, &fill) => return Err(why),
            written = self.write(&workflow) => written?,
            () = self.tend(&workflow, &fill) => {}
        }
        // If this fails, the workflow expires instead.
        if let Some((verdict, why, progress)) = self.end_to_record() {
            let _ = self.retry(Instant::now(), || workflow.end(verdict, &why, &progress)).await;
        }
        Ok(())
    }

    fn pace(&self) -> CallPace {
        let coordinator = self.link.coordinator();
        let processes = coordinator.members().count().max(self.options.processes.unwrap_or(1));
        let slowdown = self.slowdown.get().at(Instant::now());
        CallPace { processes: processes as u32, lost_after: self.options.lost_after, slowdown }
    }

    /// Ends when the link is closed and all is sent.
    async fn write(&self, workflow: &Workflow) -> Result<(), String> {
        let (mut number, mut heard) = (0, Instant::now());
        loop {
            number += 1;
            let Some(envelope) = self.link.next_envelope(number) else { return Ok(()) };
            let started = Cell::new(Instant::now());
            let append = || async {
                started.set(Instant::now());
                workflow
                    .append(&Envelope { throttled: self.pace().is_slowed(), ..envelope.clone() })
                    .await
            };
            match self.retry(heard, append).await {
                Ok(()) => heard = Instant::now(),
                // The history tells why it has closed.
                Err(CallError::NotFound(_)) => break,
                Err(error) => return Err(self.explain(error)),
            }
            (!envelope.messages.is_empty()).then(|| self.has_sent.notify_one());
            let pace = self.pace();
            sleep_until(started.get() + pace.between_signals()).await;
            let _ =
                timeout_at(started.get() + pace.between_heartbeats(), self.link.has_mail()).await;
            // The time that it chose to wait is no silence of the server's.
            heard +=
                pace.between_heartbeats() - CallPace { slowdown: 1.0, ..pace }.between_heartbeats();
            heard = heard.min(Instant::now());
        }
        self.link.closed().await;
        Ok(())
    }

    /// Ends only with a reason why this process can no longer take part.
    async fn read(
        &self,
        workflow: &Workflow,
        mut cursor: Cursor,
        fill: &watch::Sender<Fill>,
    ) -> String {
        loop {
            let started = Instant::now();
            let (entries, next) = match self.retry(started, || workflow.read(&cursor)).await {
                Ok(page) => page,
                Err(error) => return self.explain(error),
            };
            let is_heartbeat = |entry: &HistoryEntry| matches!(entry, HistoryEntry::Envelope(it, ..) if it.messages.is_empty());
            // Until it has read its own request to join, it is reading the past.
            let has_news = !entries.iter().all(is_heartbeat)
                || self.link.coordinator().find(self.link.id()).is_none();
            for entry in entries {
                match entry {
                    HistoryEntry::Started(expiry) => {
                        fill.send_replace(Fill {
                            execution: cursor.execution.clone(),
                            expiry,
                            ..Fill::default()
                        });
                    }
                    HistoryEntry::Envelope(_, bytes, at) => {
                        fill.send_modify(|fill| fill.add(bytes, at))
                    }
                    _ => {}
                }
                match self.take_in(entry) {
                    Ok(true) => return pending().await,
                    Ok(false) => {}
                    Err(why) => return why,
                }
            }
            cursor = next;
            let pace = self.pace();
            let _ =
                timeout_at(started + pace.between_reads(has_news), self.has_sent.notified()).await;
            sleep_until(started + pace.between_reads(true)).await;
        }
    }

    /// Says whether the run is now over for this process.
    fn take_in(&self, entry: HistoryEntry) -> Result<bool, String> {
        let mut coordinator = self.link.coordinator();
        match entry {
            HistoryEntry::Envelope(envelope, _, at) => coordinator.receive(envelope, at),
            HistoryEntry::CancelRequested => coordinator.cancel(),
            HistoryEntry::Started(_) => return Ok(false),
            _ if coordinator.is_over() => return Err(coordinator.why_too_late()),
            HistoryEntry::Expired => {
                return Err("a run with this id has expired, since its processes all left. Give each run a new id".to_owned());
            }
            HistoryEntry::Closed => return Err("the run's workflow was terminated".to_owned()),
        }
        let notices = coordinator.take_notices(self.link.id());
        let me = coordinator.find(self.link.id()).map(|(_, me)| me);
        if me.is_some_and(|me| me.stage == MemberStage::Lost) {
            let silence = Time(self.options.lost_after);
            return Err(format!(
                "the others took it for lost, after {silence} without a word from it"
            ));
        }
        notices.into_iter().for_each(|notice| _ = self.events.send(SessionEvent::Notice(notice)));
        Ok(coordinator.is_over() && me.is_some_and(|me| !me.is_refused))
    }

    /// Has the workflow show the run's progress, and continue as new before it is full or expires.
    async fn tend(&self, workflow: &Workflow, fill: &watch::Sender<Fill>) {
        let (mut fills, mut shown, mut due) =
            (fill.subscribe(), String::new(), Instant::now() + SHOWINGS.0);
        while fills.changed().await.is_ok() {
            let fill = fills.borrow_and_update().clone();
            let Some((rank, progress)) = self.standing() else { continue };
            // The earliest member tries first, and each later one only if those before it do not.
            let limit = 1.0 + rank.min(8) as f64 / 8.0;
            // A less patient process may have started it.
            if fill.share() >= limit || fill.expiry < self.expiry() {
                let expiry = fill.expiry.max(self.expiry());
                let continued = || workflow.continue_as_new(&fill.execution, expiry, &progress);
                let mut is_next = pin!(fills.wait_for(|next| next.execution != fill.execution));
                let outcome = tokio::select! {
                    outcome = self.retry(Instant::now(), continued) => outcome,
                    _ = &mut is_next => continue,
                };
                if outcome.is_ok() {
                    let _ = is_next.await;
                }
            } else if rank == 0 && progress != shown && Instant::now() >= due {
                due = Instant::now() + SHOWINGS.1;
                if let Ok(Ok(())) = timeout(SHOWINGS.0, workflow.show(&progress)).await {
                    shown = progress;
                }
            }
        }
    }

    /// How many members that are not lost came before this one, and the run's progress, once it has joined.
    fn standing(&self) -> Option<(usize, String)> {
        let coordinator = self.link.coordinator();
        let mut members = coordinator.members().filter(|(_, it)| it.stage != MemberStage::Lost);
        Some((members.position(|(_, it)| it.id == self.link.id())?, coordinator.progress()))
    }

    /// How long the workflow outlives its last process, at most.
    fn expiry(&self) -> Duration {
        Duration::from_secs(20 * self.options.lost_after.as_secs())
    }

    /// The run's verdict, its first failure and its progress, if it is this process's turn to end the workflow.
    fn end_to_record(&self) -> Option<(Verdict, String, String)> {
        let (_, progress) = self.standing().filter(|&(rank, _)| rank == 0)?;
        let coordinator = self.link.coordinator();
        let first =
            coordinator.first_failure(None).map(|(member, news, _)| news.describe(member.name()));
        coordinator
            .is_over()
            .then(|| (coordinator.verdict(), first.unwrap_or_else(|| progress.clone()), progress))
    }

    /// Tries until the server has not been `heard` for as long as would get this process lost.
    async fn retry<O, F>(&self, heard: Instant, call: impl Fn() -> F) -> Result<O, CallError>
    where
        F: Future<Output = Result<O, CallError>>,
    {
        let (lost_after, mut answered) = (self.options.lost_after, heard);
        let mut last =
            CallError::Passing("the server was silent, or this process was suspended".to_owned());
        for tries in 1.. {
            let patience =
                if self.pace().is_slowed() { lost_after + 2 * LONGEST_PAUSE } else { lost_after };
            let limit = (answered + patience).min(heard + THROTTLED_PATIENCE);
            if Instant::now() >= limit {
                break;
            }
            let is_throttled =
                match timeout_at(limit.min(Instant::now() + lost_after / 2), call()).await {
                    Ok(Err(error @ (CallError::Passing(_) | CallError::Throttled(_)))) => {
                        last = error;
                        matches!(last, CallError::Throttled(_))
                    }
                    Ok(outcome) => return outcome,
                    // A long poll often has nothing to give.
                    Err(_) => continue,
                };
            let delay = retry_delay(tries, is_throttled);
            if is_throttled {
                self.slowdown.set(self.slowdown.get().throttled(Instant::now()));
                answered = Instant::now() + delay;
            }
            // A server that is back must be found well before the others give this process up.
            sleep(if is_throttled { delay } else { delay.min(lost_after / HEARTBEATS) }).await;
        }
        Err(last)
    }

    fn explain(&self, error: CallError) -> String {
        let address = self.options.address();
        match error {
            CallError::Passing(why) => {
                format!(
                    "it could not reach Temporal at {address} for {}: {why}",
                    Time(self.options.lost_after)
                )
            }
            CallError::Throttled(why) => format!(
                "Temporal at {address} has throttled it for {}: {why}",
                Time(THROTTLED_PATIENCE)
            ),
            CallError::NotFound(why) | CallError::Lasting(why) => {
                format!("Temporal at {address} cannot be used: {why}")
            }
        }
    }
}

impl Fill {
    fn add(&mut self, bytes: usize, at: Timestamp) {
        (self.signals, self.bytes) = (self.signals + 1, self.bytes + bytes);
        self.span = Some((self.span.map_or(at, |(first, _)| first), at));
    }

    /// How full it is, where 1 is due to be continued.
    fn share(&self) -> f64 {
        let lived = self.span.map_or(Duration::ZERO, |(first, latest)| between(first, latest));
        let by_size = (self.signals as f64 / FULL.0 as f64).max(self.bytes as f64 / FULL.1 as f64);
        by_size.max(lived.div_duration_f64(self.expiry / 4))
    }
}
