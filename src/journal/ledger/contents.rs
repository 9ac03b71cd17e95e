//! Reading a ledger.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::Deserialize;

use super::line::{LedgerLine, Registration};
use crate::journal::LoadError;
use crate::journal::folder::LEDGER;
use crate::journal::load::{LoadProblem, json, read, to_utf8};
use crate::report::{Format, Leftovers, Report};
use crate::text::Brief;

/// What a ledger says, as far as it can be read.
#[derive(Debug, Default)]
pub(crate) struct LedgerContents {
    program: Option<String>,
    /// What no line shows as removed, by id.
    pub(crate) pending: BTreeMap<u64, Registration>,
    /// The first thing that could not be read, which may have told of a resource.
    pub(crate) damage: Option<LoadError>,
    /// The text in UTF-8, without a last line that was cut short.
    pub(super) whole_lines: Vec<u8>,
}

impl LedgerContents {
    /// `None` if the run in `folder` registered nothing. This blocks.
    pub(crate) fn read(folder: &Path) -> Option<Self> {
        let path = folder.join(LEDGER);
        match read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_dir() => None,
            bytes => Some(Self::parse(&path, bytes)),
        }
    }

    pub(super) fn parse(path: &Path, bytes: io::Result<Vec<u8>>) -> Self {
        let mut contents = Self::default();
        let text = bytes.map_err(LoadProblem::Io).and_then(to_utf8);
        let problem = text.and_then(|text| contents.apply_all(text)).err();
        contents.damage = problem.map(|problem| LoadError::new(path, problem));
        contents
    }

    /// Whether a sweep would find nothing to do.
    pub(crate) fn is_settled(&self) -> bool {
        self.pending.is_empty() && self.damage.is_none()
    }

    fn into_leftovers(self, folder: &Path) -> Leftovers {
        let leftover = |one: Registration| format!("{one} of {}", Brief(&one.lane, 200));
        Leftovers {
            folder: folder.to_owned(),
            program: self.program,
            resources: self.pending.into_values().map(leftover).collect(),
            damage: self.damage.map(|error| error.to_string()),
        }
    }

    /// Goes on past a damaged line, so that it costs no other resource, and gives the first.
    fn apply_all(&mut self, mut text: Vec<u8>) -> Result<(), LoadProblem> {
        check_format(&text)?;
        let (mut start, mut problem) = (0, None);
        while start < text.len() {
            let rest = &text[start..];
            let mut lines = serde_json::Deserializer::from_slice(rest).into_iter();
            let first_line = rest.len() - rest.trim_ascii_start().len();
            let next_line = rest[first_line..].iter().position(|&byte| byte == b'\n');
            match (lines.next(), next_line) {
                (Some(Ok(line)), _) => {
                    self.apply(line);
                    start += lines.byte_offset();
                }
                // A registration that was cut short was never confirmed, so nothing was created.
                (Some(Err(error)), None) if error.is_eof() => break,
                (Some(Err(error)), _) => {
                    let at = start + first_line;
                    problem.get_or_insert_with(|| json(&text, at, &without_place(&error)));
                    start = next_line.map_or(text.len(), |end| at + end);
                }
                (None, _) => break,
            }
        }
        text.truncate(start);
        text.extend((start > 0).then_some(b'\n'));
        self.whole_lines = text;
        problem.map_or(Ok(()), Err)
    }

    fn apply(&mut self, line: LedgerLine) {
        match line {
            LedgerLine::Opened { program, .. } => self.program = program,
            LedgerLine::Registered { id, resource } => drop(self.pending.insert(id, resource)),
            LedgerLine::Removed { id } => drop(self.pending.remove(&id)),
            LedgerLine::Unknown => {}
        }
    }
}

impl Report {
    /// Takes from the folder's ledger what is left for a sweep. This blocks.
    pub(crate) fn read_leftovers(&mut self, folder: &Path) {
        self.leftovers.extend(LedgerContents::read(folder).map(|it| it.into_leftovers(folder)));
    }
}

/// Nothing is taken from a newer format, whose lines may mean something else.
fn check_format(text: &[u8]) -> Result<(), LoadProblem> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }

    let first = Versioned::deserialize(&mut serde_json::Deserializer::from_slice(text));
    let refusal = first.ok().and_then(|first| Format::try_from(first.format).err());
    refusal.map_or(Ok(()), |cause| Err(LoadProblem::Content { line: 1, cause }))
}

/// The parser counts from where it was started, not from the start of the file.
fn without_place(error: &serde_json::Error) -> serde_json::Error {
    let text = error.to_string();
    serde::de::Error::custom(text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause))
}
