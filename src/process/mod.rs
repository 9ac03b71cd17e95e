//! Child processes, each in a process group of its own and tended by a plain thread.

mod captured;
mod command;
mod descriptors;
mod exit;
mod group;
mod handle;
mod identity;
mod lifeline;
mod log;
mod members;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod pipes;
mod shared_memory;
mod signal;
mod state;
mod status_file;
mod system;
mod tree;

pub(crate) use captured::Captured;
pub use captured::Executed;
pub(crate) use command::{Daemons, Streams, command_line, program_name};
pub(crate) use descriptors::{StartTurn, Starter};
pub(crate) use exit::{fault_line, how_it_ended, is_error_code, reports_fault};
pub(crate) use group::ProcessGroup;
pub(crate) use handle::FindableProcess;
pub use handle::Process;
pub(crate) use identity::GroupIdentity;
pub(crate) use lifeline::{Lifeline, LifelineEntry};
pub(crate) use log::{LogEnd, LogFile};
pub(crate) use os::{is_crash, may_be_interrupted, unknown_status};
pub(crate) use pipes::OutputSink;
pub(crate) use shared_memory::SharedMemory;
pub use signal::Signal;
pub(crate) use signal::StopRule;
pub(crate) use status_file::StatusFile;
#[cfg(all(unix, feature = "harness"))]
pub(crate) use {
    pipes::ChildStreams, pipes::Pipes, pipes::drain, status_file::Unreaped, system::ancestor_named,
    system::follow, system::tracer,
};
