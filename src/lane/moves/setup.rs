//! A setup between its steps and its cleanups: it lists lanes, and then waits while they run.

use std::sync::Arc;

use super::{failing, limits};
use crate::cx::{Host, HostState, RawCx, Scope, Work};
use crate::error::StepResult;
use crate::lane::call::{Call, FirstPoll};
use crate::lane::limit::Limit;
use crate::lane::parts::job::{Job, JobKey, JobKind};
use crate::lane::parts::setup::{Lister, SetupStage};
use crate::lane::state::Lane;
use crate::report::{ActivityKind, Nanos, Origin};

/// Takes a setup's next move once its steps have ended well, and says whether there was one.
#[cold]
pub(super) fn advance(lane: &mut Lane) -> bool {
    let is_due = lane.setup_stage().is_some_and(|stage| stage < SetupStage::Hosting)
        && !lane.teardown.is_halted()
        && !lane.is_skipped()
        && lane.jobs.len() == lane.backgrounds.len()
        && !lane.rare().lane_retry.is_due();
    if is_due {
        failing::settle(lane);
    }
    let is_due = is_due && !lane.rare().outcome.has_failed;
    let Some(setup) = lane.rare().setup.as_mut().filter(|_| is_due) else { return false };
    match setup.next_lister() {
        Some(lister) => list(lane, lister),
        None => host(lane),
    }
    true
}

fn list(lane: &mut Lane, Lister { name, declared, start }: Lister) {
    let (id, now, shared) = (lane.shared.new_id(), lane.run().now(), lane.shared.clone());
    let by = shared.new_actor(Origin::Task, lane.run().secrets().mask(&name).as_ref().into(), 1);
    let entry = lane.recorder().begin_activity(ActivityKind::Task, by.clone(), now, None);
    let scope = Scope::of_background(id, by, declared, None, Arc::default());
    let job = Job::new(id, JobKind::Listing(scope), now).recorded_at(entry);
    let deadline = Limit::deadline(limits::of_job(lane, &job, now));
    let key = lane.jobs.insert(job.until(deadline));
    let start = Box::new(move |scope| start(RawCx::new(shared, scope)));
    lane.call(Call::Start(key, start, FirstPoll::Now));
}

pub(super) fn listed(lane: &mut Lane, key: JobKey, result: StepResult, now: Nanos) {
    match result {
        Ok(()) => lane.call(Call::DropJob(key)),
        Err(error) => failing::fail_listing(lane, key, error, now),
    }
}

fn host(lane: &mut Lane) {
    let state = HostState::new(None, !lane.settings().hooks.is_empty(), false, false);
    let host = Host { lane: lane.shared.clone(), state };
    lane.shared.with(|parts| parts.keys.begin_hosting(None));
    let Some(released) = lane.rare().setup.as_mut().map(|setup| setup.hand_over(host)) else {
        return;
    };
    lane.steps.set_deadline(Nanos::NEVER);
    let mut job = Job::new(lane.shared.new_id(), JobKind::Hosting, lane.run().now());
    *job.work() = Some(Work::new(async move {
        let _ = released.await;
        Ok(())
    }));
    let key = lane.jobs.insert(job);
    lane.call(Call::Poll(key));
}

/// The run's lanes and monitors have ended.
pub(super) fn released(lane: &mut Lane, key: JobKey) {
    lane.jobs.clear(key);
    lane.shared.with(|parts| parts.keys.end_hosting(None));
    lane.rare().setup.iter_mut().for_each(|setup| setup.release());
}
