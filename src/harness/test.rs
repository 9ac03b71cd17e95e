//! A named function that builds a run.

use std::collections::BTreeSet;
use std::fmt;

use futures::future::LocalBoxFuture;

use crate::cx::Kinds;
use crate::cx::Resource;
use crate::error::StepResult;
use crate::limits::DEFAULT_TIMEOUT;
use crate::run::Run;
use std::time::Duration;

pub(super) type BuildFn = Box<dyn FnOnce() -> LocalBoxFuture<'static, StepResult<Run>> + Send>;

/// One run, as one test. Its lanes are not tests of their own, because locks and barriers span them.
#[must_use = "a test does nothing until it is given to `harness::main`"]
pub struct Test {
    pub(super) name: String,
    pub(super) ignored: bool,
    pub(super) build: BuildFn,
    pub(super) kinds: Kinds,
    pub(super) build_timeout: Duration,
    pub(super) allows_panics: bool,
    pub(super) secrets: Vec<String>,
    pub(super) keys: BTreeSet<String>,
    pub(super) labels: Vec<String>,
}

impl Test {
    /// A test whose run comes from `build`, which is called only if the test is to run or its lanes are listed.
    ///
    /// Each test has a multi-thread runtime of its own, so a task that `build` spawns lives until
    /// the run has ended. If `build` errs or panics, the test fails with a report that says so.
    pub fn new<F, Fut>(name: impl Into<String>, build: F) -> Self
    where
        F: FnOnce() -> Fut + Send + 'static,
        Fut: Future<Output = StepResult<Run>> + 'static,
    {
        let build: BuildFn = Box::new(|| Box::pin(async { build().await }));
        Self {
            name: name.into(),
            ignored: false,
            build,
            kinds: Kinds::default(),
            build_timeout: DEFAULT_TIMEOUT,
            allows_panics: false,
            secrets: Vec::new(),
            keys: BTreeSet::new(),
            labels: Vec::new(),
        }
    }

    /// Leaves it out unless ignored tests are asked for, as `#[ignore]` does.
    pub fn ignore(mut self) -> Self {
        self.ignored = true;
        self
    }

    /// Gives these [labels](crate::PlanBuilder::labels) to all its top-level lanes, for `--select`. Each call
    /// adds some.
    pub fn labels(mut self, labels: impl IntoIterator<Item: Into<String>>) -> Self {
        self.labels.extend(labels.into_iter().map(Into::into));
        self
    }

    /// Bounds the function that builds its run. The default is an hour, and [`Duration::MAX`] means no
    /// limit.
    pub fn build_timeout(mut self, limit: Duration) -> Self {
        self.build_timeout = limit;
        self
    }

    /// Says that threads or tasks are expected to panic. Each such panic is then a warning, where it
    /// would otherwise fail the test. A panic in a step still fails its lane.
    pub fn allow_panics(mut self) -> Self {
        self.allows_panics = true;
        self
    }

    /// Keeps it from running at the same time as any other test with this key, under `cargo test` or nextest.
    /// Each call adds one. Under nextest, the wait counts toward nextest's own timeout.
    pub fn exclusive(mut self, key: impl Into<String>) -> Self {
        self.keys.insert(key.into());
        self
    }

    /// Masks a secret while its run is built, in that run and in any sweep by this binary. Each call adds one.
    ///
    /// Unlike [`Run::redact`], this also covers an error or a panic of the function that builds the run.
    pub fn redact(mut self, secret: impl Into<String>) -> Self {
        self.secrets.push(secret.into());
        self
    }

    /// Names a kind of resource that its run gives to [`defer_removal`](crate::Cx::defer_removal).
    /// Each call adds one. For a kind that no test of the binary names, `defer_removal` gives an error.
    ///
    /// With `LANEWAY_SWEEP=FOLDER`, the binary builds no test. It runs a [`Sweep`](crate::Sweep) of
    /// that folder, with the kinds of all its tests.
    pub fn sweeps<R: Resource>(mut self) -> Self {
        self.kinds.add::<R>();
        self
    }
}

impl fmt::Debug for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut test = f.debug_struct("Test");
        test.field("name", &self.name).field("ignored", &self.ignored).finish_non_exhaustive()
    }
}
