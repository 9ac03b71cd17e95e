//! Which lanes an earlier report proves. In any doubt, more lanes run, never fewer.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::monitor::RunMonitor;
use super::strictness::Strictness;
use crate::report::{LaneId, LaneReport, Report, Status, Verdict, families};
use crate::shape::Outline;
use crate::text::Plain;

/// What a rerun keeps of the earlier report.
pub(super) struct Earlier {
    name: Arc<str>,
    trouble: Option<String>,
    had_warnings: bool,
    is_rehearsal: bool,
    monitors: HashSet<String>,
    setups: Vec<Arc<Outline>>,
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

/// The run that would leave lanes out.
#[derive(Clone, Copy)]
pub(super) struct RerunContext<'a> {
    pub(super) name: &'a str,
    pub(super) lanes: &'a [LaneReport],
    pub(super) monitors: &'a [RunMonitor],
    pub(super) setup: Option<&'a Outline>,
    pub(super) strictness: Strictness,
    pub(super) is_rehearsal: bool,
}

impl Earlier {
    pub(super) fn new(earlier: &Report) -> Self {
        let has_passed = |lane: &LaneReport| lane.verdict() == Verdict::Passed;
        let succeeded = families(earlier.lanes()).filter(|family| family.iter().all(has_passed));
        let status = |family: &[LaneReport]| {
            let is_flaky = family.iter().any(|lane| lane.status == Status::Flaky);
            (family[0].id.clone(), if is_flaky { Status::Flaky } else { family[0].status })
        };
        Self {
            name: earlier.header.name.clone(),
            trouble: earlier.trouble_outside_lanes(),
            is_rehearsal: earlier.is_rehearsal(),
            had_warnings: earlier.warnings().len() > 0,
            monitors: earlier.monitors().iter().map(|one| one.monitor_name().to_owned()).collect(),
            setups: families(earlier.setups()).map(|setup| setup[0].id.outline.clone()).collect(),
            succeeded: succeeded.map(status).collect(),
        }
    }

    pub(super) fn proven(&self, run: RerunContext<'_>) -> Proven {
        if let Some(doubt) = self.doubt_of_all(run) {
            return Proven { lanes: vec![false; run.lanes.len()], doubt: Some(doubt) };
        }
        let mut doubt = None;
        let is_proven = |lane: &LaneReport| {
            let Some((then, &status)) = self.succeeded.get_key_value(lane.id()) else {
                return false;
            };
            if then.outline.steps != lane.id.outline.steps {
                let plan = Plain(then.plan());
                doubt.get_or_insert_with(|| format!("the steps of plan '{plan}' have changed"));
                false
            } else if run.strictness.flaky && status == Status::Flaky {
                doubt.get_or_insert_with(|| "fail_on_flaky is set, and they were flaky".to_owned());
                false
            } else {
                true
            }
        };
        Proven { lanes: run.lanes.iter().map(is_proven).collect(), doubt }
    }

    fn doubt_of_all(&self, run: RerunContext<'_>) -> Option<String> {
        if *self.name != *run.name {
            return Some(format!("the earlier report is of another run, '{}'", Plain(&self.name)));
        }
        if self.is_rehearsal || run.is_rehearsal {
            return Some("one of the two runs is a rehearsal".to_owned());
        }
        if run.strictness.warnings && self.had_warnings {
            return Some("fail_on_warnings is set, and the earlier run had warnings".to_owned());
        }
        if run.setup.is_some_and(|now| self.setups.iter().all(|then| then.names() != now.names())) {
            return Some("the earlier run had no setup with these steps".to_owned());
        }
        self.trouble.clone().or_else(|| {
            let new = run.monitors.iter().find(|one| !self.monitors.contains(one.name()))?;
            Some(format!("the earlier run had no monitor '{}'", Plain(new.name())))
        })
    }
}
