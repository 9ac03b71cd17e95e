//! A first-in, first-out queue that allocates nothing while it has one item at a time.
//!
//! That is true of most of a lane's queues. With thousands of lanes, each allocation that a step touches
//! is a cache miss.

use std::collections::VecDeque;

pub(super) struct Queue<T> {
    front: Option<T>,
    #[expect(clippy::box_collection, reason = "it is seldom there, and a quarter of the size")]
    rest: Option<Box<VecDeque<T>>>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { front: None, rest: None }
    }
}

impl<T> Queue<T> {
    pub(super) fn front(&self) -> Option<&T> {
        self.front.as_ref()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.front.iter().chain(self.rest.iter().flat_map(|rest| rest.iter()))
    }

    #[inline(always)]
    pub(super) fn push(&mut self, item: T) {
        match self.front {
            None => self.front = Some(item),
            Some(_) => self.rest.get_or_insert_default().push_back(item),
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<T> {
        let item = self.front.take()?;
        if let Some(rest) = &mut self.rest {
            self.front = rest.pop_front();
        }
        Some(item)
    }
}

impl<T> Extend<T> for Queue<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_leave_in_the_order_that_they_came() {
        let mut queue = Queue::default();
        queue.extend([1, 2]);
        assert_eq!((queue.pop(), queue.front()), (Some(1), Some(&2)));
        queue.extend([3, 4]);
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| queue.pop())), [2, 3, 4]);
    }
}
