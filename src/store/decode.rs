//! Reading a stored file as UTF-8, and saying where it is wrong. Reports and ledgers share this.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use super::folder::{JOURNAL, REPORT};
use crate::text::{Plain, bounded};

/// The largest file that is read.
pub(super) const MAX_BYTES: u64 = 4 << 30;

/// Why a report could not be loaded. It displays as `file:line: cause`.
pub struct LoadError {
    path: PathBuf,
    problem: LoadProblem,
}

#[derive(Debug)]
pub(super) enum LoadProblem {
    Io(io::Error),
    Content { line: usize, cause: String },
}

impl LoadError {
    pub(super) fn new(path: &Path, problem: LoadProblem) -> Self {
        Self { path: path.to_owned(), problem }
    }

    /// The file or folder at fault.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The line at fault, from 1, if the file could be read.
    pub fn line(&self) -> Option<usize> {
        match self.problem {
            LoadProblem::Io(_) => None,
            LoadProblem::Content { line, .. } => Some(line),
        }
    }

    /// The kind of I/O error, if the file could not be read.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match &self.problem {
            LoadProblem::Io(error) => Some(error.kind()),
            LoadProblem::Content { .. } => None,
        }
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Plain(&self.path.to_string_lossy()))?;
        match &self.problem {
            LoadProblem::Io(error) => write!(f, ": {error}"),
            LoadProblem::Content { line, cause } => {
                write!(f, ":{line}: {}", Plain(&bounded(cause, 1000)))
            }
        }
    }
}

/// The message, since that is what a `main` or an `unwrap` prints.
impl fmt::Debug for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for LoadError {}

pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let found = fs::metadata(path)?;
    let (kind, why) = if found.is_dir() {
        (io::ErrorKind::NotFound, format!("the folder holds neither {REPORT} nor {JOURNAL}"))
    } else if !found.is_file() {
        (io::ErrorKind::InvalidInput, "it is not a regular file".to_owned())
    } else if found.len() > MAX_BYTES {
        (
            io::ErrorKind::FileTooLarge,
            format!("it has {} bytes, and the limit is 4 GiB", found.len()),
        )
    } else {
        return fs::read(path);
    };
    Err(io::Error::new(kind, why))
}

/// Drops a byte-order mark, and converts UTF-16, which shows by its mark or its first `{`.
///
/// encoding_rs would save nothing: it finds no unmarked UTF-16, and only its streaming decoder takes
/// a journal that was cut within a character.
pub(super) fn to_utf8(mut bytes: Vec<u8>) -> Result<Vec<u8>, LoadProblem> {
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => Some(u16::from_le_bytes as fn([u8; 2]) -> u16),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => Some(u16::from_be_bytes as _),
        _ => None,
    };
    if let Some(unit) = unit {
        let mut text = String::new();
        let mut chars =
            char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit)).peekable();
        while let Some(decoded) = chars.next() {
            match decoded {
                Ok(c) => text.push(c),
                // Half a pair at the very end is a cut, which the parser judges.
                Err(_) if chars.peek().is_none() => {}
                Err(error) => {
                    return Err(problem_at(
                        text.as_bytes(),
                        text.len(),
                        format!("bad UTF-16: {error}"),
                    ));
                }
            }
        }
        bytes = text.into_bytes();
    }
    if bytes.starts_with("\u{feff}".as_bytes()) {
        bytes.drain(..3);
    }
    // A crash can leave zeros after the last write, and an editor a line end after a cut line.
    while bytes.pop_if(|last| *last == 0 || last.is_ascii_whitespace()).is_some() {}
    Ok(bytes)
}

/// A problem on the line that holds the byte at `offset`.
pub(super) fn problem_at(text: &[u8], offset: usize, cause: String) -> LoadProblem {
    let line = 1 + text[..offset].iter().filter(|&&byte| byte == b'\n').count();
    LoadProblem::Content { line, cause }
}

/// A JSON error, placed at `start` if it has no place of its own.
pub(super) fn json_problem(text: &[u8], start: usize, error: &serde_json::Error) -> LoadProblem {
    let (line, column, cause) = (error.line(), error.column(), error.to_string());
    match cause.strip_suffix(&format!(" at line {line} column {column}")) {
        // A raw line end in a string is reported from the start of the next line.
        Some(cause) if column == 0 && line > 1 => {
            LoadProblem::Content { line: line - 1, cause: cause.to_owned() }
        }
        Some(cause) => LoadProblem::Content { line, cause: format!("{cause} (column {column})") },
        None => problem_at(text, start, cause),
    }
}
