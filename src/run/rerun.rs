//! Which lanes an earlier report proves. In any doubt, more lanes run, never fewer.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::builder::Run;
use crate::report::{LaneId, LaneReport, Report, Status, Verdict};
use crate::text::Plain;

/// What a rerun keeps of the earlier report.
pub(super) struct Earlier {
    name: Arc<str>,
    trouble: Option<String>,
    had_warnings: bool,
    monitors: HashSet<String>,
    /// Each id holds the steps that its lane had then.
    succeeded: HashMap<LaneId, Status>,
}

/// The lanes that need not run again.
pub(crate) struct Proven {
    /// For each of the run's lanes.
    pub(crate) lanes: Vec<bool>,
    /// Why some that had succeeded must, if so.
    pub(crate) doubt: Option<String>,
}

impl Run {
    /// Leaves out the lanes that `earlier` shows as passed, flaky or skipped. If none is left, the
    /// run passes. [`Report::with_rerun`] joins the two reports.
    ///
    /// A pass that proves too little does not count, and [`Report::rerun_reason`] then says why:
    ///
    /// - Every lane runs if `earlier` is of another run, was killed, lacks a monitor that this run
    ///   has, or had a failure outside its lanes, such as a monitor's or that of
    ///   [`fail_on_flaky`](Self::fail_on_flaky). The run's timeout is no such failure. So it
    ///   does if `earlier` had warnings and this run fails on those.
    /// - A lane runs if the names or the order of its plan's steps have changed, or if it was
    ///   flaky and this run fails on that. A change to a step's code cannot be seen.
    pub fn rerun(mut self, earlier: &Report) -> Self {
        let succeeded = earlier.lanes().iter().filter(|lane| lane.verdict() == Verdict::Passed);
        self.selector.earlier = Some(Earlier {
            name: earlier.header.name.clone(),
            trouble: earlier.trouble_outside_lanes(),
            had_warnings: earlier.warnings().len() > 0,
            monitors: earlier.monitors().iter().map(|one| one.monitor_name().to_owned()).collect(),
            succeeded: succeeded.map(|lane| (lane.id().clone(), lane.status())).collect(),
        });
        self
    }

    /// `None` unless this is a rerun.
    pub(crate) fn proven(&self) -> Option<Proven> {
        let earlier = self.selector.earlier.as_ref()?;
        if let Some(doubt) = self.doubt_of_all(earlier) {
            return Some(Proven { lanes: vec![false; self.lanes.len()], doubt: Some(doubt) });
        }
        let mut doubt = None;
        let is_proven = |lane: &LaneReport| {
            let Some((then, &status)) = earlier.succeeded.get_key_value(lane.id()) else {
                return false;
            };
            if then.outline.steps != lane.id.outline.steps {
                let plan = Plain(then.plan());
                doubt.get_or_insert_with(|| format!("the steps of plan '{plan}' have changed"));
                false
            } else if self.strictness.flaky && status == Status::Flaky {
                doubt.get_or_insert_with(|| "fail_on_flaky is set, and they were flaky".to_owned());
                false
            } else {
                true
            }
        };
        Some(Proven { lanes: self.lanes.iter().map(is_proven).collect(), doubt })
    }

    fn doubt_of_all(&self, earlier: &Earlier) -> Option<String> {
        if *earlier.name != self.name {
            return Some(format!(
                "the earlier report is of another run, '{}'",
                Plain(&earlier.name)
            ));
        }
        if self.strictness.warnings && earlier.had_warnings {
            return Some("fail_on_warnings is set, and the earlier run had warnings".to_owned());
        }
        earlier.trouble.clone().or_else(|| {
            let new = self.monitors.iter().find(|one| !earlier.monitors.contains(&one.name))?;
            Some(format!("the earlier run had no monitor '{}'", Plain(&new.name)))
        })
    }
}
