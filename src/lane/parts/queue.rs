use std::collections::VecDeque;

/// First in, first out. It allocates only once it holds two.
pub(in crate::lane) struct ShortQueue<T> {
    /// Older than all the others, if it is there.
    oldest: Option<T>,
    others: VecDeque<T>,
}

impl<T> Default for ShortQueue<T> {
    fn default() -> Self {
        Self { oldest: None, others: VecDeque::new() }
    }
}

impl<T> ShortQueue<T> {
    #[inline]
    pub(in crate::lane) fn is_empty(&self) -> bool {
        self.oldest.is_none() && self.others.is_empty()
    }

    #[inline]
    pub(in crate::lane) fn push(&mut self, item: T) {
        if self.is_empty() { self.oldest = Some(item) } else { self.others.push_back(item) }
    }

    #[cold]
    pub(in crate::lane) fn append(&mut self, items: &mut Vec<T>) {
        self.others.extend(items.drain(..));
    }

    #[inline(always)]
    pub(in crate::lane) fn pop(&mut self) -> Option<T> {
        self.oldest.take().or_else(|| self.others.pop_front())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_item_does_not_take_the_place_that_the_oldest_left() {
        let mut queue = ShortQueue::default();
        queue.push(1);
        queue.push(2);
        assert_eq!(queue.pop(), Some(1));
        queue.push(3);
        assert_eq!([queue.pop(), queue.pop(), queue.pop()], [Some(2), Some(3), None]);
    }
}
