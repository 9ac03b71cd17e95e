//! Adding to a lane's report, and telling the journal and observers of it.

use std::fmt::Display;
use std::sync::Arc;

use smol_str::SmolStr;

use super::core::{Core, State};
use crate::limits::MAX_NAME;
use crate::report::{
    Activity, ActivityKind, Actor, Detail, Entry, Event, EventKind, Nanos, Note, Status,
};
use crate::text::bounded;

/// A name that the user gave at run time, cut to fit.
pub(crate) fn name(name: impl Into<String>) -> SmolStr {
    let name = name.into();
    if name.len() <= MAX_NAME { name } else { bounded(&name, MAX_NAME) }.into()
}

impl Core {
    /// Tells of the lane's or a step's progress, which is kept outside the state.
    #[inline(always)]
    pub(crate) fn emit(&self, at: Nanos, kind: impl FnOnce() -> EventKind) {
        if self.env.sinks.active {
            self.emit_built(at, kind());
        }
    }

    #[cold]
    fn emit_built(&self, at: Nanos, kind: EventKind) {
        let event = self.store(at, None, kind);
        if !self.is_monitor() {
            self.env.sinks.tell(&event);
        }
    }

    /// Adds an entry whatever the caps, and gives its position.
    pub(crate) fn add<E: Entry>(&self, entry: E) -> Option<u32> {
        self.add_with(false, |_| entry)
    }

    /// Adds an entry unless its list is full.
    pub(crate) fn add_capped<E: Entry>(&self, by: &Actor, entry: E) -> Option<u32> {
        self.add_with(true, |_| entry).or_else(|| self.mark_full::<E>(by))
    }

    pub(super) fn add_with<E: Entry>(
        &self,
        capped: bool,
        make: impl FnOnce(usize) -> E,
    ) -> Option<u32> {
        self.change(E::added, |detail| {
            let index = E::list(detail).len();
            (!capped || index < self.env.limits.entries).then(|| {
                make(index).push(detail);
                index as u32
            })
        })
    }

    /// Says, once, that entries of this kind are being left out.
    pub(super) fn mark_full<E: Entry>(&self, by: &Actor) -> Option<u32> {
        let first =
            |state: &mut State| (!state.full.contains(&E::LIST)).then(|| state.full.push(E::LIST));
        if self.with(first).flatten().is_some() {
            let (cap, list) = (self.env.limits.entries, E::LIST);
            let text = format!(
                "[cut: the lane has {cap} {list}, and further ones are left out (Limits::entries)]"
            );
            self.add(Note { at: self.env.clock.now(), by: by.clone(), text: text.into() });
        }
        None
    }

    /// Changes the entry at `index`, unless it was left out.
    #[inline(never)]
    pub(crate) fn update<E: Entry>(&self, index: Option<u32>, update: impl FnOnce(&mut E)) {
        self.change(E::changed, |detail| {
            update(E::list(detail).get_mut(index? as usize)?);
            index
        });
    }

    /// Reads or changes what has been recorded, with no event.
    pub(crate) fn detail<R>(&self, visit: impl FnOnce(&mut Detail) -> R) -> Option<R> {
        self.with(|state| visit(state.detail.get_or_insert_default()))
    }

    pub(crate) fn note(&self, by: Actor, text: &dyn Display) {
        let text = bounded(text, self.env.limits.note_bytes).into();
        self.add_capped(&by, Note { at: self.env.clock.now(), by: by.clone(), text });
    }

    pub(crate) fn begin_activity(
        &self,
        kind: ActivityKind,
        by: Actor,
        start: Nanos,
        detail: Option<Arc<str>>,
    ) -> Option<u32> {
        let activity =
            Activity { kind, by: by.clone(), start, end: None, status: Status::Unknown, detail };
        self.add_capped(&by, activity)
    }

    #[inline(always)]
    pub(crate) fn end_activity(&self, index: Option<u32>, status: Status, end: Nanos) {
        if index.is_some() {
            self.update(index, move |activity: &mut Activity| {
                (activity.end, activity.status) = (Some(end), status)
            });
        }
    }

    /// The journal is written under the lock, so that its order is the lists'. Observers are
    /// told outside it.
    fn change<E: Entry>(
        &self,
        kind: fn(E) -> EventKind,
        change: impl FnOnce(&mut Detail) -> Option<u32>,
    ) -> Option<u32> {
        let (index, event) = self.detail(|detail| {
            let index = change(detail)?;
            let list = E::list(detail);
            let event = || {
                self.store(self.env.clock.now(), Some(index), kind(list[index as usize].clone()))
            };
            Some((index, self.env.sinks.active.then(event)))
        })??;
        if let Some(event) = event {
            self.env.sinks.tell(&event);
        }
        Some(index)
    }

    fn store(&self, at: Nanos, index: Option<u32>, kind: EventKind) -> Event {
        let lane = (!self.is_monitor()).then(|| self.id.clone());
        let event = Event { at, lane, index, kind };
        self.env.sinks.store(&event, Some(self.row));
        event
    }
}
