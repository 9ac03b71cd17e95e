//! Finding what a failed lane's files can be compared with: in its own run, or else in a baseline.

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use smol_str::SmolStr;

use super::templates::id_of;
use super::words::{LineWords, WordReader};
use crate::analysis::groups::with_name_replaced;
use crate::report::{Artifact, LaneReport, Origin, ReferenceLanes, Report, Role, Status};
use crate::store::find::{before, every_report};
use crate::store::folder::REPORT;
use crate::text::{Moment, Plain};

/// How many lanes serve as references at most.
const LANES: usize = 50;
/// Earlier runs are opened until their reports add up to this.
const HISTORY_BYTES: u64 = 128 << 20;

impl Report {
    /// Has the outputs take references from the reports at or under `path`, for files that no passing lane
    /// of this run has. The manual has [the rules](crate::manual::differences).
    ///
    /// ```no_run
    /// # fn main() -> Result<(), laneway::BoxError> {
    /// let report = laneway::Report::load("tonight/e2e")?.with_baseline("last-green")?;
    /// println!("{report}");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If a folder cannot be read, or there is no report at all.
    pub fn with_baseline(mut self, path: impl AsRef<Path>) -> io::Result<Self> {
        Self::find(&path)?;
        self.differences.baselines = every_report(path.as_ref())?.reports.into();
        self.differences.known.take();
        Ok(self)
    }
}

/// A file of a failed lane, or of a lane that it ran within.
pub(super) struct FileToCompare<'a> {
    pub(super) artifact: &'a Artifact,
    /// The lane that made it, and the step that this was in. A setup is in none while its lanes run.
    pub(super) owner: &'a LaneReport,
    pub(super) step: Option<&'a str>,
    pub(super) references: Option<References>,
}

pub(super) struct References {
    /// Each with the name of its lane.
    pub(super) files: Vec<(Artifact, SmolStr)>,
    pub(super) lanes: ReferenceLanes,
    /// For a server's log, the first few of its program under any name.
    pub(super) of_program: Vec<Artifact>,
}

/// Gives references to all the subjects that there are any for.
pub(super) fn find(report: &Report, subjects: &mut [&mut FileToCompare<'_>]) {
    take_from(report, None, subjects);
    let is_done =
        |subjects: &[&mut FileToCompare<'_>]| subjects.iter().all(|it| it.references.is_some());
    if is_done(subjects) {
        return;
    }
    let mut spent = 0;
    let earlier =
        report.folder.as_deref().map(before).unwrap_or_default().into_iter().take_while(|run| {
            let is_affordable = spent < HISTORY_BYTES;
            spent += run.join(REPORT).metadata().map_or(0, |it| it.len());
            is_affordable
        });
    let (own_start, given) = (report.header.started, given_baselines(report));
    for (path, must_be_older) in
        given.into_iter().map(|it| (it, false)).chain(earlier.map(|it| (it, true)))
    {
        let is_usable = |it: &Report| !must_be_older || it.header.started < own_start;
        if let Some(baseline) = Report::load(&path).ok().filter(is_usable) {
            take_from(&baseline, Some(&path), subjects);
        }
        if is_done(subjects) {
            return;
        }
    }
}

/// Those of the same run first, and of those the latest.
fn given_baselines(report: &Report) -> Vec<PathBuf> {
    let rank = |path: &PathBuf| {
        let other =
            Report::load(path).ok().filter(|it| it.header.started != report.header.started)?;
        Some((other.name() != report.name(), Reverse(other.header.started), path.clone()))
    };
    let mut all: Vec<_> = report.differences.baselines.iter().filter_map(rank).collect();
    all.sort();
    all.into_iter().map(|(.., path)| path).collect()
}

/// `folder` is present if `run` is a baseline.
fn take_from(run: &Report, folder: Option<&Path>, subjects: &mut [&mut FileToCompare<'_>]) {
    let what = if run.is_rehearsal() { "rehearsal" } else { "run" };
    let baseline = folder.map(|it| {
        format!("the {what} of {}, in {}", Moment(run.header.started), Plain(&it.to_string_lossy()))
    });
    let (reader, mut pools) = (WordReader::new(&[]), HashMap::default());
    for subject in subjects.iter_mut().filter(|it| it.references.is_none()) {
        let (plan, step) = (subject.owner.id.plan(), subject.step);
        let pool = pools
            .entry((plan, step))
            .or_insert_with(|| ReferencePool::of(run, plan, step, &reader));
        let keys = LikenessKey::of(subject.artifact, subject.owner, &reader);
        let files = keys.iter().find_map(|key| pool.files.get(key)).into_iter().flatten();
        let files = files.filter(|(_, lane)| !std::ptr::eq(*lane, subject.owner));
        let files: Vec<_> =
            files.map(|(file, lane)| ((*file).clone(), SmolStr::new(own_name(lane)))).collect();
        let count = files.chunk_by(|one, next| one.1 == next.1).count();
        let lanes = ReferenceLanes {
            count,
            are_all: pool.is_whole,
            step: step.map(Into::into),
            baseline: baseline.clone(),
        };
        let of_program = keys
            .iter()
            .filter(|it| matches!(it, LikenessKey::Program(_)))
            .filter_map(|it| pool.files.get(it));
        let of_program =
            of_program.flatten().take(LANES).map(|(file, _)| (*file).clone()).collect();
        subject.references = (count > 0).then_some(References { files, lanes, of_program });
    }
}

/// A child lane's name without its parent's.
pub(super) fn own_name(lane: &LaneReport) -> &str {
    let of_child =
        lane.parent.as_ref().and_then(|parent| lane.id.name().strip_prefix(&parent.prefix()));
    of_child.unwrap_or(lane.id.name())
}

/// What makes files alike.
#[derive(PartialEq, Eq, Hash)]
enum LikenessKey<'a> {
    /// A JSON file shows one moment, so it must be by the same code.
    Name(&'a str, Option<&'a str>),
    Program(&'a str),
    /// Its name without the lane's and without ids.
    Shape(u64, Option<&'a str>),
}

impl<'a> LikenessKey<'a> {
    /// The closest first.
    fn of(file: &'a Artifact, lane: &LaneReport, reader: &WordReader) -> Vec<Self> {
        let (mut words, by) = (LineWords::default(), file.is_json().then(|| file.by.name()));
        reader.read(with_name_replaced(file.name(), own_name(lane), "0").as_bytes(), &mut words);
        let second = file
            .source
            .program
            .as_deref()
            .map_or(Self::Shape(id_of(&words.words, 0), by), Self::Program);
        vec![Self::Name(file.name(), by), second]
    }
}

/// The files of the lanes that have passed one step.
struct ReferencePool<'a> {
    files: HashMap<LikenessKey<'a>, Vec<(&'a Artifact, &'a LaneReport)>>,
    is_whole: bool,
}

impl<'a> ReferencePool<'a> {
    fn of(run: &'a Report, plan: &str, step: Option<&str>, reader: &WordReader) -> Self {
        let has_passed = |lane: &&LaneReport| match step {
            Some(step) => lane.step(step).is_some_and(|it| it.record.has_passed()),
            // A setup's logs tell of its lanes' trouble too.
            None => lane.status == Status::Passed && run.passed(),
        };
        let (mut pool, mut healthy) = (Self { files: HashMap::default(), is_whole: true }, 0);
        let lanes = run.rows().filter(|it| !it.artifacts().is_empty() && it.id.plan() == plan);
        for lane in lanes.filter(has_passed) {
            let is_healthy = lane
                .failures()
                .all(|it| matches!(it.role(), Role::Rehearsed | Role::Witnessed | Role::Hook));
            healthy += usize::from(is_healthy);
            pool.is_whole &= healthy <= LANES;
            let rehearsed = lane.failures().find(|it| {
                it.is_rehearsed() && it.origin() == Origin::Step && Some(it.name()) == step
            });
            let serves = |file: &&Artifact| match (&file.source.after, file.snapshot) {
                (Some(after), _) => Some(&**after) == step,
                _ if !is_healthy || healthy > LANES || file.is_end_of_log() => false,
                (_, Some(_)) if file.is_json() => {
                    rehearsed.is_some_and(|it| it.facts.snapshot == file.snapshot)
                }
                _ => true,
            };
            for file in lane.artifacts().iter().filter(serves) {
                for key in LikenessKey::of(file, lane, reader) {
                    let alike = pool.files.entry(key).or_default();
                    // Of one lane's JSON, the latest stands.
                    alike.pop_if(|(_, its)| file.is_json() && std::ptr::eq(*its, lane));
                    alike.push((file, lane));
                }
            }
        }
        pool
    }
}
