//! What a lane holds outside the process: listing it, saving it with its step, and taking it over.

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;

use smol_str::SmolStr;

use super::cleanups::{CleanupOptions, Deferred, defer};
use super::context::{Cx, RawCx};
use super::kinds::Kinds;
use super::ledger_entry::LedgerEntry;
use super::ports::{ReservedPort, reclaim};
use super::scope::{Attempt, Scope, ScopeId};
use super::shared::LaneShared;
use super::work::Work;
use crate::graph::StepIndex;
use crate::report::Mark;
use crate::store::{SavedResource, SavedState, SavedStep};

impl LaneShared {
    /// Its programs and resources, oldest first, if its run pauses.
    pub(crate) fn inventory(&self) -> Vec<String> {
        let mut entries: Vec<_> = self.if_any(|state| {
            state.cleanups.newest_first().filter_map(Deferred::described).cloned().collect()
        });
        entries.reverse();
        let of_hosts = self.hosts().take(1).flat_map(|host| host.lane.inventory());
        #[cfg(feature = "process")]
        let mut programs: BTreeMap<_, _> =
            super::process_groups::descriptions(self).into_iter().collect();
        #[cfg(not(feature = "process"))]
        let mut programs = BTreeMap::<u64, String>::new();
        let own =
            entries.iter().filter_map(|entry| programs.remove(&entry.id).or_else(|| entry.label()));
        of_hosts.chain(own).collect()
    }

    /// Whether that attempt has made anything that would be undone before its step ran again.
    pub(crate) fn has_made_something(&self, attempt: ScopeId) -> bool {
        #[cfg(feature = "process")]
        if !super::process_groups::of_attempt(self, attempt).is_empty() {
            return true;
        }
        self.if_any(|state| state.cleanups.has(Some(attempt)))
    }

    /// Adds to `step` what its attempt has left, and lets that outlive this process.
    pub(crate) fn save_holdings(&self, attempt: ScopeId, step: &mut SavedStep) {
        let Some(saving) = self.saving() else { return };
        let of_hosts = self.hosts().filter_map(|host| host.lane.saving());
        let all =
            of_hosts.filter(|it| Arc::ptr_eq(it.state(), saving.state())).chain([saving.clone()]);
        step.ended = all.flat_map(|it| it.ended_programs()).collect();
        #[cfg(feature = "process")]
        for (entry, server, has_ended) in super::process_groups::of_attempt(self, attempt) {
            entry.keep();
            saving.follow_program(entry.id, has_ended);
            step.resources.push(SavedResource { id: entry.id, server });
        }
        // A resume needs their ids and stop signals, which nobody has waited for.
        (!step.resources.is_empty()).then(|| saving.state().ledger.flush());
        self.if_any(|state| {
            let mut obstacles = Vec::new();
            for deferred in state.cleanups.of(attempt) {
                match deferred {
                    Deferred::Cleanup(cleanup) => match &cleanup.described {
                        // A program has been seen to.
                        _ if cleanup.is_of_program => {}
                        Some(entry) => {
                            entry.keep();
                            step.resources.push(SavedResource { id: entry.id, server: None });
                        }
                        None => obstacles.push(format!("the {}", cleanup.by)),
                    },
                    Deferred::Kept(value, name) => match value.downcast_ref() {
                        Some(&ReservedPort(port)) => step.ports.push(port),
                        None => obstacles.push(format!("a kept value of type {name}")),
                    },
                }
            }
            obstacles.extend(state.hooks.of_user(attempt).map(|name| format!("the hook '{name}'")));
            step.obstacle =
                step.obstacle.take().or(obstacles.first().map(|it| format!("it has left {it}")));
            step.marks = state.marks.of(attempt);
        });
        step.resources.sort_by_key(|resource| resource.id);
    }
}

/// What a restored step's holdings are registered with.
pub(crate) struct Takeover {
    cx: RawCx,
    declared: &'static Location<'static>,
}

impl Takeover {
    pub(crate) fn new(
        lane: &Arc<LaneShared>,
        step: StepIndex,
        declared: &'static Location<'static>,
    ) -> Self {
        let scope = Scope::Attempt(Attempt { id: lane.new_id(), step, number: 1 });
        Self { cx: RawCx::new(lane.clone(), scope), declared }
    }

    /// Has a cleanup remove it. A program is also watched, if it was a server and the lane `goes_on`.
    #[cfg_attr(not(feature = "process"), allow(unused_variables))]
    pub(crate) fn resource(
        &self,
        state: &Arc<SavedState>,
        kinds: &Kinds,
        saved: SavedResource,
        goes_on: bool,
    ) {
        let Self { cx, declared } = self;
        let Some(resource) = state.resources.get(&saved.id).cloned() else { return };
        let entry = LedgerEntry::taken_over(cx, state, saved.id);
        #[cfg(feature = "process")]
        if goes_on && super::process::take_over(cx, &resource, &entry, saved.server, declared) {
            return;
        }
        let (lane, kinds, removed) = (cx.lane().clone(), kinds.clone(), entry.clone());
        let name = cx.name(format!("remove {}", resource.kind_for_people()));
        let start = Box::new(move |scope| {
            Work::new(async move {
                kinds.read(&resource, "run", "Run::sweeps")?(Cx::new(RawCx::new(lane, scope)))
                    .await?;
                removed.mark_removed();
                Ok(())
            })
        });
        defer(
            cx,
            name,
            declared,
            start,
            CleanupOptions { is_sweepable: true, described: Some(entry), ..Default::default() },
        );
    }

    pub(crate) fn port(&self, port: u16) {
        let kept = reclaim(port).map(|port| Deferred::Kept(Arc::new(port), "a port"));
        self.cx
            .lane()
            .with(|state| kept.map(|kept| state.cleanups.push(self.cx.scope().id(), kept)));
    }

    pub(crate) fn mark(&self, rank: u64, name: SmolStr) {
        let (cx, by) = (&self.cx, self.cx.actor());
        cx.lane().with(|state| state.marks.restore(cx.scope().id(), &name, rank));
        cx.recorder().add_or_hold(
            &by,
            Mark { at: cx.run().now(), by: by.clone(), name: cx.name(name).into() },
        );
    }
}
