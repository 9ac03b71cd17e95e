//! What user code can reach: its lane's target, outputs, cleanups, locks and records.
//!
//! A [`Cx`] is a typed view of a [`RawCx`], so the engine is compiled once for every target type.
//! User code never drives anything from here. It leaves things in the lane's [`Core`], and the
//! lane picks them up.

mod awaiting;
mod background;
mod cancel;
#[cfg(feature = "capture")]
mod capture;
mod context;
mod core;
mod drain;
mod evidence;
mod holds;
mod marks;
mod outputs;
mod owned;
mod record;
mod remote;
mod scope;
mod stack;
mod work;

pub(crate) use self::core::{Core, Env, Mail, Seat};
pub(crate) use awaiting::{Awaited, Awaiting};
pub use background::Background;
pub(crate) use background::Spawn;
#[cfg(feature = "capture")]
pub use capture::CaptureLayer;
pub use context::Cx;
pub use evidence::AttachError;
pub(crate) use evidence::Hook;
pub(crate) use holds::Ticket;
pub use holds::{KeyGuard, LockError};
pub use marks::OrderError;
pub(crate) use outputs::Output;
pub use outputs::OutputError;
pub(crate) use remote::Remote;
pub(crate) use scope::{Aside, RawCx, Scope, ScopeId};
pub(crate) use stack::{Cleanup, Deferred};
pub(crate) use work::{Work, work};
