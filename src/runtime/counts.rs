use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::report::Role;

/// How many failures and snapshots a run has had. Each method counts one more.
#[derive(Default)]
pub(super) struct FailureCounts {
    failures: AtomicU64,
    failed_lanes: AtomicUsize,
    /// Snapshots asked for at final failures, at retried or known ones, and by the run.
    snapshots: [AtomicUsize; 3],
}

impl FailureCounts {
    /// Gives how many failures came before this one.
    pub(super) fn failure(&self) -> u64 {
        self.failures.fetch_add(1, Relaxed)
    }

    /// Gives how many lanes have failed, this one included.
    pub(super) fn failed_lane(&self) -> usize {
        self.failed_lanes.fetch_add(1, Relaxed) + 1
    }

    /// Gives how many snapshots of its sort were asked for, this one included.
    pub(super) fn snapshot(&self, role: Role) -> usize {
        let sort = match role {
            Role::Primary | Role::Secondary | Role::Rehearsed => 0,
            Role::Retried | Role::Known => 1,
            Role::Witnessed | Role::Hook => 2,
        };
        self.snapshots[sort].fetch_add(1, Relaxed) + 1
    }
}
