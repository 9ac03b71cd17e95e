//! Bounding users' text, and showing it safely.

mod cut;

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::time::Duration;

pub(crate) use self::cut::{bounded, few_lines, write_bounded};
#[cfg(any(feature = "html", feature = "junit"))]
pub(crate) use self::cut::{last, split};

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

/// A duration as people say it: `250ms`, `1.5s`, `40m 12s`.
pub(crate) struct Time(pub(crate) Duration);

impl Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, millis) = (self.0.as_secs(), self.0.as_millis());
        match seconds {
            0 if self.0.is_zero() => f.write_str("0s"),
            0 if millis == 0 => write!(f, "{}µs", self.0.as_micros()),
            0 => write!(f, "{millis}ms"),
            1..60 => write!(f, "{}s", (millis / 10) as f64 / 100.0),
            _ => {
                let parts = [(seconds / 3600, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
                let mut gap = "";
                for (amount, unit) in parts.into_iter().filter(|part| part.0 > 0) {
                    write!(f, "{gap}{amount}{unit}")?;
                    gap = " ";
                }
                Ok(())
            }
        }
    }
}

/// A number with thousands separators.
pub(crate) struct Number(pub(crate) usize);

impl Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            small @ 0..1000 => write!(f, "{small}"),
            large => write!(f, "{},{:03}", Number(large / 1000), large % 1000),
        }
    }
}

/// A number and its noun: `1 lane`, `9,998 lanes`.
pub(crate) struct Count(pub(crate) usize, pub(crate) &'static str);

impl Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = match self.0 {
            1 => "",
            _ if self.1.ends_with("ss") => "es",
            _ => "s",
        };
        write!(f, "{} {}{plural}", Number(self.0), self.1)
    }
}

/// A word as a POSIX shell must be given it.
pub(crate) fn shell_word(word: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c);
    match !word.is_empty() && word.chars().all(is_bare) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// A short, portable piece of a file name. It is not unique: the caller adds a number or a hash.
pub(crate) fn slug(name: &str) -> String {
    const LONGEST: usize = 60;
    // The end is kept because it holds the extension, or the number that tells lanes apart.
    let excess = name.chars().count().saturating_sub(LONGEST);
    let mut slug = String::new();
    for c in name.chars().skip(excess) {
        let lone_dot = c == '.' && !slug.is_empty() && !slug.ends_with('.');
        slug.push(if c.is_ascii_alphanumeric() || c == '-' || lone_dot { c } else { '_' });
    }
    if slug.is_empty() || slug.ends_with('.') {
        slug.push('_');
    }
    let stem = slug.find('.').unwrap_or(slug.len());
    if is_device(&slug[..stem]) {
        slug.insert(stem, '_');
    }
    slug
}

/// Whether Windows keeps this name for a device, whatever extension follows it.
fn is_device(stem: &str) -> bool {
    match stem.to_ascii_lowercase().as_bytes() {
        [port @ .., b'0'..=b'9'] => matches!(port, b"com" | b"lpt"),
        name => matches!(name, b"con" | b"prn" | b"aux" | b"nul"),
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
