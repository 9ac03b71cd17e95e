//! Picking some of a run's lanes: shards, filters and reruns.

use crate::report::{LaneId, Report, Shard};
use crate::run::builder::Run;
use crate::run::earlier::Earlier;
use crate::run::split::Split;

impl Run {
    /// Runs only shard `index` of `of`, counted from 1. [`Report::merge`]
    /// joins the shards' reports.
    ///
    /// By default a lane's shard follows from its plan's name and its own, by a hash that never
    /// changes; [`split_by_count`](Self::split_by_count) and
    /// [`split_by_duration`](Self::split_by_duration) are more even. Locks and barriers hold within
    /// a shard. A shard that tested nothing is judged when it is merged, and an index out of range
    /// fails the run.
    pub fn shard(mut self, index: usize, of: usize) -> Self {
        self.selector.set_shard(Shard { index, of });
        self
    }

    /// Runs only the lanes of this shard that `keep` accepts. Each call adds a filter, and all must.
    ///
    /// The others are absent, from barriers and the report too. If no lane of any shard is
    /// accepted, the run fails. `keep` is asked about the lanes of other shards too, so that a
    /// merge can tell whether all had the same filter.
    pub fn filter(mut self, keep: impl Fn(&LaneId) -> bool + Send + 'static) -> Self {
        self.selector.add_filter(Box::new(keep));
        self
    }

    /// Lets the run pass though it tested nothing: a list of its lanes is empty, its filter accepts
    /// none, or every lane is skipped.
    pub fn allow_empty(mut self) -> Self {
        self.selector.allow_empty();
        self
    }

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
        self.selector.set_split(Split::by_count());
        self
    }

    /// Gives each [`shard`](Self::shard) about the same total time, by how long the lanes took in
    /// `earlier`. See also [`split_by_count`](Self::split_by_count).
    ///
    /// Every shard needs the same report, so give it a whole or a merged one. A lane that was
    /// skipped there, or did not run to its end, counts as the mean of the others. With no others,
    /// the split is by count.
    pub fn split_by_duration(mut self, earlier: &Report) -> Self {
        self.selector.set_split(Split::by_duration(earlier));
        self
    }

    /// Splits by the hash of each lane's name, which is the default.
    pub fn split_by_hash(mut self) -> Self {
        self.selector.set_split(Split::Hash);
        self
    }

    /// Leaves out the lanes that `earlier` shows as passed or flaky. Skipped ones run again.
    /// [`Report::with_rerun`] joins the two reports.
    ///
    /// The rerun passes only if the joined report would. So it fails if a step that had failed is
    /// skipped, or a lane that had not passed is not listed or is filtered out.
    ///
    /// A pass that proves too little does not count, and [`Report::rerun_reason`] then says why:
    ///
    /// - Every lane runs if `earlier` is of another run, was killed, lacks a monitor or the setup that
    ///   this run has, or had a failure outside its lanes, such as a monitor's, the setup's or that of
    ///   [`fail_on_flaky`](Self::fail_on_flaky). The run's timeout is no such failure. So it
    ///   does if `earlier` had warnings and this run fails on those.
    /// - A lane runs if the names or the order of its plan's steps have changed, or if it was
    ///   flaky and this run fails on that. A change to a step's code cannot be seen.
    pub fn rerun(mut self, earlier: &Report) -> Self {
        self.selector.set_earlier(Earlier::new(earlier));
        self
    }

    /// Whether its setup is to list some of its lanes.
    #[cfg(feature = "harness")]
    pub(crate) fn lists_lanes(&self) -> bool {
        self.setup.is_yet_to_list()
    }

    /// `None` unless this is a rerun.
    #[cfg(feature = "harness")]
    pub(crate) fn proven(&self) -> Option<crate::run::earlier::Proven> {
        self.selector.proven(self.rerun_context())
    }
}
