//! The report folder: writing it as a run goes, finding it, and loading it again.

pub(crate) mod find;
pub(crate) mod folder;
mod load;
mod record;
mod replay;
mod writer;

pub use load::LoadError;
pub(crate) use writer::Journal;
