//! Running the hooks at the point of failure.

use std::sync::Arc;
use std::task::Context;

use super::driver::Lane;
use super::flights::{Flight, Job, Key};
use crate::cx::{Aside, Hook, ScopeId};
use crate::error::{Class, StepError, StepResult};
use crate::guard;
use crate::report::{
    ActivityKind, Actor, Detail, Failure, FailureKind, Nanos, Origin, Role, Snapshot, Status,
};

/// The snapshot under way.
#[derive(Debug)]
pub(super) struct Taking {
    entry: Option<u32>,
    pub(super) running: u32,
    ran_plans_hooks: bool,
    /// How far through the lane's own hooks it has got.
    own_hooks: u64,
    /// How many artifacts the lane had before it.
    earlier_artifacts: usize,
}

impl Lane {
    /// The snapshot for a failure that is being recorded: the one under way, or else the next.
    pub(super) fn snapshot_position(&mut self) -> Option<u32> {
        if let Some(taking) = &self.extras().snapshot {
            return taking.entry;
        }
        if !self.has_hooks() || self.extras().tidying {
            return None;
        }
        self.core.detail(|detail| detail.snapshots.len() as u32)
    }

    /// Starts the next snapshot, or records that it is left out.
    pub(super) fn open_snapshot(&mut self, role: Role) {
        let (start, left_out) = (self.core.env.clock.now(), !self.group.run.allow_snapshot(role));
        let entry = self.core.add(Snapshot { start, end: None, left_out, artifacts: None });
        if left_out {
            self.core.update(entry, |snapshot: &mut Snapshot| snapshot.end = Some(start));
        } else {
            let earlier_artifacts = self.core.detail(|detail| detail.artifacts.len()).unwrap_or(0);
            self.extras().snapshot = Some(Taking {
                entry,
                running: 0,
                ran_plans_hooks: false,
                own_hooks: 0,
                earlier_artifacts,
            });
        }
    }

    /// Starts the hooks that the snapshot under way has yet to run.
    pub(super) fn run_hooks(&mut self, failure: &Failure, task: &mut Context<'_>) {
        let Some(taking) = self.extras.as_mut().and_then(|extras| extras.snapshot.as_mut()) else {
            return;
        };
        let ran = std::mem::replace(&mut taking.ran_plans_hooks, true);
        let plans = if ran { 0 } else { self.group.plan.settings.hooks.len() };
        let own = self.core.hooks_since(&mut taking.own_hooks);
        taking.running += (plans + own.len()) as u32;
        let snapshot = taking.entry;
        // Borrowed afresh each time: lanes that cloned them would fight over the counts.
        for position in 0..plans + own.len() {
            let hook = self.hook(position, plans, &own);
            let (name, declared) = (hook.name.clone(), hook.declared);
            let (now, mut scope) =
                (self.core.env.clock.now(), self.new_scope(0, failure.attempt()));
            self.extras().hook_scopes.push(scope.id);
            let by = self.core.new_actor(Origin::Snapshot, name, scope.attempt);
            let entry = self.core.begin_activity(ActivityKind::Hook, by.clone(), now, None);
            let hook = Some(by.clone());
            scope.aside = Some(Arc::new(Aside {
                snapshot,
                hook,
                ..Aside::sheltered(by, declared, scope.id)
            }));
            let deadline = now + self.group.plan.settings.snapshot_timeout;
            let flight = Flight { deadline, entry, ..Flight::new(Job::Hook, scope, now) };
            self.launch(flight, task, |lane, scope| {
                (lane.hook(position, plans, &own).run)(lane.cx(scope), failure.clone())
            });
        }
    }

    /// One of the plan's first `plans` hooks, or after them one of `own`.
    fn hook<'a>(&'a self, position: usize, plans: usize, own: &'a [Hook]) -> &'a Hook {
        match position.checked_sub(plans) {
            Some(position) => &own[position],
            None => &self.group.plan.settings.hooks[position],
        }
    }

    /// Takes a snapshot for a reason outside the lane, which is recorded but fails nothing.
    pub(super) fn witness(
        &mut self,
        by: Actor,
        kind: FailureKind,
        message: String,
        task: &mut Context<'_>,
    ) {
        if self.has_hooks() {
            let error = StepError::new(message, Class::default());
            let mut failure = self.new_failure(by, error, self.core.env.clock.now());
            (failure.facts_mut().is_final, failure.facts_mut().kind) = (false, kind);
            let recorded = self.record(failure);
            self.run_hooks(&recorded.failure, task);
        }
    }

    pub(super) fn hook_ended(
        &mut self,
        key: Key,
        result: StepResult,
        now: Nanos,
        task: &mut Context<'_>,
    ) {
        let Some(flight) = self.flights.get(key) else { return };
        let (entry, by) = (flight.entry.take(), self.core.actor(&flight.scope));
        self.core.end_activity(
            entry,
            if result.is_ok() { Status::Passed } else { Status::Failed },
            now,
        );
        if let Err(error) = result {
            self.hook_failed(by, error, None);
        }
        self.retire(key, task);
    }

    /// Records a hook's failure, which changes no verdict.
    pub(super) fn hook_failed(&mut self, by: Actor, error: StepError, kind: Option<FailureKind>) {
        let mut failure = self.new_failure(by, error, self.core.env.clock.now());
        let snapshot = self.extras().snapshot.as_ref().and_then(|taking| taking.entry);
        let facts = failure.facts_mut();
        (facts.is_final, facts.snapshot, facts.kind) =
            (false, snapshot, kind.unwrap_or(facts.kind));
        self.core.add(failure);
    }

    /// Ends the snapshot if its hooks have ended, and says whether it did.
    pub(super) fn end_snapshot(&mut self, task: &mut Context<'_>) -> bool {
        let Some(Taking { entry, earlier_artifacts, .. }) =
            self.extras().snapshot.take_if(|taking| taking.running == 0)
        else {
            return false;
        };
        let now = self.core.env.clock.now();
        // Only its event needs these now. The report gets them when the lane ends.
        let gather = |detail: &mut Detail| {
            let since = detail.artifacts.iter().skip(earlier_artifacts);
            since.filter(|one| one.snapshot == entry).cloned().collect()
        };
        let artifacts = self.core.env.sinks.active.then(|| self.core.detail(gather)).flatten();
        self.core.update(entry, |snapshot: &mut Snapshot| {
            (snapshot.end, snapshot.artifacts) = (Some(now), artifacts);
        });
        // The cleanups that follow destroy what was seen, so it must first be safe from a kill.
        if self.core.env.sinks.journal.is_some() && !self.signals.aborted() {
            self.extras().flushes += 1;
            self.await_journal(Job::Flush, now + self.group.plan.settings.snapshot_timeout, task);
        }
        true
    }

    /// Drops the lane's own hooks, those of one attempt or all, and says whether there were any.
    pub(super) fn lapse(&mut self, of: Option<ScopeId>, task: &mut Context<'_>) -> bool {
        let hooks = self.core.lapse(of);
        let any = !hooks.is_empty();
        for hook in hooks {
            let name = hook.name.clone();
            if let Err(panic) = guard::discard(hook) {
                if let Some(attempt) = of {
                    self.spoil_retry(attempt);
                }
                self.drop_panicked(format!("hook '{name}'"), panic, task);
            }
        }
        any
    }

    fn has_hooks(&self) -> bool {
        !self.signals.aborted()
            && (!self.group.plan.settings.hooks.is_empty() || self.core.has_hooks())
    }
}
