//! A monitor of a whole run.

use std::panic::Location;
use std::sync::Arc;

use smol_str::SmolStr;

use super::targets::Batch;
use crate::cx::{Background, Cx};
use crate::error::StepResult;
use crate::graph::{Graph, Wiring};
use crate::limits::MAX_NAME;
use crate::plan::{Compiled, MonitorStart, Settings};
use crate::report::{LaneId, LaneReport, Origin, RowKind};
use crate::shape::Outline;
use crate::text::bounded;
use crate::wait::Monitor;

pub(super) struct RunMonitor {
    name: SmolStr,
    start: MonitorStart,
}

impl RunMonitor {
    #[track_caller]
    pub(super) fn new<F, Fut>(monitor: Monitor, probe: F) -> Self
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
            Background::prepare(row, None, by, declared, body).1
        });
        Self { name, start }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// Its row in the report of the run named `run`, and what runs there.
    pub(super) fn row(&self, run: &Arc<str>) -> (LaneReport, Batch) {
        let graph = Graph::new(0, 1, Wiring::default());
        let outline = Outline::new(run.clone(), [self.name.clone()].into(), graph);
        let outline = outline.expect("one name cannot be repeated");
        let report = LaneReport::not_run(
            LaneId { outline: outline.clone(), name: self.name.clone() },
            RowKind::Monitor,
        );
        let settings = Settings { monitor: Some(self.start.clone()), ..Settings::default() };
        let plan = Arc::new(Compiled { outline, steps: Vec::new(), settings });
        (report, Batch { plan, targets: Box::new(vec![()].into_iter()) })
    }
}
