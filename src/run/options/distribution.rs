//! Sharing a run with other processes.

use crate::distributed::Temporal;
use crate::run::builder::Run;

impl Run {
    /// Shares the run with every process that gives a run of this name the same server and id.
    ///
    /// Each process takes lanes as it has [slots](Temporal::slots) free, and no lane runs twice. Keys,
    /// barriers, waves, concurrency, the timeout, `max_failures`, a monitor's failure and a
    /// cancellation hold across them all. Each runs the setup and the run's monitors itself.
    ///
    /// The report has the verdict of the whole run and its first failure, with this process's lanes.
    /// [`Report::merge`](crate::Report::merge) joins the reports. If a process is lost, the run fails.
    /// The crate's `docs/temporal.md` has the rules and the limits.
    ///
    /// ```no_run
    /// # async fn example(plan: laneway::Plan<String>, pools: Vec<String>, job: &str) {
    /// use laneway::{Stop, Temporal};
    ///
    /// let report = plan
    ///     .run(pools)
    ///     .max_failures(3, Stop::Cancel)
    ///     .report_dir("target/pools")
    ///     .distribute(Temporal::new("temporal.example.com:7233", job).slots(8))
    ///     .await;
    /// report.assert_passed();
    /// # }
    /// ```
    ///
    /// The run fails without starting if it also has a [`shard`](Self::shard) or a paused clock, or if
    /// its lanes, steps or policy differ from those of the first process.
    pub fn distribute(mut self, temporal: Temporal) -> Self {
        self.temporal = Some(Box::new(temporal));
        self
    }
}
