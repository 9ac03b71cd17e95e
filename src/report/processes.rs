//! The processes of a distributed run, and joining their reports.
//!
//! A process's report lists the lanes that it was given. It also lists those that no process was
//! given, and those that a lost one was running, so several reports may have those.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::children::take_families;
use super::lane::LaneReport;
use super::merge::MergeError;
use super::run::Report;
use super::status::{Status, Verdict};
use crate::error::{Class, StepError};
use crate::redact::Secrets;
use crate::shape::first_repeat;
use crate::text::{Count, Number, Plain};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Distribution {
    pub(crate) run_id: Arc<str>,
    /// Whose report this is. A merged one has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) process: Option<Arc<str>>,
    /// How many lanes the whole run has.
    #[serde(default)]
    pub(crate) lanes: usize,
    /// Those that it knows of. It is empty if this process took no part.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) processes: Vec<ProcessRecord>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ProcessRecord {
    pub(crate) name: Arc<str>,
    /// By the server's clock, which all share.
    pub(crate) started: Timestamp,
    /// How many it was given.
    pub(crate) lanes: usize,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) lost: bool,
}

impl Distribution {
    #[cfg(feature = "temporal")]
    pub(crate) fn new(run_id: &str, process: &str) -> Self {
        Self {
            run_id: run_id.into(),
            process: Some(process.into()),
            lanes: 0,
            processes: Vec::new(),
        }
    }
}

impl LaneReport {
    /// In a distributed run, the name of the process that ran it.
    pub fn process_name(&self) -> Option<&str> {
        self.detail.as_ref()?.process.as_deref()
    }

    /// Whether all that is known of it is that its process was lost.
    fn is_lost(&self) -> bool {
        self.status == Status::Unknown && self.attempts == 0 && self.process_name().is_some()
    }

    /// What to say of it if it [is lost](Self::is_lost).
    #[cfg(any(feature = "html", feature = "junit"))]
    pub(crate) fn lost_with(&self) -> Option<String> {
        let process = self.process_name().filter(|_| self.is_lost())?;
        Some(format!("lost with process '{}'", crate::text::Brief(process, 200)))
    }
}

impl Report {
    /// The name of its process, if it is one process's report of a distributed run.
    ///
    /// It then has the verdict of the whole run, but not the lanes of the other processes.
    /// [`merge`](Self::merge) joins them.
    pub fn process_name(&self) -> Option<&str> {
        self.header.distribution.as_ref()?.process.as_deref()
    }

    pub(crate) fn processes(&self) -> &[ProcessRecord] {
        self.header.distribution.as_ref().map_or(&[], |distribution| &distribution.processes)
    }

    /// How many lanes a merged report lacks because a process's report was missing.
    pub(crate) fn lanes_missing(&self) -> usize {
        let whole = self.header.distribution.as_ref().filter(|it| it.process.is_none());
        whole.map_or(0, |whole| whole.lanes.saturating_sub(self.top_lanes().count()))
    }

    /// What its times count from, on the clock that a merge goes by.
    pub(crate) fn shared_start(&self) -> Timestamp {
        let own = self.processes().iter().find(|it| Some(&*it.name) == self.process_name());
        own.map_or(self.header.started, |own| own.started)
    }

    /// What tells it from the other parts of its run, if it is a part.
    pub(crate) fn part_name(&self) -> Option<String> {
        let shard =
            self.shard().filter(|&(_, of)| of > 1).map(|(index, _)| format!("shard {index}"));
        shard.or_else(|| Some(format!("process {}", self.process_name()?)))
    }

    /// Gives its process's name to every row that has started.
    pub(crate) fn name_process(&mut self) {
        let Some(name) = self.header.distribution.as_ref().and_then(|it| it.process.clone()) else {
            return;
        };
        let started = self.tries_mut().filter(|row| row.attempts > 0);
        started.for_each(|row| row.detail_mut().process = Some(name.clone()));
    }
}

/// Replaces the reports of each distributed run's processes with one of the whole run.
pub(super) fn join_processes(reports: Vec<Report>) -> Result<Vec<Report>, MergeError> {
    let (mut others, mut runs) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for report in reports {
        match report.header.distribution.as_ref().filter(|it| it.process.is_some()) {
            Some(it) => runs
                .entry((report.header.name.clone(), it.run_id.clone()))
                .or_default()
                .push(report),
            None => others.push(report),
        }
    }
    for parts in runs.into_values() {
        others.push(join(parts)?);
    }
    Ok(others)
}

fn join(mut parts: Vec<Report>) -> Result<Report, MergeError> {
    let mismatch = |reason| Err(MergeError::Mismatch { reason });
    parts.sort_by(|one, other| one.process_name().cmp(&other.process_name()));
    if let Some(name) = first_repeat(parts.iter().filter_map(Report::process_name)) {
        return mismatch(format!("two are of process {name:?}"));
    }
    let started = parts.iter().flat_map(Report::top_lanes).filter(|lane| lane.attempts > 0);
    if let Some(lane) = first_repeat(started.map(LaneReport::id)) {
        return mismatch(format!(
            "lane {lane} ran in two processes, so their run id was used twice"
        ));
    }

    let processes = known_processes(&parts);
    let fullest = parts.iter().max_by_key(|part| (part.processes().len(), part.lanes_offered()));
    let mut header = fullest.unwrap_or(&parts[0]).header.clone();
    let lanes =
        parts.iter().filter_map(|part| part.header.distribution.as_ref()).map(|it| it.lanes).max();
    let lanes = lanes.unwrap_or(0);
    header.distribution.iter_mut().for_each(|it| {
        (it.process, it.lanes, it.processes) = (None, lanes, processes.clone());
    });
    let present: HashSet<_> =
        parts.iter().filter_map(|part| Some(part.process_name()?.to_owned())).collect();
    let failed =
        parts.iter().filter(|part| part.primary_failures().any(|it| it.facts.in_process.is_none()));
    let failed: HashSet<_> =
        failed.filter_map(|part| Some(part.process_name()?.to_owned())).collect();

    for part in &mut parts {
        match processes.iter().find(|record| Some(&*record.name) == part.process_name()) {
            Some(record) => {
                part.header.started = record.started;
                // The others have seen the run to its end.
                if record.lost {
                    part.verdict = Verdict::Failed;
                }
            }
            // It was refused, so its lanes may not even be the run's.
            None if !processes.is_empty() => part.lanes.clear(),
            None => {}
        }
        part.failures
            .retain(|it| it.facts.in_process.as_deref().is_none_or(|name| !failed.contains(name)));
    }
    let mut merged = Report::concatenate(header, parts);
    let mut messages = HashSet::new();
    merged.failures.sort_by_key(|failure| failure.order());
    merged.failures.retain(|failure| {
        messages.insert((failure.facts.message.clone(), failure.facts.causes.clone()))
    });
    let mut warnings = HashSet::new();
    merged.warnings.retain(|warning| warnings.insert(warning.clone()));
    merged.lanes = each_once(take(&mut merged.lanes));

    let missing = processes.iter().filter(|record| !present.contains(&*record.name));
    let mut problems: Vec<_> = missing
        .map(|it| {
            format!(
                "the report of process '{}' is missing, which had {}",
                Plain(&it.name),
                Count(it.lanes, "lane")
            )
        })
        .collect();
    if problems.is_empty() && merged.lanes_missing() > 0 && merged.passed() {
        let listed = merged.top_lanes().count();
        problems.push(format!(
            "the reports have only {} of the run's {}",
            Number(listed),
            Count(lanes, "lane")
        ));
    }
    for problem in problems {
        let error = StepError::new(problem, Class::default());
        merged.fail(error, merged.duration, usize::MAX, &Secrets::default());
    }
    Ok(merged)
}

/// All that any of them knows of each process, in the order in which they started.
fn known_processes(parts: &[Report]) -> Vec<ProcessRecord> {
    let mut known = BTreeMap::new();
    for record in parts.iter().flat_map(Report::processes) {
        let all = known.entry(record.name.clone()).or_insert_with(|| record.clone());
        all.started = all.started.min(record.started);
        (all.lanes, all.lost) = (all.lanes.max(record.lanes), all.lost || record.lost);
    }
    let mut known: Vec<_> = known.into_values().collect();
    known.sort_by_key(|record| record.started);
    known
}

/// Keeps the entry of each lane that tells the most, and orders the lanes as they started.
fn each_once(mut lanes: Vec<LaneReport>) -> Vec<LaneReport> {
    let worth =
        |lane: &LaneReport| (lane.attempts > 0, lane.is_lost(), lane.status == Status::NotRun);
    let (mut families, mut positions) = (Vec::<(LaneReport, _)>::new(), HashMap::new());
    for family in take_families(&mut lanes) {
        match positions.entry(family.0.id.clone()) {
            Entry::Vacant(free) => {
                free.insert(families.len());
                families.push(family);
            }
            Entry::Occupied(at) if worth(&family.0) > worth(&families[*at.get()].0) => {
                families[*at.get()] = family
            }
            Entry::Occupied(_) => {}
        }
    }
    families.sort_by_key(|(lane, _)| (lane.wave, lane.attempts == 0, lane.start));
    families.into_iter().flat_map(|(lane, children)| [lane].into_iter().chain(children)).collect()
}
