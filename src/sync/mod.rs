//! What the lanes of a run share in order to wait for time and for each other.

mod barrier;
mod clock;
mod control;
mod latch;
mod locks;
mod warnings;

pub(crate) use barrier::Barrier;
pub(crate) use clock::Clock;
pub(crate) use control::{Control, Level, Signals};
pub(crate) use latch::Latch;
pub(crate) use locks::{Access, Claim, Holder, Keys, Lock, Permit};
pub(crate) use warnings::{Warning, Warnings};
