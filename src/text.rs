//! Bounding users' text, and showing it safely.

use std::fmt::{self, Display, Write};
use std::time::Duration;

/// Formats `value` into at most `cap` bytes, plus a mark if it was cut.
///
/// Formatting stops at the cap, so an endless `Display` ends too.
pub(crate) fn bounded(value: &dyn Display, cap: usize) -> String {
    let mut text = String::new();
    if write_bounded(&mut text, value, cap).is_err() {
        text.push_str("… [formatting failed]");
    }
    text
}

/// Appends what [`bounded`] gives, and fails only if `value`'s own formatting does.
pub(crate) fn write_bounded(text: &mut String, value: &dyn Display, cap: usize) -> fmt::Result {
    struct Sink<'a> {
        text: &'a mut String,
        room: usize,
        cut: bool,
    }

    impl Write for Sink<'_> {
        fn write_str(&mut self, part: &str) -> fmt::Result {
            let fits = part.floor_char_boundary(self.room);
            self.text.push_str(&part[..fits]);
            if fits < part.len() {
                (self.room, self.cut) = (0, true);
                return Err(fmt::Error);
            }
            self.room -= fits;
            Ok(())
        }
    }

    let mut sink = Sink { text, room: cap, cut: false };
    let outcome = write!(sink, "{value}");
    if sink.cut { write!(sink.text, "… [cut at {cap} bytes]") } else { outcome }
}

/// Text on one line, with everything that could steer a terminal escaped.
pub(crate) struct Plain<'a>(pub(crate) &'a str);

impl Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for c in self.0.chars() {
            let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if (c.is_control() && c != '\t') || reorders {
                write!(f, "{}", c.escape_default())?;
            } else {
                f.write_char(c)?;
            }
        }
        Ok(())
    }
}

/// Like [`Plain`], but line breaks are kept and later lines are indented by `.1` spaces.
pub(crate) struct Block<'a>(pub(crate) &'a str, pub(crate) usize);

impl Display for Block<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, line) in self.0.lines().enumerate() {
            if number > 0 {
                write!(f, "\n{:1$}", "", self.1)?;
            }
            Plain(line).fmt(f)?;
        }
        Ok(())
    }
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
        let plural = if self.0 == 1 { "" } else { "s" };
        write!(f, "{} {}{plural}", Number(self.0), self.1)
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
