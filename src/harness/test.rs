//! A named function that builds a run.

use std::fmt;

use futures::future::LocalBoxFuture;

use crate::cx::Resource;
use crate::error::StepResult;
use crate::run::Run;
use crate::sweep::Kinds;

pub(super) type BuildFn = Box<dyn FnOnce() -> LocalBoxFuture<'static, StepResult<Run>> + Send>;

/// One run, as one test. Its lanes are not tests of their own, because locks and barriers span them.
#[must_use = "a test does nothing until it is given to `harness::main`"]
pub struct Test {
    pub(super) name: String,
    pub(super) ignored: bool,
    pub(super) build: BuildFn,
    pub(super) kinds: Kinds,
}

impl Test {
    /// A test whose run comes from `build`, which is called only if the test is to run.
    ///
    /// Each test has a multi-thread runtime of its own, so a task that `build` spawns lives until
    /// the run has ended. If `build` errs or panics, the test fails with a report that says so.
    pub fn new<F, Fut>(name: impl Into<String>, build: F) -> Self
    where
        F: FnOnce() -> Fut + Send + 'static,
        Fut: Future<Output = StepResult<Run>> + 'static,
    {
        let build: BuildFn = Box::new(|| Box::pin(async { build().await }));
        Self { name: name.into(), ignored: false, build, kinds: Kinds::default() }
    }

    /// Leaves it out unless ignored tests are asked for, as `#[ignore]` does.
    pub fn ignore(mut self) -> Self {
        self.ignored = true;
        self
    }

    /// Names a kind of resource that its run gives to [`defer_removal`](crate::Cx::defer_removal).
    /// Each call adds one, and a kind that is not named gets a warning.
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
