//! The snapshot hooks that a lane has beside its plan's.

use std::panic::Location;
use std::sync::Arc;

use smol_str::SmolStr;

use super::owned_stack::OwnedStack;
use crate::cx::scope::{Scope, ScopeId};
use crate::cx::work::Work;
use crate::report::Failure;

/// A hook from [`Cx::snapshot`](crate::Cx::snapshot).
#[derive(Clone)]
pub(crate) struct LaneHook {
    pub(crate) name: SmolStr,
    pub(crate) declared: &'static Location<'static>,
    pub(crate) start: Arc<dyn Fn(Scope, Failure) -> Work + Send + Sync>,
}

#[derive(Default)]
pub(crate) struct LaneHooks {
    /// Each with how many had been added before it.
    hooks: OwnedStack<(u64, LaneHook)>,
    added: u64,
}

impl LaneHooks {
    /// Gives the hook's number.
    pub(crate) fn add(&mut self, owner: ScopeId, hook: LaneHook) -> u64 {
        self.hooks.push(owner, (self.added, hook));
        self.added += 1;
        self.added - 1
    }

    #[cfg(all(unix, feature = "process"))]
    pub(crate) fn remove(&mut self, number: u64) -> Option<LaneHook> {
        self.hooks.take_newest(|(its, _)| *its == number).map(|(_, hook)| hook)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.hooks.newest_owner().is_none()
    }

    /// Those that came after the first `seen`, oldest first, and how many there have been in all.
    pub(crate) fn after(&self, seen: u64) -> (Vec<LaneHook>, u64) {
        if self.is_empty() {
            return (Vec::new(), self.added);
        }
        let new = self.hooks.newest_first().take_while(|(before, _)| *before >= seen);
        let mut new: Vec<_> = new.map(|(_, hook)| hook.clone()).collect();
        new.reverse();
        (new, self.added)
    }

    /// Takes the hooks of one attempt, or all, newest first.
    pub(crate) fn take(&mut self, of: Option<ScopeId>) -> Vec<LaneHook> {
        std::iter::from_fn(|| self.hooks.pop(of)).map(|(_, hook)| hook).collect()
    }
}
