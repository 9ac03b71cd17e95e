//! The traits that public types promise.

use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;

use serde::{Serialize, de::DeserializeOwned};

use crate::support::*;

/// A target or output with no traits beyond those that the API asks for.
struct Bare;

/// Fails to compile unless each type has the bounds.
macro_rules! pin {
    ([$($bounds:tt)+] $($type:ty),+ $(,)?) => {
        const _: () = {
            const fn has<T: $($bounds)+>() {}
            $(has::<$type>();)+
        };
    };
}

pin!([Send + Debug] Run, RunFuture, Wait<'static>);
pin!([Future<Output = Report> + 'static] RunFuture, <Run as IntoFuture>::IntoFuture);
pin!([Send + Sync + Debug]
    PlanBuilder<Bare>, StepBuilder<'static, Bare, Bare>, StepError, KeyGuard, Background, Monitor,
    Observed<u8>,
);
pin!([Send + Sync + Debug + Clone]
    Plan<Bare>, laneway::Cx<Bare>, StepService<Bare, Bare>, Retry, Limits, Report, LaneReport,
    Failure, FailureGroup<'static>, Artifact, Snapshot, CleanupReport, Activity, Outage, Note, Mark,
    LogLine, Event, EventKind, RunFailed,
);
pin!([Send + Sync + Debug + Copy] Handle<Bare>, StepReport<'static>, Stop);
pin!([Send + Sync + Debug + Clone + Display + Eq + Hash] LaneId, Actor);
pin!([Send + Sync + Debug + Copy + Display + Eq + Hash]
    Status, Verdict, StopCause, FailureKind, Origin, CleanupStatus, ActivityKind,
);
pin!([Send + Sync + Error + 'static]
    PlanError, OutputError, AttachError, OrderError, LockError, WaitError, LoadError, MergeError,
    RunFailed,
);
pin!([Serialize + DeserializeOwned] Report, LaneReport);
pin!([Display] Report, Failure, StepError);
pin!([tower::Service<laneway::Cx<Bare>, Response = Bare, Error = BoxError>] StepService<Bare, Bare>);

#[test]
fn debug_output_names_what_it_shows() {
    let mut plan = Plan::<Bare>::builder("pools");
    plan.step("scale", async |cx| say(format!("{cx:?}")).await);
    assert_says(format!("{plan:?}"), &["pools"]);
    let plan = plan.build().unwrap();
    assert_says(format!("{plan:?}"), &["pools", "scale"]);
    let run = Run::new("nightly").named_lanes(&plan, [("pool-7", Bare)]);
    assert_says(format!("{run:?}"), &["nightly"]);
    let ran = run.go();
    assert_says(&ran.trace, &["pool-7"]);
    assert_says(format!("{:?}", *ran), &["nightly", "pool-7", "scale", "Passed"]);
}
