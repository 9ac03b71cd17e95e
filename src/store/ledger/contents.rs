//! Reading a ledger.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;

use super::lines::{LedgerLine, LedgerOrigin, Registration, ResourceKey};
use crate::hash;
use crate::report::{Format, Leftovers, Report};
use crate::store::decode::{LoadError, LoadProblem, json_problem, read, to_utf8};
use crate::store::folder::{LEDGER, STATE_LOCK, is_live};
use crate::store::private::PrivateFolder;

/// What a ledger says, as far as it can be read.
#[derive(Debug, Default)]
pub(crate) struct LedgerContents {
    pub(crate) origin: LedgerOrigin,
    /// What no line shows as removed, by id.
    pub(crate) pending: BTreeMap<u64, Registration>,
    /// Greater than every id so far.
    pub(crate) next_id: u64,
    /// When each of those was registered, if the ledger says.
    pub(crate) registered_at: HashMap<u64, Timestamp>,
    /// When each resource was last removed.
    pub(crate) removed: HashMap<ResourceKey, Timestamp>,
    /// The same for a ledger wherever it is moved, and whatever is added to it.
    pub(crate) fingerprint: Option<u64>,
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
        for (id, description) in contents.private().iter().flat_map(PrivateFolder::descriptions) {
            contents.pending.entry(id).and_modify(|it| {
                it.label.get_or_insert(format!("{} {}", it.kind, it.description));
                it.description = description;
            });
        }
        contents
    }

    /// The run's private folder, if it has one on this machine.
    pub(crate) fn private(&self) -> Option<PrivateFolder> {
        PrivateFolder::open(
            self.origin.private.as_ref().filter(|_| self.origin.is_of_this_machine())?.into(),
        )
    }

    /// Whether one of `removals` came after that entry was registered, and so has removed its resource.
    pub(crate) fn is_outdated(&self, id: u64, removals: &HashMap<ResourceKey, Timestamp>) -> bool {
        let removed = self.pending.get(&id).and_then(|resource| removals.get(&resource.key()));
        removed > self.registered_at.get(&id)
    }

    /// Whether a sweep would find nothing to do.
    pub(crate) fn is_settled(&self) -> bool {
        self.pending.is_empty() && self.damage.is_none()
    }

    pub(crate) fn into_leftovers(self, folder: &Path) -> Leftovers {
        let leftover = |one: Registration| (one.to_string(), one.lane.to_string());
        Leftovers {
            folder: folder.to_owned(),
            program: self.origin.program,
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
                // After damage it stays, or the damaged line could come to pass for a cut one.
                (Some(Err(error)), None) if error.is_eof() && problem.is_none() => break,
                (Some(Err(error)), _) => {
                    let at = start + first_line;
                    problem.get_or_insert_with(|| json_problem(&text, at, &without_place(&error)));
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
            LedgerLine::Opened { origin, .. } => self.origin = origin,
            LedgerLine::Registered { id, resource, at } => {
                self.fingerprint
                    .get_or_insert_with(|| hash::stable(resource.key().0, &[&format!("{at:?}")]));
                self.registered_at.extend(at.map(|at| (id, at)));
                self.next_id = self.next_id.max(id.saturating_add(1));
                self.pending.insert(id, resource);
            }
            LedgerLine::Removed { id, at } => {
                self.registered_at.remove(&id);
                self.removed.extend(self.pending.remove(&id).map(|it| it.key()).zip(at));
            }
            LedgerLine::Unknown => {}
        }
    }
}

impl Report {
    /// Takes from the folder's ledger, and from those of its saved states, what is left for a sweep. This blocks.
    pub(crate) fn read_leftovers(&mut self, folder: &Path) {
        let Some(contents) = LedgerContents::read(folder) else { return };
        let states: Vec<_> =
            contents.origin.states().filter(|it| !is_live(it)).map(Path::to_owned).collect();
        self.leftovers.push(contents.into_leftovers(folder));
        for state in states.iter().filter(|_| !folder.join(STATE_LOCK).exists()) {
            self.leftovers.extend(LedgerContents::read(state).map(|it| it.into_leftovers(state)));
        }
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
