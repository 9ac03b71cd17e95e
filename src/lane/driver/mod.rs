//! The lane as a tokio task, and the only code that calls, polls or drops the user's.

mod calls;
mod event_loop;
mod finish;
mod paced;
mod task;
mod timer;

pub(crate) use finish::FinishedLane;
pub(crate) use task::LaneStart;
