//! The lists of a lane's report while it runs, and what it knows of those that have reached their cap.
//!
//! An entry's *index* counts all that its list has had, so it stays when older ones are dropped.

use std::collections::VecDeque;

use crate::report::{Actor, Detail, Entry, Mark, Note};

/// The lists of a lane's report, while it runs.
#[derive(Default)]
pub(crate) struct LaneEntries {
    detail: Option<Box<Detail>>,
    full: Option<Box<FullLists>>,
    files: usize,
}

impl LaneEntries {
    pub(crate) fn detail(&mut self) -> &mut Detail {
        self.detail.get_or_insert_default()
    }

    pub(crate) fn recorded(&self) -> Option<&Detail> {
        self.detail.as_deref()
    }

    /// `None` until a list has reached its cap.
    pub(crate) fn full(&self) -> Option<&FullLists> {
        self.full.as_deref()
    }

    pub(crate) fn full_mut(&mut self) -> &mut FullLists {
        self.full.get_or_insert_default()
    }

    pub(crate) fn has_room<E: Entry>(&mut self, cap: usize) -> bool {
        let length = E::list(self.detail()).len();
        match &mut self.full {
            None => length < cap,
            Some(full) => full.get::<E>().is_none() && full.excess::<E>(length + 1, cap) == 0,
        }
    }

    /// Adds an entry, and gives its index.
    pub(crate) fn push<E: Entry>(&mut self, entry: E) -> u32 {
        let index = self.dropped::<E>() + E::list(self.detail()).len();
        entry.push(self.detail());
        index as u32
    }

    /// `None` if it has been dropped.
    pub(crate) fn get<E: Entry>(&mut self, index: u32) -> Option<&mut E> {
        let position = (index as usize).checked_sub(self.dropped::<E>())?;
        E::list(self.detail()).get_mut(position)
    }

    /// How many of a list's oldest entries are gone.
    pub(crate) fn dropped<E: Entry>(&mut self) -> usize {
        self.full.as_mut().and_then(|full| full.get::<E>()).map_or(0, |list| list.dropped)
    }

    /// Drops the oldest entries of a full list, down to the cap.
    pub(crate) fn trim<E: Entry>(&mut self, cap: usize) {
        let (Some(detail), Some(full)) = (&mut self.detail, &mut self.full) else { return };
        let excess = full.excess::<E>(E::list(detail).len(), cap);
        if let Some(list) = full.get::<E>() {
            list.dropped += excess;
            detail.drop_oldest(E::LIST, excess);
        }
    }

    /// A number that no other of the lane's files has.
    pub(crate) fn next_file(&mut self) -> usize {
        self.files += 1;
        self.files - 1
    }

    /// `None` if nothing was recorded.
    pub(crate) fn take(&mut self) -> Option<Box<Detail>> {
        self.detail.take()
    }
}

#[derive(Default)]
pub(crate) struct FullLists {
    lists: Vec<FullList>,
    notes: VecDeque<Note>,
    marks: VecDeque<Mark>,
}

#[derive(Clone)]
pub(crate) struct FullList {
    pub(crate) name: &'static str,
    /// Whose entry was the first too many.
    pub(crate) by: Actor,
    pub(crate) keeps_newest: bool,
    /// How many of its oldest entries are gone.
    pub(crate) dropped: usize,
    /// The index of the note that tells of the cut.
    pub(crate) note: Option<u32>,
}

/// An entry that a loop can make without end. Past the cap only the newest are held, and they enter
/// the list now and then, so that the journal stays bounded too.
pub(crate) trait Frequent: Entry {
    fn held(lists: &mut FullLists) -> &mut VecDeque<Self>;
}

impl Frequent for Note {
    fn held(lists: &mut FullLists) -> &mut VecDeque<Self> {
        &mut lists.notes
    }
}

impl Frequent for Mark {
    fn held(lists: &mut FullLists) -> &mut VecDeque<Self> {
        &mut lists.marks
    }
}

impl FullLists {
    pub(crate) fn all(&self) -> &[FullList] {
        &self.lists
    }

    pub(crate) fn get<E: Entry>(&mut self) -> Option<&mut FullList> {
        self.lists.iter_mut().find(|list| list.name == E::LIST)
    }

    /// Notes that a list is full, and gives it if that is news.
    pub(crate) fn add<E: Entry>(&mut self, by: &Actor, keeps_newest: bool) -> Option<FullList> {
        let new =
            || FullList { name: E::LIST, by: by.clone(), keeps_newest, dropped: 0, note: None };
        self.get::<E>().is_none().then(new).inspect(|list| self.lists.push(list.clone()))
    }

    pub(crate) fn hold<E: Frequent>(&mut self, entry: E, cap: usize) {
        let held = E::held(self);
        held.push_back(entry);
        if held.len() > cap {
            held.pop_front();
        }
    }

    /// How many of a list's `length` entries are past the cap. The notes that tell of cuts do not
    /// count toward it.
    pub(crate) fn excess<E: Entry>(&mut self, length: usize, cap: usize) -> usize {
        let dropped = self.get::<E>().map_or(0, |list| list.dropped);
        let cuts = self.lists.iter().filter_map(|list| list.note).filter(|_| E::LIST == Note::LIST);
        cuts.rev().fold(length.saturating_sub(cap), |excess, note| {
            excess.saturating_sub(usize::from(note as usize >= dropped + excess))
        })
    }
}
