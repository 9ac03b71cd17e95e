//! Which shard gets which lane. Every shard works this out alone, so it must not depend on the
//! order of the lanes, and must never change between versions.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::time::Duration;

use crate::hash;
use crate::report::{LaneId, LaneReport, Report, Verdict};

#[derive(Default)]
pub(super) enum Split {
    #[default]
    Hash,
    /// By how long each lane took. With no durations, that is by count.
    Even(HashMap<LaneId, Duration>),
}

impl Split {
    pub(super) fn by_count() -> Self {
        Self::Even(HashMap::new())
    }

    pub(super) fn by_duration(earlier: &Report) -> Self {
        let ended = |lane: &&LaneReport| {
            matches!(lane.verdict(), Verdict::Passed | Verdict::Failed)
                && lane.skip_reason().is_none()
        };
        let lanes = earlier.lanes().iter().filter(ended);
        Self::Even(lanes.map(|lane| (lane.id().clone(), lane.duration())).collect())
    }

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
