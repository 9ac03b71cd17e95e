//! Copying files into a report: masked, cut to a cap, and in bounded memory. All of it blocks.

mod copier;
mod cut;
mod draft;
mod excerpt;
mod listing;

pub(crate) use copier::{Copier, CopyBody, CopyOutcome};
pub(crate) use cut::Copied;
#[cfg(feature = "process")]
pub(crate) use cut::Cut;
pub(crate) use draft::{Draft, FilePlace};
pub(crate) use excerpt::fit;
