/// What fails a run beside its failures.
#[derive(Clone, Copy, Default)]
pub(super) struct Strictness {
    pub(super) flaky: bool,
    pub(super) warnings: bool,
}
