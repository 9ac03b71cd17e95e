//! A line of the ledger. Whatever a release wrote must keep loading.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::journal::record::json_line;
use crate::report::Format;
use crate::text::Brief;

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
    /// What to call it, if its description is not for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) label: Option<String>,
}

/// For people, and safe for a terminal.
impl fmt::Display for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let described = || format!("{} {}", self.kind, self.description);
        Brief(&self.label.clone().unwrap_or_else(described), 400).fmt(f)
    }
}

impl LedgerLine {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        json_line(self)
    }
}
