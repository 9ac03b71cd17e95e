//! One run in several processes.
//!
//! The processes share a Temporal workflow, whose history is an ordered, durable list of their
//! [`message`]s. Each reads the whole list into a [`coordinator`] of its own. That is a pure state
//! machine, so they all agree on who runs which lane, who holds a key and who is lost, and none
//! of them is special.
//!
//! | File | Job |
//! |---|---|
//! | [`workflow`] | the calls to Temporal |
//! | [`session`] | the thread that sends and reads messages, and gives up on a silent server |
//! | [`pace`] | how often that thread may call the server |
//! | [`link`] | turn what the engine does into messages, and keep its requests until they are answered |
//! | [`inbox`] | act on what the coordinator decides for this process |
//! | [`membership`] | what the run's supervisor asks and waits for |

mod coordinator;
mod environment;
mod inbox;
mod link;
mod membership;
mod message;
mod options;
mod pace;
mod session;
mod workflow;

pub(crate) use link::Link;
pub(crate) use membership::Membership;
pub(crate) use message::{BarrierGroup, Digests, LaneEnd, Layout};
pub use options::Temporal;
