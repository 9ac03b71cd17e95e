//! What is remembered of earlier runs.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use crate::report::{Failure, Header, LaneReport, Report, Role, Status, Verdict};
use crate::store::find;

/// As far as Sippy looks back.
const WINDOW: Duration = Duration::from_secs(14 * 24 * 60 * 60);

/// The outcomes of earlier runs, against which to [`assess`](Self::assess) a report.
///
/// A report is compared with runs of its own name, within a [`window`](Self::window). A lane's run
/// counts once, however many copies and merged reports hold it.
#[derive(Clone, Debug)]
pub struct History {
    pub(super) runs: Vec<PastRun>,
    pub(super) unreadable: Vec<(PathBuf, String)>,
    pub(super) window: Duration,
}

impl Default for History {
    fn default() -> Self {
        Self { runs: Vec::new(), unreadable: Vec::new(), window: WINDOW }
    }
}

#[derive(Clone, Debug)]
pub(super) struct PastRun {
    pub(super) header: Header,
    /// How many lanes the whole run has, if this report can tell.
    pub(super) size: Option<usize>,
    pub(super) outcomes: Vec<Outcome>,
    /// How many reruns it has been joined with.
    pub(super) reruns: usize,
}

/// How one lane or monitor went, or one failure of the run itself.
#[derive(Clone, Debug)]
pub(super) struct Outcome {
    pub(super) subject: Subject,
    /// By the wall clock, which a merge preserves.
    pub(super) started: Timestamp,
    /// `None` if it came to no result: it was skipped or stopped.
    pub(super) passed: Option<bool>,
    pub(super) flaky: bool,
    /// The fingerprints of its failures, retried ones too.
    pub(super) failures: Box<[u64]>,
}

/// What stays the same from one run to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Lane {
        plan: Arc<str>,
        name: SmolStr,
    },
    Monitor(SmolStr),
    /// With its plan's name.
    Setup(Arc<str>),
    Run,
}

impl History {
    /// A history of no runs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads every report in a folder, at any depth: report folders, the `earlier` runs in them,
    /// and `.json` files. One that cannot be read is passed over, and named in
    /// [`unreadable`](Self::unreadable).
    ///
    /// # Errors
    ///
    /// If the folder itself cannot be read.
    pub fn load(folder: impl AsRef<Path>) -> io::Result<Self> {
        let found = find::every_report(folder.as_ref())?;
        let mut history = Self::new();
        for (path, error) in found.unreadable {
            history.unreadable.push((path, error.to_string()));
        }
        for path in found.reports {
            match Report::load(&path) {
                Ok(report) => history.add(&report),
                Err(error) => history.unreadable.push((path, error.to_string())),
            }
        }
        Ok(history)
    }

    /// Counts only the runs that started at most this long before the one that is assessed. The
    /// default is 14 days, and [`Duration::MAX`] counts them all.
    #[must_use]
    pub fn window(mut self, window: Duration) -> Self {
        self.window = window;
        self
    }

    /// Adds a run. Only its outcomes are kept, not the report. A rehearsal and a resumed run are passed over.
    pub fn add(&mut self, report: &Report) {
        if report.is_rehearsal() || report.is_resumed() {
            return;
        }
        let ran_out = matches!(report.verdict(), Verdict::Passed | Verdict::Failed)
            && report.stop_cause().is_none();
        let size = match report.shard().is_some() || report.process_name().is_some() {
            _ if !ran_out || report.is_rerun() => None,
            true if report.is_filtered() => None,
            true => Some(report.lanes_offered()),
            false => Some(report.top_lanes().count()),
        };
        let outcomes = outcomes(report).map(|(outcome, _)| outcome).collect();
        self.runs.push(PastRun {
            header: report.header.clone(),
            size,
            outcomes,
            reruns: report.reruns.len(),
        });
    }

    /// What [`load`](Self::load) passed over, and why.
    pub fn unreadable(&self) -> impl ExactSizeIterator<Item = (&Path, &str)> {
        self.unreadable.iter().map(|(path, why)| (path.as_path(), why.as_str()))
    }
}

/// The outcome of all that started in a run, each with the failures that failed it, the primary
/// one first.
pub(super) fn outcomes(report: &Report) -> impl Iterator<Item = (Outcome, Vec<&Failure>)> {
    let origin = report.shared_start();
    let wall_clock = move |offset| {
        let (started, offset) = (origin, SignedDuration::try_from(offset));
        offset.and_then(|offset| started.checked_add(offset)).unwrap_or(started)
    };
    let of_lane = report.rows().filter_map(move |lane| {
        // A child lane answers for its own failure, which must not make its parent look unreliable.
        let own = || lane.failures().filter(|one| !one.facts.of_child);
        let failures = own().filter(|one| one.role() != Role::Witnessed);
        let outcome = Outcome {
            subject: Subject::of(lane),
            started: wall_clock(lane.start()?),
            passed: match lane.status() {
                _ if own().any(Failure::is_final) => Some(false),
                Status::Passed | Status::Flaky if lane.skip_reason().is_none() => Some(true),
                _ => None,
            },
            flaky: lane.status() == Status::Flaky,
            failures: failures.map(Failure::fingerprint).collect(),
        };
        let fails = |one: &&Failure| matches!(one.role(), Role::Primary | Role::Secondary);
        Some((outcome, own().filter(fails).collect()))
    });
    // The try that replaced it speaks for both. This only keeps a copy of it from counting again.
    let superseded = report.superseded().iter().filter_map(move |lane| {
        let (subject, started) = (Subject::of(lane), wall_clock(lane.start()?));
        let outcome = Outcome { subject, started, passed: None, flaky: false, failures: [].into() };
        Some((outcome, Vec::new()))
    });
    let of_run = report.run_failures().iter().map(move |failure| {
        let (started, failures) = (wall_clock(failure.at()), [failure.fingerprint()].into());
        let outcome =
            Outcome { subject: Subject::Run, started, passed: None, flaky: false, failures };
        (outcome, vec![failure])
    });
    of_lane.chain(superseded).chain(of_run)
}

impl Outcome {
    /// What every copy of it has in common.
    pub(super) fn identity(&self) -> (&Subject, Timestamp) {
        (&self.subject, self.started)
    }
}

impl Subject {
    fn of(lane: &LaneReport) -> Self {
        let id = lane.id();
        if lane.is_monitor() {
            Self::Monitor(lane.monitor_name().into())
        } else if lane.is_setup() {
            Self::Setup(id.outline.plan.clone())
        } else {
            let name =
                if lane.parent().is_some() { without_numbers(id.name()) } else { id.name.clone() };
            Self::Lane { plan: id.outline.plan.clone(), name }
        }
    }
}

/// A child lane's name without the ` #2` that it, or an ancestor, got because of a retry.
fn without_numbers(name: &str) -> SmolStr {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    let parts = name.split('/').map(|part| {
        part.rsplit_once(" #").filter(|(_, number)| is_number(number)).map_or(part, |(own, _)| own)
    });
    parts.collect::<Vec<_>>().join("/").into()
}
