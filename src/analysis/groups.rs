//! Telling which failures are alike.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::report::{Failure, FailureKind, LaneId, Origin, Report};
use crate::text::{Count, Plain, bounded, displayed, uncoloured};

/// Failures of one kind, at one place in one plan, whose messages differ only in numbers, ids and
/// the lane's own name.
///
/// It displays as one line: `9,998 lanes failed at 'scale up': quota exceeded`.
#[derive(Clone, Debug)]
pub struct FailureGroup<'a> {
    /// Never empty.
    failures: Vec<&'a Failure>,
}

impl<'a> FailureGroup<'a> {
    /// The earliest of them.
    pub fn first(&self) -> &'a Failure {
        self.failures[0]
    }

    /// All of them, earliest first.
    pub fn failures(&self) -> &[&'a Failure] {
        &self.failures
    }

    /// Groups any failures, the group with the earliest failure first.
    pub(crate) fn of(failures: impl Iterator<Item = &'a Failure>) -> Vec<Self> {
        let mut failures: Vec<_> = failures.collect();
        failures.sort_by_key(|failure| failure.order());
        let mut positions = HashMap::new();
        let mut groups = Vec::new();
        for failure in failures {
            let position = *positions.entry(failure.signature()).or_insert(groups.len());
            if position == groups.len() {
                groups.push(Self { failures: Vec::new() });
            }
            groups[position].failures.push(failure);
        }
        groups
    }

    /// The lanes that they name, each once. The failures of a run and of its monitors name none.
    pub(crate) fn lanes(&self) -> Vec<&'a LaneId> {
        let mut seen = HashSet::new();
        self.failures.iter().filter_map(|one| one.lane()).filter(|&id| seen.insert(id)).collect()
    }

    /// The line that it displays as, with `count` in place of the number of its lanes.
    pub(crate) fn display_with(&self, count: impl Display) -> impl Display {
        displayed(move |f| {
            let first = self.first();
            let verb = if first.kind() == FailureKind::Panic { "panicked" } else { "failed" };
            match first.origin() {
                _ if first.lane().is_none() => write!(f, "{} {verb}", first.by())?,
                Origin::Step => write!(f, "{count} {verb} at '{}'", Plain(first.name()))?,
                _ => write!(f, "{} {verb} in {count}", first.by())?,
            }
            let root = first.causes().last().map(|cause| format!(": {cause}")).unwrap_or_default();
            let text = bounded(&uncoloured(&format!("{}{root}", first.message())), 300);
            let text = text.lines().map(str::trim).collect::<Vec<_>>().join(" / ");
            write!(f, ": {}", Plain(&text))?;
            if self.failures.iter().any(|other| other.message() != first.message()) {
                f.write_str(" (and similar)")?;
            }
            Ok(())
        })
    }
}

impl Display for FailureGroup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.display_with(Count(self.lanes().len(), "lane")).fmt(f)
    }
}

/// What like failures have in common, within a run and from one run to the next.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Signature<'a> {
    plan: Option<&'a str>,
    origin: Origin,
    name: &'a str,
    kind: FailureKind,
    pattern: String,
}

impl Failure {
    pub(crate) fn signature(&self) -> Signature<'_> {
        let lane = self.lane().map(|lane| lane.name());
        let mut pattern = String::new();
        let incidental = match self.facts.incidental.as_slice() {
            [] => &incidental_phrases(self),
            stored => stored,
        };
        for text in std::iter::once(self.message()).chain(self.causes().last()) {
            let text =
                incidental.iter().fold(Cow::from(text), |text, it| text.replace(it, "").into());
            mask(&with_name_replaced(&text, lane.unwrap_or_default(), "0"), &mut pattern);
        }
        let plan = self.lane().map(|lane| lane.plan());
        Signature { plan, origin: self.origin(), name: self.name(), kind: self.kind(), pattern }
    }

    /// A hash of its signature, for use within one process.
    pub(crate) fn fingerprint(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(self.signature())
    }
}

/// The text with `other` in place of a lane's name, wherever that stands as a whole word.
pub(super) fn with_name_replaced(text: &str, name: &str, other: &str) -> String {
    let (mut masked, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(name).filter(|_| !name.is_empty()) {
        let end = start + name.len();
        if !text[..start].ends_with(char::is_alphanumeric)
            && !text[end..].starts_with(char::is_alphanumeric)
        {
            masked.push_str(&text[copied..start]);
            masked.push_str(other);
            copied = end;
        }
    }
    masked + &text[copied..]
}

/// Appends the words of `text`, with one `#` for each run of words that hold a digit. That covers
/// counts, times, addresses and ids. A plural's `s` goes too, since it follows from a count.
fn mask(text: &str, pattern: &mut String) {
    for word in text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
        if !word.contains(|c: char| c.is_ascii_digit()) {
            pattern.push_str(word.strip_suffix('s').unwrap_or(word));
            pattern.push(' ');
        } else if !pattern.ends_with('#') {
            pattern.push('#');
        }
    }
}

impl Report {
    /// The primary failures of lanes and monitors, and the run's own, with like ones together.
    /// The group that holds the first failure comes first.
    pub fn failure_groups(&self) -> Vec<FailureGroup<'_>> {
        FailureGroup::of(self.primary_failures())
    }
}

/// Reports of 0.1.0 did not store a timeout's `incidental` phrases, so they are found in its text.
/// They read `; 3 probes ran`, and go on up to the colon before what was seen.
fn incidental_phrases(failure: &Failure) -> Vec<String> {
    let is_loaded = failure.facts.error.is_none();
    if !is_loaded || failure.kind() != FailureKind::Timeout {
        return Vec::new();
    }
    let phrases_of = |text: &str| -> Vec<String> {
        let phrase = |(at, _)| {
            let rest: &str = &text[at..];
            let counted = rest[2..].trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
            let ends = [": ", ", inside ", " (not retried", "\n"].map(|end| rest.find(end));
            (counted.starts_with(" probe ran") || counted.starts_with(" probes ran"))
                .then(|| rest[..ends.into_iter().flatten().min().unwrap_or(rest.len())].to_owned())
        };
        text.match_indices("; ").filter_map(phrase).collect()
    };
    std::iter::once(failure.message()).chain(failure.causes().last()).flat_map(phrases_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_released_timeout_is_alike_to_one_that_lists_its_phrases() {
        let timeout = |probes: &str, is_released: bool| {
            let mut failure = Failure::sample();
            let facts = failure.facts_mut();
            facts.message = format!("timed out after 5s waiting for a; b{probes}: 2 ready").into();
            (facts.kind, facts.error) = (FailureKind::Timeout, None);
            facts.incidental.extend((!is_released).then(|| probes.to_owned()));
            failure
        };
        let hung = "; 1,200 probes ran; the last had no answer after 1s, and the one before saw";
        assert_eq!(incidental_phrases(&timeout(hung, true)), [hung]);
        let answered = timeout("; 1 probe ran; the last saw", false);
        assert_eq!(timeout(hung, true).signature(), answered.signature());
    }
}
