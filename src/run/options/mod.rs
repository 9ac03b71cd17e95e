//! The public methods of [`Run`](super::Run), by topic. They only fill in its description.

mod lanes;
mod outputs;
mod policy;
mod rehearsal;
mod selection;
mod stopping;
