//! From a report and a history to a level.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::Serialize;

use super::history::{History, Outcome, PastRun, Subject, outcomes};
use super::rating::{Level, Rating, Record, Sightings};
use crate::report::{Failure, LaneReport, Report, Role, StopCause, Verdict};
use crate::text::{Count, Number, Plain};

/// Past this many failed lanes, their records do not matter.
const MASS_FAILURE: usize = 20;

/// How likely it is that a run failed because of the change under test, and why.
///
/// It displays as a summary for people. Its serde form is what `laneway risk --json` prints.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct Risk {
    pub(super) run: Arc<str>,
    level: Level,
    reason: String,
    lanes_run: usize,
    usual_lanes: Option<usize>,
    reports_used: usize,
    reports_too_old: usize,
    ratings: Vec<Rating>,
    pub(super) unreadable: Vec<Unreadable>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Unreadable {
    pub(super) path: String,
    pub(super) error: String,
}

impl Risk {
    /// The level of the run as a whole.
    pub fn level(&self) -> Level {
        self.level
    }

    /// The rule that gave that level, as a sentence.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// Each failed lane and monitor, and each failure of the run itself, the worst first. A lane
    /// has one more for each secondary failure that is new to it.
    pub fn ratings(&self) -> &[Rating] {
        &self.ratings
    }

    /// How many lanes ran to a result, rather than being cancelled or never started. Child lanes
    /// are not counted.
    pub fn lanes_run(&self) -> usize {
        self.lanes_run
    }

    /// The median number of lanes in earlier whole runs, if there were any.
    pub fn usual_lanes(&self) -> Option<usize> {
        self.usual_lanes
    }

    /// How many reports of the history were drawn on.
    pub fn reports_used(&self) -> usize {
        self.reports_used
    }

    /// How many reports of this run were left out for being older than the
    /// [`window`](History::window).
    pub fn reports_too_old(&self) -> usize {
        self.reports_too_old
    }
}

impl History {
    /// Rates a run. The first of these rules that applies gives its level:
    ///
    /// 1. Fewer lanes ran than 75% of the usual number, or of its own: `Incomplete`. A shard or a
    ///    rerun is measured against the usual number by the whole run that it is part of.
    /// 2. Nothing failed: `None`, or `Incomplete` if the run did not pass all the same.
    /// 3. More than 20 lanes and monitors failed: `High`.
    /// 4. The worst of its [`Rating`]s. If that is below `High` and the run was stopped before all
    ///    its lanes had ended, it is `Incomplete`: a known flake does not excuse the lanes that
    ///    hung, or those that it kept from running.
    ///
    /// The report is never its own history, as a copy, in shards, merged, or by a later rerun.
    pub fn assess(&self, report: &Report) -> Risk {
        let own: Vec<_> = outcomes(report).collect();
        let mut counted: HashSet<_> = own.iter().map(|(one, _)| one.identity()).collect();
        let (too_old, mut recent): (Vec<_>, Vec<_>) =
            self.runs.iter().filter(|past| past.bears_on(report)).partition(|past| {
                let age = report.header.started.duration_since(past.header.started);
                age.is_positive() && age.unsigned_abs() > self.window
            });
        // A run that was joined with its reruns comes before its parts, which then add nothing.
        recent.sort_by_key(|past| Reverse(past.reruns));
        let relevant = || recent.iter().copied();
        // A merged report that holds this one tells of the same run in its other shards too.
        let same_run = relevant()
            .filter(|past| past.outcomes.iter().any(|one| counted.contains(&one.identity())));
        let same_run: Vec<_> = same_run.flat_map(|past| &past.outcomes).collect();
        counted.extend(same_run.into_iter().map(Outcome::identity));
        let failed = || own.iter().filter(|(_, failures)| !failures.is_empty());

        let mut tally = Tally::default();
        tally.records.extend(failed().map(|(one, _)| (&one.subject, Record::default())));
        let (mut reports, mut sizes) = (0, Vec::new());
        for past in relevant() {
            let before = counted.len();
            let fresh = past.outcomes.iter().filter(|one| counted.insert(one.identity()));
            fresh.for_each(|outcome| tally.count(outcome));
            if counted.len() > before {
                reports += 1;
                let comparable = report.is_filtered() || !past.header.selection.filtered;
                sizes.extend(past.size.filter(|&size| comparable && size > 0));
            }
        }
        sizes.sort_unstable();

        let mut ratings: Vec<_> =
            failed().flat_map(|(one, failures)| tally.rate_all(&one.subject, failures)).collect();
        ratings.sort_by_key(|rating| (Reverse(rating.level()), rating.failure.order()));
        let lanes = report.top_lanes();
        let lanes_run = lanes.filter(|lane| lane.status().is_success() || lane.failure().is_some());
        let lanes_run = lanes_run.count();
        let usual_lanes = sizes.get(sizes.len() / 2).copied();
        let (level, reason) = match shortfall(report, lanes_run, usual_lanes) {
            Some(reason) => (Level::Incomplete, reason),
            None => by_failures(report, &ratings),
        };
        let unreadable = self.unreadable().map(|(path, error)| Unreadable {
            path: path.display().to_string(),
            error: error.to_owned(),
        });
        let (run, unreadable) = (report.header.name.clone(), unreadable.collect());
        Risk {
            run,
            level,
            reason,
            lanes_run,
            usual_lanes,
            reports_used: reports,
            reports_too_old: too_old.len(),
            ratings,
            unreadable,
        }
    }
}

impl PastRun {
    fn bears_on(&self, report: &Report) -> bool {
        // A rerun that failed again must not make the failure look familiar.
        let follows_up = self.header.selection.rerun && self.header.started > report.header.started;
        // Nor must another shard, which has none of these lanes and may be of this very run.
        let shards = self.header.selection.shard.zip(report.header.selection.shard);
        let is_sibling = shards.is_some_and(|(a, b)| a.of == b.of && a.index != b.index);
        let runs = self.header.distribution.as_ref().zip(report.header.distribution.as_ref());
        let is_peer = runs.is_some_and(|(a, b)| a.run_id == b.run_id);
        self.header.name == report.header.name && !follows_up && !is_sibling && !is_peer
    }
}

#[derive(Default)]
struct Tally<'a> {
    /// Only of the subjects that failed now.
    records: HashMap<&'a Subject, Record>,
    in_lane: HashMap<(&'a Subject, u64), usize>,
    anywhere: HashMap<u64, Sightings>,
}

impl<'a> Tally<'a> {
    fn count(&mut self, outcome: &'a Outcome) {
        if let (Some(record), Some(passed)) =
            (self.records.get_mut(&outcome.subject), outcome.passed)
        {
            record.runs += 1;
            record.passes += usize::from(passed);
            record.flaky += usize::from(outcome.flaky);
        }
        for &fingerprint in outcome.failures.iter().collect::<HashSet<_>>() {
            *self.in_lane.entry((&outcome.subject, fingerprint)).or_default() += 1;
            let sightings = self.anywhere.entry(fingerprint).or_default();
            sightings.count += 1;
            sightings.latest = sightings.latest.max(Some(outcome.started));
        }
    }

    /// The primary failure, and each different one after it that is new.
    fn rate_all(&self, subject: &Subject, failures: &[&Failure]) -> Vec<Rating> {
        let mut seen = HashSet::new();
        let distinct = failures.iter().filter(|failure| seen.insert(failure.fingerprint()));
        let ratings = distinct.map(|failure| self.rate(subject, failure));
        ratings.filter(|one| one.failure.role() == Role::Primary || one.is_new_damage()).collect()
    }

    fn rate(&self, subject: &Subject, failure: &Failure) -> Rating {
        let fingerprint = failure.fingerprint();
        let in_lane = self.in_lane.get(&(subject, fingerprint));
        let mut rating = Rating {
            failure: failure.clone(),
            record: self.records.get(subject).copied().unwrap_or_default(),
            times_seen_in_lane: in_lane.copied().unwrap_or_default(),
            sightings: self.anywhere.get(&fingerprint).copied().unwrap_or_default(),
        };
        if rating.is_new_damage() {
            (rating.record.passes, rating.record.flaky) = (rating.record.runs, 0);
        }
        rating
    }
}

/// Why the run is too short to rate, if it is.
fn shortfall(report: &Report, ran: usize, usual: Option<usize>) -> Option<String> {
    let is_short = |count: usize, of: usize| 4 * (count as u128) < 3 * (of as u128);
    let (selected, offered) = (report.top_lanes().count(), report.lanes_offered());
    let is_part = report.shard().is_some() || report.process_name().is_some() || report.is_rerun();
    let (count, verb) =
        if is_part { (offered, "The whole run has only") } else { (ran, "It ran only") };
    match usual {
        Some(usual) if is_short(count, usual) => {
            Some(format!("{verb} {}, against a usual {}.", Count(count, "lane"), Number(usual)))
        }
        _ => is_short(ran, selected)
            .then(|| format!("It ran only {} of its {}.", Number(ran), Count(selected, "lane"))),
    }
}

/// Why some of its work was left undone, if it was.
fn interruption(report: &Report) -> Option<String> {
    let is_unfinished =
        |lane: &&LaneReport| !lane.status().is_success() && lane.failure().is_none();
    let unfinished = report.lanes().iter().filter(is_unfinished).count();
    if let Some(process) = report.process_name() {
        return Some(format!(
            "It is only the report of process '{}': merge it with the others first.",
            Plain(process)
        ));
    } else if report.processes().iter().any(|it| it.lost) || report.lanes_missing() > 0 {
        return Some("A process of the run was lost, or its report is missing.".to_owned());
    }
    let cause = report.stop_cause();
    let is_by_failure = cause.map_or(report.failure().is_some(), StopCause::is_failure);
    let is_from_outside = report.verdict() == Verdict::Incomplete
        || matches!(cause, Some(StopCause::Timeout | StopCause::Aborted))
        || (unfinished > 0 && !is_by_failure);
    if is_from_outside {
        return Some("The run was cut short, and not by what failed.".to_owned());
    }
    let lanes = Count(unfinished, "lane");
    (unfinished > 0).then(|| format!("What failed stopped the run, and left {lanes} untested."))
}

fn by_failures(report: &Report, ratings: &[Rating]) -> (Level, String) {
    let failed =
        report.rows().filter_map(LaneReport::failure).filter(|it| !it.facts.of_child).count();
    let worst = ratings.first();
    let (level, reason) = match worst.map(Rating::level) {
        None if report.passed() => (Level::None, "Nothing failed."),
        None => (Level::Incomplete, "Nothing failed, but the run was cut short."),
        Some(_) if failed > MASS_FAILURE => {
            let reason = format!("{} failed, more than {MASS_FAILURE}.", Count(failed, "lane"));
            return (Level::High, reason);
        }
        Some(Level::High) if worst.is_some_and(Rating::is_new_damage) => {
            (Level::High, "A cleanup or secondary failure is new to its lane.")
        }
        Some(Level::High) => {
            (Level::High, "Something failed that passes at least 98% of the time.")
        }
        Some(level) => match (interruption(report), level) {
            (Some(reason), _) => return (Level::Incomplete, reason),
            (_, Level::Medium) => (level, "Something failed that passes at least 80% of the time."),
            (_, Level::Low) => (level, "All that failed passes less than 80% of the time."),
            _ => (level, "Something failed that has no history."),
        },
    };
    (level, reason.to_owned())
}
