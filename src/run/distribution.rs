//! Making a run ready to be distributed.

use std::sync::Arc;

use super::builder::Run;
use super::refusal::refusal;
use crate::distributed::{Link, Temporal};
use crate::redact::Secrets;
use crate::runtime::Clock;

/// Takes the options of a run that is to be distributed, and refuses it if they cannot be used.
pub(super) fn prepare(
    run: &mut Run,
    clock: Clock,
    secrets: &Arc<Secrets>,
) -> Option<(Temporal, Arc<Link>)> {
    let mut temporal = *run.temporal.take()?;
    let problems = [
        temporal.check(secrets).err(),
        run.selector
            .has_shard()
            .then(|| "a run cannot have both a shard and `distribute`: choose one".to_owned()),
        clock
            .is_paused()
            .then(|| "a distributed run needs real time, but tokio's clock is paused".to_owned()),
    ];
    run.refusals.extend(problems.into_iter().flatten().map(refusal));
    Some((temporal, Link::new(clock, secrets.clone())))
}
