//! Holds a suite's trace and report against the promises between lanes.

mod order;
mod skips;
mod sweeps;
mod verdict;

use laneway::LaneId;

use super::spec::{StepSpec, Suite};
use super::trace::{NEVER, Played, Span, Trace, What};
use crate::rig::check::{Checked, stored};

pub fn check(suite: &Suite, played: &Played) -> Checked {
    let trace = &played.trace;
    require!(played.has_ended, "the run ends", "it hung");
    for span in &trace.spans {
        require!(span.end != NEVER, "no future outlives the run", "{span:?}");
    }
    let survivors = played.survivors;
    require!(
        survivors == 0 || suite.keep_on_failure,
        "nothing outlives the run",
        "{survivors} did"
    );
    order::check(suite, trace)?;
    if let Some(report) = &played.report {
        verdict::check(suite, trace, report)?;
    }
    if let Some(sweeps) = &played.sweeps {
        sweeps::check(trace, played.report.as_ref(), sweeps)?;
    }
    stored::check(played.folder.as_ref(), played.report.as_ref(), trace.spans.len())
}

impl Trace {
    /// The attempts that `run` is within, the nearest first.
    fn ancestors(&self, run: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.runs[run].parent, |&attempt| {
            self.runs[self.spans[attempt].run].parent
        })
    }

    /// The spans of all the lanes that run within that attempt.
    fn descendants(&self, attempt: usize) -> impl Iterator<Item = &Span> {
        self.spans.iter().filter(move |span| self.ancestors(span.run).any(|it| it == attempt))
    }

    fn of_lane(&self, lane: &LaneId) -> impl Iterator<Item = &Span> {
        self.spans.iter().filter(move |span| span.lane == *lane)
    }

    fn step_of(&self, span: &Span) -> Option<&StepSpec> {
        let What::Attempt(at) = span.what else { return None };
        Some(&self.runs[span.run].spec.plan_of(span.row).steps[at])
    }

    /// Whether that attempt was its step's last in that attempt of the lane, and the step has no
    /// retry that could have undone it. Its cleanups then wait for the lane's end.
    fn lasts(&self, attempt: usize) -> bool {
        let span = &self.spans[attempt];
        self.step_of(span).is_some_and(|step| step.retry.is_none() || span.attempt.1 == 2)
    }
}
