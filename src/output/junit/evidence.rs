//! What a lane recorded, as the output of its cases.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::case::Case;
use super::lane::LaneCases;
use super::superseded::EarlierFailure;
use super::xml;
use crate::output::artifacts::{FileIdentity, RealPaths, artifacts_by_urgency, snapshot_owners};
use crate::output::budget::{Budgets, Excerpt};
use crate::report::{Actor, Artifact, LaneId, LaneReport, Report, Role, Snapshot};
use crate::text::{Block, Count, Plain, Time, bounded};

const PAGE: &str = "report.html";
/// How many failed cases link the page, and how many others. Jenkins keeps a copy of it for each.
const PAGE_LINKS: usize = 20;

/// Adds output to cases, for as long as the file has room.
pub(super) struct EvidenceWriter<'a> {
    pub(super) budgets: Budgets,
    attachments: &'a Attachments,
    page_links: [usize; 2],
    /// The lane that quotes each file, if files can be listed twice.
    quoted: Option<HashMap<FileIdentity<'a>, &'a LaneId>>,
}

impl<'e> EvidenceWriter<'e> {
    pub(super) fn new(report: &Report, attachments: &'e Attachments) -> Self {
        let quoted = FileIdentity::may_repeat_in(report).then(HashMap::default);
        Self {
            budgets: Budgets::new(4 << 20, 2 << 20, 1 << 20),
            attachments,
            page_links: [0; 2],
            quoted,
        }
    }

    pub(super) fn add_to<'a>(
        &mut self,
        lane: &'e LaneReport,
        cases: &mut LaneCases<'a>,
        earlier: &[EarlierFailure<'e>],
    ) where
        'e: 'a,
    {
        self.budgets.next_lane();
        if lane.detail.is_some() {
            self.add_own(lane, cases);
        }
        for one in earlier {
            let artifacts = one.artifacts();
            if let Some(at) = cases.find(one.by).filter(|_| !artifacts.is_empty()) {
                let case = &mut cases.all[at];
                case.say(&format!("superseded: {}", bounded(&one.failure.headline(), 1000)));
                self.add_artifacts(lane.id(), case, artifacts);
            }
        }
    }

    fn add_own<'a>(&mut self, lane: &'e LaneReport, cases: &mut LaneCases<'a>)
    where
        'e: 'a,
    {
        let Some(last) = cases.all.len().checked_sub(1) else { return };
        // Code that has no case of its own speaks through the one that a reader opens first.
        let failed = lane.failure().into_iter().chain(lane.failures());
        let home = failed.filter_map(|failure| cases.find(failure.by())).next().unwrap_or(last);
        let place = |cases: &LaneCases<'a>, by: &'a Actor| cases.find(by).unwrap_or(home);

        let owners = snapshot_owners(lane);
        let mut artifacts = BTreeMap::<_, Vec<_>>::new();
        // A state that was read as a reference says nothing of its own lane.
        for (_, artifact) in
            artifacts_by_urgency(lane).into_iter().filter(|(_, it)| it.source.after.is_none())
        {
            let owner = artifact.snapshot.and_then(|at| owners.get(&at)).map(|one| one.by());
            let at = place(cases, owner.unwrap_or(artifact.by()));
            artifacts.entry((at != home, at)).or_default().push(artifact);
        }
        let is_for_other =
            |one: &&Artifact| one.snapshot.is_some_and(|at| !owners.contains_key(&at));
        for ((_, at), artifacts) in artifacts {
            if artifacts.iter().any(is_for_other) {
                cases.all[at].say("It took a snapshot for another lane's failure.");
            }
            self.add_artifacts(lane.id(), &mut cases.all[at], artifacts);
        }

        let remarks = &mut self.budgets.remarks;
        let asides = lane.failures().filter(|one| {
            matches!(one.role(), Role::Known | Role::Rehearsed | Role::Hook | Role::Witnessed)
        });
        let asides =
            remarks.latest(asides, |budget, failure| (failure.by(), budget.show_failure(failure)));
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

    /// GitLab links only a case's first attachment, and Jenkins drops the middle of the output of a
    /// case that passed. So the first is the page, which leads to the rest, or else the snapshot of
    /// the case's own failure.
    fn add_artifacts(
        &mut self,
        lane: &'e LaneId,
        case: &mut Case<'_>,
        mut artifacts: Vec<&'e Artifact>,
    ) {
        if let Some(own) = case.finals.first().and_then(|failure| failure.facts.snapshot) {
            artifacts.sort_by_key(|artifact| artifact.snapshot != Some(own));
        }
        let page_links = &mut self.page_links[usize::from(case.is_red())];
        if artifacts.len() > 1
            && *page_links < PAGE_LINKS
            && let Some(line) = self.attachments.page_line(artifacts[0])
        {
            *page_links += 1;
            case.say("The page has all that is attached:");
            case.out += &line;
        }
        for artifact in artifacts {
            let label = if artifact.snapshot.is_some() { "snapshot" } else { "attached" };
            let size = Count(artifact.size() as usize, "byte");
            let cut = if artifact.cut_from().is_some() { ", cut" } else { "" };
            let (name, when) = (xml::line(&artifact.name()), Time(artifact.at()));
            case.say(&format!("[{when}] {label}: {name} ({size}{cut})"));
            match self.attachments.line(artifact) {
                Some(line) => case.out += &line,
                None => case.say(&self.in_place(lane, artifact)),
            }
        }
    }

    /// With no file to link, this may be all that the reader gets of an artifact.
    fn in_place(&mut self, lane: &'e LaneId, artifact: &'e Artifact) -> String {
        let file = FileIdentity::of(artifact);
        if let Some(other) = self.quoted.as_ref().and_then(|quoted| quoted.get(&file)) {
            return format!("[quoted in {other}]");
        }
        match self.budgets.artifacts.excerpt(artifact) {
            Ok(Excerpt::Text { text, .. }) => {
                self.quoted.as_mut().map(|quoted| quoted.insert(file, lane));
                text
            }
            Ok(Excerpt::Binary) => "[not text]".to_owned(),
            Ok(Excerpt::OverBudget) => "[left out, to keep this file small]".to_owned(),
            Err(error) => format!("[its file cannot be read: {}]", error.kind()),
        }
    }
}

/// Makes the lines by which Jenkins and GitLab link a case to a file. They look a path up from the
/// root of the checkout.
pub(super) struct Attachments {
    root: Option<PathBuf>,
    /// Files that are being written, and so may not exist yet.
    coming: Vec<PathBuf>,
    files: RealPaths,
}

impl Attachments {
    pub(super) fn new(coming: &[&Path]) -> Self {
        // GitLab's root, then Jenkins's. Cargo runs a test in its package, which may be deeper.
        let named = ["CI_PROJECT_DIR", "WORKSPACE"].into_iter().filter_map(env::var_os);
        let mut roots = named.map(PathBuf::from).chain(env::current_dir());
        Self {
            root: roots.find_map(|root| root.canonicalize().ok()),
            coming: coming.iter().map(PathBuf::from).collect(),
            files: RealPaths::default(),
        }
    }

    fn line(&self, artifact: &Artifact) -> Option<String> {
        Some(self.link(&self.files.of(artifact)?))
    }

    /// Links the page in the artifact's report folder, if there is one.
    fn page_line(&self, artifact: &Artifact) -> Option<String> {
        let folder = artifact.folder.as_ref()?;
        let page = folder.canonicalize().ok()?.join(PAGE);
        // A symbolic link could make a CI server publish any file.
        let is_file = || page.symlink_metadata().is_ok_and(|found| found.is_file());
        (self.coming.contains(&folder.join(PAGE)) || is_file()).then(|| self.link(&page))
    }

    fn link(&self, path: &Path) -> String {
        let inside = |root: &Path| path.strip_prefix(root).ok();
        let path = self.root.as_deref().and_then(inside).unwrap_or(path).to_string_lossy();
        format!("[[ATTACHMENT|{}]]\n", xml::clean(&Plain(&path).to_string()))
    }
}
