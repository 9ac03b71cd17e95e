//! What the lists of a lane's detail have in common, for the engine and the journal's reader.

use super::activity::{Activity, Outage};
use super::artifact::Artifact;
use super::cleanup::CleanupReport;
use super::event::EventKind;
use super::failure::Failure;
use super::lane::Detail;
use super::notes::{LogLine, Mark, Note};
use super::snapshot::Snapshot;

/// An item of one of a lane's lists.
pub(crate) trait Entry: Clone {
    /// The list's name, for messages.
    const LIST: &'static str;

    fn list(detail: &mut Detail) -> &mut [Self];

    fn push(self, detail: &mut Detail);

    /// The event that tells of its being added.
    fn added(self) -> EventKind;

    /// The event that tells of its being changed.
    fn changed(self) -> EventKind;
}

macro_rules! entries {
    ($($entry:ty: $list:ident, $added:ident, $changed:ident;)+) => {$(
        impl Entry for $entry {
            const LIST: &'static str = stringify!($list);

            fn list(detail: &mut Detail) -> &mut [Self] {
                &mut detail.$list
            }

            fn push(self, detail: &mut Detail) {
                detail.$list.push(self);
            }

            fn added(self) -> EventKind {
                EventKind::$added(self)
            }

            fn changed(self) -> EventKind {
                EventKind::$changed(self)
            }
        }
    )+};
}

entries! {
    Failure: failures, Failure, RetryAbandoned;
    Snapshot: snapshots, SnapshotStarted, SnapshotFinished;
    Artifact: artifacts, Artifact, Artifact;
    CleanupReport: cleanups, Cleanup, Cleanup;
    Activity: activities, Activity, Activity;
    Outage: outages, Outage, Outage;
    Note: notes, Note, Note;
    Mark: marks, Mark, Mark;
    LogLine: logs, Log, Log;
}
