use crate::report::{Detail, Entry};

/// The lists of a lane's report, while it runs.
#[derive(Default)]
pub(crate) struct LaneEntries {
    detail: Option<Box<Detail>>,
    /// The lists that have reached their cap.
    full: Vec<&'static str>,
    files: usize,
}

impl LaneEntries {
    pub(crate) fn detail(&mut self) -> &mut Detail {
        self.detail.get_or_insert_default()
    }

    /// Notes that a list is full, and says whether that is news.
    pub(crate) fn mark_full<E: Entry>(&mut self) -> bool {
        let is_news = !self.full.contains(&E::LIST);
        if is_news {
            self.full.push(E::LIST);
        }
        is_news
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
