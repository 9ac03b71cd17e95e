use crate::cx::ScopeId;

/// How far a lane has got with a snapshot. It advances only while this is `Idle`.
#[derive(Debug, Default)]
pub(in crate::lane) enum SnapshotState {
    #[default]
    Idle,
    /// Hooks are running, and further failures share the snapshot.
    Hooks(OpenSnapshot),
    /// This job waits for the journal to hold the snapshot.
    Flushing(ScopeId),
}

#[derive(Debug)]
pub(in crate::lane) struct OpenSnapshot {
    entry: Option<u32>,
    earlier_artifacts: usize,
    running: usize,
    /// How far through the lane's own hooks it has got. `None` before the plan's have started.
    lane_hooks_seen: Option<u64>,
}

impl SnapshotState {
    /// `entry` is its place in the report, after which the lane had `earlier_artifacts`.
    pub(in crate::lane) fn open(&mut self, entry: Option<u32>, earlier_artifacts: usize) {
        *self = Self::Hooks(OpenSnapshot {
            entry,
            earlier_artifacts,
            running: 0,
            lane_hooks_seen: None,
        });
    }

    pub(in crate::lane) fn is_idle(&self) -> bool {
        matches!(self, Self::Idle)
    }

    /// The snapshot that a failure would share.
    pub(in crate::lane) fn current(&mut self) -> Option<&mut OpenSnapshot> {
        match self {
            Self::Hooks(open) => Some(open),
            Self::Idle | Self::Flushing(_) => None,
        }
    }

    /// Closes the snapshot if its hooks have all ended.
    pub(in crate::lane) fn close(&mut self) -> Option<OpenSnapshot> {
        match std::mem::take(self) {
            Self::Hooks(open) if open.running == 0 => return Some(open),
            other => *self = other,
        }
        None
    }

    pub(in crate::lane) fn flush(&mut self, job: ScopeId) {
        *self = Self::Flushing(job);
    }

    /// A later snapshot may have begun meanwhile, and its flush covers this one's.
    pub(in crate::lane) fn flush_ended(&mut self, job: ScopeId) {
        if matches!(*self, Self::Flushing(awaited) if awaited == job) {
            *self = Self::Idle;
        }
    }
}

impl OpenSnapshot {
    pub(in crate::lane) fn entry(&self) -> Option<u32> {
        self.entry
    }

    pub(in crate::lane) fn earlier_artifacts(&self) -> usize {
        self.earlier_artifacts
    }

    /// How many of the lane's own hooks it has seen, or `None` if it has started no hook at all.
    pub(in crate::lane) fn lane_hooks_seen(&self) -> Option<u64> {
        self.lane_hooks_seen
    }

    pub(in crate::lane) fn hooks_started(&mut self, count: usize, lane_hooks_seen: u64) {
        self.running += count;
        self.lane_hooks_seen = Some(lane_hooks_seen);
    }

    pub(in crate::lane) fn hook_ended(&mut self) {
        self.running -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_lasts_until_its_hooks_have_ended_and_it_is_flushed() {
        let mut state = SnapshotState::default();
        state.open(Some(0), 0);
        state.current().unwrap().hooks_started(2, 0);
        state.current().unwrap().hook_ended();
        assert!(state.close().is_none());
        state.current().unwrap().hook_ended();
        assert_eq!(state.close().unwrap().entry(), Some(0));
        state.flush(7);
        assert!(!state.is_idle() && state.current().is_none());
        state.flush_ended(7);
        assert!(state.is_idle());
    }

    #[test]
    fn an_earlier_flush_does_not_end_a_later_snapshot() {
        let mut state = SnapshotState::default();
        state.flush(1);
        state.open(Some(1), 0);
        state.close().unwrap();
        state.flush(2);
        state.flush_ended(1);
        assert!(!state.is_idle());
    }
}
