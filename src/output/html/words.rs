//! Lanes and failures in a few words.

use std::time::Duration;

use crate::limits::MAX_NAME;
use crate::report::{ActivityKind, Actor, Failure, LaneReport, Origin, Status};
use crate::text::{Plain, bounded};

/// Something true of a lane.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Remark {
    pub(super) text: String,
    /// The key by which the scripts know the step, cleanup, monitor, task or hook that a link opens.
    pub(super) subject: Option<String>,
    /// More about it, on lines of their own.
    pub(super) detail: Option<String>,
}

impl Remark {
    pub(super) fn about(by: &Actor, text: String) -> Self {
        Self::about_named(by.origin(), by.name(), text)
    }

    pub(super) fn about_named(origin: Origin, called: &str, text: String) -> Self {
        Self { text, subject: Some(format!("{origin}:{}", name(called))), detail: None }
    }

    pub(super) fn plain(text: impl ToString) -> Self {
        Self { text: text.to_string(), subject: None, detail: None }
    }
}

/// The most telling comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LaneStage {
    UnderWay,
    Finished,
    NotStarted,
}

impl LaneStage {
    pub(super) fn of(lane: &LaneReport, at: Duration) -> Self {
        let Some(start) = lane.start().filter(|&start| start <= at) else {
            return Self::NotStarted;
        };
        let (end, status) = (start + lane.duration(), lane.status());
        let has_ended = !lane.is_under_way() && (end < at || end == at && status.is_success());
        if has_ended { Self::Finished } else { Self::UnderWay }
    }
}

/// What a lane was doing at a moment.
pub(super) fn doing(lane: &LaneReport, at: Duration) -> Remark {
    match LaneStage::of(lane, at) {
        LaneStage::NotStarted => {
            return Remark::plain(lane.lost_with().unwrap_or_else(|| "not started".to_owned()));
        }
        LaneStage::Finished => return Remark::plain("finished"),
        LaneStage::UnderWay => {}
    }
    let activities = lane.activities();
    let open = || {
        activities.iter().filter(|one| one.start() <= at && one.end().is_none_or(|end| end >= at))
    };
    let current = open().filter_map(|one| {
        let verb = match one.kind() {
            _ if one.is_pause() => "paused at",
            ActivityKind::Hook => "in the snapshot hook",
            ActivityKind::Attempt => "in",
            ActivityKind::Queue => "queued for",
            ActivityKind::Backoff => "about to retry",
            _ => return None,
        };
        // Of those that touch the moment, one that was cut short there says the most.
        Some(((one.end() != Some(at), !one.status().is_success()), verb, one.by()))
    });
    let cleanups =
        lane.cleanups().iter().filter(|one| one.start().is_some_and(|start| start <= at));
    let cleanups = cleanups.filter(|one| one.end.is_none_or(|end| end.duration() > at));
    let cleanups = cleanups.map(|one| ((true, false), "in the cleanup", one.by()));
    match current.chain(cleanups).max_by_key(|(rank, ..)| *rank) {
        Some((_, verb, by)) => Remark::about(by, format!("{verb} '{}'", name(by.name()))),
        None => match open().find(|one| one.kind() == ActivityKind::Task) {
            Some(task) => {
                Remark::about(task.by(), format!("with '{}' running", name(task.by().name())))
            }
            None if lane
                .steps()
                .all(|it| it.record.has_passed() && it.record.end.duration() <= at) =>
            {
                Remark::plain("after its last step")
            }
            None => Remark::plain("between steps"),
        },
    }
}

/// How far a lane got, if it neither succeeded nor failed.
pub(super) fn where_it_stopped(lane: &LaneReport, is_running: bool) -> Remark {
    if let Some(why) = lane.lost_with() {
        return Remark::plain(why);
    }
    match lane.status() {
        Status::Unknown if is_running => doing(lane, Duration::MAX),
        Status::NotRun if is_running => Remark::plain("not started"),
        Status::Unknown => {
            let last = doing(lane, Duration::MAX);
            Remark { text: format!("last seen {}", last.text), ..last }
        }
        Status::NotRun => Remark::plain(Status::NotRun),
        status => match lane.steps().find(|step| step.status() == status) {
            Some(step) => {
                let text = format!("{status} at '{}'", name(step.name()));
                Remark::about_named(Origin::Step, step.name(), text)
            }
            None => Remark::plain(status),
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

pub(super) fn micros(time: Duration) -> u64 {
    time.as_micros().try_into().unwrap_or(u64::MAX)
}

pub(super) fn place(failure: &Failure) -> Option<String> {
    failure.location().map(|(file, line, column)| format!("{}:{line}:{column}", name(file)))
}
