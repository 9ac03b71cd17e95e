//! What user code can reach: its lane's target, outputs, cleanups, keys and records.
//!
//! Each file is one topic, with its methods of [`Cx`] and its state. User code drives nothing from
//! here: it leaves things in the [`SharedState`], or sends [`mail`], and the lane picks them up.
//!
//! A `Cx` is a typed view of a [`RawCx`], so the engine is compiled once for every type of target.

mod awaiting;
mod background;
#[cfg(feature = "capture")]
mod capture;
mod checks;
mod cleanups;
mod context;
mod dropped_tasks;
mod entries;
mod evidence;
#[cfg(feature = "process")]
mod exec;
mod failed_children;
mod files;
mod guest_tasks;
mod held_errors;
mod held_keys;
mod holdings;
mod host;
mod keys;
mod kinds;
mod last_look;
mod ledger_entry;
mod mail;
mod marks;
mod outputs;
mod owned_stack;
mod ports;
#[cfg(feature = "process")]
mod process;
#[cfg(feature = "process")]
mod process_groups;
#[cfg(feature = "process")]
mod program_record;
mod recorder;
mod resources;
mod saving;
mod scope;
mod shared;
#[cfg(feature = "capture")]
mod spans;
mod stand_in;
mod task_control;
mod temp_dir;
mod work;

pub(crate) use awaiting::{Awaited, Awaiting};
pub use background::Background;
#[cfg(feature = "capture")]
pub use capture::CaptureLayer;
#[cfg(feature = "capture")]
pub(crate) use capture::capturing;
pub(crate) use checks::{Check, in_lane};
pub(crate) use cleanups::{Cleanup, Deferred};
pub use context::Cx;
pub(crate) use context::RawCx;
pub(crate) use dropped_tasks::{DroppedTasks, track_error};
pub use evidence::AttachError;
pub(crate) use evidence::LaneHook;
#[cfg(feature = "process")]
pub use exec::Exec;
pub(crate) use failed_children::{
    FamilyFailures, attempts_with_failed_children, save_for_ancestors,
};
pub(crate) use holdings::Takeover;
pub(crate) use host::{ChildCall, ChildError, GuestsWaiting, HostSnapshot, HostState};
pub(crate) use keys::acquire_declared;
pub use keys::{KeyGuard, LockError};
pub(crate) use kinds::Kinds;
pub(crate) use last_look::finish_checks_for_guests;
pub(crate) use mail::{ChildRequest, Mail, Spawn};
pub use marks::OrderError;
pub use outputs::OutputError;
#[cfg(feature = "process")]
pub(crate) use process_groups::{end_process_groups, leave_saved_programs};
pub(crate) use recorder::Recorder;
pub use resources::Resource;
pub(crate) use saving::{ResumeOptions, SavedGroup, SavingLane};
pub(crate) use scope::{Attempt, Scope, ScopeId, Ticket};
pub(crate) use shared::{Host, LaneIdentity, LaneShared};
pub(crate) use task_control::TaskControl;
pub(crate) use temp_dir::FOLDER_IS_NEEDED;
pub(crate) use work::{Output, Start, Work};

/// The state of every topic, as it lies behind the one lock of a [`LaneShared`].
#[derive(Default)]
pub(crate) struct SharedState {
    pub(crate) awaited: awaiting::AwaitedList,
    pub(crate) cleanups: cleanups::CleanupStack,
    pub(crate) hooks: evidence::LaneHooks,
    pub(crate) keys: held_keys::HeldKeys,
    pub(crate) marks: marks::MarkOrder,
    pub(crate) outputs: outputs::StepOutputs,
    pub(crate) saving: Option<std::sync::Arc<SavingLane>>,
    failed_checks: held_errors::FailedChecks,
    dropped_tasks: Vec<dropped_tasks::DroppedTask>,
    left_tokio_tasks: Option<Box<guest_tasks::LeftTokioTasks>>,
    entries: entries::LaneEntries,
    failed_children: Option<failed_children::FailedChildren>,
    mail: Vec<Mail>,
    /// How many removals of resources have begun here or in a guest, and not succeeded.
    unfinished_removals: i32,
    cancellations: shared::Cancellations,
    #[cfg(feature = "capture")]
    logs: capture::RecentLogs,
    #[cfg(feature = "capture")]
    pub(crate) spans: Option<spans::OpenSpans>,
    #[cfg(feature = "process")]
    processes: Vec<process_groups::LiveGroup>,
    /// How often a process of each name has been started.
    #[cfg(feature = "process")]
    process_starts: foldhash::HashMap<smol_str::SmolStr, u32>,
    /// How often the tasks that are being drained were woken.
    task_wakes: Option<std::sync::Arc<std::sync::atomic::AtomicU64>>,
}
