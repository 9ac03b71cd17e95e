/// Whether the lane's next step is held back because the journal is behind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::lane) enum JournalWait {
    #[default]
    No,
    Waiting,
    /// The next step starts however far behind the journal is, so that every lane makes progress.
    Done,
}
