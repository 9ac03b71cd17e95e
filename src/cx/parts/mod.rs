//! What a lane's contexts leave for it, and for each other. Each part is plain data that knows
//! nothing of the rest.

pub(super) mod awaited;
pub(super) mod cancellations;
pub(super) mod cleanups;
pub(super) mod entries;
pub(super) mod full_lists;
pub(super) mod hooks;
pub(super) mod keys;
#[cfg(feature = "capture")]
pub(super) mod logs;
pub(super) mod mail;
pub(super) mod marks;
pub(super) mod outputs;
pub(super) mod owned_stack;
#[cfg(all(unix, feature = "process"))]
pub(super) mod processes;
pub(super) mod unit_outputs;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

/// The parts, as they lie behind the lane's one lock.
#[derive(Default)]
pub(crate) struct SharedParts {
    pub(crate) awaited: awaited::AwaitedList,
    pub(crate) cleanups: cleanups::CleanupStack,
    pub(crate) entries: entries::LaneEntries,
    pub(crate) hooks: hooks::LaneHooks,
    pub(crate) keys: keys::HeldKeys,
    pub(crate) marks: marks::MarkOrder,
    pub(crate) outputs: outputs::StepOutputs,
    pub(crate) mail: Vec<mail::Mail>,
    pub(super) cancellations: cancellations::Cancellations,
    #[cfg(feature = "capture")]
    pub(super) logs: logs::RecentLogs,
    #[cfg(all(unix, feature = "process"))]
    pub(super) processes: Vec<processes::LiveGroup>,
    /// How often the tasks that are being drained were woken.
    pub(super) task_wakes: Option<Arc<AtomicU64>>,
}
