use super::full_lists::FullLists;
use crate::report::{Detail, Entry};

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
    #[inline]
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
