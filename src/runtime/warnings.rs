//! Trouble that fails nothing, told once for a run however many lanes meet it.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::panic::Location;
use std::sync::Mutex;

use crate::guard::lock;
use crate::text::{Number, bounded};

/// How many subjects a warning names before it counts the rest.
const NAMED: usize = 3;

/// One kind of trouble, at one line of the user's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Warning {
    /// What is wrong, without saying with whom.
    pub(crate) problem: &'static str,
    pub(crate) at: &'static Location<'static>,
}

/// The warnings of a run, in the order in which each first came.
#[derive(Debug, Default)]
pub(crate) struct Warnings {
    by_line: Mutex<HashMap<Warning, Subjects>>,
    /// Those that have no line, which come first.
    others: Mutex<Vec<String>>,
    /// The steps with a known failure that have passed in some lane, by plan and name.
    known_passes: Mutex<KnownPasses>,
}

type KnownPasses = BTreeMap<(String, String), &'static Location<'static>>;

/// Who met a warning.
#[derive(Debug, Default)]
struct Subjects {
    /// The warning's place among the others.
    rank: usize,
    named: Vec<String>,
    /// How often others than those met it.
    more: usize,
}

impl Warnings {
    /// Notes that `subject` met the trouble. Gives the warning's text if it is the first to.
    pub(crate) fn add(&self, warning: Warning, subject: &str) -> Option<String> {
        let subject = bounded(&subject, 200);
        let mut all = lock(&self.by_line);
        let rank = all.len();
        let subjects =
            all.entry(warning).or_insert_with(|| Subjects { rank, ..Subjects::default() });
        let is_first = subjects.named.is_empty();
        if subjects.named.contains(&subject) {
            return None;
        }
        if subjects.named.len() < NAMED {
            subjects.named.push(subject);
        } else {
            subjects.more += 1;
        }
        is_first.then(|| subjects.describe(warning))
    }

    pub(crate) fn note_known_pass(&self, plan: &str, step: &str, at: &'static Location<'static>) {
        lock(&self.known_passes).insert((plan.to_owned(), step.to_owned()), at);
    }

    pub(crate) fn take_known_passes(&self) -> KnownPasses {
        std::mem::take(&mut lock(&self.known_passes))
    }

    pub(crate) fn add_text(&self, text: String) {
        lock(&self.others).push(text);
    }

    pub(crate) fn add_new_text(&self, text: String) {
        let mut others = lock(&self.others);
        if !others.contains(&text) {
            others.push(text);
        }
    }

    pub(crate) fn texts(&self) -> Vec<String> {
        let all = lock(&self.by_line);
        let mut all: Vec<_> = all.iter().collect();
        all.sort_by_key(|(_, subjects)| subjects.rank);
        let by_line = all.into_iter().map(|(&warning, subjects)| subjects.describe(warning));
        lock(&self.others).iter().cloned().chain(by_line).collect()
    }
}

impl Subjects {
    fn describe(&self, Warning { problem, at }: Warning) -> String {
        let mut text = self.named.join(", ");
        if self.more > 0 {
            let _ = write!(text, " and {} more", Number(self.more));
        }
        format!("{text}: {problem} (at {at})")
    }
}
