//! The report folder: writing it as a run goes, finding it, and loading it again.

mod artifacts;
mod backlog;
pub(crate) mod find;
pub(crate) mod folder;
mod ledger;
mod lines;
mod load;
mod prune;
mod record;
mod replay;
mod throttle;
mod writer;

pub(crate) use ledger::{LedgerClaim, LedgerContents, Registration};
pub use load::LoadError;
pub(crate) use prune::prune;
pub(crate) use writer::Journal;
