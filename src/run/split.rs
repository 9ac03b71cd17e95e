//! Which shard gets which lane. Every shard works this out alone, so it must not depend on the
//! order of the lanes, and must never change between versions.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::time::Duration;

use super::builder::Run;
use crate::hash;
use crate::report::{LaneId, LaneReport, Report, Verdict};

#[derive(Default)]
pub(super) enum Split {
    #[default]
    Hash,
    /// By how long each lane took. With no durations, that is by count.
    Even(HashMap<LaneId, Duration>),
}

impl Run {
    /// Gives each [`shard`](Self::shard) the same number of lanes, to within one.
    ///
    /// Every shard must split in the same way, which [`Report::merge`] checks. Unlike under the
    /// hash, a new lane can move others to another shard. A run without shards has nothing to split.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// let mut plan = laneway::Plan::<u32>::builder("pools");
    /// plan.step("scale", async |_cx| Ok(()));
    ///
    /// let report = plan.build()?.run(1..=15).shard(2, 5).split_by_count().await;
    /// assert_eq!(report.lanes().len(), 3);
    /// # Ok(()) }
    /// ```
    pub fn split_by_count(mut self) -> Self {
        self.selector.split = Split::Even(HashMap::new());
        self
    }

    /// Gives each [`shard`](Self::shard) about the same total time, by how long the lanes took in
    /// `earlier`. See also [`split_by_count`](Self::split_by_count).
    ///
    /// Every shard needs the same report, so give it a whole or a merged one. A lane that did not
    /// run to its end there counts as the mean of those that did. If none did, the split is by count.
    pub fn split_by_duration(mut self, earlier: &Report) -> Self {
        let ended =
            |lane: &&LaneReport| matches!(lane.verdict(), Verdict::Passed | Verdict::Failed);
        let lanes = earlier.lanes().iter().filter(ended);
        self.selector.split =
            Split::Even(lanes.map(|lane| (lane.id().clone(), lane.duration())).collect());
        self
    }

    /// Splits by the hash of each lane's name, which is the default.
    pub fn split_by_hash(mut self) -> Self {
        self.selector.split = Split::Hash;
        self
    }
}

impl Split {
    /// The shard of each lane, from 1 to `of`.
    pub(super) fn assign(&self, lanes: &[LaneReport], of: usize) -> Vec<usize> {
        let ids = lanes.iter().map(LaneReport::id);
        let Self::Even(durations) = self else {
            let by_hash = |id: &LaneId| hash::stable(0, &[id.plan(), id.name()]) % of as u64;
            return ids.map(|id| by_hash(id) as usize + 1).collect();
        };
        let known = |id| durations.get(id).map(Duration::as_nanos);
        let (total, count) =
            ids.clone().filter_map(known).fold((0, 0), |(sum, count), one| (sum + one, count + 1));
        let mean = total.checked_div(count).unwrap_or(0);
        let mut longest_first: Vec<_> =
            ids.enumerate().map(|(at, id)| (Reverse(known(id).unwrap_or(mean)), id, at)).collect();
        longest_first.sort_unstable();

        // Each goes to the shard with the least time so far, and among equals the fewest lanes.
        let mut loads: BinaryHeap<_> =
            (1..=of.min(lanes.len())).map(|shard| Reverse((0_u128, 0_usize, shard))).collect();
        let mut shards = vec![0; lanes.len()];
        for (Reverse(duration), _, at) in longest_first {
            if let Some(mut least) = loads.peek_mut() {
                let (time, count, shard) = least.0;
                (shards[at], least.0) = (shard, (time + duration, count + 1, shard));
            }
        }
        shards
    }
}
