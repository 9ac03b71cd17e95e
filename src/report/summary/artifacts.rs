//! Artifacts in the summary. It quotes their text, since a CI log may be all that its reader has.

use std::fmt::{self, Formatter};

use crate::report::artifact::Artifact;
use crate::text::{Count, Number, Plain, bounded};

/// How many artifacts are named before the rest are counted.
const NAMED: usize = 16;
/// How much of an artifact is read.
const QUOTED_BYTES: u64 = 4096;

/// Names the artifacts, and quotes the first ones in at most `lines` lines together.
pub(super) fn list(
    f: &mut Formatter<'_>,
    label: &str,
    all: Vec<&Artifact>,
    mut lines: usize,
) -> fmt::Result {
    let Some(first) = all.first() else { return Ok(()) };
    write!(f, "\n    {label}")?;
    // A lane's artifacts share a folder.
    if let Some(folder) = first.path().as_ref().and_then(|path| path.parent()) {
        write!(f, ", in {}", Plain(&folder.to_string_lossy()))?;
    }
    f.write_str(":")?;
    // The first of several leaves room for a second.
    let share = if all.len() > 1 { lines * 2 / 3 } else { lines };
    for artifact in all.iter().take(NAMED) {
        let size = Count(artifact.size() as usize, "byte");
        let cut = if artifact.cut_from().is_some() { ", cut" } else { "" };
        write!(f, "\n      {} ({size}{cut})", Plain(artifact.name()))?;
        lines -= quote(f, artifact, lines.min(share))?;
    }
    match all.len().saturating_sub(NAMED) {
        0 => Ok(()),
        more => write!(f, "\n      and {} more", Number(more)),
    }
}

/// Quotes the start of a text, and says how many lines that took.
fn quote(f: &mut Formatter<'_>, artifact: &Artifact, most: usize) -> Result<usize, fmt::Error> {
    if most == 0 {
        return Ok(0);
    }
    let start = artifact.read_start(QUOTED_BYTES).unwrap_or_default();
    let text = start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let is_whole = artifact.size() <= start.len() as u64;
    // Reading may have split the last character; any other bad byte means that it is not text.
    if start.len() - text.len() > if is_whole { 0 } else { 3 } {
        return Ok(0);
    }
    let total = text.lines().count();
    for line in text.lines().take(most) {
        write!(f, "\n      | {}", Plain(&bounded(&line, 200)))?;
    }
    if total > most || (total > 0 && !is_whole) {
        f.write_str("\n      | …")?;
    }
    Ok(total.min(most))
}
