//! Bounding users' text, and showing it safely.

mod amounts;
mod cut;
mod file_name;

use std::borrow::Cow;
use std::fmt::{self, Display};

pub(crate) use self::amounts::{Count, Moment, Number, Time};
#[cfg(any(feature = "html", feature = "junit"))]
pub(crate) use self::cut::split;
pub(crate) use self::cut::{bounded, few_lines, first, last, write_bounded};
pub(crate) use self::file_name::slug;

/// What `write` writes. The standard library has `fmt::from_fn` only from Rust 1.93.
pub(crate) fn displayed(write: impl Fn(&mut fmt::Formatter<'_>) -> fmt::Result) -> impl Display {
    struct Displayed<F>(F);
    impl<F: Fn(&mut fmt::Formatter<'_>) -> fmt::Result> Display for Displayed<F> {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            self.0(f)
        }
    }
    Displayed(write)
}

/// Text on one line, with everything that could steer a terminal escaped.
pub(crate) struct Plain<'a>(pub(crate) &'a str);

impl Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // With no early exit, this is done many bytes at a time.
        if self.0.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~')) {
            return f.write_str(self.0);
        }
        let steers = |c: char| {
            let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            (c.is_control() && c != '\t') || reorders
        };
        let mut written = 0;
        for (at, found) in self.0.match_indices(steers) {
            write!(f, "{}{}", &self.0[written..at], found.escape_default())?;
            written = at + found.len();
        }
        f.write_str(&self.0[written..])
    }
}

/// A message or a log line as [`Plain`] gives it, without its colours and cut to `.1` bytes.
pub(crate) struct Brief<'a>(pub(crate) &'a str, pub(crate) usize);

impl Display for Brief<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Plain(&bounded(&uncoloured(self.0), self.1)).fmt(f)
    }
}

/// A message or a log without its colours. Each line is [`Plain`], and those after the first are
/// indented by `.1` spaces.
pub(crate) struct Block<'a>(pub(crate) &'a str, pub(crate) usize);

impl Display for Block<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, line) in uncoloured(self.0).lines().enumerate() {
            if number > 0 {
                write!(f, "\n{:1$}", "", self.1)?;
            }
            Plain(line).fmt(f)?;
        }
        Ok(())
    }
}

/// Drops the codes that set colours, and the "erase in line" that `gcc` and `grep` put after them.
/// Other sequences stay, to be shown as escapes, since they may be what a test is about.
pub(crate) fn uncoloured(text: &str) -> Cow<'_, str> {
    const START: &str = "\x1b[";
    let Some((before, rest)) = text.split_once(START) else { return text.into() };
    let mut kept = before.to_owned();
    for part in rest.split(START) {
        let command = part.trim_start_matches(|c| matches!(c, '0'..='9' | ';' | ':'));
        match command.strip_prefix(['m', 'K']) {
            Some(after) => kept.push_str(after),
            None => kept.extend([START, part]),
        }
    }
    kept.into()
}

/// How much of a file's start tells whether it is text.
pub(crate) const SNIFFED: usize = 1024;

/// Whether a file that starts so is text. A few stray bytes do not make a log binary.
pub(crate) fn is_text(start: &[u8]) -> bool {
    let start = &start[..start.len().min(SNIFFED)];
    let stray: usize = start.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    !start.contains(&0) && stray * 10 <= start.len()
}

/// A word as a shell must be given it.
pub(crate) fn shell_word(word: &str) -> String {
    match shell_words::quote(word) {
        // The crate follows POSIX, but bash and zsh also expand braces and history.
        Cow::Borrowed(bare) if bare.contains(['{', '!']) => format!("'{bare}'"),
        quoted => quoted.into_owned(),
    }
}

/// The first few names, and a count of the rest. It is safe for a terminal.
pub(crate) fn names(all: &[impl AsRef<str>]) -> String {
    const NAMES: usize = 5;
    let few = all.iter().take(NAMES).map(|name| Plain(&bounded(&name.as_ref(), 100)).to_string());
    let few = few.collect::<Vec<_>>().join(", ");
    match all.len().saturating_sub(NAMES) {
        0 => few,
        more => format!("{few} and {} more", Number(more)),
    }
}
