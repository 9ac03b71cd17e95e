//! The public methods of [`Cx`](context::Cx), by topic. Those for waits and monitors are in `wait`.

pub(super) mod background;
#[cfg(feature = "capture")]
pub(super) mod capture;
pub(super) mod cleanups;
pub(super) mod context;
pub(super) mod evidence;
#[cfg(all(unix, feature = "process"))]
pub(super) mod exec;
mod files;
pub(super) mod keys;
pub(super) mod marks;
pub(super) mod outputs;
#[cfg(all(unix, feature = "process"))]
mod process;
pub(super) mod resources;
mod secrets;
