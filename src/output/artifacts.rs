//! What the page and JUnit both need to know of artifacts: their order, whose they are, and which
//! file each is.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::report::{Artifact, Content, Failure, LaneReport, Report};

/// A lane's artifacts and their positions: those of its primary failure first, and then those that are highlighted.
pub(super) fn artifacts_by_urgency(lane: &LaneReport) -> Vec<(usize, &Artifact)> {
    let mut artifacts: Vec<_> = lane.artifacts().iter().enumerate().collect();
    let failure = lane.failure();
    artifacts.sort_by_key(|(_, artifact)| {
        let snapshot = artifact.snapshot.and_then(|at| lane.snapshots().get(at as usize));
        Reverse((
            snapshot.is_some()
                && failure.is_some_and(|one| one.facts.snapshot == artifact.snapshot),
            failure.is_some_and(|one| one.by() == artifact.by()),
            snapshot.is_some_and(|snapshot| snapshot.is_highlighted(artifact)),
        ))
    });
    artifacts
}

/// Which failure each snapshot is shown with, by its position: the first that has it.
pub(super) fn snapshot_owners(lane: &LaneReport) -> HashMap<u32, &Failure> {
    let failures = lane.failures().rev();
    failures.filter_map(|failure| Some((failure.facts.snapshot?, failure))).collect()
}

/// Tells that two listed artifacts are one file.
///
/// What the hooks of a setup or a parent took is listed by the lane that failed too, and a lane
/// that a rerun mended lists the files of its earlier try.
#[derive(Clone, Copy)]
pub(super) struct FileIdentity<'a>(&'a Artifact);

impl<'a> FileIdentity<'a> {
    pub(super) fn of(artifact: &'a Artifact) -> Self {
        Self(artifact)
    }

    /// Whether any file can be listed twice. Other reports are spared the hashing.
    pub(super) fn may_repeat_in(report: &Report) -> bool {
        !report.setups().is_empty()
            || !report.superseded().is_empty()
            || report.lanes().iter().any(|lane| lane.parent().is_some())
    }

    fn with_key<R>(self, use_key: impl FnOnce(FileKey<'_>) -> R) -> R {
        let Self(artifact) = self;
        let path = match &artifact.content {
            Content::Temporary(path) => Some(path.to_path_buf()),
            _ => artifact.path(),
        };
        // A loaded report has a copy of the bytes for each listing, so those are compared.
        let bytes = path.is_none().then(|| artifact.content.get()).flatten();
        use_key((artifact.name(), artifact.at.0, path, bytes.as_deref().map(Vec::as_slice)))
    }
}

/// Name, time, and path or content. Two runs that used one folder in turn differ in the time.
type FileKey<'a> = (&'a str, u64, Option<PathBuf>, Option<&'a [u8]>);

impl PartialEq for FileIdentity<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.with_key(|one| other.with_key(|other| one == other))
    }
}

impl Eq for FileIdentity<'_> {}

impl Hash for FileIdentity<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.with_key(|key| key.hash(state));
    }
}

/// Finds where artifacts' files really are. It remembers the latest folder, since resolving one
/// takes a system call for each of its parts.
#[derive(Default)]
pub(super) struct RealPaths(RefCell<Option<(Arc<Path>, PathBuf)>>);

impl RealPaths {
    /// The artifact's file, if that can be read and is inside its folder.
    pub(super) fn of(&self, artifact: &Artifact) -> Option<PathBuf> {
        let (folder, relative) = (artifact.folder.as_ref()?, artifact.path.as_ref()?);
        artifact.open().ok()?;
        let mut latest = self.0.borrow_mut();
        if latest.as_ref().is_none_or(|(known, _)| known != folder) {
            *latest = Some((folder.clone(), folder.canonicalize().ok()?));
        }
        let mut path = latest.as_ref()?.1.clone();
        path.extend(relative.split('/'));
        Some(path)
    }
}
