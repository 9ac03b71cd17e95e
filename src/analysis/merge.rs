//! Joining the reports of a run's shards.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::join::MergeError;
use super::processes::join_processes;
use crate::report::{ChildPlans, LaneReport, PlanDigest, Report, StopCause, Verdict, families};
use crate::shape::first_repeat;
use crate::text::{Count, Number};

impl Report {
    /// Joins the reports of all of a run's shards into one. It passes if each of them did, and
    /// together they tested something.
    ///
    /// Lanes come shard by shard, and times count from the earliest start. Artifacts stay in their
    /// shards' folders until [`save`](Self::save) gathers them.
    ///
    /// It joins the reports of a distributed run's [processes](Self::process_name) too. If one of those is
    /// missing, as when its machine was lost, the result is a failed report that says so.
    ///
    /// # Errors
    ///
    /// If a shard is missing or repeated, or belongs to another run. Also if the shards differ in
    /// the lanes, steps, child plans, monitors or setup that they had, in the lanes that their filters accept,
    /// or in how they split the lanes, since some lane may then have run in none.
    pub fn merge(shards: impl IntoIterator<Item = Report>) -> Result<Report, MergeError> {
        let mut shards = join_processes(shards.into_iter().collect())?;
        shards.sort_by_key(Report::shard);
        check(&shards)?;

        let mut header = shards[0].header.clone();
        if let Some(fullest) = shards.iter().find(|shard| shard.has_picked()) {
            header.selection = fullest.header.selection.clone();
        }
        (header.selection.shard, header.selection.split) = (None, None);
        let is_split = shards.len() > 1;
        let mut merged = Self::concatenate(header, shards);
        if is_split {
            merged.judge(merged.verdict, false);
        }
        Ok(merged)
    }

    /// False if it failed before that, as a test does whose run cannot be built.
    pub(super) fn was_given_lanes(&self) -> bool {
        self.lanes_offered() > 0 || self.passed()
    }

    /// Whether it got as far as picking its lanes.
    fn has_picked(&self) -> bool {
        self.was_given_lanes() && self.stopped != Some(StopCause::Refused)
    }

    /// Whether the two give each lane to the same shard, as far as they tell.
    pub(super) fn is_split_like(&self, other: &Report) -> bool {
        let (mine, its) = (&self.header.selection, &other.header.selection);
        mine.place().1 == its.place().1
            && (mine.split == its.split || !self.has_picked() || !other.has_picked())
    }

    /// All that it was given, or nothing if it does not tell.
    pub(super) fn offered_plans(&self) -> Cow<'_, [PlanDigest]> {
        match self.header.selection.plans.as_slice() {
            [] if self.top_lanes().count() == self.lanes_offered() => {
                PlanDigest::of(&self.lanes).into()
            }
            stored => stored.into(),
        }
    }
}

/// Checks that the sorted reports are each shard of one run, once.
fn check(shards: &[Report]) -> Result<(), MergeError> {
    let mismatch = |reason| Err(MergeError::Mismatch { reason });
    let place = |report: &Report| report.header.selection.place();
    let run_id = |report: &Report| Some(report.header.distribution.as_ref()?.run_id.clone());
    let first = shards.first().ok_or(MergeError::Empty)?;
    let of = place(first).1;
    for shard in shards {
        let (index, its_of) = place(shard);
        if shard.name() != first.name() {
            return mismatch(format!(
                "one is of {:?}, another of {:?}",
                first.name(),
                shard.name()
            ));
        } else if let Some((id, its)) =
            run_id(first).zip(run_id(shard)).filter(|(id, its)| id != its)
        {
            return mismatch(format!("one has the run id {id:?}, another {its:?}"));
        } else if its_of != of {
            return mismatch(format!("one is of a run in {of} shards, another in {its_of}"));
        } else if !(1..=of).contains(&index) {
            return mismatch(format!("there is no shard {index} of {of}"));
        }
    }
    if let Some(index) = first_repeat(shards.iter().map(|shard| place(shard).0)) {
        return Err(MergeError::RepeatedShard { index, of });
    }
    let present =
        |&index: &usize| shards.get(index - 1).is_some_and(|shard| place(shard).0 == index);
    if let Some(index) = (1..=of).find(|index| !present(index)) {
        return Err(MergeError::MissingShard { index, of });
    }
    check_lanes(shards).or_else(mismatch)
}

/// Checks that no shard can have left a lane, a step or a monitor to another that lacked it.
fn check_lanes(shards: &[Report]) -> Result<(), String> {
    // One that failed before it was given any lanes is no such risk: it fails the whole.
    let given: Vec<_> = shards.iter().filter(|shard| shard.was_given_lanes()).collect();
    compare(given.iter().copied(), |one, other| {
        let (offered, its) = (one.lanes_offered(), other.lanes_offered());
        if one.is_rehearsal() != other.is_rehearsal() {
            Some("differ: one is a rehearsal, and the other is not".to_owned())
        } else if offered != its {
            Some(format!("were given different lanes: {offered} and {its} to pick from"))
        } else {
            let differ = one.is_filtered() != other.is_filtered();
            differ.then(|| "differ: one was filtered, and the other was not".to_owned())
        }
    })?;
    // Reports of version 0.1 have no digests.
    let digested = given.iter().copied().filter(|shard| !shard.header.selection.plans.is_empty());
    compare(digested.clone(), other_plans)?;
    compare(digested.filter(|shard| shard.has_picked()), |one, other| {
        let differ = one.header.selection.accepted != other.header.selection.accepted;
        differ.then(|| "have filters that accept different lanes".to_owned())
    })?;
    let picked = given.iter().copied().filter(|shard| shard.has_picked());
    compare(picked.clone(), |one, other| {
        let advice = "give each the same kind of split, and the same report for its durations";
        (!one.is_split_like(other)).then(|| format!("split the lanes differently: {advice}"))
    })?;
    // A journal may end before it has listed them all.
    let listed = picked.filter(|shard| shard.verdict != Verdict::Incomplete);
    compare(listed.clone(), other_monitors)?;
    compare(listed.clone(), other_setups)?;
    check_child_plans(shards)?;

    if let Some(lane) = first_repeat(shards.iter().flat_map(Report::top_lanes).map(LaneReport::id))
    {
        return Err(format!("lane {lane} is in two of them"));
    }
    // A distributed run has been checked already, and has failed if it lacks a lane.
    let may_lack = |shard: &Report| {
        shard.is_rerun() || shard.is_resumed() || shard.header.distribution.is_some()
    };
    let are_whole = listed.count() == shards.len() && !shards.iter().any(may_lack);
    let count: usize = shards.iter().map(|shard| shard.top_lanes().count()).sum();
    match shards.iter().find_map(|shard| shard.header.selection.expected()) {
        Some(all) if are_whole && count < all => Err(format!(
            "together they have only {} of {}, so they were given different lanes",
            Number(count),
            Count(all, "lane")
        )),
        _ => Ok(()),
    }
}

/// Fails with the first way in which a shard differs from the first.
fn compare<'a>(
    mut shards: impl Iterator<Item = &'a Report>,
    difference: impl Fn(&'a Report, &'a Report) -> Option<String>,
) -> Result<(), String> {
    let Some(first) = shards.next() else { return Ok(()) };
    let index = |shard: &Report| shard.header.selection.place().0;
    shards.try_for_each(|other| match difference(first, other) {
        Some(how) => Err(format!("shards {} and {} {how}", index(first), index(other))),
        None => Ok(()),
    })
}

fn other_plans(one: &Report, other: &Report) -> Option<String> {
    let (one, other) = (&one.header.selection.plans, &other.header.selection.plans);
    if let Some(plan) = PlanDigest::other_lanes(one, other) {
        return Some(format!(
            "were given different lanes of plan {plan:?}: look for a lane's name that depends on the job, the time or chance"
        ));
    }
    let (changed, _) = one.iter().zip(other).find(|(one, other)| one.steps != other.steps)?;
    Some(format!(
        "have different steps in plan {:?}: check that they ran the same code with the same settings",
        changed.plan
    ))
}

fn other_monitors<'a>(one: &'a Report, other: &'a Report) -> Option<String> {
    let names = |shard: &'a Report| -> BTreeSet<_> {
        shard.monitors.iter().map(LaneReport::monitor_name).collect()
    };
    let name = *names(one).symmetric_difference(&names(other)).next()?;
    Some(format!("have different monitors: only one of them has {name:?}"))
}

fn other_setups<'a>(one: &'a Report, other: &'a Report) -> Option<String> {
    let steps =
        |shard: &'a Report| families(&shard.setups).last().map(|it| it[0].id.outline.names());
    (steps(one) != steps(other))
        .then(|| "have different setups: check that they ran the same code".to_owned())
}

/// Any two may be the only ones that ran a child plan, so every pair is compared.
fn check_child_plans(shards: &[Report]) -> Result<(), String> {
    let plans: Vec<_> = shards.iter().map(|shard| ChildPlans::of(shard.rows())).collect();
    for (at, one) in plans.iter().enumerate() {
        for (its_at, other) in plans.iter().enumerate().skip(at + 1) {
            if let Some(plan) = one.changed(other).next() {
                let (one, other) = (at + 1, its_at + 1);
                return Err(format!(
                    "shards {one} and {other} have different steps in child plan {plan:?}: check that they ran the same code, and give plans that differ different names"
                ));
            }
        }
    }
    Ok(())
}
