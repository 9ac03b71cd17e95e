use std::sync::Arc;

use super::builder::Run;
use crate::limits::MAX_NAME;
use crate::shape::{Graph, Outline};
use crate::text::bounded;

impl Run {
    /// Gives the run another name, in its monitors' rows too.
    pub(crate) fn renamed(mut self, name: &str) -> Self {
        self.name = bounded(&name, MAX_NAME);
        for monitor in &mut self.monitors {
            let (plan, steps) = (self.name.as_str().into(), monitor.lane.id.outline.steps.clone());
            let outline = Outline::new(plan, steps, Graph::new(0, vec![None]));
            let outline = outline.expect("one step cannot be repeated");
            monitor.lane.id.outline = outline.clone();
            // Nothing else holds a monitor's plan before the run starts.
            if let Some(plan) = Arc::get_mut(&mut monitor.batch.plan) {
                plan.outline = outline;
            }
        }
        self
    }
}
