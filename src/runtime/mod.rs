//! What the lanes of a run share: time, signals, locks, barriers and the count of failures.

mod barrier;
mod clock;
mod control;
mod counts;
mod fail_fast;
mod latch;
mod locks;
mod pause;
mod peers;
#[cfg(feature = "process")]
mod programs;
mod registry;
mod rows;
mod rules;
mod shared_timer;
mod signals;
mod sinks;
mod state;
mod warnings;

pub(crate) use barrier::Barrier;
pub(crate) use clock::Clock;
pub(crate) use control::Freeze;
pub(crate) use fail_fast::AfterSnapshot;
pub(crate) use latch::Latch;
pub(crate) use locks::{Access, Claim, Holder, Lock, Permit};
pub use pause::AfterPause;
pub(crate) use pause::{Ask, PausedLane, Pauses};
#[cfg(feature = "temporal")]
pub(crate) use peers::{LockName, LockShare, PeerAnswer, PeerGuard};
pub(crate) use peers::{PeerPlan, Peers};
pub(crate) use rows::{NewRows, Row};
pub use rules::Stop;
pub(crate) use rules::{OwnRules, Rules};
pub(crate) use signals::{Signals, StopLevel};
pub(crate) use sinks::{Observer, Sinks, Sweeping};
pub(crate) use state::{RunConfig, RunState};
