//! A line of the ledger. Whatever a release wrote must keep loading.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::report::Format;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(super) enum LedgerLine {
    Opened {
        format: Format,
        /// The test binary that can sweep it. It is only ever shown, never run.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        program: Option<String>,
    },
    /// One with the id of an earlier one replaces it.
    Registered {
        id: u64,
        #[serde(flatten)]
        resource: Registration,
    },
    Removed {
        id: u64,
    },
    #[serde(other)]
    Unknown,
}

/// A resource or a process, and whose it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Registration {
    /// As `plan/name`.
    pub(crate) lane: String,
    /// A sweep removes all of a higher stage first.
    pub(crate) stage: u32,
    pub(crate) kind: String,
    pub(crate) description: Value,
}

impl LedgerLine {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(self).expect("a line has only text for keys");
        bytes.push(b'\n');
        bytes
    }
}
