use std::any::Any;
use std::borrow::Cow;
use std::error::Error;
use std::fmt::{self, Display};
use std::mem;
use std::panic::{self, AssertUnwindSafe, Location};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::limits::MAX_CAUSES;
use crate::text::bounded;

/// How much of an error's text is looked at to see whether it quotes its source.
const COMPARED: usize = 256 << 10;

/// Any error that can cross threads.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// What steps, hooks, cleanups and probes return.
pub type StepResult<O = ()> = Result<O, StepError>;

/// Why a step did not pass: any error, the line it came from, and how to treat it.
///
/// `?` makes one from a std error, an `anyhow::Error` or a string. That is possible because
/// `StepError` is not a std error itself; [`into_std`](Self::into_std) gives one.
///
/// ```
/// use laneway::{StepError, StepResult};
///
/// fn replicas(text: &str) -> StepResult<u32> {
///     if text.is_empty() {
///         return Err(StepError::skip_step("no replicas are configured"));
///     }
///     text.parse().map_err(|error| StepError::fatal(error).context("reading the replica count"))
/// }
///
/// let error = replicas("many").unwrap_err();
/// assert_eq!(error.to_string(), "reading the replica count");
/// assert!(error.downcast_ref::<std::num::ParseIntError>().is_some());
/// ```
#[must_use]
pub struct StepError(Box<Inner>);

struct Inner {
    error: Original,
    class: Class,
}

/// The error itself, which is all that a report keeps of a [`StepError`].
pub(crate) struct Original(Repr);

/// Errors are dropped in waits, lanes and reports, and a panic there must not pass for a failure.
impl Drop for Original {
    fn drop(&mut self) {
        let error = mem::replace(&mut self.0, Repr::Boxed(Box::new(fmt::Error)));
        // The payload's own drop could panic again.
        mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(error))));
    }
}

enum Repr {
    Boxed(BoxError),
    /// Kept as it is, because boxing it would hide its type from `downcast_ref`.
    Anyhow(anyhow::Error),
}

/// What the engine needs to know of an error, beside its text.
#[derive(Clone, Debug, Default)]
pub(crate) struct Class {
    pub(crate) line: Option<SourceLine>,
    pub(crate) fatal: bool,
    pub(crate) timeout: bool,
    pub(crate) panic: bool,
    /// Whether it only passes on the failure of a child lane.
    pub(crate) of_child: bool,
    /// Whether child lanes of the attempt that it ended had gone wrong.
    pub(crate) has_failed_children: bool,
    /// Whether a cleanup of theirs had failed.
    pub(crate) has_failed_child_cleanup: bool,
    /// The position of the snapshot that its lane took at that child's failure, if it took one.
    pub(crate) snapshot: Option<u32>,
    /// How long before its recording it may have happened, and caused other failures.
    pub(crate) lead: Duration,
    pub(crate) skip: Option<Skip>,
    pub(crate) delay: Option<Duration>,
    /// See [`Wording`].
    pub(crate) incidental: Vec<String>,
    pub(crate) tracker: Option<Arc<dyn ErrorTracker>>,
}

/// Goes with an error, whatever that is wrapped in, so that its drop tells what has become of the error.
pub(crate) trait ErrorTracker: fmt::Debug + Send + Sync {
    /// Notes that the engine has the error.
    fn hand_in(&self);
}

impl Class {
    /// No other panic is fatal.
    pub(crate) fn is_drop_panic(&self) -> bool {
        self.panic && self.fatal
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Skip {
    Step,
    Lane,
}

/// A place in the user's source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourceLine {
    pub(crate) file: Cow<'static, str>,
    pub(crate) line: u32,
    pub(crate) column: u32,
}

impl From<&'static Location<'static>> for SourceLine {
    fn from(location: &'static Location<'static>) -> Self {
        Self { file: location.file().into(), line: location.line(), column: location.column() }
    }
}

impl<E: Into<BoxError> + 'static> From<E> for StepError {
    #[track_caller]
    fn from(error: E) -> Self {
        let mut slot = Some(error);
        let anyhow = (&mut slot as &mut dyn Any).downcast_mut::<Option<anyhow::Error>>();
        let error = match anyhow.and_then(Option::take) {
            Some(error) => Repr::Anyhow(error),
            None => Repr::Boxed(slot.expect("only an anyhow error is taken").into()),
        };
        Self::classify(error, Location::caller())
    }
}

impl StepError {
    /// An error that no retry can cure. It also ends a wait at once.
    #[track_caller]
    pub fn fatal(error: impl Into<StepError>) -> Self {
        let mut error = error.into();
        error.0.class.fatal = true;
        error
    }

    /// Ends the step as skipped. The steps after it still run.
    #[track_caller]
    pub fn skip_step(reason: impl Into<String>) -> Self {
        Self::skip(Skip::Step, reason.into())
    }

    /// Ends the whole lane as skipped. No more steps start, but those under way finish, and a
    /// failure of theirs still fails it. Its cleanups still run.
    #[track_caller]
    pub fn skip_lane(reason: impl Into<String>) -> Self {
        Self::skip(Skip::Lane, reason.into())
    }

    /// Replaces the next backoff or poll delay, as a server's `Retry-After` asks.
    ///
    /// It overrides the backoff's cap, but adds no attempt and extends no time limit.
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.0.class.delay = Some(delay);
        self
    }

    /// Makes `what` the message, with the error as its cause.
    pub fn context(self, what: impl Display) -> Self {
        let class = self.0.class.clone();
        Self::new(Context { what: what.to_string(), source: Carrier(self) }, class)
    }

    /// Wraps this in a std error. Converting it back restores its line and how it is treated, even
    /// from under other errors.
    pub fn into_std(self) -> impl Error + Send + Sync + 'static {
        Carrier(self)
    }

    /// The first error of type `E` in the chain of sources.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.0.error.downcast_ref()
    }

    pub(crate) fn new(error: impl Into<BoxError>, class: Class) -> Self {
        Self(Box::new(Inner { error: Original(Repr::Boxed(error.into())), class }))
    }

    /// An error that the library finds by itself, and that no line of the user's source stands for.
    pub(crate) fn without_line(message: String) -> Self {
        Self::new(message, Class::default())
    }

    /// An error of a method of `Cx`, with the line of the user's call.
    pub(crate) fn at(line: &'static Location<'static>, error: impl Into<BoxError>) -> Self {
        Self::new(error, Class { line: Some(line.into()), ..Class::default() })
    }

    /// An error whose message is `what`, caused by `cause` if there is one.
    pub(crate) fn caused(what: String, cause: Option<Self>, class: Class) -> Self {
        match cause {
            Some(cause) => Self::new(Context { what, source: Carrier(cause) }, class),
            None => Self::new(what, class),
        }
    }

    pub(crate) fn timeout(
        message: Wording,
        cause: Option<Self>,
        at: &'static Location<'static>,
    ) -> Self {
        let Wording { text: message, incidental } = message;
        let class = Class { line: Some(at.into()), timeout: true, incidental, ..Class::default() };
        Self::caused(message, cause, class)
    }

    /// Gives it a line if it has none. A panic's line is its own, or unknown.
    pub(crate) fn default_line(&mut self, at: &'static Location<'static>) {
        if !self.0.class.panic {
            self.0.class.line.get_or_insert(at.into());
        }
    }

    pub(crate) fn class(&self) -> &Class {
        &self.0.class
    }

    pub(crate) fn class_mut(&mut self) -> &mut Class {
        &mut self.0.class
    }

    /// Tracks it, in place of any error that it wraps.
    pub(crate) fn track(&mut self, tracker: Arc<dyn ErrorTracker>) {
        self.untrack();
        self.0.class.tracker = Some(tracker);
    }

    /// Notes that the engine has it, so that no task can return it any more.
    pub(crate) fn untrack(&self) {
        self.0.class.tracker.iter().for_each(|it| it.hand_in());
    }

    /// Takes it apart for a report, which keeps the original.
    pub(crate) fn into_record(self) -> (Original, Class) {
        self.untrack();
        (self.0.error, self.0.class)
    }

    fn top(&self) -> &(dyn Error + 'static) {
        self.0.error.top()
    }

    #[track_caller]
    fn skip(skip: Skip, reason: String) -> Self {
        let line = Some(Location::caller().into());
        Self::new(reason, Class { line, skip: Some(skip), ..Class::default() })
    }

    /// Takes the class of the outermost `StepError` inside `error`, or else starts one at `here`.
    fn classify(error: Repr, here: &'static Location<'static>) -> Self {
        let mut this = Self(Box::new(Inner { error: Original(error), class: Class::default() }));
        let carried = std::iter::successors(Some(this.top()), |&link| link.source())
            .take(MAX_CAUSES)
            .find_map(|link| {
                link.downcast_ref().or(link.downcast_ref().map(|WaitError(inner)| inner))
            });
        this.0.class = match carried {
            Some(Carrier(inner)) => inner.class().clone(),
            // Through `map_err(Into::into)`, the caller is the standard library, which helps nobody.
            None if is_in_core(here.file()) => Class::default(),
            None => Class { line: Some(here.into()), ..Class::default() },
        };
        this
    }
}

impl Original {
    pub(crate) fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.chain().find_map(|link| {
            let behind_wait = || link.downcast_ref::<WaitError>()?.0.0.downcast_ref();
            link.downcast_ref().or_else(behind_wait)
        })
    }

    /// The error and its sources, outermost first, seen through any [`Carrier`].
    pub(crate) fn chain(&self) -> impl Iterator<Item = &(dyn Error + 'static)> {
        fn unwrapped<'a>(mut link: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
            while let Some(Carrier(inner)) = link.downcast_ref() {
                link = inner.top();
            }
            link
        }
        std::iter::successors(Some(unwrapped(self.top())), |&link| link.source().map(unwrapped))
            .take(MAX_CAUSES)
    }

    /// The sources, without those that the texts before them have quoted already.
    fn unquoted_causes(&self) -> impl Iterator<Item = &(dyn Error + 'static)> {
        let mut told: Vec<(&dyn Error, String)> = Vec::new();
        // An error that has no source need not be rendered for this.
        for link in self.chain().filter(|_| self.top().source().is_some()) {
            let text = bounded(link, COMPARED);
            if !told.last().is_some_and(|(_, outer)| quotes(outer, &text)) {
                told.push((link, text));
            }
        }
        // A wait quotes what its probe said, causes and all.
        let quotes_the_rest = |at: usize| {
            let rest: Vec<_> = told[at + 1..].iter().map(|(_, text)| text.as_str()).collect();
            quotes(&told[at].1, &rest.join(": "))
        };
        let kept = (0..told.len()).position(quotes_the_rest).map_or(told.len(), |last| last + 1);
        told.into_iter().take(kept).skip(1).map(|(link, _)| link)
    }

    fn top(&self) -> &(dyn Error + 'static) {
        match &self.0 {
            Repr::Boxed(error) => error.as_ref(),
            Repr::Anyhow(error) => error.as_ref(),
        }
    }
}

/// The user's own formatting is kept out of a report's `Debug`.
impl fmt::Debug for Original {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// Whether an error's text ends with that of its source, which then need not be said again.
pub(crate) fn quotes(outer: &str, source: &str) -> bool {
    outer.strip_suffix(source).is_some_and(|rest| rest.is_empty() || rest.ends_with(": "))
}

fn is_in_core(file: &str) -> bool {
    // The first test spares most errors the slow one, which allows for either separator.
    file.ends_with("function.rs") && Path::new(file).ends_with("core/src/ops/function.rs")
}

/// The message. With `{:#}`, the causes that it does not quote follow, joined by colons.
impl Display for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.top())?;
        if f.alternate() {
            self.0.error.unquoted_causes().try_for_each(|cause| write!(f, ": {cause}"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:#}")?;
        match &self.0.class.line {
            Some(at) => write!(f, ", at {}:{}:{}", at.file, at.line, at.column),
            None => Ok(()),
        }
    }
}

/// A `StepError` as a std error.
#[derive(Debug)]
struct Carrier(StepError);

impl Display for Carrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self.0.top(), f)
    }
}

impl Error for Carrier {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.top().source()
    }
}

/// Why a [`Wait`](crate::Wait) ended without success.
///
/// With `?` it becomes a [`StepError`] that is still a timeout, a skip or fatal, as it was.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct WaitError(Carrier);

impl WaitError {
    pub(crate) fn new(error: StepError) -> Self {
        Self(Carrier(error))
    }

    pub(crate) fn inner_mut(&mut self) -> &mut StepError {
        &mut self.0.0
    }

    /// Whether time ran out, rather than a probe ending the wait or the lane being cancelled.
    #[must_use]
    pub fn is_timeout(&self) -> bool {
        self.0.0.class().timeout
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{what}")]
struct Context {
    what: String,
    source: Carrier,
}

/// A message of the engine's, with the phrases in it that are down to luck, such as how a wait's
/// probes happened to fall. Failures that differ only in those are alike.
#[derive(Debug, Default)]
pub(crate) struct Wording {
    text: String,
    incidental: Vec<String>,
}

impl Wording {
    /// `incidental` are phrases of `text`.
    pub(crate) fn new(text: String, incidental: Vec<String>) -> Self {
        Self { text, incidental }
    }

    pub(crate) fn incidental(phrase: String) -> Self {
        Self::new(phrase.clone(), vec![phrase])
    }

    #[must_use]
    pub(crate) fn then(mut self, more: impl Into<Self>) -> Self {
        let Self { text, incidental } = more.into();
        self.text += &text;
        self.incidental.extend(incidental);
        self
    }
}

impl From<String> for Wording {
    fn from(text: String) -> Self {
        Self::new(text, Vec::new())
    }
}

impl From<&str> for Wording {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}
