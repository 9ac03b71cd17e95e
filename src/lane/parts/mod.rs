//! The state of a lane. Each part keeps its own invariants, runs no user code and needs no runtime.

pub(super) mod agenda;
pub(super) mod backgrounds;
pub(super) mod children;
pub(super) mod hook_scopes;
pub(super) mod job;
mod job_slab;
mod job_waker;
pub(super) mod jobs;
pub(super) mod journal_wait;
pub(super) mod outcome;
pub(super) mod pauses;
pub(super) mod queue;
pub(super) mod reading;
pub(super) mod retry;
mod schedule;
pub(super) mod setup;
pub(super) mod shared_snapshots;
pub(super) mod snapshot;
pub(super) mod soft;
pub(super) mod span;
pub(super) mod steps;
pub(super) mod teardown;
