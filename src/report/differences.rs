//! What sets failed lanes apart. It is worked out from the rest of a report when an output first asks, and
//! is never stored.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use smol_str::SmolStr;

use crate::redact::Secrets;

#[derive(Debug, Default)]
pub(crate) struct DifferenceCache {
    /// Reports to take references from, before the earlier runs of the report's own folder.
    pub(crate) baselines: Arc<[PathBuf]>,
    /// The run's own, which a baseline may not have known.
    pub(crate) secrets: Option<Secrets>,
    pub(crate) known: OnceLock<Differences>,
}

/// A clone is made to be changed.
impl Clone for DifferenceCache {
    fn clone(&self) -> Self {
        Self {
            baselines: self.baselines.clone(),
            secrets: self.secrets.clone(),
            known: OnceLock::new(),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Differences {
    /// For the primary failure of a few rows, by row. The most telling file is first.
    pub(crate) files: HashMap<usize, Vec<ComparedFile>>,
    /// What the lanes that failed at a step share, as a sentence, by plan and step.
    pub(crate) shared: HashMap<(SmolStr, SmolStr), String>,
}

#[derive(Debug)]
pub(crate) struct ComparedFile {
    pub(crate) name: SmolStr,
    /// Its row, and its position among that row's artifacts. For a server that is the whole log.
    #[cfg_attr(not(feature = "html"), expect(dead_code))]
    pub(crate) place: (usize, usize),
    pub(crate) is_highlighted: bool,
    /// Whether it was taken for this failure, and so is quoted if it is short.
    pub(crate) is_evidence: bool,
    /// `None` if there was nothing to compare it with.
    pub(crate) against: Option<ReferenceLanes>,
    /// Why all or a part of it was not compared.
    pub(crate) note: Option<String>,
    /// The first few of the `total` fields that differ, or kinds of line that are new.
    pub(crate) fields: Vec<ChangedField>,
    pub(crate) kinds: Vec<LineKind>,
    pub(crate) total: usize,
    /// How many lines it has, if it is a log.
    pub(crate) lines: u64,
    /// The numbers of the lines that a reader should see, in order.
    pub(crate) marks: Vec<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct ReferenceLanes {
    pub(crate) count: usize,
    /// Whether there were no more lanes that could have served.
    pub(crate) are_all: bool,
    /// The step that they passed, unless it is the one that failed.
    pub(crate) step: Option<SmolStr>,
    /// The run that they are of, unless it is this one.
    pub(crate) baseline: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct ChangedField {
    pub(crate) path: String,
    /// Such as `2, not 3`.
    pub(crate) change: String,
}

/// Lines that differ only in times, numbers and ids.
#[derive(Debug)]
pub(crate) struct LineKind {
    pub(crate) id: u64,
    /// The first of them, and its number from 1.
    pub(crate) text: String,
    pub(crate) line: u64,
    pub(crate) count: u64,
    /// The most that one reference has, if it is only far more frequent here.
    pub(crate) usual: u64,
    /// Zero unless it sounds like trouble.
    pub(crate) severity: u8,
    /// Whether it is usual for other servers of that program.
    pub(crate) is_common: bool,
    /// Whether it is a line of a stack trace.
    pub(crate) is_frame: bool,
}
