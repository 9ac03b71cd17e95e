//! The report folder: writing it as a run goes, finding it, and loading it again.

mod artifacts;
mod decode;
pub(crate) mod find;
pub(crate) mod folder;
mod ledger;
mod lines;
mod load;
mod record;
mod replay;
mod throttle;
mod writer;

pub use decode::LoadError;
pub(crate) use find::prune;
pub(crate) use ledger::{LedgerClaim, LedgerContents, LedgerOrigin, Registration};
pub(crate) use writer::Journal;
