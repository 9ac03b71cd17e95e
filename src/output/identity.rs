//! Telling that two listed artifacts are one file.
//!
//! What the hooks of a setup or a parent took is listed by the lane that failed too, and a lane
//! that a rerun mended lists the files of its earlier try.

use std::hash::{Hash, Hasher};
use std::path::PathBuf;

use crate::report::{Artifact, Content, Report};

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
        use_key((artifact.name(), artifact.at.0, path, bytes.as_ref().map(AsRef::as_ref)))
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
