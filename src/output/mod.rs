//! Showing events and reports: observers, progress, the summary, the page and JUnit. They never see
//! the engine.

#[cfg(any(feature = "html", feature = "junit"))]
mod artifacts;
#[cfg(any(feature = "html", feature = "junit"))]
mod budget;
#[cfg(feature = "html")]
mod html;
#[cfg(feature = "junit")]
mod junit;
#[cfg(feature = "progress")]
pub(crate) mod progress;
mod render;
mod sinks;
mod summary;
mod sweeping;

pub(crate) use render::{Renderer, render_all};
pub(crate) use sinks::{Observer, Sinks};
pub use summary::RunFailed;
pub(crate) use sweeping::Sweeping;
