use super::schedule::Schedule;
use crate::graph::{Graph, StepIndex};
use crate::report::{Nanos, Status, StepRecord};

/// A lane's steps: how each has gone, which is next, and by when all must be done.
pub(in crate::lane) struct LaneSteps {
    records: Vec<StepRecord>,
    schedule: Schedule,
    started: Nanos,
    deadline: Nanos,
}

impl Default for LaneSteps {
    #[inline]
    fn default() -> Self {
        Self {
            records: Vec::new(),
            schedule: Schedule::default(),
            started: Nanos(0),
            deadline: Nanos::NEVER,
        }
    }
}

impl LaneSteps {
    /// For a lane that starts `now`.
    #[inline]
    pub(in crate::lane) fn new(graph: &Graph, now: Nanos) -> Self {
        let records = vec![StepRecord::NOT_RUN; graph.len() as usize];
        Self { records, schedule: Schedule::new(graph), started: now, deadline: Nanos::NEVER }
    }

    /// Starts over, for the lane's next attempt.
    pub(in crate::lane) fn reset(&mut self, graph: &Graph) {
        self.records.fill(StepRecord::NOT_RUN);
        self.schedule = Schedule::new(graph);
    }

    /// When the lane's first attempt started.
    #[inline]
    pub(in crate::lane) fn started(&self) -> Nanos {
        self.started
    }

    /// The nearest limit on all the steps, while any may still run.
    #[inline]
    pub(in crate::lane) fn deadline(&self) -> Nanos {
        self.deadline
    }

    #[inline]
    pub(in crate::lane) fn set_deadline(&mut self, deadline: Nanos) {
        self.deadline = deadline;
    }

    #[inline]
    pub(in crate::lane) fn records(&self) -> &[StepRecord] {
        &self.records
    }

    #[inline]
    pub(in crate::lane) fn record(&self, step: StepIndex) -> &StepRecord {
        &self.records[step as usize]
    }

    #[inline]
    pub(in crate::lane) fn into_records(self) -> Vec<StepRecord> {
        self.records
    }

    /// The step that is first in line to start.
    #[inline]
    pub(in crate::lane) fn next(&self) -> Option<StepIndex> {
        self.schedule.peek()
    }

    /// How many steps are in line.
    #[inline]
    pub(in crate::lane) fn in_line(&self) -> usize {
        self.schedule.ready()
    }

    /// Takes the [next](Self::next) step out of line.
    #[inline(always)]
    pub(in crate::lane) fn take_next(&mut self) {
        self.schedule.pop();
    }

    /// Puts a step in line again, for its retry.
    pub(in crate::lane) fn requeue(&mut self, step: StepIndex) {
        self.schedule.push(step);
    }

    #[inline(always)]
    pub(in crate::lane) fn begin(&mut self, step: StepIndex, attempt: u32, now: Nanos) {
        self.records[step as usize].begin(attempt, now);
    }

    #[inline(always)]
    pub(in crate::lane) fn finish(&mut self, step: StepIndex, status: Status, now: Nanos) {
        self.records[step as usize].finish(status, now);
    }

    /// Lets the steps that wait for this one go ahead.
    #[inline(always)]
    pub(in crate::lane) fn move_past(&mut self, step: StepIndex, graph: &Graph) {
        self.schedule.finish(step, graph);
    }

    /// Whether the lane has moved past every step.
    #[inline]
    pub(in crate::lane) fn are_done(&self) -> bool {
        self.schedule.is_done()
    }
}
