//! Where events and reports go, and how they come back. Outputs never see the engine.

pub(crate) mod file;
mod folder;
mod journal;
mod load;
mod record;
mod replay;
mod sinks;

pub(crate) use folder::{artifact_path, write_report};
pub(crate) use journal::Journal;
pub use load::LoadError;
pub(crate) use sinks::{Observer, Sinks};
