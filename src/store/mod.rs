//! The report folder: writing it as a run goes, finding it, and loading it again.

mod artifacts;
mod decode;
pub(crate) mod find;
pub(crate) mod folder;
mod late_secrets;
mod ledger;
mod lines;
mod load;
mod private;
mod record;
mod replay;
mod saved;
mod sweeping;
mod throttle;
mod writer;

pub use decode::LoadError;
pub(crate) use find::prune;
pub(crate) use late_secrets::mask_again;
pub(crate) use ledger::{
    Ledger, LedgerClaim, LedgerContents, LedgerOrigin, PROGRAM, Registration, ResourceKey, TEMP_DIR,
};
#[cfg(feature = "process")]
pub(crate) use private::PrivateFolder;
pub(crate) use saved::{
    LaneGroupKey, LaneNumber, SavedFailure, SavedLane, SavedLanes, SavedResource, SavedState,
    SavedStep, SharedPhase, StateLine, StatePlace, empty_if_settled, is_state,
};
#[cfg(feature = "harness")]
pub(crate) use saved::{LastOutput, dismissal, is_turn_taken};
pub(crate) use sweeping::{SweepNotices, is_being_swept, tidy, tidy_after_run};
pub(crate) use writer::Journal;
