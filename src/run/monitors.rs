//! Monitors of a whole run. Each is a lane of its own, whose one step lasts while the others run.

use std::sync::Arc;

use super::builder::Run;
use super::targets::Batch;
use crate::cx::Cx;
use crate::error::StepResult;
use crate::graph::{Graph, Wiring};
use crate::limits::MAX_NAME;
use crate::plan::{Action, Compiled, Settings, StepDef};
use crate::report::{LaneId, LaneReport};
use crate::shape::Outline;
use crate::sync::Latch;
use crate::text::bounded;
use crate::wait::Monitor;

pub(super) struct RunMonitor {
    pub(super) name: String,
    watch: StepDef,
    /// Opened when the run's lanes have ended.
    pub(super) done: Arc<Latch>,
}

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
        let (name, done) = (bounded(&monitor.name, MAX_NAME), Arc::<Latch>::default());
        let (declared, lanes_ended) = (std::panic::Location::caller(), done.clone());
        let watch = StepDef::new(Action::closure(async move |cx: Cx<()>| {
            cx.monitor_at(declared, monitor, probe);
            lanes_ended.opened().await;
            Ok(())
        }));
        self.monitors.push(RunMonitor { name, watch, done });
        self
    }
}

impl RunMonitor {
    /// The monitor as a lane of the run named `run`.
    pub(super) fn into_lane(self, run: &Arc<str>) -> (LaneReport, Batch) {
        let outline = Outline::new(
            run.clone(),
            [self.name.as_str().into()].into(),
            Graph::new(0, 1, Wiring::default()),
        );
        let outline = outline.expect("one step cannot be repeated");
        let lane =
            LaneReport::not_run(LaneId { outline: outline.clone(), name: self.name.into() }, true);
        let plan =
            Arc::new(Compiled { outline, steps: vec![self.watch], settings: Settings::default() });
        (lane, Batch { plan, targets: Box::new(vec![()].into_iter()) })
    }
}
