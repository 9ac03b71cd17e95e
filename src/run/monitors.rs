//! The monitors of a whole run. Each runs as a lane of its own, with one step.

use std::panic::Location;
use std::sync::Arc;

use smol_str::SmolStr;

use super::Run;
use super::lanes::LaneGroup;
use crate::cx::{Background, Cx};
use crate::error::StepResult;
use crate::graph::{Graph, Wiring};
use crate::limits::MAX_NAME;
use crate::plan::{Compiled, MonitorStart, Settings};
use crate::report::{LaneId, LaneReport, Origin, RowKind};
use crate::shape::{Outline, first_repeat};
use crate::text::bounded;
use crate::wait::Monitor;

impl Run {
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
        self.spec.monitors.push(RunMonitor::new(monitor, probe));
        self
    }
}

pub(super) struct RunMonitor {
    name: SmolStr,
    start: MonitorStart,
}

impl RunMonitor {
    #[track_caller]
    fn new<F, Fut>(monitor: Monitor, probe: F) -> Self
    where
        F: FnOnce(Cx<()>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = StepResult> + Send + 'static,
    {
        let (name, declared) =
            (SmolStr::from(bounded(&monitor.name, MAX_NAME)), Location::caller());
        // Cloning the probe is user code, so it waits for the guard around the monitor's work.
        let (title, probe) = (name.clone(), Arc::new(probe));
        let start: MonitorStart = Arc::new(move |row| {
            let (by, probe) = (row.new_actor(Origin::Monitor, title.clone(), 1), probe.clone());
            let body = monitor.clone().into_body(move |cx| F::clone(&probe)(cx));
            Background::prepare(row, None, by, declared, Default::default(), body).1
        });
        Self { name, start }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// Its row in the report of the run named `run`, and what runs there.
    pub(super) fn row(&self, run: &Arc<str>) -> (LaneReport, LaneGroup) {
        let graph = Graph::new(0, 1, Wiring::default());
        let outline = Outline::new(run.clone(), [self.name.clone()].into(), graph);
        let outline = outline.expect("one name cannot be repeated");
        let report = LaneReport::not_run(
            LaneId { outline: outline.clone(), name: self.name.clone() },
            RowKind::Monitor,
        );
        let settings = Settings { monitor: Some(self.start.clone()), ..Settings::default() };
        let plan = Arc::new(Compiled { outline, steps: Vec::new(), settings });
        (report, LaneGroup::single(plan))
    }
}

pub(super) fn check(monitors: &[RunMonitor]) -> Result<(), String> {
    match first_repeat(monitors.iter().map(RunMonitor::name)) {
        Some(name) => Err(format!("the run's monitor '{name}' is repeated")),
        None => Ok(()),
    }
}
