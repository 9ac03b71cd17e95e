//! What user code can reach: its lane's target, outputs, cleanups, locks and records.
//!
//! User code drives nothing from here. It leaves things in the [`parts`] of its [`LaneShared`], and
//! the lane picks them up. The public methods of [`Cx`] are in [`api`], a file for each topic.
//!
//! A `Cx` is a typed view of a [`RawCx`], so the engine is compiled once for every target type.

mod acquire;
mod api;
mod artifacts;
mod awaiting;
mod caps;
mod child_call;
mod drain;
mod host;
mod ledger_entry;
mod lock_error;
mod output;
mod parts;
#[cfg(all(unix, feature = "process"))]
mod process_groups;
mod raw;
#[cfg(all(unix, feature = "process"))]
mod recorded_group;
mod recorder;
#[cfg(all(unix, feature = "process"))]
mod running_command;
mod scope;
mod shared;
mod stand_in;
mod task_control;
mod work;

pub(crate) use acquire::acquire_declared;
pub use api::background::Background;
#[cfg(feature = "capture")]
pub use api::capture::CaptureLayer;
#[cfg(feature = "capture")]
pub(crate) use api::capture::capturing;
pub use api::context::Cx;
pub use api::evidence::AttachError;
#[cfg(all(unix, feature = "process"))]
pub use api::exec::Exec;
pub use api::keys::KeyGuard;
pub use api::marks::OrderError;
pub use api::outputs::OutputError;
pub use api::resources::Resource;
pub(crate) use awaiting::Awaiting;
pub(crate) use child_call::{ChildCall, ChildError};
pub(crate) use host::{GuestsWaiting, HostSnapshot, HostState};
pub use lock_error::LockError;
pub(crate) use output::Output;
pub(crate) use parts::awaited::Awaited;
pub(crate) use parts::cleanups::{Cleanup, Deferred};
pub(crate) use parts::hooks::LaneHook;
pub(crate) use parts::mail::{ChildRequest, Mail, Spawn};
#[cfg(all(unix, feature = "process"))]
pub(crate) use process_groups::end_process_groups;
pub(crate) use raw::RawCx;
pub(crate) use recorder::Recorder;
pub(crate) use scope::{Attempt, Scope, ScopeId, Ticket};
pub(crate) use shared::{Host, LaneIdentity, LaneShared};
pub(crate) use task_control::TaskControl;
pub(crate) use work::{Start, Work};
