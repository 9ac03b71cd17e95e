//! Noticing a blocked thread or a suspended process, from a plain thread that all runs share.
//!
//! Lanes only write what they are polling to their thread's [`slot`]. The watchdog's [`thread`]
//! looks at the slots ten times a second, so it alone keeps time.

mod named_lane;
pub(crate) mod overdue;
mod polled;
mod slot;
mod suspensions;
mod thread;

pub(crate) use named_lane::NamedLane;
pub(crate) use polled::{BLOCKS, Polled};
pub(crate) use slot::{Allowance, Blocked, ThreadSlot};
pub(crate) use suspensions::suspension_since;
pub(crate) use thread::WatchedRun;
