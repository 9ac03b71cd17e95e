//! The rules of a lane, as plain functions on its parts. None of them runs user code.
//!
//! A file uses only those above it in this list:
//!
//! | File | Job |
//! |---|---|
//! | [`limits`] | which time limit is nearest |
//! | [`records`] | starting and ending a step, in the report |
//! | [`journal`] | waiting for the journal |
//! | [`hosts`] | telling the run, and the lanes that this one runs within, of a failure |
//! | [`snapshots`] | starting hooks, and ending a snapshot |
//! | [`failing`] | recording a failure, and acting on the decision about it |
//! | [`cleanups`] | running cleanups, and letting go of what the lane holds |
//! | [`timeouts`] | what a limit's passing means, and its message |
//! | [`attempts`] | an attempt, from its queue to its result |
//! | [`retries`] | undoing a failed attempt, and starting a step or the lane again |
//! | [`stopping`] | cancelling and dropping jobs |
//! | [`children`] | the child lanes of an attempt |
//! | [`setup`] | listing a run's lanes, and waiting while they run |
//! | [`backgrounds`] | monitors and tasks, and other mail |
//! | [`run_monitor`] | the row of a monitor of the whole run |
//! | [`results`] | what the end of a job's work means |
//! | [`signals`] | reacting to the run |
//! | [`advance`] | choosing the lane's next move |

pub(super) mod advance;
pub(super) mod attempts;
pub(super) mod backgrounds;
pub(super) mod blocking;
mod children;
pub(super) mod cleanups;
pub(super) mod failing;
mod hosts;
mod journal;
mod limits;
pub(super) mod records;
mod rehearsal;
pub(super) mod results;
pub(super) mod retries;
mod run_monitor;
mod setup;
pub(super) mod signals;
pub(super) mod snapshots;
pub(super) mod stopping;
pub(super) mod timeouts;
