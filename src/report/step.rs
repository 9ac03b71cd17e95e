//! How one step went.

use std::fmt;
use std::time::Duration;

use super::nanos::Nanos;
use super::status::Status;

/// All that a step leaves behind when nothing out of the ordinary happens.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StepRecord {
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
    pub(crate) attempts: u32,
    pub(crate) status: Status,
}

impl StepRecord {
    pub(crate) const NOT_RUN: Self =
        Self { start: Nanos(0), end: Nanos(0), attempts: 0, status: Status::NotRun };

    pub(crate) fn has_passed(&self) -> bool {
        matches!(self.status, Status::Passed | Status::Flaky)
    }

    pub(crate) fn begin(&mut self, attempt: u32, at: Nanos) {
        if self.attempts == 0 {
            self.start = at;
        }
        (self.end, self.attempts, self.status) = (at, attempt, Status::Unknown);
    }

    pub(crate) fn finish(&mut self, status: Status, at: Nanos) {
        if self.attempts == 0 {
            self.start = at;
        }
        (self.end, self.status) = (at, status);
    }
}

/// How one step went, in its lane's last attempt.
#[derive(Clone, Copy)]
pub struct StepReport<'a> {
    pub(crate) name: &'a str,
    pub(crate) record: &'a StepRecord,
    pub(crate) skip_reason: Option<&'a str>,
    pub(crate) restored: Option<jiff::Timestamp>,
}

impl<'a> StepReport<'a> {
    /// The step's name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// How it ended.
    pub fn status(&self) -> Status {
        self.record.status
    }

    /// How many attempts started: none, if its condition was false or it never left a queue.
    pub fn attempts(&self) -> u32 {
        self.record.attempts
    }

    /// When its first attempt started, since the run began, or `None` if it was not run.
    pub fn start(&self) -> Option<Duration> {
        (self.status() != Status::NotRun).then(|| self.record.start.duration())
    }

    /// The time from the start of its first attempt to the end of its last.
    pub fn duration(&self) -> Duration {
        self.record.end.since(self.record.start)
    }

    /// When it passed in another process, if this one only [restored](crate::Run::resume) it.
    pub fn restored_from(&self) -> Option<std::time::SystemTime> {
        let since_1970 = self.restored?.as_duration().unsigned_abs();
        std::time::SystemTime::UNIX_EPOCH.checked_add(since_1970)
    }

    /// Why it was skipped, if it was.
    pub fn skip_reason(&self) -> Option<&'a str> {
        self.skip_reason
    }
}

impl fmt::Debug for StepReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StepReport")
            .field("name", &self.name)
            .field("status", &self.status())
            .field("attempts", &self.attempts())
            .field("duration", &self.duration())
            .field("skip_reason", &self.skip_reason)
            .finish()
    }
}
