//! Who, within a lane, a context was handed to.

use std::ops::RangeInclusive;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::task_control::TaskControl;
use crate::report::Actor;
use crate::shape::StepIndex;

/// Tells apart the attempts, hooks, cleanups, monitors and tasks of a lane. Later ones are greater.
pub(crate) type ScopeId = u64;

/// Identifies a lock or a wait of a scope. A scope's tickets sort together.
pub(crate) type Ticket = (ScopeId, u64);

pub(super) fn tickets_of(scope: ScopeId) -> RangeInclusive<Ticket> {
    (scope, 0)..=(scope, u64::MAX)
}

#[derive(Clone, Debug)]
pub(crate) enum Scope {
    Attempt(Attempt),
    /// A hook, a cleanup, a monitor or a task.
    Other(Arc<OtherScope>),
}

/// One attempt of a step. It needs no allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Attempt {
    pub(crate) id: ScopeId,
    pub(crate) step: StepIndex,
    /// From 1.
    pub(crate) number: u32,
}

#[derive(Debug)]
pub(crate) struct OtherScope {
    id: ScopeId,
    by: Actor,
    declared: &'static Location<'static>,
    owner: ScopeId,
    parent: ScopeId,
    /// The step that it stems from.
    step: Option<StepIndex>,
    shielded: bool,
    /// The hook that this is or came from, and the snapshot that this is part of.
    hook: Option<(Actor, Option<u32>)>,
    control: Option<Arc<TaskControl>>,
    cancelled: AtomicBool,
}

impl OtherScope {
    fn new(id: ScopeId, by: Actor, declared: &'static Location<'static>) -> Self {
        let (owner, parent, cancelled) = (id, id, AtomicBool::new(false));
        Self {
            id,
            by,
            declared,
            owner,
            parent,
            step: None,
            shielded: true,
            hook: None,
            control: None,
            cancelled,
        }
    }

    pub(super) fn by(&self) -> &Actor {
        &self.by
    }

    pub(super) fn cancelled(&self) -> &AtomicBool {
        &self.cancelled
    }
}

impl Scope {
    pub(crate) fn of_hook(
        id: ScopeId,
        by: Actor,
        declared: &'static Location<'static>,
        snapshot: Option<u32>,
    ) -> Self {
        let hook = Some((by.clone(), snapshot));
        Self::Other(Arc::new(OtherScope { hook, ..OtherScope::new(id, by, declared) }))
    }

    /// `undoing` is the failed attempt, if the cleanup runs before its retry.
    pub(crate) fn of_cleanup(
        id: ScopeId,
        by: Actor,
        declared: &'static Location<'static>,
        step: Option<StepIndex>,
        undoing: Option<Attempt>,
    ) -> Self {
        let owner = undoing.map_or(id, |attempt| attempt.id);
        Self::Other(Arc::new(OtherScope { owner, step, ..OtherScope::new(id, by, declared) }))
    }

    /// For a monitor or task. `from` is the scope that started it, and a run's monitor has none.
    pub(crate) fn of_background(
        id: ScopeId,
        by: Actor,
        declared: &'static Location<'static>,
        from: Option<&Self>,
        control: Arc<TaskControl>,
    ) -> Self {
        Self::Other(Arc::new(OtherScope {
            owner: from.map_or(id, Self::owner),
            parent: from.map_or(id, Self::parent),
            step: from.and_then(Self::step),
            shielded: from.is_some_and(Self::is_shielded),
            hook: from.and_then(|from| from.other()?.hook.clone()),
            control: Some(control),
            ..OtherScope::new(id, by, declared)
        }))
    }

    pub(crate) fn id(&self) -> ScopeId {
        match self {
            Self::Attempt(attempt) => attempt.id,
            Self::Other(other) => other.id,
        }
    }

    /// The attempt that this is, if it is one.
    pub(crate) fn attempt(&self) -> Option<Attempt> {
        match self {
            Self::Attempt(attempt) => Some(*attempt),
            Self::Other(_) => None,
        }
    }

    /// The step that this is an attempt of, or stems from.
    pub(crate) fn step(&self) -> Option<StepIndex> {
        match self {
            Self::Attempt(attempt) => Some(attempt.step),
            Self::Other(other) => other.step,
        }
    }

    /// The number of the attempt that this is, or that it stems from.
    pub(crate) fn attempt_number(&self) -> u32 {
        match self {
            Self::Attempt(attempt) => attempt.number,
            Self::Other(other) => other.by.attempt(),
        }
    }

    /// Where the user registered it, unless it is an attempt.
    pub(crate) fn declared(&self) -> Option<&'static Location<'static>> {
        Some(self.other()?.declared)
    }

    /// The attempt whose retry undoes what this registers, or else the scope itself.
    pub(crate) fn owner(&self) -> ScopeId {
        self.other().map_or(self.id(), |other| other.owner)
    }

    /// For a monitor or task, the attempt, hook or cleanup that it came from. Else the scope itself.
    pub(crate) fn parent(&self) -> ScopeId {
        self.other().map_or(self.id(), |other| other.parent)
    }

    /// Whether the lane's cancellation passes it by: a hook, a cleanup, or what one of them started.
    pub(crate) fn is_shielded(&self) -> bool {
        self.other().is_some_and(|other| other.shielded)
    }

    /// The hook that this is, or that it came from.
    pub(crate) fn hook(&self) -> Option<&Actor> {
        Some(&self.other()?.hook.as_ref()?.0)
    }

    /// The snapshot that its artifacts belong to.
    pub(crate) fn snapshot(&self) -> Option<u32> {
        self.other()?.hook.as_ref()?.1
    }

    /// Present for a monitor or task.
    pub(crate) fn control(&self) -> Option<&Arc<TaskControl>> {
        self.other()?.control.as_ref()
    }

    fn other(&self) -> Option<&OtherScope> {
        match self {
            Self::Attempt(_) => None,
            Self::Other(other) => Some(other),
        }
    }
}
