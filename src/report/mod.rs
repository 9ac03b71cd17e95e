//! What a run leaves behind, as plain data, and its verdict. Nothing here knows of the engine or of
//! tokio.

mod activity;
mod actor;
mod artifact;
mod checksum;
mod child_failures;
mod children;
mod cleanup;
mod differences;
mod event;
mod failure;
mod header;
mod labels;
mod lane;
mod nanos;
mod notes;
mod run;
mod selection;
mod status;
mod step;
mod stored;
mod unanswered;
mod verdict;

pub use activity::{Activity, ActivityKind, Outage};
pub use actor::{Actor, LaneId, Origin};
pub(crate) use actor::{Parent, RowKind, WaveNumber};
pub use artifact::{Artifact, Snapshot};
pub(crate) use artifact::{ArtifactSource, Content};
pub(crate) use checksum::Checksum;
pub(crate) use child_failures::{ChildFailures, FailuresByChild};
pub(crate) use children::{families, rename_setup, take_families};
pub(crate) use cleanup::Leftovers;
pub use cleanup::{CleanupReport, CleanupStatus};
pub(crate) use differences::{ChangedField, ComparedFile, Differences, LineKind, ReferenceLanes};
pub(crate) use event::{Entry, StepChange};
pub use event::{Event, EventKind};
pub(crate) use failure::Role;
pub use failure::{Failure, FailureKind};
pub(crate) use header::{Distribution, Header, PlanGraph, ProcessRecord};
pub(crate) use labels::Labels;
pub use lane::LaneReport;
pub(crate) use lane::{Detail, lone_attempts};
pub(crate) use nanos::Nanos;
pub use notes::{LogLine, Mark, Note};
pub use run::Report;
pub(crate) use selection::{
    Accepted, ChildPlans, OpenFailure, PlanDigest, Selection, Shard, Unanswered, by_plan,
};
pub use status::{Status, StopCause, Verdict};
pub(crate) use step::StepRecord;
pub use step::StepReport;
pub(crate) use stored::{FORMAT, Format};
pub(crate) use verdict::has_tested;
pub(crate) use verdict::{Judgement, LaneEnding, LaneRecords};
