//! Who, within a lane, a context was handed to.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use smol_str::SmolStr;

use super::core::Core;
use super::remote::Remote;
use crate::report::{Actor, Origin};
use crate::shape::StepIndex;

/// Tells apart the attempts, hooks, cleanups and background work of a lane. Later ones are greater.
pub(crate) type ScopeId = u64;

#[derive(Clone, Debug)]
pub(crate) struct Scope {
    pub(crate) id: ScopeId,
    pub(crate) step: StepIndex,
    pub(crate) attempt: u32,
    /// Absent for an attempt of a step, which so needs no allocation.
    pub(crate) aside: Option<Arc<Aside>>,
}

/// What a hook, cleanup, monitor or task has beyond an attempt.
#[derive(Debug)]
pub(crate) struct Aside {
    pub(crate) by: Actor,
    pub(crate) declared: &'static Location<'static>,
    /// The attempt whose retry undoes what this registers, or else the scope itself.
    pub(crate) owner: ScopeId,
    /// For a monitor or task, the attempt, hook or cleanup that it came from. Else the scope itself.
    pub(crate) parent: ScopeId,
    /// Whether the lane's cancellation passes it by: a hook, a cleanup, or what one of them started.
    pub(crate) sheltered: bool,
    /// The snapshot that its artifacts belong to.
    pub(crate) snapshot: Option<u32>,
    /// The hook that this is, or that it came from.
    pub(crate) hook: Option<Actor>,
    /// Present for a monitor or task.
    pub(crate) remote: Option<Arc<Remote>>,
    pub(crate) cancelled: AtomicBool,
}

impl Aside {
    /// For a hook or a cleanup with the scope `id`.
    pub(crate) fn sheltered(by: Actor, declared: &'static Location<'static>, id: ScopeId) -> Self {
        let cancelled = AtomicBool::new(false);
        Self {
            by,
            declared,
            owner: id,
            parent: id,
            sheltered: true,
            snapshot: None,
            hook: None,
            remote: None,
            cancelled,
        }
    }
}

impl Scope {
    pub(crate) fn owner(&self) -> ScopeId {
        self.aside.as_ref().map_or(self.id, |aside| aside.owner)
    }

    pub(crate) fn parent(&self) -> ScopeId {
        self.aside.as_ref().map_or(self.id, |aside| aside.parent)
    }

    pub(crate) fn is_sheltered(&self) -> bool {
        self.aside.as_ref().is_some_and(|aside| aside.sheltered)
    }

    pub(crate) fn hook(&self) -> Option<&Actor> {
        self.aside.as_ref()?.hook.as_ref()
    }

    pub(crate) fn remote(&self) -> Option<&Arc<Remote>> {
        self.aside.as_ref()?.remote.as_ref()
    }

    /// The snapshot that this is a hook of, or was started by a hook of.
    pub(crate) fn snapshot(&self) -> Option<u32> {
        self.aside.as_ref()?.snapshot
    }
}

impl Core {
    pub(crate) fn actor(&self, scope: &Scope) -> Actor {
        match &scope.aside {
            Some(aside) => aside.by.clone(),
            None => self.step_actor(scope.step, scope.attempt),
        }
    }

    pub(crate) fn step_actor(&self, step: StepIndex, attempt: u32) -> Actor {
        self.new_actor(Origin::Step, self.id.outline.step(step).clone(), attempt)
    }

    pub(crate) fn new_actor(&self, origin: Origin, name: SmolStr, attempt: u32) -> Actor {
        Actor { origin, name, attempt, lane_attempt: self.lane_attempt() }
    }
}

/// A context without its target's type.
#[derive(Clone)]
pub(crate) struct RawCx {
    pub(crate) core: Arc<Core>,
    pub(crate) scope: Scope,
}

impl RawCx {
    #[inline(always)]
    pub(crate) fn new(core: &Arc<Core>, scope: &Scope) -> Self {
        Self { core: core.clone(), scope: scope.clone() }
    }

    pub(crate) fn actor(&self) -> Actor {
        self.core.actor(&self.scope)
    }
}
