use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use foldhash::HashMap;
use smol_str::SmolStr;

use crate::guard::lock;

/// How many failures, snapshots and references a run has had. Each method counts one more.
#[derive(Default)]
pub(super) struct FailureCounts {
    failures: AtomicU64,
    failed_lanes: AtomicUsize,
    /// One for each allowance of `max_snapshots`.
    snapshots: [AtomicUsize; 3],
    /// By plan and step.
    references: Mutex<HashMap<(SmolStr, SmolStr), usize>>,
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

    /// Gives how many lanes have passed that step, this one included.
    pub(super) fn reference(&self, plan: &str, step: &SmolStr) -> usize {
        *lock(&self.references)
            .entry((plan.into(), step.clone()))
            .and_modify(|it| *it += 1)
            .or_insert(1)
    }

    /// Gives how many snapshots were asked of that allowance, this one included.
    pub(super) fn snapshot(&self, allowance: usize) -> usize {
        self.snapshots[allowance].fetch_add(1, Relaxed) + 1
    }
}
