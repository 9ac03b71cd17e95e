//! Showing events and reports: progress, the summary, the page and JUnit. They never see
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
mod summary;

#[cfg(feature = "harness")]
pub(crate) use html::LivePage;
pub(crate) use render::{Renderer, render_all};
pub use summary::RunFailed;
#[cfg(feature = "harness")]
pub(crate) use summary::write_left_behind;
