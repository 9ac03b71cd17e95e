//! What suites and classes are called.
//!
//! Each CI system knows a case by different parts: GitLab and Prow by its suite, class and name,
//! TestGrid by its suite and name, and Jenkins by its class and name. So the suite and the class
//! each tell lanes apart.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use super::xml;
use crate::hash;
use crate::report::{LaneId, Report};

/// Hands out names that differ even after cleaning, since CI systems merge cases that are alike.
#[derive(Clone, Default)]
pub(super) struct UniqueNames {
    /// Hashes, to stay small. At worst a collision adds a needless suffix.
    taken: HashSet<u64, foldhash::fast::FixedState>,
    /// The last suffix of each name that was asked for again.
    repeats: HashMap<String, usize>,
}

impl UniqueNames {
    pub(super) fn unique(&mut self, wanted: &dyn Display) -> String {
        let wanted = trimmed(wanted);
        self.substitute(&wanted).unwrap_or(wanted)
    }

    /// Takes `wanted`, or else gives the name that was taken in its place.
    fn substitute(&mut self, wanted: &str) -> Option<String> {
        let mut substitute = None;
        while !self.taken.insert(hash::stable(0, &[substitute.as_deref().unwrap_or(wanted)])) {
            let times = self.repeats.entry(wanted.to_owned()).or_insert(1);
            *times += 1;
            substitute = Some(format!("{wanted} ({times})").trim().to_owned());
        }
        substitute
    }
}

/// Some readers trim names.
fn trimmed(name: &dyn Display) -> String {
    let name = xml::line(name);
    if name.trim().len() == name.len() { name } else { name.trim().to_owned() }
}

/// The parts as one [`trimmed`] name.
fn joined(parts: &[&str]) -> String {
    let name = parts.concat();
    if xml::is_line(&name) && name.trim().len() == name.len() { name } else { trimmed(&name) }
}

/// The suites and classes of one report.
pub(super) struct Identities<'a> {
    report: &'a Report,
    /// By row, and only for those whose plain name was taken.
    suites: HashMap<usize, String>,
    classes: HashMap<usize, String>,
}

impl<'a> Identities<'a> {
    /// Names are settled in the order given, so that they do not depend on what failed.
    pub(super) fn new(report: &'a Report) -> Self {
        let mut this = Self { report, suites: HashMap::new(), classes: HashMap::new() };
        let (mut suites, mut classes) = (UniqueNames::default(), UniqueNames::default());
        suites.unique(&this.run_suite("run"));
        classes.unique(&this.run_class());
        for (row, lane) in report.rows().enumerate() {
            let (suite, class) = (this.suite(row, lane.id()), this.class(row, lane.id()));
            this.suites.extend(suites.substitute(&suite).map(|name| (row, name)));
            this.classes.extend(classes.substitute(&class).map(|name| (row, name)));
        }
        this
    }

    pub(super) fn suite(&self, row: usize, lane: &LaneId) -> String {
        let (run, plan, name) = (self.report.name(), lane.plan(), lane.name());
        match self.suites.get(&row) {
            Some(substitute) => substitute.clone(),
            None if run == plan => joined(&[plan, "/", name]),
            None => joined(&[run, ": ", plan, "/", name]),
        }
    }

    pub(super) fn class(&self, row: usize, lane: &LaneId) -> String {
        let substitute = self.classes.get(&row).cloned();
        substitute.unwrap_or_else(|| self.class_in(lane.plan(), lane.name()))
    }

    /// The class of something in a plan.
    pub(super) fn class_in(&self, plan: &str, name: &str) -> String {
        let (run, name) = (self.report.name(), without_dots(name));
        // A run that is named as a path is one test of several, which may well share a plan.
        if run != plan && run.contains("::") {
            joined(&[run, ".", plan, ".", &name])
        } else {
            joined(&[plan, ".", &name])
        }
    }

    /// A suite that is no one lane's. Every shard has its own, which must not pass for another's.
    pub(super) fn run_suite(&self, what: &str) -> String {
        let shard = self.report.shard().map(|(index, of)| format!(", shard {index}/{of}"));
        trimmed(&format_args!("{} ({what}{})", self.report.name(), shard.unwrap_or_default()))
    }

    pub(super) fn run_class(&self) -> String {
        trimmed(&without_dots(self.report.name()))
    }
}

/// Jenkins shows only what follows a class's last dot.
fn without_dots(name: &str) -> Cow<'_, str> {
    if name.contains('.') { name.replace('.', "_").into() } else { name.into() }
}
