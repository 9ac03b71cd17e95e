//! Adding to a lane's report, and telling the journal and observers of it.

use std::fmt::Display;
use std::io::Write;
use std::panic::Location;
use std::sync::Arc;

use super::parts::entries::LaneEntries;
use super::parts::mail::Mail;
use super::shared::LaneShared;
use crate::error::StepError;
use crate::report::{
    Activity, ActivityKind, Actor, Detail, Entry, Event, EventKind, Nanos, Note, Status, StepChange,
};
use crate::shape::StepIndex;

/// The one way into a lane's report while it runs.
#[derive(Clone, Copy)]
pub(crate) struct Recorder<'a>(&'a LaneShared);

impl<'a> Recorder<'a> {
    #[inline]
    pub(crate) fn new(lane: &'a LaneShared) -> Self {
        Self(lane)
    }

    /// Tells of the lane's progress, which is kept outside the lists.
    #[inline]
    pub(crate) fn emit(self, at: Nanos, kind: impl FnOnce() -> EventKind) {
        if self.0.run().sinks().active {
            self.emit_built(at, kind());
        }
    }

    #[cold]
    fn emit_built(self, at: Nanos, kind: EventKind) {
        let event = self.store(at, None, kind);
        if event.lane.is_some() {
            self.0.run().sinks().tell(&event);
        }
    }

    #[inline(always)]
    pub(crate) fn step_started(self, step: StepIndex, attempt: u32, at: Nanos) {
        if self.0.run().sinks().active {
            self.emit_step(step, StepChange::Started { attempt }, at);
        }
    }

    #[inline(always)]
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

    /// Most events are of steps, so one is built only if there is an observer to see it.
    #[cold]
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
    #[inline(never)]
    pub(crate) fn update<E: Entry>(self, index: Option<u32>, update: impl FnOnce(&mut E)) {
        self.change(E::changed, |entries| {
            update(entries.get(index?)?);
            index
        });
    }

    /// Reads or changes what has been recorded, with no event.
    pub(crate) fn detail<R>(self, visit: impl FnOnce(&mut Detail) -> R) -> Option<R> {
        self.0.with(|parts| visit(parts.entries.detail()))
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
        if let Some(logs) = self.0.if_any(|parts| parts.logs.take()) {
            self.add_logs(logs);
        }
    }

    #[cfg(feature = "capture")]
    #[inline(never)]
    fn add_logs(self, logs: super::parts::logs::RecentLogs) {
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

    /// Names on stderr a cleanup that no report will tell of.
    pub(crate) fn warn_lost(self, cleanup: &Actor, why: &str) {
        let line = format!("laneway: {cleanup} of {} was lost: {why}\n", self.0.id());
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
        let index = self.0.with(|parts| {
            let index = change(&mut parts.entries)?;
            if self.0.run().sinks().active
                && let Some(entry) = parts.entries.get::<E>(index)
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
