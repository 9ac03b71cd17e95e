//! The lines of a ledger.

use std::fmt;
use std::path::Path;
use std::sync::LazyLock;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hash;
use crate::report::Format;
use crate::text::Brief;

/// The kinds that every sweep knows.
pub(crate) const PROGRAM: &str = "laneway::process";
pub(crate) const TEMP_DIR: &str = "laneway::temp_dir";

/// A line of the ledger. Whatever a release wrote must keep loading.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(super) enum LedgerLine {
    Opened {
        format: Format,
        #[serde(flatten)]
        origin: LedgerOrigin,
    },
    /// One with the id of an earlier one replaces it.
    Registered {
        id: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        at: Option<Timestamp>,
        #[serde(flatten)]
        resource: Registration,
    },
    Removed {
        id: u64,
        /// Absent if it was only found to have been removed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        at: Option<Timestamp>,
    },
    #[serde(other)]
    Unknown,
}

/// Where a ledger was written, which tells whether it may be swept unasked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LedgerOrigin {
    /// The test binary that can sweep it. It is only ever shown, never run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) program: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) machine: Option<String>,
    /// The run's report folder, with no link in its path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) folder: Option<String>,
    /// The [folder](crate::store::PrivateFolder) for what must not be published, which may not exist.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) private: Option<String>,
    /// The folders of the run's saved state and of its shared setup's, which have ledgers of their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) state: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) shared_setup: Option<String>,
    /// Whether it is that of a shared setup, which is swept after all the others.
    #[serde(rename = "shared", default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_shared: bool,
    /// Under the harness, the folder of the saved states that must hear of its removals.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) saved_states: Option<String>,
    /// Whether what is left was kept on purpose.
    #[serde(rename = "kept", default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_kept: bool,
}

impl LedgerOrigin {
    /// A name for this machine or container, which outlasts a reboot.
    pub(crate) fn this_machine() -> &'static str {
        static NAME: LazyLock<String> = LazyLock::new(|| {
            // The id itself is not to be published, and report folders are.
            let id = std::fs::read_to_string("/etc/machine-id").unwrap_or_default();
            format!(
                "{} {:016x}",
                gethostname::gethostname().display(),
                hash::stable(0, &[id.trim()])
            )
        });
        &NAME
    }

    pub(crate) fn states(&self) -> impl Iterator<Item = &Path> {
        let all = self.state.iter().chain(&self.shared_setup);
        all.filter(|_| self.is_of_this_machine()).map(Path::new)
    }

    /// Whether its run builds on the shared setup in that folder, which must then outlast what it has left.
    pub(crate) fn builds_on(&self, setup: &Path) -> bool {
        let its = self.shared_setup.as_ref().and_then(|it| Path::new(it).canonicalize().ok());
        its.is_some() && its == setup.canonicalize().ok()
    }

    pub(crate) fn is_of_this_machine(&self) -> bool {
        self.machine.as_deref() == Some(Self::this_machine())
    }
}

/// What tells one resource from another, in any ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ResourceKey(pub(crate) u64);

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

impl Registration {
    pub(crate) fn key(&self) -> ResourceKey {
        // The rest of a program's description changes as it runs.
        let mut description =
            if self.kind == PROGRAM { &self.description["token"] } else { &self.description }
                .clone();
        description.sort_all_objects();
        ResourceKey(hash::stable(0, &[&self.kind, &description.to_string()]))
    }

    pub(crate) fn kind_for_people(&self) -> &str {
        match &*self.kind {
            PROGRAM => "program",
            TEMP_DIR => "temporary folder",
            other => other,
        }
    }

    /// Whether it can be seen only from the machine that it was made on.
    pub(crate) fn is_local(&self) -> bool {
        [PROGRAM, TEMP_DIR].contains(&&*self.kind)
    }
}

/// For people, and safe for a terminal.
impl fmt::Display for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let described = || format!("{} {}", self.kind, self.description);
        Brief(&self.label.clone().unwrap_or_else(described), 500).fmt(f)
    }
}
