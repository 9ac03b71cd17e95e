//! Caps on what a run records.

/// The longest name, in bytes. Plans, steps and lanes are refused past it; other names are cut.
pub(crate) const MAX_NAME: usize = 1024;

/// The most steps in a plan.
pub(crate) const MAX_STEPS: usize = 1_000_000;

/// The most planned steps in a run, over all its lanes.
pub(crate) const MAX_PLANNED: usize = 100_000_000;

/// The most generations of child lanes.
pub(crate) const MAX_DEPTH: usize = 16;

/// The most links of an error's source chain that are followed, since a chain can loop.
pub(crate) const MAX_CAUSES: usize = 64;

/// Caps on what a run records, for [`Run::limits`](crate::Run::limits).
///
/// Whatever is cut to fit a cap is marked as cut in the report.
///
/// ```
/// use laneway::{Limits, Run};
///
/// let run = Run::new("soak").limits(Limits::new().artifact_bytes(1 << 30));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Limits {
    pub(crate) message_bytes: usize,
    pub(crate) note_bytes: usize,
    pub(crate) artifact_bytes: usize,
    pub(crate) entries: usize,
    pub(crate) log_lines: usize,
    pub(crate) backlog_bytes: usize,
}

impl Limits {
    /// The defaults.
    pub const fn new() -> Self {
        Self {
            message_bytes: 256 << 10,
            note_bytes: 64 << 10,
            artifact_bytes: 256 << 20,
            entries: 100_000,
            log_lines: 1_000,
            backlog_bytes: 1 << 30,
        }
    }

    /// Caps a failure's message, and each of its causes. The default is 256 KiB.
    pub const fn message_bytes(mut self, cap: usize) -> Self {
        self.message_bytes = cap;
        self
    }

    /// Caps a note, a log line and what a probe saw. The default is 64 KiB.
    pub const fn note_bytes(mut self, cap: usize) -> Self {
        self.note_bytes = cap;
        self
    }

    /// Caps an artifact. A text keeps both its ends, and a binary its start. The default is 256 MiB.
    pub const fn artifact_bytes(mut self, cap: usize) -> Self {
        self.artifact_bytes = cap;
        self
    }

    /// Caps how many notes, marks, log lines, outages, activities and artifacts a lane records,
    /// each kind apart. The default is 100,000.
    ///
    /// The first four keep their newest, and the last two their first. Failures, cleanups and the
    /// artifacts of a snapshot are always recorded. Notes and marks past the cap reach the journal
    /// and observers only at a failure and at the lane's end.
    pub const fn entries(mut self, cap: usize) -> Self {
        self.entries = cap;
        self
    }

    /// Caps the captured log lines that a lane keeps from before each failure. The latest are
    /// kept. The default is 1,000.
    pub const fn log_lines(mut self, cap: usize) -> Self {
        self.log_lines = cap;
        self
    }

    /// Caps what may wait in memory to be written to the report folder. The default is 1 GiB.
    ///
    /// Long before that, lanes pause between steps and hooks at each `await`. Past a quarter of it,
    /// [`attach`](crate::Cx::attach) blocks for as long as the disk makes progress. If the cap is
    /// reached all the same, what does not fit is not written, and the run fails.
    pub const fn backlog_bytes(mut self, cap: usize) -> Self {
        self.backlog_bytes = cap;
        self
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::new()
    }
}

/// How long a step's attempt, a test's builder or a listing of lanes may take if no limit is set.
pub(crate) const DEFAULT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(3600);
