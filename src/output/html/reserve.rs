//! Room that is set aside for small artifacts, so that large logs cannot crowd them out.

/// The largest artifact that counts as small.
const SMALL: u64 = 64 << 10;
/// What an artifact costs beside its content.
const OVERHEAD: u64 = 16;

pub(super) struct Reserve {
    /// Every artifact below this size has room.
    below: u64,
    /// What is left for those of exactly that size.
    spare: u64,
    /// The size of the artifacts that it has room for, before escapes and base64.
    pub(super) size: u64,
}

impl Reserve {
    /// Room for as many of the smallest as fit in `most` bytes.
    pub(super) fn new(sizes: impl Iterator<Item = u64>, most: u64) -> Self {
        let mut sizes: Vec<_> = sizes.filter(|&size| size <= SMALL).collect();
        sizes.sort_unstable();
        let mut size = 0;
        for alike in sizes.chunk_by(PartialEq::eq) {
            let cost = (alike[0] + OVERHEAD) * alike.len() as u64;
            if size + cost > most {
                return Self { below: alike[0], spare: most - size, size: most };
            }
            size += cost;
        }
        Self { below: SMALL + 1, spare: 0, size }
    }

    /// Whether there is room for an artifact of that size, which then has it.
    pub(super) fn take(&mut self, size: u64) -> bool {
        if size == self.below && self.spare >= size + OVERHEAD {
            self.spare -= size + OVERHEAD;
            return true;
        }
        size < self.below
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_have_room_whenever_they_ask_and_equals_in_turn() {
        let sizes = [900, 400, 400, 400, 83];
        let mut reserve = Reserve::new(sizes.into_iter(), 1000);
        assert_eq!(sizes.map(|size| reserve.take(size)), [false, true, true, false, true]);
    }

    #[test]
    fn it_holds_no_more_than_the_small_ones_need() {
        let mut reserve = Reserve::new([83, SMALL + 1].into_iter(), 1 << 20);
        assert_eq!((reserve.size, reserve.take(SMALL + 1)), (83 + OVERHEAD, false));
    }
}
