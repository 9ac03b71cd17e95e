//! Failures in groups of like ones.

use std::fmt::{self, Formatter};

use super::section::{LINES, section};
use crate::report::comparison::Comparison;
use crate::report::failure::Failure;
use crate::report::groups::FailureGroup;
use crate::report::role::Role;
use crate::report::run::Report;
use crate::text::{Brief, Plain, bounded, names};

pub(super) fn all_failures(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    let groups = report.failure_groups();
    let mut lines: Vec<_> = groups.iter().map(describe_group).collect();
    // The first has been compared already. Each costs a pass over the lanes, so only those shown are.
    for (line, group) in lines.iter_mut().zip(&groups).take(LINES).skip(1) {
        if let Some(comparison) = Comparison::of(report, group.first()) {
            *line += &format!("\n    {comparison}");
        }
    }
    section(f, "All failures", lines)
}

pub(super) fn groups(
    f: &mut Formatter<'_>,
    title: &str,
    groups: Vec<FailureGroup<'_>>,
) -> fmt::Result {
    section(f, title, groups.iter().map(describe_group).collect())
}

pub(super) fn describe_group(group: &FailureGroup<'_>) -> String {
    let mut lanes: Vec<_> = group.failures().iter().filter_map(|one| one.lane()).collect();
    let mut seen = std::collections::HashSet::new();
    lanes.retain(|lane| seen.insert(*lane));
    let Some(plan) = lanes.first().map(|lane| Plain(lane.plan())) else {
        return group.to_string();
    };
    let lanes: Vec<_> = lanes.iter().map(|lane| lane.name()).collect();
    format!("{group}\n    in '{plan}': {}", names(&lanes))
}

pub(super) fn with_children<'a>(failures: impl Iterator<Item = &'a Failure>) -> Vec<String> {
    let describe = |failure: &Failure| {
        let (step, message) = (Plain(failure.name()), Brief(failure.message(), 300));
        Some(format!("{} at '{step}': {message}", bounded(failure.lane()?, 200)))
    };
    failures.filter_map(describe).collect()
}

pub(super) fn known(report: &Report) -> Vec<String> {
    let describe = |group: &FailureGroup<'_>| {
        let reason = Brief(group.first().known_reason().unwrap_or_default(), 300);
        format!("{}\n    known: {reason}", describe_group(group))
    };
    FailureGroup::of(report.lane_failures(Role::Known)).iter().map(describe).collect()
}
