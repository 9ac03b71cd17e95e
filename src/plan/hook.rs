use std::panic::Location;
use std::sync::Arc;

use serde::Serialize;
use smol_str::SmolStr;

use crate::cx::{Cx, RawCx, Work};
use crate::error::{StepError, StepResult};
use crate::report::Failure;

/// A snapshot hook that every lane of a plan has.
pub(crate) struct PlanHook {
    pub(crate) name: SmolStr,
    pub(crate) declared: &'static Location<'static>,
    pub(crate) start: Box<dyn Fn(RawCx, Failure) -> Work + Send + Sync>,
}

impl PlanHook {
    #[track_caller]
    pub(super) fn new<T, F, Fut>(name: SmolStr, hook: F) -> Self
    where
        F: FnOnce(Cx<T>, Failure) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = StepResult> + Send + 'static,
    {
        let start = Box::new(move |raw, failure| Work::new(hook.clone()(Cx::new(raw), failure)));
        Self { name, declared: Location::caller(), start }
    }
}

/// A hook that only reads, and so can run in lanes that pass too.
#[derive(Clone)]
pub(crate) struct PlanState {
    pub(crate) name: SmolStr,
    pub(crate) declared: &'static Location<'static>,
    /// It is given the step that has just passed, unless it is part of a snapshot.
    pub(crate) read: Arc<dyn Fn(RawCx, Option<SmolStr>) -> Work + Send + Sync>,
}

impl PlanState {
    #[track_caller]
    pub(super) fn new<T, S, F, Fut>(name: SmolStr, read: F) -> Self
    where
        S: Serialize,
        F: FnOnce(Cx<T>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = StepResult<S>> + Send + 'static,
    {
        let file = format!("{}.json", name.strip_suffix(".json").unwrap_or(&name));
        let declared = Location::caller();
        let read = Arc::new(move |raw: RawCx, after| {
            let (reading, file) = (read.clone()(Cx::new(raw.clone())), file.clone());
            Work::new(async move {
                let json = serde_json::to_vec_pretty(&reading.await?);
                let no_json = |error| StepError::at(declared, error).context("it has no JSON form");
                raw.attach_state(file, json.map_err(no_json)?, after);
                Ok(())
            })
        });
        Self { name, declared, read }
    }

    pub(super) fn hook(&self) -> PlanHook {
        let Self { name, declared, read } = self.clone();
        PlanHook { name, declared, start: Box::new(move |raw, _| read(raw, None)) }
    }
}
