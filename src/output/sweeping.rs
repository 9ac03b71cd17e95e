/// What lanes need to know in order to record a resource for a sweep.
#[derive(Debug, Default)]
pub(crate) struct Sweeping {
    /// Whether the run was given a report folder, even one that cannot be written.
    pub(crate) has_folder: bool,
    /// Under the harness, the test binary and the kinds that the test names.
    pub(crate) program: Option<String>,
    pub(crate) kinds: Option<Vec<&'static str>>,
}

impl Sweeping {
    pub(crate) fn knows(&self, kind: &str) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| kinds.contains(&kind))
    }
}
