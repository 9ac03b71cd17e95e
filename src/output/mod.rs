//! Where events and reports go, and how they come back. Outputs never see the engine.

#[cfg(any(feature = "html", feature = "junit"))]
mod budget;
pub(crate) mod file;
pub(crate) mod find;
pub(crate) mod folder;
#[cfg(feature = "html")]
mod html;
mod journal;
#[cfg(feature = "junit")]
mod junit;
mod load;
#[cfg(feature = "progress")]
pub(crate) mod progress;
mod record;
mod replay;
mod sinks;

pub(crate) use folder::{REPORT, artifact_path, write_report};
pub(crate) use journal::Journal;
pub use load::LoadError;
pub(crate) use sinks::{Observer, Sinks};
