//! `resources.jsonl`: what a run has created and not removed, for a sweep to finish.
//!
//! It is a file apart from the journal, so that it is cheap to sync and to read, and so that a
//! journal which is damaged or over its cap loses no resource.

mod claim;
mod contents;
mod lines;
mod writer;

pub(crate) use claim::LedgerClaim;
pub(crate) use contents::LedgerContents;
pub(crate) use lines::{LedgerOrigin, PROGRAM, Registration, ResourceKey, TEMP_DIR};
pub(crate) use writer::Ledger;
