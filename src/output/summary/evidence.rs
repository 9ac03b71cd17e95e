//! The evidence under a failure. It quotes artifacts, since a CI log may be all that its reader has.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::{self, Formatter};
use std::path::{Path, PathBuf};
use std::ptr;

use smol_str::SmolStr;

use crate::analysis::differences::distinct_last_lines;
use crate::analysis::digest::Digest;
use crate::report::{Actor, Artifact, ComparedFile, Failure, Snapshot, Status};
use crate::text::{Block, Brief, Count, Number, Plain, bounded, few_lines, names, uncoloured};

/// How many lines a message has, and how many are quoted of a snapshot.
const SCREEN: usize = 40;
/// How many lines are quoted of what the failed code attached.
const ATTACHED_LINES: usize = 8;
/// How many of a lane's latest notes, and of its log lines, are given.
const LATEST: usize = 5;
/// How many artifacts are named before the rest are counted.
const NAMED: usize = 16;
/// How much of an artifact is read.
const QUOTED_BYTES: u64 = 16 << 10;

/// About how many lines say what is different, and how many of the last ones are quoted of the first such log.
const FINDINGS: usize = 26;
const LAST_LINES: usize = 4;
/// Beside such findings, files that had no reference are quoted only if there are no more than this.
const FEW: usize = 3;

/// What is known of a failure's files.
#[derive(Default)]
pub(super) struct KnownFiles<'a> {
    compared: &'a [ComparedFile],
    /// Those that the findings have told of, in order.
    told: Vec<&'a ComparedFile>,
}

impl KnownFiles<'_> {
    fn of(&self, artifact: &Artifact) -> Option<&ComparedFile> {
        self.compared.iter().find(|it| it.name == artifact.name)
    }
}

/// About a screen of a message or cause, so that a long one hides nothing that follows it.
pub(super) fn abridged(text: &str) -> Cow<'_, str> {
    bounded(&uncoloured(&few_lines(text, SCREEN)), 8 << 10).into()
}

/// What else the lane of the first failure knows.
pub(super) fn write_evidence(
    f: &mut Formatter<'_>,
    digest: &Digest<'_>,
    row: usize,
    failure: &Failure,
) -> fmt::Result {
    let (lane, findings) = (digest.tree.get(row), digest.findings(failure, FINDINGS));
    let text: String =
        findings.iter().map(|it| format!("\n    {}", Block(&it.to_string(), 4))).collect();
    f.write_str(&text)?;
    let told = findings.iter().filter_map(|it| it.file).collect();
    let (known, left) = (
        KnownFiles { compared: digest.compared_files(failure), told },
        SCREEN.saturating_sub(text.lines().count()),
    );
    match failure.snapshot() {
        Some(snapshot) if snapshot.is_left_out() => {
            f.write_str("\n    snapshot: left out, past max_snapshots")?;
        }
        Some(snapshot) => write_snapshot(f, snapshot, left, &known)?,
        None => {}
    }
    // A server's hook gives its log as that was at the failure. The whole log ends with its shutdown.
    let ends = failure.snapshot().into_iter().flat_map(|snapshot| snapshot.artifacts());
    let quoted: BTreeSet<_> =
        ends.filter(|end| end.is_end_of_log()).map(|end| end.name()).collect();
    let attached = lane
        .artifacts()
        .iter()
        .filter(|one| one.by() == failure.by() && !quoted.contains(one.name()));
    write_artifacts(f, "attached", attached.collect(), 0, ATTACHED_LINES, &known)?;
    let is_of_another_attempt = |by: &Actor| {
        let failed = failure.by();
        let is_same_step = (by.origin(), by.name()) == (failed.origin(), failed.name());
        by.lane_attempt() != failed.lane_attempt() || (is_same_step && by != failed)
    };
    let notes = lane.notes();
    for note in &notes[notes.len().saturating_sub(LATEST)..] {
        let when = if is_of_another_attempt(note.by()) { ", in another attempt" } else { "" };
        write!(f, "\n    note from {}{when}: {}", note.by(), Brief(note.text(), 300))?;
    }
    let logs = &lane.logs()[..lane.logs().partition_point(|line| line.at() <= failure.at())];
    let own = logs.iter().rev().take(LATEST).take_while(|line| !is_of_another_attempt(line.by()));
    for line in &logs[logs.len() - own.count()..] {
        write!(f, "\n    log: {} {}", Plain(line.level()), Brief(line.text(), 300))?;
    }
    for status in [Status::Cancelled, Status::NotRun] {
        let steps = lane.steps().filter(|step| step.status() == status);
        let steps: Vec<_> = steps.map(|step| format!("'{}'", step.name())).collect();
        if !steps.is_empty() && !lane.is_monitor() {
            write!(f, "\n    {status}: {}", names(&steps))?;
        }
    }
    Ok(())
}

/// Names a snapshot's artifacts, the highlighted ones first, and quotes them in `lines` lines.
pub(super) fn write_snapshot(
    f: &mut Formatter<'_>,
    snapshot: &Snapshot,
    lines: usize,
    known: &KnownFiles<'_>,
) -> fmt::Result {
    let (mut all, mut rest): (Vec<_>, Vec<_>) =
        snapshot.artifacts().iter().partition(|artifact| snapshot.is_highlighted(artifact));
    let is_missing = |name: &&SmolStr| all.iter().all(|artifact| artifact.name != **name);
    let missing: Vec<_> = snapshot.highlights.iter().filter(is_missing).take(NAMED).collect();
    let highlighted = all.len();
    let rank = |artifact: &&Artifact| known.told.iter().position(|it| it.name == artifact.name);
    rest.sort_by_cached_key(|artifact| rank(artifact).unwrap_or(usize::MAX));
    all.extend(rest);
    write_artifacts(f, "snapshot", all, highlighted, lines, known)?;
    let say = |name: &SmolStr| write!(f, "\n      {} (highlighted, but not attached)", Plain(name));
    missing.into_iter().try_for_each(say)
}

/// Names the artifacts, and quotes them in at most `lines` lines together. Half of those go to the
/// first `highlighted` ones alone.
fn write_artifacts(
    f: &mut Formatter<'_>,
    label: &str,
    all: Vec<&Artifact>,
    highlighted: usize,
    lines: usize,
    known: &KnownFiles<'_>,
) -> fmt::Result {
    let Some(first) = all.first() else { return Ok(()) };
    write!(f, "\n    {label}")?;
    let home = lane_folder(first);
    if let Some(folder) = &home {
        write!(f, ", in {}", Plain(&folder.to_string_lossy()))?;
    }
    f.write_str(":")?;
    // Repeats that were only folded explain nothing, and so crowd out no other file.
    let is_unexplained = !known.told.iter().any(|it| it.against.is_some() || it.has_trouble());
    let named = if is_unexplained { NAMED } else { NAMED / 2 };
    let quote = |artifact| (lines > 0).then(|| Quote::of(artifact)).flatten().unwrap_or_default();
    let quotes: Vec<_> = all.iter().copied().take(named).map(quote).collect();
    let are_few =
        all.iter().filter(|it| known.of(it).is_none_or(|it| it.against.is_none())).count() <= FEW;
    let wanted = |(at, (artifact, quote)): (usize, (&&Artifact, &Quote))| {
        let file = known.of(artifact);
        let rank = file.and_then(|file| {
            known.told.iter().filter(|it| it.fields.is_empty()).position(|it| ptr::eq(*it, file))
        });
        match (rank, file) {
            (Some(_), _) if is_unexplained => quote.text.lines().count().min(LAST_LINES),
            (Some(0), _) => distinct_last_lines(&quote.text).min(LAST_LINES),
            (Some(_), _) => 0,
            (_, Some(ComparedFile { against: Some(_), .. })) => 0,
            (_, Some(ComparedFile { lines: 0, note: Some(_), .. })) if artifact.is_log() => 0,
            _ if is_unexplained || are_few || at < highlighted => quote.text.lines().count(),
            _ => 0,
        }
    };
    let wanted: Vec<_> = all.iter().zip(&quotes).enumerate().map(wanted).collect();
    let mut shares = vec![0; wanted.len()];
    let dealt = deal(&mut shares, &wanted[..highlighted.min(wanted.len())], lines / 2);
    deal(&mut shares, &wanted, lines - dealt);
    for ((artifact, quote), share) in all.iter().zip(&quotes).zip(shares) {
        let size = Count(artifact.size() as usize, "byte");
        let cut = if artifact.cut_from().is_some() { ", cut" } else { "" };
        write!(f, "\n      {} ({size}{cut}", Plain(artifact.name()))?;
        // What the hooks of a parent or a setup attach is in that lane's folder.
        let elsewhere = lane_folder(artifact).filter(|folder| Some(folder) != home.as_ref());
        if let Some(name) = elsewhere.as_deref().and_then(Path::file_name) {
            write!(f, ", in ../{}", Plain(&name.to_string_lossy()))?;
        }
        f.write_str(")")?;
        known
            .of(artifact)
            .and_then(ComparedFile::remark)
            .map_or(Ok(()), |it| write!(f, ": {}", Plain(&it)))?;
        quote.write(f, share)?;
    }
    match all.len().saturating_sub(named) {
        0 => Ok(()),
        more => write!(f, "\n      and {} more", Number(more)),
    }
}

/// A lane's artifacts are under one folder, two levels below the report's.
fn lane_folder(artifact: &Artifact) -> Option<PathBuf> {
    let (folder, path) = (artifact.folder.as_ref()?, artifact.path.as_ref()?);
    let parts = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/').take(2);
    Some(parts.fold(folder.to_path_buf(), |folder, part| folder.join(part)))
}

/// Deals out `lines` one at a time, so that what a short text leaves goes to the longer ones, and
/// says how many were wanted.
fn deal(shares: &mut [usize], wanted: &[usize], lines: usize) -> usize {
    let mut dealt = 0;
    for at in (0..lines).flat_map(|_| 0..wanted.len()) {
        if dealt < lines && shares[at] < wanted[at] {
            shares[at] += 1;
            dealt += 1;
        }
    }
    dealt
}

/// The end of a log, or the start of a document.
#[derive(Default)]
struct Quote {
    text: String,
    is_log: bool,
    is_whole: bool,
}

impl Quote {
    fn of(artifact: &Artifact) -> Option<Self> {
        if !artifact.is_text().ok()? {
            return None;
        }
        let (is_log, is_whole) = (artifact.is_log(), artifact.size() <= QUOTED_BYTES);
        let read = if is_log { Artifact::read_end } else { Artifact::read_start };
        let bytes = read(artifact, QUOTED_BYTES).ok()?;
        Some(Self { text: String::from_utf8_lossy(&bytes).trim_end().to_owned(), is_log, is_whole })
    }

    fn write(&self, f: &mut Formatter<'_>, share: usize) -> fmt::Result {
        let total = self.text.lines().count();
        let is_cut = share > 0 && (share < total || !self.is_whole);
        let rest = if is_cut { "\n      | …" } else { "" };
        let (before, skipped, after) =
            if self.is_log { (rest, total - share, "") } else { ("", 0, rest) };
        f.write_str(before)?;
        for line in self.text.lines().skip(skipped).take(share) {
            write!(f, "\n      | {}", Brief(line, 200))?;
        }
        f.write_str(after)
    }
}
