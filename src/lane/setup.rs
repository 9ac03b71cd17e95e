//! A setup between its steps and its cleanups: it lists lanes, and then waits while they run.

use std::collections::VecDeque;
use std::panic::Location;
use std::sync::{Arc, Mutex};

use smol_str::SmolStr;
use tokio::sync::oneshot;

use super::call::{Call, FirstPoll};
use super::jobs::{JobKey, JobKind};
use super::{Lane, earlier, failure, limits};
use crate::cx::{Host, HostState, RawCx, Scope, ScopeId, Work};
use crate::guard::lock;
use crate::report::{ActivityKind, Origin};

/// User code that lists some of the run's lanes.
pub(crate) struct Lister {
    pub(crate) name: SmolStr,
    pub(crate) declared: &'static Location<'static>,
    pub(crate) start: Box<dyn FnOnce(RawCx) -> Work + Send>,
}

/// Shared with the run, which drops those that the setup never gets to.
pub(crate) type Listers = Arc<Mutex<VecDeque<Lister>>>;

/// The setup is handed to the run by this, and goes on once the sender that comes with it is dropped.
pub(crate) type Handover = (Arc<Host>, oneshot::Sender<()>);

/// What a lane has beside the usual, if it is a run's setup.
pub(crate) struct SetupPart {
    listers: Listers,
    /// The scopes of those that have been called.
    listed: Vec<ScopeId>,
    phase: SetupPhase,
    handover: Option<oneshot::Sender<Handover>>,
    host: Option<Arc<HostState>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum SetupPhase {
    Steps,
    Listing,
    /// The run's lanes and monitors are under way.
    Hosting,
    Released,
}

impl SetupPart {
    pub(crate) fn new(listers: Listers, handover: oneshot::Sender<Handover>) -> Box<Self> {
        Box::new(Self {
            listers,
            listed: Vec::new(),
            phase: SetupPhase::Steps,
            handover: Some(handover),
            host: None,
        })
    }

    /// If so it cannot be retried, since a lister is called only once.
    pub(super) fn is_past_steps(&self) -> bool {
        self.phase > SetupPhase::Steps
    }

    pub(super) fn has_handed_over(&self) -> bool {
        self.phase >= SetupPhase::Hosting
    }

    /// What it shares with the run's lanes, while they are under way.
    pub(super) fn hosting(&self) -> Option<&HostState> {
        self.host.as_deref().filter(|_| self.phase == SetupPhase::Hosting)
    }

    pub(super) fn has_missed_step(&self) -> bool {
        self.host.as_ref().is_none_or(|host| host.has_missed_step())
    }

    pub(super) fn has_withholding_guest(&self) -> bool {
        self.host.as_ref().is_some_and(|host| host.has_withholding_guest())
    }
}

/// Lists the next lanes or hands over, if this is a setup whose steps have ended well. Says whether it
/// did anything.
pub(super) fn advance(lane: &mut Lane) -> bool {
    let is_due = lane.setup.as_ref().is_some_and(|setup| !setup.has_handed_over())
        && lane.jobs.len() == lane.backgrounds.len()
        && !(lane.is_halted
            || lane.steps.is_skipped()
            || lane.failures.has_final
            || lane.retries.is_lane_due());
    if !is_due {
        return false;
    }
    failure::settle(lane);
    if earlier::fail_if_unanswered(lane) {
        return true;
    }
    let Some(setup) = lane.setup.as_mut().filter(|_| !lane.is_halted) else { return true };
    setup.phase = SetupPhase::Listing;
    let lister = lock(&setup.listers).pop_front();
    match lister {
        Some(lister) => list(lane, lister),
        None => hand_over(lane),
    }
    true
}

fn list(lane: &mut Lane, Lister { name, declared, start }: Lister) {
    let (id, now, shared) = (lane.shared.new_id(), lane.now(), lane.shared.clone());
    let by = shared.new_actor(Origin::Task, lane.run().secrets().mask(&name).as_ref().into(), 1);
    let entry = lane.recorder().begin_activity(ActivityKind::Task, by.clone(), now, None);
    let scope = Scope::of_background(id, by, declared, None, Arc::default());
    let (key, job) = lane.jobs.insert(id, JobKind::Listing(scope), now);
    job.entry = entry;
    lane.setup.iter_mut().for_each(|setup| setup.listed.push(id));
    limits::set_deadline(lane, key, now);
    // The lane's deadline may have come and gone while it had nothing to stop.
    limits::set_lane_deadline(lane, now);
    lane.call(Call::Start(
        key,
        Box::new(move |scope| start(RawCx::new(shared, scope))),
        FirstPoll::Now,
    ));
}

fn hand_over(lane: &mut Lane) {
    let state = HostState::new(None, !lane.settings().hooks.is_empty(), false, None);
    let Some(setup) = &mut lane.setup else { return };
    if setup.listed.iter().any(|&lister| lane.shared.has_made_something(lister)) {
        state.note_made_by_listing();
    }
    (setup.phase, setup.host) = (SetupPhase::Hosting, Some(state.clone()));
    lane.shared.with(|state| state.keys.begin_hosting(None));
    let (release, released) = oneshot::channel();
    if let Some(handover) = setup.handover.take() {
        let _ = handover.send((Arc::new(Host { lane: lane.shared.clone(), state }), release));
    }
    let (key, job) =
        lane.jobs.insert(lane.shared.new_id(), JobKind::Hosting, lane.shared.run().now());
    job.work = Some(Work::new(async move {
        let _ = released.await;
        Ok(())
    }));
    lane.call(Call::Poll(key));
}

/// The run's lanes and monitors have ended.
pub(super) fn released(lane: &mut Lane, key: JobKey) {
    lane.jobs.remove(key);
    lane.shared.with(|state| state.keys.end_hosting(None));
    lane.setup.iter_mut().for_each(|setup| setup.phase = SetupPhase::Released);
}
