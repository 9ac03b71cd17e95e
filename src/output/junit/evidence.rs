//! What a lane recorded, as the output of its cases.

use std::env;
use std::path::{Path, PathBuf};

use super::lane::Cases;
use super::{JunitWriter, xml};
use crate::output::budget::{Excerpt, artifacts_by_urgency, snapshot_owners};
use crate::report::{Actor, Artifact, Role, Snapshot};
use crate::text::{Block, Count, Plain, Time};

/// Spells paths as CI systems look them up: from the root of the checkout.
pub(super) struct Attachments {
    root: Option<PathBuf>,
}

impl Attachments {
    pub(super) fn new() -> Self {
        // GitLab's root, then Jenkins's. Cargo runs a test in its package, which may be deeper.
        let named = ["CI_PROJECT_DIR", "WORKSPACE"].into_iter().filter_map(env::var_os);
        let mut roots = named.map(PathBuf::from).chain(env::current_dir());
        Self { root: roots.find_map(|root| root.canonicalize().ok()) }
    }

    fn line(&self, artifact: &Artifact) -> Option<String> {
        artifact.open().ok()?;
        let path = artifact.path()?.canonicalize().ok()?;
        let inside = |root: &Path| path.strip_prefix(root).ok();
        let path = self.root.as_deref().and_then(inside).unwrap_or(&path);
        Some(format!(
            "[[ATTACHMENT|{}]]\n",
            xml::clean(&Plain(&path.to_string_lossy()).to_string())
        ))
    }
}

impl JunitWriter<'_> {
    pub(super) fn add_evidence<'a>(&mut self, cases: &mut Cases<'a>) {
        let lane = cases.lane;
        let Some(last) = cases.all.len().checked_sub(1) else { return };
        // Code that has no case of its own speaks through the one that a reader opens first.
        let failed = lane.failure().into_iter().chain(lane.failures());
        let home = failed.filter_map(|failure| cases.find(failure.by())).next().unwrap_or(last);
        let place = |cases: &Cases<'a>, by: &'a Actor| cases.find(by).unwrap_or(home);

        let owners = snapshot_owners(lane);
        for artifact in artifacts_by_urgency(lane) {
            let owner = artifact.snapshot.and_then(|at| owners.get(&at).copied());
            let at = place(cases, owner.unwrap_or(artifact.by()));
            let case = &mut cases.all[at];
            let label = if artifact.snapshot.is_some() { "snapshot" } else { "attached" };
            let size = Count(artifact.size() as usize, "byte");
            let cut = if artifact.cut_from().is_some() { ", cut" } else { "" };
            let (name, when) = (xml::line(&artifact.name()), Time(artifact.at()));
            case.say(&format!("[{when}] {label}: {name} ({size}{cut})"));
            match self.attachments.line(artifact) {
                Some(line) => case.out += &line,
                None => case.say(&self.in_place(artifact)),
            }
        }

        let remarks = &mut self.budgets.remarks;
        let asides =
            lane.failures().filter(|one| matches!(one.role(), Role::Hook | Role::Witnessed));
        let asides = remarks.latest(asides, |budget, failure| (failure.by(), budget.show(failure)));
        let outages = remarks.latest(lane.outages().iter(), |budget, outage| {
            let (at, by, long) = (Time(outage.start()), outage.by(), Time(outage.duration()));
            let said = Block(outage.message(), 2);
            (by, budget.show(&format_args!("[{at}] {by} saw an outage of {long}: {said}")))
        });
        let notes = remarks.latest(lane.notes().iter(), |budget, note| {
            let (at, by, text) = (Time(note.at()), note.by(), Block(note.text(), 2));
            (by, budget.show(&format_args!("[{at}] {by}: {text}")))
        });
        for (noun, (lines, left_out)) in
            [("earlier failure", asides), ("earlier outage", outages), ("earlier note", notes)]
        {
            if left_out > 0 {
                cases.all[home].say(&format!("[{} left out]", Count(left_out, noun)));
            }
            for (by, line) in lines {
                let at = place(cases, by);
                cases.all[at].say(&line);
            }
        }

        let home = &mut cases.all[home];
        if lane.snapshots().iter().any(Snapshot::is_left_out) {
            home.say("snapshot: left out, past max_snapshots");
        }
        let (logs, left_out) = remarks.latest(lane.logs().iter(), |budget, log| {
            let (at, level, target) = (Time(log.at()), Plain(log.level()), Plain(log.target()));
            let (by, text) = (log.by(), Block(log.text(), 2));
            budget.show(&format_args!("[{at}] {level} {by} {target}: {text}"))
        });
        if left_out > 0 {
            home.err = format!("[{} left out]\n", Count(left_out, "earlier log line"));
        }
        home.err += &xml::clean(&logs.join("\n"));
    }

    /// With no file to link, this may be all that the reader gets of an artifact.
    fn in_place(&mut self, artifact: &Artifact) -> String {
        match self.budgets.artifacts.excerpt(artifact) {
            Ok(Excerpt::Text { text, is_whole: true }) => text,
            Ok(Excerpt::Text { text, .. }) => text + "\n[cut here]",
            Ok(Excerpt::Binary) => "[not text]".to_owned(),
            Ok(Excerpt::OverBudget) => "[left out, to keep this file small]".to_owned(),
            Err(error) => format!("[its file cannot be read: {}]", error.kind()),
        }
    }
}
