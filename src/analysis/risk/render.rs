//! A risk as text for a terminal, and as Markdown. Both are of bounded length.

use std::fmt::{self, Display, Formatter};

use super::assess::Risk;
use super::rating::Rating;
use crate::text::{Count, Number, Plain, bounded, displayed};

/// How many entries a list has before it counts the rest.
const ENTRIES: usize = 25;

impl Display for Risk {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let level = self.level().to_string().to_uppercase();
        write!(f, "Risk {level}: '{}'. {}", Plain(&self.run), self.reason())?;
        list(f, self.ratings(), "\n\n  ", |f, rating| {
            write!(f, "{:<8}{}", rating.level(), short(&subject(rating)))?;
            write!(f, "\n{:10}{}", "", short(&complaint(rating)))?;
            write!(f, "\n{:10}{}\n{:10}{}", "", record(rating), "", sightings(rating))
        })?;
        write!(f, "\n\n{}", self.basis())?;
        list(f, &self.unreadable, "\n  ", |f, one| {
            write!(f, "passed over {}: {}", short(&one.path), short(&one.error))
        })
    }
}

impl Risk {
    /// The summary as Markdown, for a comment on a pull request.
    ///
    /// Names and messages are in code spans, so they cannot format, link or mention anything.
    pub fn to_markdown(&self) -> String {
        let markdown = displayed(|f| {
            let (level, run) = (self.level(), code(&self.run));
            writeln!(f, "### Failure risk of {run}: {level}\n\n{}", self.reason())?;
            list(f, self.ratings(), "\n- ", |f, rating| {
                write!(f, "**{}** {}", rating.level(), code(&subject(rating)))?;
                write!(f, "\n  - {}", code(&complaint(rating)))?;
                write!(f, "\n  - {} {}", record(rating), sightings(rating))
            })?;
            let gap = if self.ratings().is_empty() { "\n" } else { "\n\n" };
            write!(f, "{gap}{}", self.basis())?;
            list(f, &self.unreadable, "\n- ", |f, one| {
                write!(f, "Passed over {}: {}", code(&one.path), code(&one.error))
            })
        });
        markdown.to_string()
    }

    fn basis(&self) -> String {
        let used = match (self.reports_used(), self.reports_too_old()) {
            (0, 0) => "The history has no other report of a run with this name.".to_owned(),
            (0, _) => "The history has no recent report of a run with this name.".to_owned(),
            (reports, _) => format!("From {} of this run.", Count(reports, "other report")),
        };
        match self.reports_too_old() {
            0 => used,
            old => format!("{used} The window leaves out {}.", Count(old, "older report")),
        }
    }
}

fn list<E>(
    f: &mut Formatter<'_>,
    entries: &[E],
    bullet: &str,
    write: impl Fn(&mut Formatter<'_>, &E) -> fmt::Result,
) -> fmt::Result {
    for entry in entries.iter().take(ENTRIES) {
        f.write_str(bullet)?;
        write(f, entry)?;
    }
    match entries.len().saturating_sub(ENTRIES) {
        0 => Ok(()),
        more => write!(f, "{bullet}and {} more", Number(more)),
    }
}

fn subject(rating: &Rating) -> String {
    let failure = rating.failure();
    failure.lane().map_or_else(|| failure.by().to_string(), ToString::to_string)
}

fn complaint(rating: &Rating) -> String {
    let failure = rating.failure();
    let by = failure.lane().map(|_| format!("{}: ", failure.by())).unwrap_or_default();
    let root = failure.causes().last().map(|cause| format!(": {cause}")).unwrap_or_default();
    format!("{by}{}{root}", failure.message())
}

fn record(rating: &Rating) -> String {
    let Some(bound) = rating.lower_bound() else { return "No earlier runs.".to_owned() };
    if rating.is_new_damage() {
        return format!("The lane never had this failure in {}.", Count(rating.runs(), "run"));
    }
    let flaky = match rating.flaky_passes() {
        0 => String::new(),
        flaky => format!(", and {} more only after a retry", Number(flaky)),
    };
    format!(
        "Passed {} of {}{flaky}: {}%, with a lower bound of {:.0}%.",
        Number(rating.clean_passes()),
        Count(rating.runs(), "run"),
        // Rounded down, so that it never seems to reach a threshold that it misses.
        100 * rating.clean_passes() / rating.runs(),
        (100.0 * bound).min(99.0),
    )
}

fn sightings(rating: &Rating) -> String {
    let Some(latest) = rating.sightings.latest else { return "This failure is new.".to_owned() };
    let place = match rating.times_seen_in_lane() {
        here if here == rating.times_seen() => String::new(),
        0 => ", only in other lanes".to_owned(),
        here => format!(", {} in this lane", Number(here)),
    };
    let (times, latest) = (Count(rating.times_seen(), "time"), latest.to_string());
    let day = latest.split('T').next().unwrap_or_default();
    format!("This failure was seen {times} before{place}, last on {day}.")
}

fn short(text: &str) -> String {
    bounded(&Plain(text), 300)
}

/// A code span that nothing in `text` can end.
fn code(text: &str) -> String {
    let text = short(text);
    // Only a run of the same length would end it, so the shortest that is absent will do.
    let runs: Vec<_> = text.split(|c| c != '`').map(str::len).collect();
    let fence = "`".repeat((1..).find(|length| !runs.contains(length)).unwrap_or_default());
    let pad = if text.contains('`') || text.is_empty() { " " } else { "" };
    format!("{fence}{pad}{text}{pad}{fence}")
}
