//! The runs of child lanes that a lane's attempts have started.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::job::JobRef;
use crate::cx::{ChildCall, ChildError, HostState, Output, ScopeId};
use crate::error::StepResult;

/// By attempt, from its first call until its job is gone.
#[derive(Default)]
pub(in crate::lane) struct ChildRuns(BTreeMap<ScopeId, AttemptsChildren>);

pub(in crate::lane) struct AttemptsChildren {
    job: JobRef,
    /// By the id of the job that supervises each.
    running: BTreeMap<ScopeId, ChildRun>,
    /// Those that did not pass, in the order that they ended.
    failed: Vec<(ChildError, Arc<HostState>)>,
    /// What the attempt returned while some were running.
    result: Option<StepResult<Output>>,
    is_drop_due: bool,
    /// Whether any child lane has passed. `None` while there has been none.
    has_passed_lane: Option<bool>,
}

pub(in crate::lane) struct ChildRun {
    pub(in crate::lane) call: Arc<ChildCall>,
    pub(in crate::lane) host: Arc<HostState>,
    pub(in crate::lane) reply: oneshot::Sender<Option<ChildError>>,
}

impl ChildRuns {
    /// `supervisor` is the id of the job that sees `run` through.
    pub(in crate::lane) fn add(&mut self, attempt: JobRef, supervisor: ScopeId, run: ChildRun) {
        let new = || AttemptsChildren {
            job: attempt,
            running: BTreeMap::new(),
            failed: Vec::new(),
            result: None,
            is_drop_due: false,
            has_passed_lane: None,
        };
        self.0.entry(attempt.1).or_insert_with(new).running.insert(supervisor, run);
    }

    pub(in crate::lane) fn has(&self, attempt: ScopeId) -> bool {
        self.0.contains_key(&attempt)
    }

    pub(in crate::lane) fn of(&mut self, attempt: ScopeId) -> Option<&mut AttemptsChildren> {
        self.0.get_mut(&attempt)
    }

    pub(in crate::lane) fn calls(&self) -> impl Iterator<Item = &ChildCall> {
        self.0.values().flat_map(AttemptsChildren::calls)
    }

    /// Forgets an attempt that has none running, and gives the output that it had returned.
    pub(in crate::lane) fn forget(&mut self, attempt: ScopeId) -> Option<Output> {
        self.0.get(&attempt).filter(|children| !children.are_running())?;
        self.0.remove(&attempt)?.result?.ok()
    }
}

impl AttemptsChildren {
    pub(in crate::lane) fn job(&self) -> JobRef {
        self.job
    }

    pub(in crate::lane) fn are_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub(in crate::lane) fn calls(&self) -> impl Iterator<Item = &ChildCall> {
        self.running.values().map(|run| &*run.call)
    }

    /// Notes how one of the runs has ended.
    pub(in crate::lane) fn end(
        &mut self,
        supervisor: ScopeId,
        error: Option<ChildError>,
    ) -> Option<ChildRun> {
        let run = self.running.remove(&supervisor)?;
        self.has_passed_lane = self.has_passed_lane.max(run.call.has_passed_lane().get().copied());
        self.failed.extend(error.map(|error| (error, run.host.clone())));
        Some(run)
    }

    /// What the attempt fails with, whatever it returns. A child's failure says most.
    pub(in crate::lane) fn error(&self) -> Option<&ChildError> {
        self.failed.iter().map(|(error, _)| error).min_by_key(|error| error.first.is_none())
    }

    pub(in crate::lane) fn are_all_skipped(&self) -> bool {
        self.has_passed_lane == Some(false)
    }

    pub(in crate::lane) fn has_failed_child(&self) -> bool {
        self.hosts().any(HostState::has_failed_guest)
    }

    pub(in crate::lane) fn has_failed_cleanup(&self) -> bool {
        self.hosts().any(HostState::has_failed_cleanup)
    }

    /// The snapshot that the lane took at a child's failure.
    pub(in crate::lane) fn snapshot(&self) -> Option<u32> {
        self.hosts().find_map(HostState::entry)
    }

    pub(in crate::lane) fn keep_result(&mut self, result: StepResult<Output>) {
        self.result = Some(result);
    }

    pub(in crate::lane) fn take_result(&mut self) -> Option<StepResult<Output>> {
        self.result.take()
    }

    /// Says whether the attempt's drop must wait, since its children may need what it holds.
    pub(in crate::lane) fn put_off_drop(&mut self) -> bool {
        self.is_drop_due = true;
        self.are_running()
    }

    pub(in crate::lane) fn is_drop_due(&self) -> bool {
        self.is_drop_due
    }

    fn hosts(&self) -> impl Iterator<Item = &HostState> {
        let running = self.running.values().map(|run| &run.host);
        self.failed.iter().map(|(_, host)| host).chain(running).map(|host| &**host)
    }
}
