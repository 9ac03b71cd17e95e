//! Child processes, each in a process group of its own and tended by a plain thread.

mod captured;
mod command;
mod executed;
mod group;
mod handle;
mod identity;
mod log;
mod members;
mod orphan;
mod pipes;
mod state;

pub(crate) use captured::Captured;
pub(crate) use command::{Streams, command_line, program_name};
pub use executed::Executed;
pub(crate) use group::{GRACE, ProcessGroup};
pub use handle::Process;
pub(crate) use identity::{GroupIdentity, TOKEN};
pub(crate) use log::{LogEnd, LogFile};
pub(crate) use orphan::stop_orphan;
pub(crate) use pipes::OutputSink;
