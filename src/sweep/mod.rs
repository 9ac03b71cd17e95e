//! Finishing the cleanups of runs that have ended.
//!
//! A [`survey`] of the report folders finds what is left. The [`order`] makes lanes of that, and
//! each lane registers its [`removal`]s as ordinary cleanups.

mod builder;
mod order;
mod removal;
mod survey;
mod witnesses;

pub use builder::Sweep;
