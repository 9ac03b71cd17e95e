//! Lanes and failures in a few words.

use std::time::Duration;

use crate::limits::MAX_NAME;
use crate::report::{ActivityKind, Failure, LaneReport, Status};
use crate::text::{Plain, bounded};

/// What a lane was doing at a moment.
pub(super) fn doing(lane: &LaneReport, at: Duration) -> String {
    let Some(start) = lane.start().filter(|&start| start <= at) else {
        return "not started".to_owned();
    };
    let end = start + lane.duration();
    if lane.status() != Status::Unknown && (end < at || end == at && lane.status().is_success()) {
        return "finished".to_owned();
    }
    let activities = lane.activities();
    let current = activities.iter().filter(|one| one.start() <= at);
    let current = current.filter(|one| one.end().is_none_or(|end| end >= at)).filter_map(|one| {
        let verb = match one.kind() {
            ActivityKind::Attempt => "in",
            ActivityKind::Queue => "queued for",
            ActivityKind::Backoff => "about to retry",
            _ => return None,
        };
        // Of those that touch the moment, one that was cut short there says the most.
        Some(((one.end() != Some(at), !one.status().is_success()), verb, one.by().name()))
    });
    let cleanups =
        lane.cleanups().iter().filter(|one| one.start().is_some_and(|start| start <= at));
    let cleanups = cleanups.filter(|one| one.end.is_none_or(|end| end.duration() > at));
    let cleanups = cleanups.map(|one| ((true, false), "in the cleanup", one.name()));
    match current.chain(cleanups).max_by_key(|(rank, ..)| *rank) {
        Some((_, verb, what)) => format!("{verb} '{}'", name(what)),
        None => "between steps".to_owned(),
    }
}

/// How far a lane got, if it neither succeeded nor failed.
pub(super) fn where_it_stopped(lane: &LaneReport) -> String {
    match lane.status() {
        Status::Unknown => format!("last seen {}", doing(lane, Duration::MAX)),
        Status::NotRun => Status::NotRun.to_string(),
        status => match lane.steps().find(|step| step.status() == status) {
            Some(step) => format!("{status} at '{}'", name(step.name())),
            None => status.to_string(),
        },
    }
}

/// A name on one line, with its control characters escaped.
pub(super) fn name(name: &str) -> String {
    bounded(&Plain(name), MAX_NAME)
}

/// Who failed, how and when. The page names the lane beside it.
pub(super) fn headline(failure: &Failure) -> String {
    bounded(&failure.deed(), 2 * MAX_NAME)
}

pub(super) fn place(failure: &Failure) -> Option<String> {
    failure.location().map(|(file, line, column)| format!("{}:{line}:{column}", name(file)))
}
