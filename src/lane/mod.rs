//! Driving one lane.
//!
//! A lane is one tokio task. Whatever it has under way (an attempt, a queue, a backoff, a hook, a
//! cleanup, a monitor) is a [flight](flights::Flight) that the task polls inline. The rest is a
//! synchronous state machine with two halves:
//!
//! - **Reacting**, to a flight's end, a deadline, the run's signals or a context's mail. This
//!   records what happened and starts hooks, and puts all else on the [agenda](extras::Todo).
//! - **Advancing**, one move at a time: starting, cancelling, unlocking, cleaning up.
//!
//! These invariants give the order at the point of failure:
//!
//! 1. The lane does not advance while a snapshot is under way, but it goes on reacting.
//! 2. It advances only after polling all that was woken, so failures of one instant share a snapshot.
//! 3. Deadlines are looked at before any flight is polled.
//! 4. All user code is called, polled and dropped under a guard.
//! 5. Whatever runs user code forgets the lane's last clock `reading`, so no stale time is recorded.

mod attempt;
mod background;
mod board;
mod chain;
mod cleanup;
mod crowd;
mod deadline;
mod driver;
mod extras;
mod failing;
mod flights;
mod group;
mod landing;
mod line;
mod policy;
mod roster;
mod schedule;
mod sentries;
mod snapshot;
mod spans;
mod stopping;
mod task;
mod timer;
mod wakers;

pub(crate) use group::Group;
pub use policy::Stop;
pub(crate) use policy::{Rules, Shared};
pub(crate) use task::{Ended, Start};
