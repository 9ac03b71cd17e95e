//! Keeping secrets out of text and bytes.

mod environment;
mod files;
mod masker;
mod matcher;
mod panics;
mod reading;
mod secrets;
mod set;
mod spellings;

#[cfg(feature = "process")]
pub(crate) use masker::Masker;
pub(crate) use panics::{install_panic_hook, mask_for_all, panic_message};
#[cfg(all(unix, feature = "harness"))]
pub(crate) use secrets::on_secret;
pub(crate) use secrets::{Secrets, announce};

/// The warning for a secret with nothing in it, which is what a variable that is not set gives.
pub(crate) const EMPTY_SECRET: &str = "the secret is empty, so nothing is masked";
