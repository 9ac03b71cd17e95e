//! Durations and numbers, as people write them.

use std::fmt::{self, Display};
use std::time::Duration;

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

/// A moment to the second: `2026-12-31 12:04:12 UTC`.
pub(crate) struct Moment(pub(crate) jiff::Timestamp);

impl Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{:.0}", self.0).replace('T', " ").replace('Z', " UTC"))
    }
}
