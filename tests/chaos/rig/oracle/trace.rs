//! What the planted code did, and what each report claims.

use std::fmt;
use std::sync::Arc;

use super::spec::StepSpec;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Pass,
    Error,
    Fatal,
    Panic,
    /// An error that the step's known failure accepts, if it is asked.
    KnownError,
    /// It does not end. In the trace, this is any call that was dropped before its end.
    Hang,
    /// It returns `Ok(false)`, which nothing reads.
    False,
    /// It drops the future of its children, and returns `Ok`.
    Abandon,
    /// It lists no lanes.
    Empty,
    SkipStep,
    SkipLane,
    /// It passes on the error of its children. No script says this.
    ChildError,
}

/// A lane of a run, or what the run has beside its lanes. A list and a monitor have one step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Row {
    Lane(usize),
    Setup,
    List,
    Monitor,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Step,
    When,
    /// The matcher of the step's known failure, when it accepts one.
    Known,
    Monitor,
    Task,
    Cleanup,
    Hook,
}

/// One outermost run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Job {
    pub round: usize,
    pub shard: Option<usize>,
}

/// One call of planted code.
#[derive(Clone)]
pub struct Call {
    /// Calls are numbered as they begin.
    pub number: usize,
    pub job: Job,
    /// The row and step of each ancestor, then its own. It is the same in every try.
    pub path: Vec<(Row, usize)>,
    /// The numbers of the ancestors' calls.
    pub ancestors: Vec<usize>,
    pub lane_attempt: u32,
    pub attempt: u32,
    /// Whether it belongs to [`Tries::First`](super::spec::Tries::First).
    pub is_first: bool,
    pub role: Role,
    pub step: Arc<StepSpec>,
    pub steps_in_plan: usize,
    pub outcome: Outcome,
    /// Whether it came to its end, and its context was not cancelled by then.
    pub is_heard: bool,
    /// Whether it lasted as long as its step's timeout.
    pub overran: bool,
}

/// What a report says of itself.
#[derive(Debug)]
pub struct Claim {
    pub source: &'static str,
    /// Without a shard, it answers for every round up to this one.
    pub job: Job,
    /// An error is a refusal to join reports.
    pub passed: Result<bool, String>,
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{} round {}", self.number, self.job.round)?;
        self.job.shard.iter().try_for_each(|shard| write!(f, " shard {shard}"))?;
        self.path.iter().try_for_each(|(row, step)| write!(f, " {row:?} s{step}"))?;
        let Self { lane_attempt, attempt, role, outcome, .. } = self;
        write!(f, " [{lane_attempt}.{attempt}] {role:?}: {outcome:?}")?;
        f.write_str(if self.is_heard { "" } else { ", cancelled" })?;
        f.write_str(if self.overran { ", overran" } else { "" })
    }
}
