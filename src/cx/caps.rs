//! Adding to the lists that have a cap.
//!
//! Notes, marks, log lines and outages keep their newest, which are nearest to a failure. Activities
//! and artifacts keep their first.

use super::parts::entries::LaneEntries;
use super::parts::full_lists::{Frequent, FullList};
use super::recorder::Recorder;
use crate::report::{Actor, Entry, LogLine, Mark, Note, Outage};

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
                self.lane().with(|parts| parts.entries.trim::<E>(self.cap()));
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
        let any_is_full = self.lane().if_any(|parts| parts.entries.full().is_some());
        if any_is_full {
            self.add_held_of::<Note>();
            self.add_held_of::<Mark>();
        }
        any_is_full
    }

    /// Brings each list to its cap as the lane ends, and has the journal say what that dropped.
    pub(crate) fn close_lists(self) {
        if !self.add_held() {
            return;
        }
        let trim = |entries: &mut LaneEntries| {
            entries.trim::<LogLine>(self.cap());
            entries.trim::<Outage>(self.cap());
            (entries.full_mut().all().to_vec(), entries.dropped::<Note>())
        };
        let (lists, dropped_notes) = self.lane().if_any(|parts| trim(&mut parts.entries));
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
        let held = self.lane().if_any(|parts| std::mem::take(E::held(parts.entries.full_mut())));
        for entry in held {
            self.add(entry);
        }
        self.lane().with(|parts| parts.entries.trim::<E>(self.cap()));
    }

    /// Says, once, that entries of this kind are being left out.
    fn mark_full<E: Entry>(self, by: &Actor, keeps_newest: bool) {
        let new = self.lane().if_any(|parts| parts.entries.full_mut().add::<E>(by, keeps_newest));
        if let Some(list) = new {
            let note = self.tell_of_cut(&list);
            self.lane().with(|parts| parts.entries.full_mut().get::<E>().map(|it| it.note = note));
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
