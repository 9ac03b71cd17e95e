//! Saying which lanes and monitors a run has.

use std::fmt::Display;

use smol_str::SmolStr;

use crate::cx::Cx;
use crate::error::StepResult;
use crate::limits::MAX_NAME;
use crate::plan::Plan;
use crate::run::builder::Run;
use crate::run::monitor::RunMonitor;
use crate::text::write_bounded;
use crate::wait::Monitor;

impl Run {
    /// Adds a lane of `plan` for each target, named as the target displays.
    ///
    /// Lanes are admitted in the order given. A plan's name and a lane's must together be unique
    /// in the run, and a lane's name at most 1,024 bytes.
    pub fn lanes<T>(self, plan: &Plan<T>, targets: impl IntoIterator<Item = T>) -> Self
    where
        T: Display + Send + Sync + 'static,
    {
        let mut buffer = String::new();
        self.add(plan, targets, |target| {
            buffer.clear();
            write_bounded(&mut buffer, &target, MAX_NAME)?;
            Ok((SmolStr::new(&buffer), target))
        })
    }

    /// Adds a lane of `plan` for each name and target. See [`lanes`](Self::lanes).
    pub fn named_lanes<T, N>(
        self,
        plan: &Plan<T>,
        targets: impl IntoIterator<Item = (N, T)>,
    ) -> Self
    where
        T: Send + Sync + 'static,
        N: Into<String>,
    {
        self.add(plan, targets, |(name, target)| Ok((SmolStr::new(name.into()), target)))
    }

    /// Adds a [`Monitor`] of the whole run, which starts with the first lanes and probes until
    /// the last has cleaned up, after a cancellation too. Lanes do not wait for its first probe.
    /// It then ends as a lane's monitor does, or at once if the run is cancelled.
    ///
    /// Its failure fails the run: running lanes take a snapshot and are cancelled, or with
    /// [`keep_going`](Monitor::keep_going) take a snapshot and go on.
    ///
    /// ```
    /// # async fn api_is_up() -> std::io::Result<()> { Ok(()) }
    /// use laneway::{Monitor, Run};
    ///
    /// let run = Run::new("nightly").monitor(Monitor::new("API is up"), async |_cx| Ok(api_is_up().await?));
    /// ```
    #[track_caller]
    pub fn monitor<F, Fut>(mut self, monitor: Monitor, probe: F) -> Self
    where
        F: FnOnce(Cx<()>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = StepResult> + Send + 'static,
    {
        self.monitors.push(RunMonitor::new(monitor, probe));
        self
    }

    fn add<T: Send + Sync + 'static, I>(
        mut self,
        plan: &Plan<T>,
        items: impl IntoIterator<Item = I>,
        split: impl FnMut(I) -> StepResult<(SmolStr, T)>,
    ) -> Self {
        self.refusals.extend(self.lanes.add(plan, items, split).err());
        self
    }
}

impl<T: Send + Sync + 'static> Plan<T> {
    /// A [`Run`] with this plan's name, and a lane for each target.
    pub fn run(&self, targets: impl IntoIterator<Item = T>) -> Run
    where
        T: Display,
    {
        Run::new(self.name()).lanes(self, targets)
    }
}
