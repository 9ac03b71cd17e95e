//! A lane's time as bars, stacked so that those which overlap can be told apart.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt::{self, Display};
use std::time::Duration;

use crate::output::artifacts::snapshot_owners;
use crate::report::{
    Activity, ActivityKind, Actor, Artifact, CleanupStatus, LaneReport, Role, Status,
};

/// How many tracks a band has. Past that, bars share the last.
const MOST_TRACKS: usize = 6;

/// A stretch of time, or a moment.
pub(super) struct Bar<'a> {
    pub(super) kind: BarKind,
    pub(super) by: &'a Actor,
    pub(super) start: Duration,
    /// `None` if it never ended.
    pub(super) end: Option<Duration>,
    pub(super) status: Label,
    pub(super) detail: Option<&'a str>,
    /// Its track in its band, or `None` if it is only listed.
    pub(super) track: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BarKind {
    Activity(ActivityKind),
    Pause,
    Cleanup,
    Snapshot,
    Outage,
    Mark,
}

impl Display for BarKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Activity(kind) => kind.fmt(f),
            Self::Pause => f.write_str("pause"),
            Self::Cleanup => f.write_str("cleanup"),
            Self::Snapshot => f.write_str("snapshot"),
            Self::Outage => f.write_str("outage"),
            Self::Mark => f.write_str("mark"),
        }
    }
}

/// A word that recurs in every lane, and so is not spelled out each time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Label {
    Kind(BarKind),
    Status(Status),
    Cleanup(CleanupStatus),
    Text(&'static str),
}

impl Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kind(kind) => kind.fmt(f),
            Self::Status(status) => status.fmt(f),
            Self::Cleanup(status) => status.fmt(f),
            Self::Text(text) => f.write_str(text),
        }
    }
}

/// A row has a band of wide tracks for the lane's own work, and one of thin tracks beneath it.
pub(super) struct Bars<'a> {
    pub(super) all: Vec<Bar<'a>>,
    pub(super) wide: usize,
    pub(super) thin: usize,
}

impl<'a> Bars<'a> {
    pub(super) fn of(lane: &'a LaneReport, activities: &'a [Activity]) -> Self {
        let mut all = gather(lane, activities);
        all.sort_by_key(|bar| bar.start);

        let (mut wide, mut thin, mut watchers) = (Band::default(), Band::default(), HashMap::new());
        for bar in &mut all {
            bar.track = match bar.kind {
                BarKind::Activity(ActivityKind::Wait | ActivityKind::Hook) => None,
                BarKind::Activity(ActivityKind::Monitor | ActivityKind::Task) => {
                    let track = thin.place(bar);
                    watchers.insert(bar.by, track);
                    Some(track)
                }
                BarKind::Activity(_) | BarKind::Pause | BarKind::Cleanup | BarKind::Snapshot => {
                    Some(wide.place(bar))
                }
                // An outage lies on its monitor's line.
                BarKind::Outage => Some(watchers.get(bar.by).copied().unwrap_or(0)),
                BarKind::Mark => Some(0),
            };
        }
        let has_outage = !lane.outages().is_empty();
        Self { all, wide: wide.0.len().max(1), thin: thin.0.len().max(has_outage.into()) }
    }
}

/// When each track is next free.
#[derive(Default)]
struct Band(Vec<Duration>);

impl Band {
    fn place(&mut self, bar: &Bar<'_>) -> usize {
        let free = self.0.iter().position(|&free| free <= bar.start);
        let track = free.unwrap_or(self.0.len().min(MOST_TRACKS - 1));
        if track == self.0.len() {
            self.0.push(Duration::ZERO);
        }
        self.0[track] = self.0[track].max(bar.end.unwrap_or(Duration::MAX));
        track
    }
}

/// The name of the server whose whole log this is, if it is one.
pub(super) fn server_of(log: &Artifact) -> Option<&str> {
    let name = log.name().strip_suffix(".log").filter(|_| log.source.program.is_some())?;
    let numbered = name.rsplit_once(" #").filter(|(_, number)| number.parse::<u32>().is_ok());
    Some(numbered.map_or(name, |(name, _)| name))
}

/// By the name of the server, one for each of its starts.
fn server_logs(lane: &LaneReport) -> BTreeMap<&str, VecDeque<&Artifact>> {
    let mut all = BTreeMap::<_, VecDeque<_>>::new();
    for (server, log) in lane.artifacts().iter().filter_map(|log| Some((server_of(log)?, log))) {
        all.entry(server).or_default().push_back(log);
    }
    all
}

fn gather<'a>(lane: &'a LaneReport, activities: &'a [Activity]) -> Vec<Bar<'a>> {
    let bar = |kind, by, start, end, status, detail| Bar {
        kind,
        by,
        start,
        end,
        status,
        detail,
        track: None,
    };
    let mut all = Vec::with_capacity(activities.len());
    let mut logs = server_logs(lane);
    for one in activities {
        let (kind, by, status) =
            (BarKind::Activity(one.kind()), one.by(), Label::Status(one.status()));
        let mut next_end = || logs.get_mut(by.name())?.pop_front()?.source.ended.as_deref();
        let is_known = || lane.failures().any(|it| it.role() == Role::Known && it.by() == by);
        let (kind, status, detail) = match one.kind() {
            _ if one.is_pause() => (BarKind::Pause, status, None),
            ActivityKind::Attempt if one.status() == Status::Skipped && is_known() => {
                (kind, Label::Text("known"), None)
            }
            ActivityKind::Task => match next_end() {
                None => (kind, status, one.detail()),
                ended if one.status() == Status::Failed => (kind, status, ended),
                Some(ended) if ended.contains("SIGKILL") => {
                    (kind, Label::Text("killed"), Some(ended))
                }
                ended => (kind, Label::Text("stopped"), ended),
            },
            _ => (kind, status, one.detail()),
        };
        all.push(bar(kind, by, one.start(), one.end(), status, detail));
    }
    let owners = snapshot_owners(lane);
    for (one, position) in lane.snapshots().iter().zip(0..) {
        // One that was taken for another lane's failure goes with its first hook.
        let is_its_hook =
            |it: &&Activity| it.kind() == ActivityKind::Hook && it.start() >= one.start();
        let by = owners.get(&position).map(|failure| failure.by());
        let by = by.or_else(|| Some(activities.iter().find(is_its_hook)?.by()));
        if let Some(by) = by.filter(|_| !one.is_left_out()) {
            let status = if one.end().is_some() { Status::Passed } else { Status::Unknown };
            all.push(bar(
                BarKind::Snapshot,
                by,
                one.start(),
                one.end(),
                Label::Status(status),
                None,
            ));
        }
    }
    for one in lane.cleanups().iter().rev() {
        if let Some(start) = one.start() {
            let end = one.end.map(|end| end.duration());
            all.push(bar(
                BarKind::Cleanup,
                one.by(),
                start,
                end,
                Label::Cleanup(one.status()),
                None,
            ));
        }
    }
    for one in lane.outages() {
        let status = if one.recovered() { "recovered" } else { "not recovered" };
        let end = Some(one.start() + one.duration());
        all.push(bar(
            BarKind::Outage,
            one.by(),
            one.start(),
            end,
            Label::Text(status),
            Some(one.message()),
        ));
    }
    for one in lane.marks() {
        let (at, name) = (one.at(), Some(one.name()));
        all.push(bar(BarKind::Mark, one.by(), at, Some(at), Label::Status(Status::Passed), name));
    }
    all
}
