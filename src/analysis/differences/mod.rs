//! What is different about the lanes that failed: their states and logs beside those of lanes that passed, and
//! what they share. It reads only a report and its files, and changes no verdict.

mod fields;
mod logs;
mod references;
mod shared;
mod templates;
mod wording;
mod words;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{self, Read};

use foldhash::{HashMap, HashSet};
use serde_json::Value;
use smol_str::SmolStr;

use self::logs::KnownKinds;
pub(crate) use self::logs::LONGEST_LINE;
#[cfg(feature = "html")]
pub(crate) use self::logs::each_line;
use self::references::{FileToCompare, References, own_name};
#[cfg(feature = "harness")]
pub(crate) use self::shared::Timings;
pub(crate) use self::wording::{Finding, findings};
use self::words::{LineWords, WordReader};
use super::FailureGroup;
use super::rows::RowTree;
use crate::redact::Secrets;
use crate::report::{
    Artifact, ComparedFile, Differences, Failure, LaneReport, Origin, Report, Role,
};
use crate::text::Number;

/// How many failures have their files compared, and how many steps are searched for what their failures share.
const FAILURES: usize = 20;
const STEPS: usize = 8;
/// How many files of one failure are compared.
const FILES: usize = 1000;
/// How many bytes are read for the first failure, and for all the others together. A file costs at least
/// [`OPENING`].
const BYTES: [u64; 2] = [2 << 30, 32 << 20];
const OPENING: u64 = 32 << 10;
/// More references than the first three are read until they add up to this.
const REFERENCE_BYTES: u64 = 32 << 20;
/// The largest JSON file that is compared, and with how many others.
const JSON_BYTES: u64 = 2 << 20;
const JSON_REFERENCES: usize = 3;
/// How many fields or kinds of a file are kept, and how many of its lines are marked.
const KEPT: usize = 50;
const MARKS: usize = 5000;

impl Differences {
    pub(super) fn of(
        report: &Report,
        tree: &RowTree<'_>,
        row_of: impl Fn(&Failure) -> Option<usize>,
    ) -> Self {
        let groups = report.failure_groups();
        // One of each kind comes before the second of any.
        let of_rank = |rank| {
            groups
                .iter()
                .filter_map(move |group: &FailureGroup<'_>| group.failures().get(rank).copied())
        };
        let failures = report.failure().into_iter().chain((0..FAILURES).flat_map(of_rank));
        let mut seen = HashSet::default();
        let failures =
            failures.filter_map(|it| Some((row_of(it)?, it))).filter(|(row, _)| seen.insert(*row));
        let mut wanted: Vec<_> =
            failures.take(FAILURES).map(|(row, it)| (row, it, files_of(tree, row, it))).collect();
        let subjects =
            wanted.iter_mut().flat_map(|(.., files)| files).map(|file| &mut file.subject);
        references::find(report, &mut subjects.collect::<Vec<_>>());

        let (mut files, mut budgets) = (HashMap::default(), BYTES);
        for (at, (row, failure, all)) in wanted.into_iter().enumerate() {
            if budgets[at.min(1)] > 0 {
                files.insert(
                    row,
                    compare_all(
                        all,
                        failure,
                        report.differences.secrets.as_ref(),
                        &mut budgets[at.min(1)],
                    ),
                );
            }
        }
        Self { files, shared: shared_by_failures(report, &groups) }
    }
}

fn shared_by_failures(
    report: &Report,
    groups: &[FailureGroup<'_>],
) -> HashMap<(SmolStr, SmolStr), String> {
    let failures =
        groups.iter().map(FailureGroup::first).chain(report.lane_failures(Role::Retried));
    let mut seen = HashSet::default();
    let steps =
        failures.filter_map(Failure::step_of_plan).filter(|it| seen.insert(*it)).take(STEPS);
    let has_passed = |&(plan, step): &(&str, &str)| {
        report.lanes().iter().any(|it| {
            it.id.plan() == plan && it.step(step).is_some_and(|it| it.record.has_passed())
        })
    };
    let (steps, mut timings) =
        (Vec::from_iter(steps.filter(has_passed)), shared::Timings::default());
    (!steps.is_empty()).then(|| timings.add(report));
    let shared = |&(plan, step): &(&str, &str)| {
        Some(((plan.into(), step.into()), timings.shared_by_failures(plan, step, steps.len())?))
    };
    steps.iter().filter_map(shared).collect()
}

impl Failure {
    /// Its plan and step, if it is a step's.
    pub(crate) fn step_of_plan(&self) -> Option<(&str, &str)> {
        Some((self.lane().filter(|_| self.origin() == Origin::Step)?.plan(), self.name()))
    }
}

/// A file that may tell of a failure.
struct FileOfFailure<'a> {
    subject: FileToCompare<'a>,
    place: (usize, usize),
    is_highlighted: bool,
    is_evidence: bool,
    /// How much of it was there at the failure.
    length: u64,
}

/// The files of the snapshot, with each server's whole log in place of its end, and then the lane's others.
fn files_of<'a>(tree: &RowTree<'a>, row: usize, failure: &'a Failure) -> Vec<FileOfFailure<'a>> {
    let (lane, snapshot) = (tree.get(row), failure.snapshot());
    let setups = tree
        .current()
        .take_while(|(row, _)| tree.is_of_setup(*row))
        .filter(|(_, it)| it.is_setup() && !tree.is_of_setup(row));
    let mut owners: Vec<_> = [(row, step_at(lane, failure))]
        .into_iter()
        .chain(tree.ancestors(row).map(|(row, by)| (row, Some(by.name()))))
        .collect();
    owners.extend(setups.map(|(row, _)| (row, None)));
    // A guest lists what its hosts' hooks took, so the outermost that has a file is the one that made it.
    let (mut makers, mut logs) = (HashMap::default(), HashMap::default());
    for &(row, step) in &owners {
        for (position, file) in tree.get(row).artifacts().iter().enumerate() {
            makers.insert((file.name(), file.at.0, &file.by), (row, position, step));
            logs.extend(file.snapshot.is_none().then_some(((row, file.name()), position)));
        }
    }

    let is_highlighted = |file: &Artifact| snapshot.is_some_and(|it| it.is_highlighted(file));
    let is_own = |file: &&Artifact| file.snapshot.is_none() && file.source.after.is_none();
    let mut own: Vec<_> = lane.artifacts().iter().rev().filter(is_own).collect();
    own.sort_by_key(|file| file.by != *failure.by());
    let mut taken: Vec<_> = snapshot.iter().flat_map(|it| it.artifacts()).collect();
    taken.sort_by_key(|file| !is_highlighted(file));
    let mut seen = HashSet::default();
    let describe = |file: &'a Artifact| {
        let &(row, position, step) = makers.get(&(file.name(), file.at.0, &file.by))?;
        let whole = logs.get(&(row, file.name())).filter(|_| file.is_end_of_log());
        let (owner, position) = (tree.get(row), whole.copied().unwrap_or(position));
        let artifact = &owner.artifacts()[position];
        let since = file.source.printed.map_or(0, |printed| {
            artifact.cut_from.unwrap_or(artifact.size).saturating_sub(printed)
        });
        let is_cut_there = artifact.cut_from.is_some() && since > artifact.size / 2;
        // Once the cleanups have begun, a state differs from any that follows a step.
        let is_comparable =
            !artifact.is_json() || (step.is_some() && failure.origin() != Origin::Cleanup);
        (is_comparable && seen.insert((row, file.name()))).then(|| FileOfFailure {
            subject: FileToCompare { artifact, owner, step, references: None },
            place: (row, position),
            is_highlighted: is_highlighted(file),
            is_evidence: file.snapshot.is_some() || file.by == *failure.by(),
            length: if since == 0 || is_cut_there { u64::MAX } else { artifact.size - since },
        })
    };
    taken.into_iter().chain(own).filter_map(describe).take(FILES).collect()
}

/// The step that failed, or else the latest that had begun.
fn step_at<'a>(lane: &'a LaneReport, failure: &'a Failure) -> Option<&'a str> {
    let begun = lane.steps().filter(|it| it.attempts() > 0 && it.record.start <= failure.facts.at);
    failure
        .step_of_plan()
        .map(|(_, step)| step)
        .or_else(|| Some(begun.max_by_key(|it| it.record.start)?.name))
}

/// The most telling comes first.
fn compare_all(
    all: Vec<FileOfFailure<'_>>,
    failure: &Failure,
    secrets: Option<&Secrets>,
    budget: &mut u64,
) -> Vec<ComparedFile> {
    let (mut compared, mut programs, mut latest) = (Vec::new(), Vec::new(), None);
    for FileOfFailure { subject, place, is_highlighted, is_evidence, length } in all {
        let (artifact, references) = (subject.artifact, subject.references.as_ref());
        if *budget == 0 || !(references.is_some() || artifact.is_log() || has_json_lines(artifact))
        {
            continue;
        }
        let mut file = ComparedFile {
            name: artifact.name.clone(),
            place,
            is_highlighted,
            is_evidence,
            against: references.map(|it| it.lanes.clone()),
            note: None,
            fields: Vec::new(),
            kinds: Vec::new(),
            total: 0,
            lines: 0,
            marks: Vec::new(),
        };
        let is_failed_step =
            |step: &mut SmolStr| failure.step_of_plan() == Some((subject.owner.id.plan(), step));
        file.against.iter_mut().for_each(|it| _ = it.step.take_if(is_failed_step));
        let mut spend = |file: &Artifact| *budget = budget.saturating_sub(file.size.max(OPENING));
        spend(artifact);
        let outcome = match references.filter(|_| artifact.is_json() && !has_json_lines(artifact)) {
            Some(references) => compare_json(&subject, references, secrets, &mut file),
            None => compare_log(&subject, length, &mut file, &mut latest, spend),
        };
        if let Err(why) = outcome {
            (file.against, file.note) = (None, Some(why.to_string()));
        }
        programs.push(artifact.source.program.as_ref());
        compared.push(file);
    }
    note_common_kinds(&mut compared, &programs);
    for file in &mut compared {
        // With nothing to compare, what came last is nearer to the failure than the start-up is.
        let order = |line: u64, is_alone: bool| if is_alone { u64::MAX - line } else { line };
        let is_alone = file.against.is_none();
        file.kinds.sort_by_key(|it| {
            (
                it.is_frame,
                it.severity == 0,
                it.is_common,
                Reverse(it.severity),
                order(it.line, is_alone && it.severity == 0),
            )
        });
        // The first news may be the cause of all the louder lines after it, so it stays near the top.
        let earliest = (0..file.kinds.len())
            .filter(|&at| !file.kinds[at].is_frame)
            .min_by_key(|&at| file.kinds[at].line)
            .filter(|_| !is_alone);
        earliest.filter(|&at| at > 2).inspect(|&at| file.kinds[2..=at].rotate_right(1));
        file.kinds.truncate(KEPT);
    }
    compared.sort_by_key(|it| {
        let top = it.kinds.first().map(|it| (it.severity > 0, !it.is_common, it.severity));
        Reverse((!it.fields.is_empty(), it.is_highlighted, top))
    });
    compared
}

/// With nothing to compare, what all the servers of one program say is the least likely to matter.
fn note_common_kinds(files: &mut [ComparedFile], programs: &[Option<&SmolStr>]) {
    let (mut logs, mut kinds) = (HashMap::<_, usize>::default(), HashMap::<_, usize>::default());
    for (file, program) in files.iter().zip(programs) {
        *logs.entry(program).or_default() += 1;
        file.kinds.iter().for_each(|kind| *kinds.entry((program, kind.id)).or_default() += 1);
    }
    for (file, program) in files
        .iter_mut()
        .zip(programs)
        .filter(|(it, program)| it.against.is_none() && program.is_some())
    {
        file.kinds.iter_mut().for_each(|kind| {
            kind.is_common = 2 * kinds[&(program, kind.id)] > logs[program].max(2)
        });
    }
}

fn compare_json(
    subject: &FileToCompare<'_>,
    references: &References,
    secrets: Option<&Secrets>,
    into: &mut ComparedFile,
) -> io::Result<()> {
    let here = read_json(subject.artifact, None)?;
    let readable = references
        .files
        .iter()
        .filter_map(|(file, lane)| Some((read_json(file, secrets).ok()?, &**lane)));
    let values: Vec<_> = readable.take(JSON_REFERENCES).collect();
    let references: Vec<_> = values.iter().map(|(value, lane)| (value, *lane)).collect();
    into.against.iter_mut().for_each(|it| it.count = references.len());
    into.against.take_if(|it| it.count == 0);
    let is_whole;
    (into.fields, is_whole) = fields::changes(&here, own_name(subject.owner), &references);
    into.note = (!is_whole).then(|| "too intricate to compare whole".to_owned());
    into.total = into.fields.len();
    into.fields.truncate(KEPT);
    Ok(())
}

/// Whether it is named as JSON, but is a log with an object on each line.
fn has_json_lines(file: &Artifact) -> bool {
    let start = if file.is_json() {
        file.read_start(LONGEST_LINE as u64).unwrap_or_default()
    } else {
        Vec::new()
    };
    let is_object =
        |line: &&[u8]| serde_json::from_slice::<Value>(line).is_ok_and(|it| it.is_object());
    let mut lines = start.split(|&byte| byte == b'\n');
    lines.next().filter(is_object).is_some() && lines.next().is_some_and(|it| it.starts_with(b"{"))
}

fn read_json(file: &Artifact, secrets: Option<&Secrets>) -> io::Result<Value> {
    if file.size > JSON_BYTES || file.cut_from.is_some() {
        return Err(io::Error::other("too large to compare"));
    }
    let text = file.read_start(JSON_BYTES).map_err(unreadable)?;
    let text = String::from_utf8_lossy(&text);
    let text = secrets.map_or(Cow::Borrowed(&*text), |secrets| secrets.mask(&text));
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        io::Error::other(match error.to_string().starts_with("recursion limit") {
            true => "nested too deeply to compare".to_owned(),
            false => format!("not compared, since it is no JSON: {error}"),
        })
    })
}

/// `latest` has what the passing lanes' servers of one program say, for the next log of that program.
fn compare_log(
    subject: &FileToCompare<'_>,
    length: u64,
    into: &mut ComparedFile,
    latest: &mut Option<(SmolStr, KnownKinds)>,
    mut spend: impl FnMut(&Artifact),
) -> io::Result<()> {
    if !subject.artifact.is_text().map_err(unreadable)? {
        let is_utf16 = matches!(*subject.artifact.read_start(2)?, [0xff, 0xfe] | [0xfe, 0xff]);
        return Err(io::Error::other(if is_utf16 {
            "UTF-16, where only UTF-8 is read"
        } else {
            "not text"
        }));
    }
    let references = subject.references.as_ref().map_or(&[][..], |it| &it.files);
    let names: Vec<_> =
        references.iter().map(|(_, lane)| &**lane).chain([own_name(subject.owner)]).collect();
    let (reader, mut known, mut bytes, mut lanes) =
        (WordReader::new(&names), KnownKinds::default(), 0, 0);
    for of_lane in references.chunk_by(|one, next| one.1 == next.1) {
        if lanes >= 3 && bytes > REFERENCE_BYTES {
            into.against.iter_mut().for_each(|it| it.are_all = false);
            break;
        }
        let learn = |(file, _): &&(Artifact, _)| {
            bytes += file.size;
            spend(file);
            file.reader().and_then(|log| known.learn(&reader, log)).is_ok()
        };
        lanes += usize::from(of_lane.iter().filter(learn).count() > 0);
    }
    into.against.iter_mut().for_each(|it| it.count = lanes);
    into.against.take_if(|it| it.count == 0);

    let log = subject.artifact.reader().map_err(unreadable)?.take(length);
    let mut news = known.news(&reader, log).map_err(unreadable)?;
    drop(known);
    // Which server of a cluster takes which role is down to luck.
    if let Some((program, references)) =
        subject.artifact.source.program.as_ref().zip(subject.references.as_ref())
        && !news.kinds.is_empty()
    {
        latest.take_if(|(its, _)| its != program);
        let (_, of_program) = latest.get_or_insert_with(|| {
            let (mut known, mut bytes) = (KnownKinds::default(), 0);
            for file in references.of_program.iter().take_while(|it| {
                bytes += it.size;
                bytes <= REFERENCE_BYTES
            }) {
                spend(file);
                let _ = file.reader().and_then(|log| known.learn(&reader, log));
            }
            (program.clone(), known)
        });
        news.kinds
            .iter_mut()
            .for_each(|(kind, _)| kind.is_common = kind.usual == 0 && of_program.has(kind));
        news.kinds.retain(|(kind, _)| kind.severity > 0 || !kind.is_common);
    }
    if news.has_huge_line && news.lines == 1 {
        return Err(io::Error::other("one line, too long to compare"));
    }
    into.note = match (news.has_huge_line, news.is_partial) {
        (_, true) => Some("too many kinds of line to compare all".to_owned()),
        (true, _) => Some(format!("lines are compared up to {} bytes", Number(LONGEST_LINE))),
        _ => None,
    };
    let is_marked = |severity: u8| severity > 0 || into.against.is_some();
    let marked = || news.kinds.iter().filter(|(kind, _)| is_marked(kind.severity));
    let (firsts, later) = (
        marked().map(|(kind, _)| kind.line),
        marked().flat_map(|(_, marks)| marks.iter().skip(1).copied()),
    );
    into.marks = firsts.chain(later).take(MARKS).collect();
    into.marks.sort_unstable();
    (into.total, into.lines) = (news.kinds.len(), news.lines);
    into.kinds = news.kinds.into_iter().map(|(kind, _)| kind).collect();
    // The first and the last of the ranking, either of which may be wanted.
    into.kinds.drain(
        into.total.min(4 * KEPT)..into.total.saturating_sub(KEPT).max(into.total.min(4 * KEPT)),
    );
    Ok(())
}

fn unreadable(error: io::Error) -> io::Error {
    io::Error::other(format!("its file cannot be read: {}", error.kind()))
}

/// How many of the last lines of a text come before one of their kinds repeats.
pub(crate) fn distinct_last_lines(text: &str) -> usize {
    let (reader, mut words, mut seen) =
        (WordReader::new(&[]), LineWords::default(), HashSet::default());
    let is_new = |line: &&str| {
        reader.read(line.as_bytes(), &mut words);
        seen.insert(templates::id_of(&words.words, 0))
    };
    text.lines().rev().take_while(is_new).count()
}
