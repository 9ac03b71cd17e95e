//! The public methods of [`Run`](super::Run), by topic. They only fill in its description.

#[cfg(feature = "temporal")]
mod distribution;
mod lanes;
mod outputs;
mod policy;
mod rehearsal;
mod selection;
mod stopping;
