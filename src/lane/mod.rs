//! Running one lane.
//!
//! A lane is one tokio task. Whatever it has under way, such as an attempt, a backoff, a hook or a
//! monitor, is a *job*, which that task polls inline. The code is in three layers:
//!
//! - [`parts`] hold the state. Each is one type that knows nothing of the others, and
//!   [`Lane`](state::Lane) is the sum of them.
//! - [`moves`] are the rules, as plain functions on a `Lane`. Some *react* to a result, a deadline,
//!   a signal or mail: they record it, and put the rest on the [agenda](parts::agenda). The others
//!   *advance* the lane: they start, cancel, unlock and clean up.
//! - The [`driver`] is the loop. It alone calls, polls and drops user code, which a move asks of it
//!   with a [`Call`](call::Call). The exceptions are an error's `Display` and the observers, which
//!   cannot reach the lane and have guards of their own.
//!
//! These invariants give the order at the point of failure:
//!
//! 1. The lane does not advance while a snapshot is under way, but it goes on reacting.
//! 2. It advances only after polling all that was woken, so failures of one instant share a snapshot.
//! 3. Deadlines are looked at before any job is polled.
//! 4. The calls that a move asks for are made before anything else happens.
//! 5. Whatever runs user code forgets the lane's last clock reading, so no stale time is recorded.
//! 6. A job that stands for other lanes is never cancelled or dropped. It ends when they have, and
//!    until then neither does its attempt go nor the lane clean up.

mod call;
mod decide;
mod driver;
mod limit;
mod moves;
mod parts;
mod shared_plan;
mod state;

pub(crate) use driver::{FinishedLane, LaneStart};
pub(crate) use parts::setup::{Handover, Lister, Listers, SetupPart};
pub(crate) use shared_plan::SharedPlan;
