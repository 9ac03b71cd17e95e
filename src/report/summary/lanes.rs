//! Lanes that did not fail, or what they left: unfinished and skipped ones, cleanups and outages.

use std::collections::BTreeMap;
use std::fmt;

use super::artifacts;
use crate::report::activity::ActivityKind;
use crate::report::cleanup::CleanupStatus;
use crate::report::failure::Failure;
use crate::report::lane::LaneReport;
use crate::report::role::Role;
use crate::report::run::Report;
use crate::report::status::Status;
use crate::text::{Brief, Count, Plain, Time, names};

/// Lanes that neither passed nor failed, by where they were.
pub(super) fn unfinished(report: &Report) -> Vec<String> {
    let mut places = BTreeMap::<_, Vec<&LaneReport>>::new();
    // A setup that was cancelled only with the lanes has nothing to add.
    let setups =
        report.setups.iter().filter(|it| it.steps().any(|step| !step.status().is_success()));
    let rows = setups.chain(&report.lanes);
    for lane in rows.filter(|lane| !lane.status.is_success() && lane.failure().is_none()) {
        let step = lane
            .steps()
            .take(lane.steps.len())
            .find(|step| step.status() == lane.status && step.attempts() > 0);
        let place = (lane.status.to_string(), lane.id.plan(), step.map(|step| step.name()));
        places.entry(place).or_default().push(lane);
    }
    let describe =
        |((status, plan, step), lanes): ((String, &str, Option<&str>), Vec<&LaneReport>)| {
            let status = match lanes[0].status {
                Status::Unknown if report.processes().iter().any(|it| it.lost) => "lost",
                Status::Unknown => "still running",
                _ => &status,
            };
            let at = step.map(|step| format!(" at '{}'", Plain(step))).unwrap_or_default();
            let all: Vec<_> = lanes.iter().map(|lane| lane.id.name()).collect();
            let count = Count(lanes.len(), "lane");
            let mut line = format!("{count} of '{}' {status}{at}: {}", Plain(plan), names(&all));
            let awaited = lanes[0].stored_activities().iter().rfind(|activity| {
                matches!(activity.kind, ActivityKind::Wait | ActivityKind::Queue)
                    && matches!(activity.status, Status::Cancelled | Status::Unknown)
            });
            if let Some(detail) = awaited.and_then(|activity| activity.detail()) {
                line += &format!("\n    {} was {}", Plain(all[0]), Brief(detail, 300));
            }
            let witnessed = lanes[0].failures().rfind(|one| one.role() == Role::Witnessed);
            if let Some(snapshot) = witnessed.and_then(Failure::snapshot) {
                line += &fmt::from_fn(|f| artifacts::snapshot(f, snapshot, 0)).to_string();
            }
            line
        };
    places.into_iter().map(describe).collect()
}

pub(super) fn skipped(report: &Report) -> Vec<String> {
    let mut reasons = BTreeMap::<_, Vec<&str>>::new();
    let setups = report.setups.iter().filter(|setup| setup.attempts > 0);
    for lane in setups.chain(&report.lanes).filter(|lane| lane.status.is_success()) {
        let is_known =
            |reason: &&str| lane.failures().any(|one| one.known_reason() == Some(reason));
        if let Some(reason) = lane.skip_reason().filter(|reason| !is_known(reason)) {
            reasons.entry(reason).or_default().push(lane.id.name());
        }
    }
    let describe =
        |(reason, lanes): (&str, Vec<&str>)| format!("{}: {}", names(&lanes), Brief(reason, 300));
    reasons.into_iter().map(describe).collect()
}

pub(super) fn leftovers<'a>(
    report: &Report,
    lanes: impl Iterator<Item = &'a LaneReport>,
) -> Vec<String> {
    let mut kinds = BTreeMap::<_, Vec<&str>>::new();
    for lane in lanes {
        let unfinished = lane.cleanups().iter().filter(|one| one.status != CleanupStatus::Passed);
        for cleanup in unfinished.filter(|one| !report.has_swept(one)) {
            let kind = (cleanup.name(), cleanup.status.to_string());
            kinds.entry(kind).or_default().push(lane.id.name());
        }
    }
    let describe = |((name, status), lanes): ((&str, String), Vec<&str>)| {
        format!("'{}' {status} in {}", Plain(name), names(&lanes))
    };
    kinds.into_iter().map(describe).collect()
}

pub(super) fn outages(report: &Report) -> Vec<String> {
    let mut monitors = BTreeMap::<_, Vec<_>>::new();
    for lane in report.rows() {
        for outage in lane.outages() {
            monitors.entry(outage.by.name()).or_default().push((lane, outage));
        }
    }
    let describe = |(name, all): (&str, Vec<(&LaneReport, &crate::report::Outage)>)| {
        let (lane, longest) = all.iter().max_by_key(|(_, outage)| outage.duration())?;
        let place = if lane.is_monitor() {
            String::new()
        } else {
            format!(" in {}", Plain(lane.id.name()))
        };
        Some(format!(
            "'{}': {}, the longest {}{place}: {}",
            Plain(name),
            Count(all.len(), "outage"),
            Time(longest.duration()),
            Brief(longest.message(), 300),
        ))
    };
    monitors.into_iter().filter_map(describe).collect()
}
