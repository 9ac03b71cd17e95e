//! What a run leaves behind, as plain data. Nothing here knows of the engine or of tokio.

mod activity;
mod actor;
mod artifact;
mod artifact_list;
mod children;
mod cleanup;
mod concatenate;
mod content;
mod entry;
mod event;
mod failure;
mod lane;
mod leftovers;
mod merge;
mod nanos;
mod notes;
mod place;
mod plans;
mod processes;
mod rerun;
mod role;
mod run;
mod selection;
mod snapshot;
mod status;
mod step;
mod stored;
mod unanswered;
mod verdict;

pub use activity::{Activity, ActivityKind, Outage};
pub use actor::{Actor, LaneId, Origin};
pub use artifact::Artifact;
pub(crate) use children::families;
pub use cleanup::{CleanupReport, CleanupStatus};
pub(crate) use content::Content;
pub(crate) use entry::Entry;
pub(crate) use event::StepChange;
pub use event::{Event, EventKind};
pub use failure::{Failure, FailureKind};
pub use lane::LaneReport;
pub(crate) use lane::{Detail, lone_attempts};
pub(crate) use leftovers::Leftovers;
pub use merge::MergeError;
pub(crate) use nanos::Nanos;
pub use notes::{LogLine, Mark, Note};
pub(crate) use place::{Parent, RowKind, WaveNumber};
pub(crate) use plans::PlanGraph;
pub(crate) use processes::Distribution;
#[cfg(feature = "temporal")]
pub(crate) use processes::ProcessRecord;
#[cfg(feature = "harness")]
pub(crate) use rerun::apply_reruns;
pub(crate) use role::Role;
pub(crate) use run::Header;
pub use run::Report;
pub(crate) use selection::{Accepted, Checksum, ChildPlans, PlanDigest, Selection, Shard};
pub use snapshot::Snapshot;
pub use status::{Status, StopCause, Verdict};
pub(crate) use step::StepRecord;
pub use step::StepReport;
pub(crate) use stored::{FORMAT, Format};
pub(crate) use unanswered::Unanswered;
#[cfg(feature = "temporal")]
pub(crate) use verdict::has_tested;
pub(crate) use verdict::{Judgement, LaneEnding, LaneRecords};
