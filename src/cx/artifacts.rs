//! Adding artifacts to a lane's report.

use std::sync::Arc;

use smol_str::SmolStr;

use super::raw::RawCx;
use crate::copy::{Copied, Draft, FilePlace, fit};
use crate::journal::folder::artifact_path;
use crate::report::{Artifact, Content};

/// An artifact that is not yet in the report.
pub(super) struct NewArtifact {
    pub(super) name: SmolStr,
    pub(super) copied: Copied,
    pub(super) content: Content,
    pub(super) place: Option<FilePlace>,
}

/// A path that no other artifact has, if the run has a report folder.
pub(super) fn new_place(cx: &RawCx, name: &str) -> Option<FilePlace> {
    let (lane, folder) = (cx.lane(), cx.run().sinks().journal.as_ref()?.folder.clone());
    let number = lane.with(|parts| parts.entries.next_file())?;
    let path = artifact_path(lane.row().number() as usize, lane.id(), number, name).into();
    Some(FilePlace { folder, path })
}

/// Attaches bytes, which the journal writes if the run has a report folder.
pub(super) fn attach(cx: &RawCx, name: SmolStr, bytes: Vec<u8>) {
    let (bytes, copied) = fit(bytes, cx.run().limits().artifact_bytes, cx.run().secrets());
    let _room = cx.run().sinks().journal.as_ref().map(|journal| journal.reserve(bytes.len()));
    let place = new_place(cx, &name);
    let content = if place.is_some() { Content::unwritten(bytes) } else { Content::new(bytes) };
    add(cx, true, || NewArtifact { name, copied, content, place });
}

impl NewArtifact {
    /// Keeps the file of `draft`.
    pub(super) fn of_file(name: SmolStr, copied: Copied, draft: Draft) -> Self {
        let (content, place) = match draft.keep() {
            Ok(place) => (Content::OnDisk, Some(place)),
            Err(temporary) => (Content::Temporary(Arc::new(temporary)), None),
        };
        Self { name, copied, content, place }
    }
}

/// Adds an artifact and gives its position. `make` is not called if it is left out, which one of a
/// snapshot never is.
pub(super) fn add(cx: &RawCx, capped: bool, make: impl FnOnce() -> NewArtifact) -> Option<u32> {
    let (by, at, snapshot) = (cx.actor(), cx.run().now(), cx.scope().snapshot());
    let make = || {
        let NewArtifact { name, copied: Copied { size, cut_from }, content, place } = make();
        let (folder, path) = place.map(|FilePlace { folder, path }| (folder, path)).unzip();
        Artifact { name, by: by.clone(), at, size, cut_from, snapshot, path, folder, content }
    };
    match capped && snapshot.is_none() {
        true => cx.recorder().add_capped_with(&by, make),
        false => cx.recorder().add_if(|_| Some(make())),
    }
}
