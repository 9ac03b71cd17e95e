//! The state of a distributed run, which follows from its history alone.
//!
//! Nothing here reads a clock or depends on which process it is in, or two would disagree.

mod barriers;
mod lanes;
mod locks;
mod member;
mod notice;
mod progress;
mod receive;
mod state;
#[cfg(test)]
mod tests;

pub(super) use self::lanes::LaneFate;
pub(super) use self::member::{MemberStage, between};
pub(super) use self::notice::Notice;
pub(super) use self::receive::MAX_PROCESSES;
pub(super) use self::state::Coordinator;
