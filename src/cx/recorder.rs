//! Adding to a lane's report, and telling the journal and observers of it.
//!
//! Most lists have a cap. Notes, marks, log lines and outages keep their newest, which are nearest to a
//! failure. Activities and artifacts keep their first.

use std::fmt::Display;
use std::io::Write;
use std::panic::Location;
use std::sync::Arc;

use super::entries::{Frequent, FullList, LaneEntries};
use super::mail::Mail;
use super::shared::LaneShared;
use crate::error::StepError;
use crate::guard;
use crate::report::{
    Activity, ActivityKind, Actor, Detail, Entry, Event, EventKind, LogLine, Mark, Nanos, Note,
    Outage, Status, StepChange,
};
use crate::shape::StepIndex;

/// The one way into a lane's report while it runs.
#[derive(Clone, Copy)]
pub(crate) struct Recorder<'a>(&'a LaneShared);

impl<'a> Recorder<'a> {
    pub(crate) fn new(lane: &'a LaneShared) -> Self {
        Self(lane)
    }

    /// Tells of the lane's progress, which is kept outside the lists.
    pub(crate) fn emit(self, at: Nanos, kind: impl FnOnce() -> EventKind) {
        if self.0.run().sinks().active {
            self.emit_built(at, kind());
        }
    }

    fn emit_built(self, at: Nanos, kind: EventKind) {
        let event = self.store(at, None, kind);
        if event.lane.is_some() {
            self.0.run().sinks().tell(&event);
        }
    }

    #[inline]
    pub(crate) fn step_started(self, step: StepIndex, attempt: u32, at: Nanos) {
        if self.0.run().sinks().active {
            self.emit_step(step, StepChange::Started { attempt }, at);
        }
    }

    #[inline]
    pub(crate) fn step_finished(
        self,
        step: StepIndex,
        status: Status,
        skip_reason: Option<Arc<str>>,
        at: Nanos,
    ) {
        if self.0.run().sinks().active {
            self.emit_step(step, StepChange::Finished { status, skip_reason }, at);
        }
    }

    /// Tells that a step which is about to start is only restored, having passed at that time.
    pub(crate) fn step_restored(self, step: StepIndex, ran_at: jiff::Timestamp) {
        self.detail(|detail| detail.restored.insert(step, ran_at));
        if let Some(journal) = &self.0.run().sinks().journal {
            journal.append_restored(
                self.0.row().number(),
                self.0.id().outline.step(step),
                ran_at,
                self.0.run().now(),
            );
        }
    }

    /// Most events are of steps, so one is built only if there is an observer to see it.
    fn emit_step(self, step: StepIndex, change: StepChange, at: Nanos) {
        let (sinks, row, id) = (self.0.run().sinks(), self.0.row(), self.0.id());
        let name = id.outline.step(step);
        if let Some(journal) = &sinks.journal {
            journal.append_step(row.number(), name, &change, at);
        }
        if sinks.is_observed && self.0.reported_id().is_some() {
            let kind = change.into_event(name.clone().into());
            sinks.tell(&Event { at, lane: Some(id.clone()), index: None, kind });
        }
    }

    pub(super) fn lane(self) -> &'a LaneShared {
        self.0
    }

    /// Adds an entry whatever the caps, and gives its index.
    pub(crate) fn add<E: Entry>(self, entry: E) -> Option<u32> {
        self.add_if(|_| Some(entry))
    }

    /// Adds the entry that `make` gives, if it gives one.
    pub(super) fn add_if<E: Entry>(
        self,
        make: impl FnOnce(&mut LaneEntries) -> Option<E>,
    ) -> Option<u32> {
        self.change(E::added, |entries| make(entries).map(|entry| entries.push(entry)))
    }

    /// Changes the entry at `index`, unless it was left out.
    pub(crate) fn update<E: Entry>(self, index: Option<u32>, update: impl FnOnce(&mut E)) {
        self.change(E::changed, |entries| {
            update(entries.get(index?)?);
            index
        });
    }

    /// Reads or changes what has been recorded, with no event.
    pub(crate) fn detail<R>(self, visit: impl FnOnce(&mut Detail) -> R) -> Option<R> {
        self.0.with(|state| visit(state.entries.detail()))
    }

    /// Reads what has been recorded, if anything has.
    pub(crate) fn read<R>(self, visit: impl FnOnce(&Detail) -> R) -> Option<R> {
        self.0.if_any(|state| state.entries.recorded().map(visit))
    }

    /// Ends the lane for its contexts, and gives what they recorded.
    pub(crate) fn close(self) -> Option<Box<Detail>> {
        self.close_lists();
        let mut state = self.0.close()?;
        // Another thread may have registered these just as the lane ended.
        state.cleanups.pending().for_each(|(by, declared)| self.lose_cleanup(by, declared));
        let detail = state.entries.take();
        let _ = guard::catch(|| { state }.mail.drain(..).for_each(|mail| self.lose_mail(mail)));
        detail
    }

    pub(crate) fn note(self, by: Actor, text: &dyn Display) {
        let text = self.0.run().note_text(text).into();
        self.add_or_hold(&by, Note { at: self.0.run().now(), by: by.clone(), text });
    }

    pub(crate) fn begin_activity(
        self,
        kind: ActivityKind,
        by: Actor,
        start: Nanos,
        detail: Option<Arc<str>>,
    ) -> Option<u32> {
        let activity =
            Activity { kind, by: by.clone(), start, end: None, status: Status::Unknown, detail };
        // The verdict rests on the attempts, so none is left out.
        if kind == ActivityKind::Attempt {
            self.add(activity)
        } else {
            self.add_capped(&by, activity)
        }
    }

    #[inline]
    pub(crate) fn end_activity(self, index: Option<u32>, status: Status, end: Nanos) {
        if index.is_some() {
            self.update(index, move |activity: &mut Activity| {
                (activity.end, activity.status) = (Some(end), status)
            });
        }
    }

    /// Moves the captured log lines into the report.
    pub(crate) fn keep_logs(self) {
        #[cfg(feature = "capture")]
        if let Some(logs) = self.0.if_any(|state| state.logs.take()) {
            self.add_logs(logs);
        }
    }

    #[cfg(feature = "capture")]
    fn add_logs(self, logs: super::capture::RecentLogs) {
        for mut line in logs.into_lines() {
            // A secret may have become known since the line was captured.
            if let std::borrow::Cow::Owned(masked) = self.0.run().secrets().mask(&line.text) {
                line.text = masked.into();
            }
            self.add_newest(&line.by.clone(), line);
        }
    }

    /// Fails the run for mail that came after the lane had ended, if that leaves a check unmade.
    pub(crate) fn lose_mail(self, mail: Mail) {
        let (scope, error) = match mail {
            Mail::Spawn(spawn) => (spawn.scope.clone(), spawn.too_late()),
            Mail::Fail(scope, error) => (scope, error),
            _ => return,
        };
        if scope.hook().is_none() {
            let (by, id) = (self.0.actor(&scope), self.0.id());
            self.warn_lost(&by, "it came after its lane had ended");
            self.0
                .run()
                .fail(error.context(format_args!("{by} of {id} came after that lane had ended")));
        }
    }

    /// Fails the run for a cleanup that came too late. The run may be over too, so stderr is told.
    pub(crate) fn lose_cleanup(self, cleanup: &Actor, declared: &'static Location<'static>) {
        self.warn_lost(cleanup, "it was registered after its lane had ended");
        let message = format!(
            "{cleanup} of {} was registered after its lane had ended, so it never ran and something may be left: register it before the step returns",
            self.0.id()
        );
        self.0.run().fail(StepError::at(declared, message));
    }

    /// Names on stderr something that no report may tell of.
    pub(crate) fn warn_lost(self, by: &Actor, why: &str) {
        let line = format!("laneway: {by} of {} was lost: {why}\n", self.0.id());
        let _ = std::io::stderr().write_all(line.as_bytes());
    }

    /// The journal is written under the lock, so that its order is the lists'. Observers are
    /// told outside it.
    fn change<E: Entry>(
        self,
        kind: fn(E) -> EventKind,
        change: impl FnOnce(&mut LaneEntries) -> Option<u32>,
    ) -> Option<u32> {
        // Large, and mostly absent, so it is not passed up with the index.
        let mut event = None;
        let index = self.0.with(|state| {
            let index = change(&mut state.entries)?;
            if self.0.run().sinks().active
                && let Some(entry) = state.entries.get::<E>(index)
            {
                event = Some(self.store(self.0.run().now(), Some(index), kind(entry.clone())));
            }
            Some(index)
        })??;
        if let Some(event) = &event {
            self.0.run().sinks().tell(event);
        }
        Some(index)
    }

    fn store(self, at: Nanos, index: Option<u32>, kind: EventKind) -> Event {
        let event = Event { at, lane: self.0.reported_id().cloned(), index, kind };
        self.0.run().sinks().store(&event, Some(self.0.row().number()));
        event
    }
}

impl Recorder<'_> {
    /// Adds an entry unless its list is full.
    pub(crate) fn add_capped<E: Entry>(self, by: &Actor, entry: E) -> Option<u32> {
        self.add_capped_with(by, || entry)
    }

    /// Like [`add_capped`](Self::add_capped), but makes the entry only if it is added.
    pub(super) fn add_capped_with<E: Entry>(
        self,
        by: &Actor,
        make: impl FnOnce() -> E,
    ) -> Option<u32> {
        let added = self.add_if(|entries| entries.has_room::<E>(self.cap()).then(make));
        if added.is_none() {
            self.mark_full::<E>(by, false);
        }
        added
    }

    /// Adds an entry, in place of the oldest if its list is full.
    pub(crate) fn add_newest<E: Entry>(self, by: &Actor, entry: E) -> Option<u32> {
        let index = self.add(entry)?;
        if index as usize >= self.cap() {
            self.mark_full::<E>(by, true);
            // Dropping many at a time keeps this cheap. The lane's end drops the rest.
            if (index as usize).is_multiple_of(self.cap().max(1)) {
                self.lane().with(|state| state.entries.trim::<E>(self.cap()));
            }
        }
        Some(index)
    }

    /// Adds an entry, or holds it for [`add_held`](Self::add_held) if its list is full.
    pub(crate) fn add_or_hold<E: Frequent>(self, by: &Actor, entry: E) {
        let added = self.add_if(|entries| {
            if entries.has_room::<E>(self.cap()) {
                return Some(entry);
            }
            entries.full_mut().hold(entry, self.cap());
            None
        });
        if added.is_none() {
            self.mark_full::<E>(by, true);
        }
    }

    /// Moves the notes and marks that are held into the report, and says whether any list is full.
    pub(crate) fn add_held(self) -> bool {
        let any_is_full = self.lane().if_any(|state| state.entries.full().is_some());
        if any_is_full {
            self.add_held_of::<Note>();
            self.add_held_of::<Mark>();
        }
        any_is_full
    }

    /// Brings each list to its cap as the lane ends, and has the journal say what that dropped.
    fn close_lists(self) {
        if !self.add_held() {
            return;
        }
        let trim = |entries: &mut LaneEntries| {
            entries.trim::<LogLine>(self.cap());
            entries.trim::<Outage>(self.cap());
            (entries.full_mut().all().to_vec(), entries.dropped::<Note>())
        };
        let (lists, dropped_notes) = self.lane().if_any(|state| trim(&mut state.entries));
        let (run, row) = (self.lane().run(), self.lane().row().number());
        for list in lists {
            if list.note.is_some_and(|note| (note as usize) < dropped_notes) {
                self.tell_of_cut(&list);
            }
            if let Some(journal) = run.sinks().journal.as_ref().filter(|_| list.dropped > 0) {
                journal.left_out(row, list.name, list.dropped, run.now());
            }
        }
    }

    fn add_held_of<E: Frequent>(self) {
        let held = self.lane().if_any(|state| std::mem::take(E::held(state.entries.full_mut())));
        for entry in held {
            self.add(entry);
        }
        self.lane().with(|state| state.entries.trim::<E>(self.cap()));
    }

    /// Says, once, that entries of this kind are being left out.
    fn mark_full<E: Entry>(self, by: &Actor, keeps_newest: bool) {
        let new = self.lane().if_any(|state| state.entries.full_mut().add::<E>(by, keeps_newest));
        if let Some(list) = new {
            let note = self.tell_of_cut(&list);
            self.lane().with(|state| state.entries.full_mut().get::<E>().map(|it| it.note = note));
        }
    }

    fn tell_of_cut(self, FullList { name, by, keeps_newest, .. }: &FullList) -> Option<u32> {
        let (cap, which) = (self.cap(), if *keeps_newest { "the oldest" } else { "further ones" });
        let text =
            format!("[cut: the lane has {cap} {name}, and {which} are left out (Limits::entries)]");
        self.add(Note { at: self.lane().run().now(), by: by.clone(), text: text.into() })
    }

    fn cap(self) -> usize {
        self.lane().run().limits().entries
    }
}
