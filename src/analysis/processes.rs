//! Joining the reports of a distributed run's processes. Several of them may list one lane.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::take;

use super::join::MergeError;
use crate::error::StepError;
use crate::redact::Secrets;
use crate::report::{LaneReport, ProcessRecord, Report, Status, Verdict, take_families};
use crate::shape::first_repeat;
use crate::text::{Count, Number, Plain};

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
        let error = StepError::without_line(problem);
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
