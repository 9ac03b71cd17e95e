//! Building and validating plans.

mod builder;
mod compiled;
mod hook;
mod mermaid;
mod names;
mod retry;
mod saved;
mod service;
mod step;

pub use builder::{PlanBuilder, PlanError};
pub use compiled::Plan;
pub(crate) use compiled::{Compiled, MonitorStart, Settings, StepBody, StepDef};
pub use retry::Retry;
pub use service::StepService;
pub use step::StepBuilder;
