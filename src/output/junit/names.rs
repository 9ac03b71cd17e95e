//! What suites and classes are called.
//!
//! Each CI system knows a case by different parts: GitLab and Prow by its suite, class and name,
//! TestGrid by its suite and name, and Jenkins by its class and name. So the suite and the class
//! each tell lanes apart.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use super::xml;
use crate::analysis::rows::RowTree;
use crate::hash;
use crate::report::Report;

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

/// The names of rows, by which CI systems follow them from run to run.
pub(super) struct LaneNames<'a> {
    /// The shard or process.
    part: Option<String>,
    /// The plan and name of each superseded child.
    superseded: HashSet<(&'a str, &'a str)>,
}

impl<'a> LaneNames<'a> {
    fn new(report: &'a Report) -> Self {
        let children = report.superseded().iter().filter(|lane| lane.parent().is_some());
        Self {
            part: report.part_name(),
            superseded: children.map(|lane| (lane.id().plan(), lane.id().name())).collect(),
        }
    }

    /// Each shard's setup has the name that a merge would give it, and a child lacks the number
    /// that it has only because its parent retried.
    pub(super) fn of(&self, tree: &RowTree<'a>, row: usize) -> Cow<'a, str> {
        let lane = tree.get(row);
        let (plan, name) = (lane.id().plan(), lane.id().name());
        let Some(((parent, by), mut short)) = tree.parent(row).zip(tree.short_name(row)) else {
            return match self.part.as_ref().filter(|_| lane.is_setup()) {
                Some(part) => format!("{name} ({part})").into(),
                None => name.into(),
            };
        };
        if (by.attempt() > 1 || by.lane_attempt() > 1)
            && let Some((rest, number)) = short.rsplit_once(" #")
            && number.parse::<u32>().is_ok()
            && self.superseded.contains(&(plan, &name[..name.len() - short.len() + rest.len()]))
        {
            short = rest;
        }
        [&self.of(tree, parent), "/", short].concat().into()
    }
}

/// The suites and classes of one report.
pub(super) struct SuiteNames<'a> {
    report: &'a Report,
    tree: &'a RowTree<'a>,
    pub(super) lanes: LaneNames<'a>,
    /// By row, and only for those whose plain name was taken.
    suites: HashMap<usize, String>,
    classes: HashMap<usize, String>,
}

impl<'a> SuiteNames<'a> {
    /// Names are settled in the order given, so that they do not depend on what failed.
    pub(super) fn new(report: &'a Report, tree: &'a RowTree<'a>) -> Self {
        let (lanes, suites, classes) = (LaneNames::new(report), HashMap::new(), HashMap::new());
        let mut this = Self { report, tree, lanes, suites, classes };
        let (mut suites, mut classes) = (UniqueNames::default(), UniqueNames::default());
        suites.unique(&this.run_suite("run"));
        classes.unique(&this.run_class());
        for (row, _) in tree.current() {
            let (suite, class) = (this.suite(row), this.class(row));
            this.suites.extend(suites.substitute(&suite).map(|name| (row, name)));
            this.classes.extend(classes.substitute(&class).map(|name| (row, name)));
        }
        this
    }

    pub(super) fn suite(&self, row: usize) -> String {
        let (run, plan) = (self.report.name(), self.tree.get(row).id().plan());
        let name = self.lanes.of(self.tree, row);
        match self.suites.get(&row) {
            Some(substitute) => substitute.clone(),
            None if run == plan => joined(&[plan, "/", &name]),
            None => joined(&[run, ": ", plan, "/", &name]),
        }
    }

    pub(super) fn class(&self, row: usize) -> String {
        let (plan, substitute) = (self.tree.get(row).id().plan(), self.classes.get(&row).cloned());
        substitute.unwrap_or_else(|| self.class_in(plan, &self.lanes.of(self.tree, row)))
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
        let part = shard.or_else(|| Some(format!(", process {}", self.report.process_name()?)));
        trimmed(&format_args!("{} ({what}{})", self.report.name(), part.unwrap_or_default()))
    }

    pub(super) fn run_class(&self) -> String {
        trimmed(&without_dots(self.report.name()))
    }
}

/// Jenkins shows only what follows a class's last dot.
fn without_dots(name: &str) -> Cow<'_, str> {
    if name.contains('.') { name.replace('.', "_").into() } else { name.into() }
}
