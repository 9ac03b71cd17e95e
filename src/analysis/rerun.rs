//! Joining a run's report with those of its reruns.

use std::collections::{HashMap, HashSet};
use std::mem::take;

use super::join::MergeError;
use super::processes::join_processes;
use crate::report::{
    Checksum, ChildFailures, ChildPlans, Failure, FailureKind, LaneId, LaneReport, OpenFailure,
    PlanDigest, Report, Status, StopCause, Unanswered, Verdict, by_plan, families, rename_setup,
    take_families,
};
use crate::text::{Count, Number, Plain};

impl Report {
    /// Joins this report with that of a later [rerun](crate::Run::rerun), for a verdict on both.
    ///
    /// Each lane that ran again replaces its earlier try, with its child lanes. That try is kept in
    /// [`superseded`](Self::superseded), and the lane lists its failures as those of a retried lane
    /// attempt. If the rerun answered them the lane is [`Flaky`](Status::Flaky); a skip answers none.
    /// A flaky lane passes, even under [`fail_on_flaky`](crate::Run::fail_on_flaky), which judges one run.
    /// Other lanes keep their status. A failure outside the lanes stands unless every lane ran
    /// again; the run's timeout stands until the lanes that it kept from starting have run.
    ///
    /// Times count from this run's start. Artifacts stay in their own folders until
    /// [`save`](Self::save) gathers them.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::BoxError> {
    /// use laneway::{Plan, Run, Status, ensure};
    ///
    /// let mut plan = Plan::<bool>::builder("health");
    /// plan.step("answers", async |cx| Ok(ensure!(*cx.target(), "no answer")));
    /// let plan = plan.build()?;
    /// let night = |up| Run::new("nightly").named_lanes(&plan, [("api", true), ("db", up)]);
    ///
    /// let first = night(false).await;
    /// let second = night(true).rerun(&first).await;
    /// let both = first.with_rerun(second)?;
    ///
    /// assert!(both.passed());
    /// assert_eq!(both.lane("health", "db").unwrap().status(), Status::Flaky);
    /// assert_eq!(both.superseded()[0].failure().unwrap().message(), "no answer");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If `rerun` is of another run, shard or split, or did not start later, or if either is of a
    /// rehearsal or of only one process of a distributed run. Also if the two together
    /// leave a lane unproven: it is in neither, or it ran only before the steps of its plan or of
    /// the setup changed, or a monitor was added. A later run that was not given this report must
    /// not have skipped a child lane while the failure of one is open.
    pub fn with_rerun(mut self, mut rerun: Report) -> Result<Report, MergeError> {
        let refuse = |reason| MergeError::NotARerun { reason };
        check(&self, &rerun).and_then(|()| check_children(&self, &mut rerun)).map_err(refuse)?;
        self.add_output_of(&rerun, Some("a rerun"));
        self.reopen();
        rerun.reopen();
        rerun.count_from(self.header.started);
        let open = carry_over(&self, &rerun);
        let ran: HashSet<_> = started(&rerun.lanes).cloned().collect();
        let all_ran_again = self.top_lanes().all(|lane| ran.contains(&lane.id))
            && (self.was_given_lanes() || !rerun.is_filtered())
            && rerun.was_given_lanes()
            && !rerun.is_skipped_by_setup();
        let all_started = self.top_lanes().all(|lane| lane.attempts > 0 || ran.contains(&lane.id));
        let stands = !all_ran_again && self.trouble_outside_lanes().is_some();
        let floor = if stands { self.verdict } else { Verdict::Passed };

        let (settled, standing): (Vec<_>, _) = take(&mut self.failures)
            .into_iter()
            .partition(|one| all_ran_again || (all_started && self.is_about_unstarted_lanes(one)));
        self.failures = standing;
        self.failures.append(&mut rerun.failures);
        self.superseded_failures.extend(settled);
        self.superseded_failures.append(&mut rerun.superseded_failures);
        self.header.plans.add(rerun.header.plans.outlines());
        let child_failures = take(&mut self.header.selection.child_failures);
        self.join_selection(&rerun);
        self.header.selection.add_child_failures(child_failures);
        self.header.selection.unanswered = open;
        self.header.selection.add_child_failures(take(&mut rerun.header.selection.child_failures));
        let has_new_checks = new_checks(&self, &rerun).is_some();
        // With no lane to run, they were not started, and have nothing to add.
        let is_passed_over = |row: &LaneReport| row.attempts == 0 && row.status == Status::Skipped;
        for rows in [&mut rerun.monitors, &mut rerun.setups] {
            rows.retain(|row| !is_passed_over(row));
        }
        self.join_monitors(take(&mut rerun.monitors), all_ran_again && !ran.is_empty(), stands);
        self.join_setups(take(&mut rerun.setups), stands);
        self.join_lanes(take(&mut rerun.lanes), &rerun.superseded, has_new_checks);
        self.superseded.append(&mut rerun.superseded);

        let known: HashSet<_> = self.warnings.iter().cloned().collect();
        self.warnings.extend(rerun.warnings.into_iter().filter(|one| !known.contains(one)));
        self.leftovers.append(&mut rerun.leftovers);
        self.reruns.push(rerun.header.started);
        self.reruns.append(&mut rerun.reruns);
        self.duration = self.duration.max(rerun.duration);
        self.judge(rerun.verdict.or_worse(floor), false);
        let is_cut_short = self.lanes.iter().any(|lane| lane.verdict() == Verdict::Cancelled);
        if rerun.stopped.is_some() || !(stands || is_cut_short) {
            (self.stopped, self.stopped_at) = (rerun.stopped, rerun.stopped_at);
        }
        match self.is_short_of().filter(|_| self.passed()) {
            Some(all) => Err(refuse(format!(
                "together they have only {} of the run's {}",
                Number(self.top_lanes().count()),
                Count(all, "lane")
            ))),
            None => Ok(self),
        }
    }

    /// Joins a run's shards and all their reruns, given in any order.
    ///
    /// Reruns apply in the order in which they started, as by [`with_rerun`](Self::with_rerun).
    /// A rerun may be of one shard, of the whole run, or split into shards of its own. One that
    /// has been joined already is passed over. Without reruns this is [`merge`](Self::merge).
    ///
    /// # Errors
    ///
    /// As for `merge` and `with_rerun`.
    pub fn merge_with_reruns(
        reports: impl IntoIterator<Item = Report>,
    ) -> Result<Report, MergeError> {
        Report::merge(apply_reruns(reports.into_iter().collect())?)
    }

    fn join_selection(&mut self, rerun: &Report) {
        if !rerun.was_given_lanes() {
            return;
        }
        let was_given_lanes = self.was_given_lanes();
        let (earlier, mut joined) = (&self.header.selection, rerun.header.selection.clone());
        joined.has_earlier_pass &= earlier.has_earlier_pass;
        joined.resumed |= earlier.resumed;
        if was_given_lanes {
            joined.rerun = earlier.rerun && (joined.rerun || joined.filtered);
            joined.filtered &= earlier.filtered;
            joined.accepted = earlier.accepted.clone().filter(|_| joined.filtered);
        } else {
            joined.rerun = false;
        }
        self.header.selection = joined;
    }

    /// A monitor gives way to its next try, unless it holds a failure that `stands`.
    fn join_monitors(&mut self, again: Vec<LaneReport>, all_ran_again: bool, stands: bool) {
        let names: HashSet<_> = again.iter().map(LaneReport::monitor_name).collect();
        let gives_way = |monitor: &mut LaneReport| {
            all_ran_again || (!stands && names.contains(monitor.monitor_name()))
        };
        self.superseded.extend(self.monitors.extract_if(.., gives_way));
        for mut monitor in again {
            if self.monitors.iter().any(|other| other.id == monitor.id) {
                let number = self.reruns.len() + 1;
                monitor.id.name = format!("{} (rerun {number})", monitor.id.name).into();
            }
            self.monitors.push(monitor);
        }
    }

    /// A setup gives way to its next try, unless a failure outside the lanes `stands`.
    fn join_setups(&mut self, mut again: Vec<LaneReport>, stands: bool) {
        if !stands && !again.is_empty() {
            self.superseded.append(&mut self.setups);
        } else if !self.setups.is_empty() {
            let suffix = format!(" (rerun {})", self.reruns.len() + 1);
            again
                .chunk_by_mut(|_, next| next.parent.is_some())
                .for_each(|it| rename_setup(it, &suffix));
        }
        self.setups.append(&mut again);
    }

    /// The rerun may be several that were joined, with their earlier tries `between`.
    fn join_lanes(
        &mut self,
        mut again: Vec<LaneReport>,
        between: &[LaneReport],
        has_new_checks: bool,
    ) {
        let mut tries = HashMap::<_, Vec<_>>::new();
        between.iter().for_each(|it| tries.entry(&it.id).or_default().push(it));
        let failed = self.superseded.iter().chain(&self.lanes);
        let has_failed =
            |lane: &LaneReport| lane.verdict() == Verdict::Failed || !lane.unanswered().is_empty();
        let failed = failed.filter(|lane| !lane.is_monitor() && has_failed(lane));
        let failed: HashSet<_> = failed.map(|lane| lane.id.clone()).collect();
        let mut families = take_families(&mut self.lanes);
        let positions: HashMap<_, _> =
            families.iter().map(|(lane, _)| lane.id.clone()).zip(0..).collect();
        for (mut lane, mut children) in take_families(&mut again) {
            let Some(family) = positions.get(&lane.id).map(|&at| &mut families[at]) else {
                families.push((lane, children));
                continue;
            };
            let (earlier, its_children) = &*family;
            let is_pass_outdated = earlier.verdict() == Verdict::Passed
                && (has_new_checks || earlier.id.outline.steps != lane.id.outline.steps);
            if lane.attempts == 0 && !is_pass_outdated {
                continue;
            }
            let had_failed =
                its_children.iter().chain([earlier]).filter(|it| failed.contains(&it.id));
            let had_failed: HashMap<_, _> = had_failed.map(|it| (&it.id, it)).collect();
            for lane in children.iter_mut().chain([&mut lane]).filter(|lane| lane.attempts > 0) {
                if let Some(earlier) = had_failed.get(&lane.id) {
                    continue_from(earlier, tries.get(&earlier.id).map_or(&[], Vec::as_slice), lane);
                }
            }
            let (earlier, its_children) = std::mem::replace(family, (lane, children));
            self.superseded.extend((earlier.attempts > 0).then_some(earlier));
            self.superseded.extend(its_children);
        }
        let rows =
            families.into_iter().flat_map(|(lane, children)| [lane].into_iter().chain(children));
        self.lanes = rows.collect();
    }
}

/// The shards of a run, each with its reruns applied, or else the whole run as one report.
pub(crate) fn apply_reruns(reports: Vec<Report>) -> Result<Vec<Report>, MergeError> {
    let mut reports = join_processes(reports)?;
    reports.sort_by_key(|report| report.header.started);
    let (reruns, mut parts): (Vec<_>, Vec<_>) = reports.into_iter().partition(Report::is_rerun);
    let mut reruns = reruns.into_iter().peekable();
    while let Some(rerun) = reruns.next() {
        if parts.iter().all(|part| part.is_split_like(&rerun)) {
            let place = rerun.header.selection.place();
            match parts.iter().position(|part| part.header.selection.place() == place) {
                Some(at) => {
                    let joined = join_once(parts.swap_remove(at), rerun)?;
                    parts.push(joined);
                }
                None => parts.push(rerun),
            }
        } else {
            // Shards that split the lanes differently meet only as whole runs.
            let mut round = vec![rerun];
            while let Some(next) = reruns.next_if(|next| next.is_split_like(&round[0])) {
                round.push(next);
            }
            parts = vec![join_once(Report::merge(parts)?, Report::merge_with_reruns(round)?)?];
        }
    }
    Ok(parts)
}

/// What the joined report must answer, beside the failures that its lanes have as their own.
fn carry_over(first: &Report, rerun: &Report) -> Vec<Unanswered> {
    let names = |lane| (LaneId::plan(lane), LaneId::name(lane));
    let ran_again: HashSet<_> =
        rerun.rows().filter(|row| row.attempts > 0).map(|row| names(&row.id)).collect();
    let known: HashSet<_> = first.top_lanes().map(|lane| names(&lane.id)).collect();
    let mut open = first.still_unanswered();
    open.iter_mut().for_each(|it| it.own &= !ran_again.contains(&(&*it.plan, &*it.lane)));
    // A setup or monitor is replaced by its next try, and does not keep its earlier failures.
    if !rerun.lanes.is_empty() {
        open.extend(first.open_failures().into_iter().filter(|it| !it.is_failure_of_lane()));
    }
    // The rerun may be several that were joined, so a child's failure may be news even if it is not its own.
    let is_news = |it: &Unanswered| it.is_of_child() || !known.contains(&(&*it.plan, &*it.lane));
    open.extend(rerun.still_unanswered().into_iter().filter(is_news));
    open
}

fn join_once(first: Report, rerun: Report) -> Result<Report, MergeError> {
    if first.reruns.contains(&rerun.header.started) { Ok(first) } else { first.with_rerun(rerun) }
}

fn started(lanes: &[LaneReport]) -> impl Iterator<Item = &LaneId> {
    lanes.iter().filter(|lane| lane.attempts > 0).map(LaneReport::id)
}

/// What the rerun has around its lanes that the first run did not.
fn new_checks(first: &Report, rerun: &Report) -> Option<String> {
    let is_new = |name: &&str| first.monitors.iter().all(|known| known.monitor_name() != *name);
    let monitor = rerun.monitors.iter().map(LaneReport::monitor_name).find(is_new);
    let is_new_setup = |setup: &LaneReport| {
        setup.is_setup()
            && first.setups.iter().all(|known| known.id.outline.names() != setup.id.outline.names())
    };
    match monitor {
        Some(monitor) => Some(format!("monitor {monitor:?} is new")),
        None => rerun
            .setups
            .iter()
            .any(is_new_setup)
            .then(|| "the setup's steps have changed".to_owned()),
    }
}

fn check(first: &Report, rerun: &Report) -> Result<(), String> {
    let (place, its_place) = (first.header.selection.place(), rerun.header.selection.place());
    let describe = |place| match place {
        (1, 1) => "the whole run".to_owned(),
        (index, of) => format!("shard {index} of {of}"),
    };
    let latest = first.reruns.iter().copied().fold(first.header.started, Ord::max);
    if first.name() != rerun.name() {
        return Err(format!("one is of {:?}, the other of {:?}", first.name(), rerun.name()));
    } else if first.is_rehearsal() || rerun.is_rehearsal() {
        return Err("one is a rehearsal".to_owned());
    } else if let Some(process) = first.process_name().or(rerun.process_name()) {
        return Err(format!("one is only of process {process:?}: merge it with the others first"));
    } else if place != its_place {
        return Err(format!("one is of {}, the other of {}", describe(place), describe(its_place)));
    } else if !first.is_split_like(rerun) {
        return Err("they split the lanes between shards in different ways".to_owned());
    } else if rerun.header.started <= latest {
        let started = rerun.header.started;
        return Err(format!("the rerun started at {started}, which is not after {latest}"));
    }
    let (before, now) = (first.offered_plans(), rerun.offered_plans());
    // Lanes that only the rerun was given may be among those that its filter left out.
    if rerun.is_filtered()
        && !before.is_empty()
        && !now.is_empty()
        && let Some(plan) = PlanDigest::other_lanes(&before, &now)
    {
        return Err(format!("the rerun was filtered, and given other lanes of plan {plan:?}"));
    }
    let steps: HashMap<_, _> = now.iter().map(|one| (&*one.plan, &one.steps)).collect();
    let listed: HashSet<_> = rerun.lanes.iter().map(LaneReport::id).collect();
    if let Some(change) = new_checks(first, rerun)
        && let Some(lane) = first.top_lanes().find(|lane| !listed.contains(&lane.id))
    {
        return Err(format!("{change}, and lane {} did not run again", lane.id));
    }
    let (before, now) = (ChildPlans::of(&first.lanes), ChildPlans::of(&rerun.lanes));
    for plan in before.changed(&now) {
        let has_run_it = |family: &&[LaneReport]| family[1..].iter().any(|it| it.id.plan() == plan);
        let mut parents = families(&first.lanes).filter(has_run_it).map(|family| &family[0].id);
        if let Some(id) = parents.find(|id| !listed.contains(id)) {
            return Err(format!(
                "the steps of child plan {plan:?} have changed, and lane {id} did not run again"
            ));
        }
    }
    let has_changed = |lanes: &&[LaneReport]| {
        let outline = &lanes[0].id.outline;
        steps.get(&*outline.plan).is_some_and(|now| !now.contains(&Checksum::of_steps(outline)))
    };
    let mut outdated = by_plan(&first.lanes).filter(has_changed).flatten().map(LaneReport::id);
    match outdated.find(|id| !listed.contains(id)) {
        Some(id) => Err(format!(
            "the steps of plan {:?} have changed, and lane {id} did not run again",
            id.plan()
        )),
        None => Ok(()),
    }
}

/// Only a run that was given the earlier report has held its child lanes to their failures there.
fn check_children(first: &Report, second: &mut Report) -> Result<(), String> {
    let skips = |row: &&LaneReport| {
        row.skip_reason().is_some() || row.steps.iter().any(|it| it.status == Status::Skipped)
    };
    let skipped =
        second.rows().filter(|row| row.parent.is_some()).find(skips).map(|it| it.id.clone());
    let Some(child) = skipped.filter(|_| second.passed() && !second.is_rerun()) else {
        return Ok(());
    };
    second.header.selection.add_child_failures(ChildFailures::in_report(first));
    if ChildFailures::in_report(second).values().all(Vec::is_empty) {
        return Ok(());
    }
    Err(format!(
        "a child lane that had failed has not passed, and {child} skipped: give the later run the first report, with `rerun`"
    ))
}

/// Makes `lane` a later attempt of `earlier`, with its failures and their evidence, so that it is
/// judged and shown as it would be after `retry_lane`. A try in `between` may have answered those.
fn continue_from(earlier: &LaneReport, between: &[&LaneReport], lane: &mut LaneReport) {
    lane.attempts = lane.attempts.saturating_add(earlier.attempts);
    // A child's failure has failed its parent's step, which answers for it.
    let open = if earlier.parent.is_none() { earlier.unanswered() } else { Vec::new() };
    let detail = lane.detail_mut();
    for by in detail.actors_mut() {
        by.lane_attempt = by.lane_attempt.saturating_add(earlier.attempts);
    }
    let of_failures = detail.failures.iter_mut().map(|one| &mut one.facts_mut().snapshot);
    let of_artifacts = detail.artifacts.iter_mut().map(|one| &mut one.snapshot);
    for position in of_failures.chain(of_artifacts).flatten() {
        *position = position.saturating_add(earlier.snapshots().len() as u32);
    }
    let stands_between = |it| !between.iter().any(|lane| lane.records().answer_earlier(&it));
    let retried = earlier.failures().cloned().enumerate().map(|(at, mut failure)| {
        let is_open = open.binary_search(&at).is_ok()
            && OpenFailure::of(&failure).is_some_and(stands_between);
        let facts = failure.facts_mut();
        facts.will_retry |= take(&mut facts.is_final);
        facts.answered = facts.will_retry && !is_open;
        failure
    });
    detail.failures.splice(..0, retried);
    detail.snapshots.splice(..0, earlier.snapshots().iter().cloned());
    detail.artifacts.splice(..0, earlier.artifacts().iter().cloned());
    lane.judge();
}

impl Report {
    /// What went wrong that running only the lanes that did not pass would leave unsettled.
    pub(crate) fn trouble_outside_lanes(&self) -> Option<String> {
        let is_down = |monitor: &&LaneReport| {
            matches!(monitor.verdict(), Verdict::Failed | Verdict::Unknown)
                || (!self.passed() && monitor.outages().iter().any(|one| !one.recovered()))
        };
        Some(if self.verdict == Verdict::Incomplete {
            "the earlier run did not reach its end".to_owned()
        } else if self.setups.iter().any(|row| is_down(&row)) {
            "the setup of the earlier run did not pass".to_owned()
        } else if let Some(monitor) = self.monitors.iter().find(is_down) {
            format!("monitor '{}' of the earlier run did not pass", Plain(monitor.id.name()))
        } else if !self
            .failures
            .iter()
            .all(|it| it.facts.derived || self.is_about_unstarted_lanes(it))
        {
            "the earlier run had a failure outside its lanes".to_owned()
        } else if self.still_unanswered().iter().any(|it| !it.is_of_lane()) {
            "a failure of its setup or a monitor has not been answered".to_owned()
        } else if self.is_verdict_unexplained() {
            "the earlier run did not pass, and its lanes do not say why".to_owned()
        } else {
            return None;
        })
    }

    /// The run's timeout stands only for the lanes that it kept from starting.
    fn is_about_unstarted_lanes(&self, failure: &Failure) -> bool {
        failure.kind() == FailureKind::Timeout
            && self.stopped == Some(StopCause::Timeout)
            && self.lanes.iter().any(|lane| lane.status == Status::NotRun)
    }

    /// Whether the verdict is worse than its lanes and its own failures account for.
    fn is_verdict_unexplained(&self) -> bool {
        let has = |verdict| self.lanes.iter().any(|lane| lane.verdict() == verdict);
        match self.verdict {
            Verdict::Passed => false,
            Verdict::Failed => self.failures.is_empty() && !has(Verdict::Failed),
            Verdict::Cancelled => !has(Verdict::Cancelled),
            Verdict::Incomplete | Verdict::Unknown => true,
        }
    }
}
