use std::sync::Arc;

use crate::report::Status;

/// What has happened to a lane so far, as far as its status goes.
#[derive(Debug, Default)]
pub(in crate::lane) struct LaneOutcome {
    failed: bool,
    cancelled: bool,
    rehearsed: bool,
    /// How many failures were due a retry.
    flakes: u32,
    skipped: Option<Arc<str>>,
}

impl LaneOutcome {
    /// Notes a final failure, and says whether it is the first.
    pub(in crate::lane) fn fail(&mut self) -> bool {
        !std::mem::replace(&mut self.failed, true)
    }

    /// Notes that a cancellation cut something short.
    pub(in crate::lane) fn cancel(&mut self) {
        self.cancelled = true;
    }

    /// Notes that a rehearsed failure has stopped the lane.
    pub(in crate::lane) fn rehearse(&mut self) {
        self.rehearsed = true;
    }

    pub(in crate::lane) fn is_rehearsed(&self) -> bool {
        self.rehearsed
    }

    /// Notes a failure that is due a retry.
    pub(in crate::lane) fn flake(&mut self) {
        self.flakes = self.flakes.saturating_add(1);
    }

    /// Takes back that many, because the retries that followed them led to a known failure.
    pub(in crate::lane) fn excuse_flakes(&mut self, count: u32) {
        self.flakes = self.flakes.saturating_sub(count);
    }

    pub(in crate::lane) fn skip(&mut self, reason: Arc<str>) {
        self.skipped = Some(reason);
    }

    /// Forgets the skip, which holds for one attempt of the lane, and gives its reason.
    pub(in crate::lane) fn take_skip(&mut self) -> Option<Arc<str>> {
        self.skipped.take()
    }

    /// Notes that what cut it short was only the skip of its parent.
    pub(in crate::lane) fn skip_with_parent(&mut self, reason: &Arc<str>) {
        if std::mem::take(&mut self.cancelled) {
            self.skip(reason.clone());
        }
    }

    pub(in crate::lane) fn skip_reason(&self) -> Option<&Arc<str>> {
        self.skipped.as_ref()
    }

    pub(in crate::lane) fn has_failed(&self) -> bool {
        self.failed
    }

    pub(in crate::lane) fn is_skipped(&self) -> bool {
        self.skipped.is_some()
    }

    pub(in crate::lane) fn status(&self) -> Status {
        match self {
            Self { failed: true, .. } => Status::Failed,
            Self { cancelled: true, .. } => Status::Cancelled,
            Self { flakes: 1.., .. } => Status::Flaky,
            Self { skipped: Some(_), .. } => Status::Skipped,
            _ => Status::Passed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_that_happened_is_the_status() {
        let mut outcome = LaneOutcome::default();
        assert_eq!(outcome.status(), Status::Passed);
        outcome.skip("no quota".into());
        assert_eq!(outcome.status(), Status::Skipped);
        outcome.flake();
        assert_eq!(outcome.status(), Status::Flaky);
        outcome.cancel();
        assert_eq!(outcome.status(), Status::Cancelled);
        assert_eq!([outcome.fail(), outcome.fail()], [true, false]);
        assert_eq!(outcome.status(), Status::Failed);
    }
}
