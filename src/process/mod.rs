//! Child processes, each in a process group of its own and tended by a plain thread.

mod captured;
mod command;
mod group;
mod handle;
mod identity;
mod log;
mod members;
mod pipes;
mod state;
mod system;

pub(crate) use captured::Captured;
pub use captured::Executed;
pub(crate) use command::{Streams, command_line, program_name};
pub(crate) use group::ProcessGroup;
pub use handle::Process;
pub(crate) use identity::{GroupIdentity, TOKEN};
pub(crate) use log::{LogEnd, LogFile};
pub(crate) use members::stop_orphan;
pub(crate) use pipes::OutputSink;
pub(crate) use state::GRACE;

#[cfg(feature = "harness")]
pub(crate) use {identity::this_machine, pipes::Pipes, pipes::discard, system::tracer};
