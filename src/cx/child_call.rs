//! One call of `Cx::run`, as its future, its lane and the supervisor of its child lanes share it.

use std::error::Error;
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, OnceLock};

use crate::error::{Class, StepError};
use crate::report::{Failure, StopCause};
use crate::runtime::{Latch, RunState, StopLevel};

pub(crate) struct ChildCall {
    run: Arc<RunState>,
    /// Opens when the future is first polled, or when the call is stopped before that.
    begun: Latch,
    /// Whether any of its lanes passed, once they have ended. Unset if it had none.
    has_passed_lane: OnceLock<bool>,
}

impl ChildCall {
    pub(crate) fn new(run: Arc<RunState>) -> Arc<Self> {
        Arc::new(Self { run, begun: Latch::default(), has_passed_lane: OnceLock::new() })
    }

    pub(crate) fn run(&self) -> &Arc<RunState> {
        &self.run
    }

    pub(crate) fn begun(&self) -> &Latch {
        &self.begun
    }

    pub(crate) fn has_passed_lane(&self) -> &OnceLock<bool> {
        &self.has_passed_lane
    }

    /// Has each running child take a snapshot, for a failure outside them.
    pub(crate) fn request_snapshots(&self, cause: Failure) {
        self.run.request_snapshots(cause, None).carry_out();
    }

    pub(crate) fn stop(&self, level: StopLevel, cause: StopCause) {
        self.run.stop(level, cause);
        if level > StopLevel::Drain {
            self.begun.open();
        }
    }
}

/// Why a run of child lanes did not pass. Its source is the error of the first child that failed.
#[derive(Clone, Debug)]
pub(crate) struct ChildError {
    pub(crate) message: String,
    pub(crate) first: Option<Failure>,
    pub(crate) line: &'static Location<'static>,
}

impl ChildError {
    pub(crate) fn into_step_error(self) -> StepError {
        let class = Class { line: Some(self.line.into()), ..Class::default() };
        StepError::new(self, class)
    }
}

impl fmt::Display for ChildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for ChildError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.first.as_ref()?.facts.original()?.chain().next()
    }
}
