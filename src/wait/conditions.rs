//! The kinds of wait.

use std::any::type_name;
use std::fmt;
use std::panic::Location;
use std::time::Duration;

use futures::{FutureExt, Stream};

use super::changes::Changes;
use super::poller::{Poller, WaitOptions};
use super::probe::{DEFAULT_LIMIT, is_decisive};

use crate::cx::Cx;
use crate::error::{Class, StepError, StepResult, WaitError};
use crate::guard::{catch, long_text};
use crate::report::Nanos;
use crate::text::Time;
use crate::unchecked::{Unchecked, is_none};

/// How long a target may keep differing after an update before that counts as swallowed.
const SETTLE: Duration = Duration::from_secs(2);

const GIVES_BOOL: &str =
    "a `bool`, so `false` would end the wait: use `until`, or check it with `ensure!`";
const GIVES_NONE: &str =
    "`None`, which would pass for a find: use `ok_or`, or put it in a struct if `None` will do";

/// A wait for the target to reach or keep some state, from [`Cx::wait`].
///
/// The first probe is immediate. A probe's panic is fatal. Probes are not attempts, and make
/// nothing flaky. Cancellation ends a wait at once.
///
/// A wait does not give up without a last look: one probe is timed to end with it, so it sees
/// whatever became true a probe's length before its limit. That probe may take twice as long as the
/// one before it, or a tenth of the limit, even if this overruns the limit. No probe comes sooner
/// than [`retry_after`](StepError::retry_after) asked, or than the usual pause with
/// [`in_a_row`](Self::in_a_row).
#[must_use = "a wait does nothing until `eventually`, `until`, `consistently` or `converge` is awaited"]
pub struct Wait<'a> {
    what: String,
    within: Duration,
    in_a_row: u32,
    options: WaitOptions<'a>,
}

/// What [`Wait::converge`] found when it looked at the target.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Observed<O> {
    /// An operation is in flight, so a write now could be lost. The text says which.
    Busy(String),
    /// It is idle, and not as desired. The text says how.
    Differs(String),
    /// It is as desired.
    Matches(O),
}

impl<T: Send + Sync + 'static> Cx<T> {
    /// Begins a wait for `what`, which should finish the sentence "waiting for ...".
    ///
    /// A timeout, the wait's own or an outer one, says what was awaited, for how long, how many
    /// probes ran and what the last one saw.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # struct Pool;
    /// # impl Pool { async fn ready(&self) -> std::io::Result<u32> { Ok(3) } }
    /// # let mut plan = laneway::Plan::<Pool>::builder("pools");
    /// plan.step("nodes come up", async |cx| {
    ///     let wait = cx.wait("3 nodes to be ready", Duration::from_secs(600));
    ///     wait.eventually(async || {
    ///         let ready = cx.target().ready().await?;
    ///         laneway::ensure!(ready == 3, "{ready} ready");
    ///         Ok(())
    ///     })
    ///     .await?;
    ///     Ok(())
    /// });
    /// ```
    #[track_caller]
    pub fn wait(&self, what: impl Into<String>, within: Duration) -> Wait<'_> {
        let options = WaitOptions {
            cx: self.raw(),
            declared: Location::caller(),
            every: None,
            probe_timeout: None,
            changes: Changes::default(),
        };
        Wait { what: self.raw().name(what).into(), within, in_a_row: 1, options }
    }
}

impl<'a> Wait<'a> {
    /// Pauses this long between probes, and at least 1 ms.
    ///
    /// By default `until` and `eventually` pause for a tenth of the time waited so far, from 25 ms to 2 s. Where
    /// the spacing is part of the check, as in the other waits and with `in_a_row`, it starts at 100 ms and
    /// doubles up to 2 s.
    pub fn every(mut self, interval: Duration) -> Self {
        self.options.every = Some(interval);
        self
    }

    /// Fails a probe that takes longer than this. The default is no limit but the wait's, and
    /// 10 s for [`consistently`](Self::consistently).
    pub fn probe_timeout(mut self, limit: Duration) -> Self {
        self.options.probe_timeout = Some(limit);
        self
    }

    /// Succeeds only after this many good probes with no other between them.
    /// [`consistently`](Self::consistently) needs every probe to be good anyway.
    pub fn in_a_row(mut self, passes: u32) -> Self {
        self.in_a_row = passes;
        self
    }

    /// Probes as soon as the stream yields, such as a watch of the target.
    ///
    /// An item that comes during a probe causes one more, a burst causes one, and a stream that
    /// ends is ignored. Polling goes on, so a lost notification only costs time.
    pub fn wake_on(mut self, changes: impl Stream + Send + 'a) -> Self {
        self.options.changes.add(changes);
        self
    }

    /// Probes until a probe succeeds, and gives its value. An error means "not yet".
    ///
    /// `Ok(false)` would be a success like any other, so a probe that gives a `bool` fails the lane,
    /// as does one that gives a `Result`, `ExitStatus`, future or `Report`, or that gives `None`.
    /// Use [`until`](Self::until) for a `bool`, or check the condition with
    /// [`ensure!`](crate::ensure), whose message also tells a timeout what was seen.
    ///
    /// # Errors
    ///
    /// If the time runs out, which interrupts a hung probe, or a probe's error is fatal or a skip.
    pub async fn eventually<O, Fut>(self, mut probe: impl FnMut() -> Fut) -> Result<O, WaitError>
    where
        Fut: Future<Output = StepResult<O>>,
    {
        let (cx, declared) = (self.options.cx, self.options.declared);
        let refuse = |problem: &str| {
            let what = &self.what;
            let message =
                format!("in the wait for {what}, the probe of `eventually` gives {problem}");
            let error = || StepError::fatal(StepError::at(declared, message.clone()));
            cx.fail(error());
            Err(WaitError::new(error()))
        };
        match Unchecked::given_as(type_name::<O>()) {
            Some(Unchecked::Bool) => return refuse(GIVES_BOOL),
            Some(given) => return refuse(given.problem()),
            None => {}
        }
        let mut poller =
            Poller::new(self.options, format!("waiting for {}", self.what), Some(self.within));
        poller.is_eager = self.in_a_row <= 1;
        let mut streak = Streak::new(self.in_a_row, &mut poller);
        let outcome = async {
            loop {
                match poller.probe(catch(&mut probe)).await? {
                    Ok(value) if is_none(&value) => return refuse(GIVES_NONE),
                    Ok(value) if streak.pass(&mut poller) => return Ok(value),
                    Ok(_) => {}
                    Err(error) => streak.miss(&mut poller, error)?,
                }
                poller.pause(Nanos::NEVER).await?;
            }
        };
        let outcome = outcome.await;
        poller.finish(outcome)
    }

    /// Probes until a probe gives `true`. `Ok(false)` and an error both mean "not yet".
    ///
    /// ```
    /// # use std::time::Duration;
    /// # struct Node;
    /// # impl Node { async fn is_ready(&self) -> std::io::Result<bool> { Ok(true) } }
    /// # let mut plan = laneway::Plan::<Node>::builder("nodes");
    /// plan.step("boot", async |cx| {
    ///     let wait = cx.wait("the node to be ready", Duration::from_secs(60));
    ///     Ok(wait.until(async || Ok(cx.target().is_ready().await?)).await?)
    /// });
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`eventually`](Self::eventually).
    pub async fn until<Fut>(self, mut probe: impl FnMut() -> Fut) -> Result<(), WaitError>
    where
        Fut: Future<Output = StepResult<bool>>,
    {
        let not_yet = || StepError::new("the condition was false", Class::default());
        let check = || probe().map(move |holds| if holds? { Ok(()) } else { Err(not_yet()) });
        self.eventually(check).await
    }

    /// Probes for the whole of the wait's time, and fails at the first failed probe.
    ///
    /// At the end it finishes the probe in flight and takes a last one, so it passes neither on a
    /// hang nor without a look at the final state.
    ///
    /// # Errors
    ///
    /// If a probe fails or overruns its [limit](Self::probe_timeout).
    pub async fn consistently<Fut>(
        mut self,
        mut probe: impl FnMut() -> Fut,
    ) -> Result<(), WaitError>
    where
        Fut: Future<Output = StepResult>,
    {
        self.options.probe_timeout.get_or_insert(DEFAULT_LIMIT);
        let declared = self.options.declared;
        let mut poller = Poller::new(
            self.options,
            format!("waiting for {} throughout {}", self.what, Time(self.within)),
            None,
        );
        let end = poller.now() + self.within;
        let outcome = async {
            loop {
                let is_last = poller.now() >= end;
                match poller.probe(catch(&mut probe)).await? {
                    Ok(()) if is_last => return Ok(()),
                    Ok(()) => {}
                    Err(error) if error.class().skip.is_some() => {
                        return Err(WaitError::new(error));
                    }
                    Err(mut error) => {
                        error.class_mut().line.get_or_insert(declared.into());
                        let (probes, elapsed) = poller.tally();
                        let (what, window, elapsed) =
                            (&self.what, Time(self.within), Time(elapsed));
                        let message = format!(
                            "expected {what} throughout {window}, but after {elapsed} probe {probes} saw: {error}"
                        );
                        return Err(WaitError::new(error.context(message)));
                    }
                }
                poller.pause(end).await?;
            }
        };
        let outcome = outcome.await;
        poller.finish(outcome)
    }

    /// Brings the target to a desired state, even if it drops updates.
    ///
    /// It never calls `apply` while the target is [`Busy`](Observed::Busy), calls it when the
    /// target [`Differs`](Observed::Differs), and ends only when it observes a
    /// [match](Observed::Matches). If the target differs again after being busy, or for 2 s on
    /// end, the update was swallowed: it is applied again, and a note says so. An error from
    /// either closure means "not yet", and does not restart those 2 s.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use laneway::{Cx, Observed, StepResult};
    /// # struct Pool;
    /// # struct State { updating: bool, nodes: u32 }
    /// # impl Pool {
    /// #     async fn state(&self) -> std::io::Result<State> { Ok(State { updating: false, nodes: 5 }) }
    /// #     async fn scale(&self, _: u32) -> std::io::Result<()> { Ok(()) }
    /// # }
    /// async fn grow(cx: Cx<Pool>) -> StepResult {
    ///     let pool = cx.target();
    ///     let observe = async || {
    ///         Ok(match pool.state().await? {
    ///             State { updating: true, .. } => Observed::Busy("updating".into()),
    ///             State { nodes: 5, .. } => Observed::Matches(()),
    ///             State { nodes, .. } => Observed::Differs(format!("{nodes} nodes")),
    ///         })
    ///     };
    ///     let apply = async || Ok(pool.scale(5).await?);
    ///     Ok(cx.wait("5 nodes", Duration::from_secs(600)).converge(observe, apply).await?)
    /// }
    /// # laneway::Plan::builder("pools").step("grow", grow);
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`eventually`](Self::eventually).
    pub async fn converge<O, Look, Act>(
        self,
        mut observe: impl FnMut() -> Look,
        mut apply: impl FnMut() -> Act,
    ) -> Result<O, WaitError>
    where
        Look: Future<Output = StepResult<Observed<O>>>,
        Act: Future<Output = StepResult>,
    {
        let cx = self.options.cx;
        let cap = cx.run().limits().note_bytes;
        let mut poller =
            Poller::new(self.options, format!("waiting for {}", self.what), Some(self.within));
        let mut streak = Streak::new(self.in_a_row, &mut poller);
        // While an update is outstanding: from when a difference shows that it was swallowed.
        let mut overdue: Option<Nanos> = None;
        // Why the latest update failed, which the last look must not push out of a timeout's message.
        let mut refusal = String::new();
        let outcome = async {
            loop {
                let mut differs = None;
                match poller.probe(catch(&mut observe)).await? {
                    Ok(Observed::Matches(value)) if streak.pass(&mut poller) => return Ok(value),
                    Ok(Observed::Matches(_)) => overdue = None,
                    Ok(Observed::Busy(how)) => {
                        streak.passes = 0;
                        overdue = overdue.map(|_| Nanos(0));
                        poller.saw(cx.run().note_text(&format_args!("busy: {how}")));
                    }
                    Ok(Observed::Differs(how)) => {
                        streak.passes = 0;
                        poller.saw(cx.run().note_text(&format_args!("{how}{refusal}")));
                        differs = Some(how);
                    }
                    Err(error) => streak.miss(&mut poller, error)?,
                }
                if let Some(how) =
                    differs.filter(|_| overdue.is_none_or(|from| poller.now() >= from))
                {
                    if overdue.take().is_some() {
                        let what = &self.what;
                        cx.recorder().note(
                            cx.actor(),
                            &format!(
                                "the update for {what} was swallowed, and is applied again: {how}"
                            ),
                        );
                    }
                    match poller.act(&mut apply).await? {
                        Ok(()) => {
                            overdue = Some(poller.now() + SETTLE);
                            refusal.clear();
                            poller.hurry();
                        }
                        Err(error) => {
                            let why = long_text(&error, cap, cx.run().secrets());
                            refusal = format!(", and the update failed: {why}");
                            streak.miss(&mut poller, error)?;
                        }
                    }
                }
                poller.pause(Nanos::NEVER).await?;
            }
        };
        let outcome = outcome.await;
        poller.finish(outcome)
    }
}

/// Counts good probes in a row.
struct Streak {
    passes: u32,
    wanted: u32,
}

impl Streak {
    fn new(wanted: u32, poller: &mut Poller<'_>) -> Self {
        if wanted > 1 {
            poller.keep_pace();
        }
        Self { passes: 0, wanted }
    }

    /// Says whether there are enough.
    fn pass(&mut self, poller: &mut Poller<'_>) -> bool {
        self.passes += 1;
        if self.passes < self.wanted {
            poller.saw(format!("{} of {} passes in a row", self.passes, self.wanted));
        }
        self.passes >= self.wanted
    }

    fn miss(&mut self, poller: &mut Poller<'_>, error: StepError) -> Result<(), WaitError> {
        if is_decisive(&error) {
            return Err(WaitError::new(error));
        }
        self.passes = 0;
        poller.not_yet(error);
        Ok(())
    }
}

impl fmt::Debug for Wait<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wait")
            .field("what", &self.what)
            .field("within", &self.within)
            .finish_non_exhaustive()
    }
}
