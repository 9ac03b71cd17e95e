//! Writing an artifact's file piece by piece, masked and cut to a cap. All of it blocks.

mod cut;
mod draft;
mod excerpt;

pub(crate) use cut::{Copied, Cut};
pub(crate) use draft::{Draft, FilePlace};
pub(crate) use excerpt::fit;
