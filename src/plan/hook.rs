use std::panic::Location;

use smol_str::SmolStr;

use crate::cx::{Cx, RawCx, Work};
use crate::error::StepResult;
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
