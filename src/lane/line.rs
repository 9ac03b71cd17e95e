use smallvec::SmallVec;

/// A first-in, first-out queue of steps or flights, which allocates nothing while it is short.
#[derive(Debug)]
pub(super) struct Line {
    items: SmallVec<[u32; 4]>,
    popped: usize,
}

impl Line {
    #[inline]
    pub(super) fn with_room(items: usize) -> Self {
        Self { items: SmallVec::with_capacity(items), popped: 0 }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.items.len() - self.popped
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(super) fn push(&mut self, item: u32) {
        let waiting = self.len();
        if self.popped > waiting {
            self.items.copy_within(self.popped.., 0);
            self.items.truncate(waiting);
            self.popped = 0;
        }
        self.items.push(item);
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<u32> {
        let item = *self.items.get(self.popped)?;
        self.popped += 1;
        Some(item)
    }

    /// Undoes a [`pop`](Self::pop) that nothing has been pushed since.
    pub(super) fn unpop(&mut self) {
        self.popped -= 1;
    }
}
