//! Writing an artifact's file piece by piece, and cutting it to a cap. All of it blocks.

mod cut;
mod draft;

pub(crate) use cut::{Copied, Cut};
pub(crate) use draft::{Draft, FilePlace};
