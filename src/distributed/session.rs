//! The thread that sends this process's messages and reads everyone's.
//!
//! It has a runtime of its own, so that a step which blocks does not get the process lost.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::coordinator::{HEARTBEATS, MemberStage, Notice, between};
use super::link::Link;
use super::options::Temporal;
use super::workflow::{CallError, Cursor, HistoryEntry, Workflow};
use crate::report::Verdict;
use crate::text::Time;

/// The least time between two envelopes of a process, in which its messages gather.
const GATHER: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_millis(100);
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
        let open = || Workflow::open(&self.options, &self.run, self.expiry());
        let (workflow, cursor) =
            self.retry(Instant::now(), open).await.map_err(|it| self.explain(it))?;
        let fill = watch::Sender::new(Fill::default());
        tokio::select! {
            biased;
            why = self.read(&workflow, cursor, &fill) => return Err(why),
            written = self.write(&workflow) => written?,
            () = self.keep_history_short(&workflow, &fill) => {}
        }
        // If this fails, the workflow expires instead.
        if let Some(verdict) = self.verdict_to_record() {
            while let Err(CallError::Passing(_) | CallError::Lasting(_)) =
                workflow.complete(verdict).await
            {
                sleep(RETRY).await;
            }
        }
        Ok(())
    }

    /// Ends when the link is closed and all is sent.
    async fn write(&self, workflow: &Workflow) -> Result<(), String> {
        let (mut number, mut heard) = (0, Instant::now());
        loop {
            let started = Instant::now();
            number += 1;
            let Some(envelope) = self.link.next_envelope(number) else { return Ok(()) };
            match self.retry(heard, || workflow.append(&envelope)).await {
                Ok(()) => heard = Instant::now(),
                // The history tells why it has closed.
                Err(CallError::NotFound(_)) => break,
                Err(error) => return Err(self.explain(error)),
            }
            sleep_until(started + GATHER).await;
            let _ =
                timeout_at(started + self.options.lost_after / HEARTBEATS, self.link.has_mail())
                    .await;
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
            let (entries, next) = match self.retry(Instant::now(), || workflow.read(&cursor)).await
            {
                Ok(page) => page,
                Err(error) => return self.explain(error),
            };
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

    /// Has the workflow continue as new before it is full or expires.
    async fn keep_history_short(&self, workflow: &Workflow, fill: &watch::Sender<Fill>) {
        let mut fills = fill.subscribe();
        while fills.changed().await.is_ok() {
            let fill = fills.borrow_and_update().clone();
            // Until it has read its own request to join, it is reading the past.
            let Some((rank, _)) = self.link.coordinator().find(self.link.id()) else { continue };
            // The earliest member tries first, and each later one only if those before it do not.
            let limit = 1.0 + rank.min(8) as f64 / 8.0;
            // A less patient process may have started it.
            if fill.share() >= limit || fill.expiry < self.expiry() {
                let continued =
                    workflow.continue_as_new(&fill.execution, fill.expiry.max(self.expiry()));
                if let Ok(Ok(())) = timeout(self.options.lost_after, continued).await {
                    let _ = fills.wait_for(|next| next.execution != fill.execution).await;
                }
            }
        }
    }

    /// How long the workflow outlives its last process, at most.
    fn expiry(&self) -> Duration {
        Duration::from_secs(20 * self.options.lost_after.as_secs())
    }

    /// The run's verdict, if it is this process's turn to complete the workflow.
    fn verdict_to_record(&self) -> Option<Verdict> {
        let coordinator = self.link.coordinator();
        let (_, first) = coordinator.members().find(|(_, it)| it.stage != MemberStage::Lost)?;
        (coordinator.is_over() && first.id == self.link.id()).then(|| coordinator.verdict())
    }

    /// Tries until the server has not been `heard` for as long as would get this process lost.
    async fn retry<O, F>(&self, heard: Instant, call: impl Fn() -> F) -> Result<O, CallError>
    where
        F: Future<Output = Result<O, CallError>>,
    {
        let (patience, mut last) = (self.options.lost_after, None);
        let tries = async {
            loop {
                match timeout(patience / 2, call()).await {
                    Ok(Err(CallError::Passing(error))) => last = Some(error),
                    Ok(outcome) => return outcome,
                    Err(_) => {}
                }
                sleep(RETRY).await;
            }
        };
        let outcome = timeout_at(heard + patience, tries).await;
        outcome.unwrap_or_else(|_| {
            let why = last.unwrap_or_else(|| {
                "the server was silent, or this process was suspended".to_owned()
            });
            Err(CallError::Passing(why))
        })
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
