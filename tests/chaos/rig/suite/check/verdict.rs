//! The report tells what the trace does, and passes only if all went well.

use std::collections::HashSet;

use laneway::{
    CleanupStatus, Failure, FailureKind, LaneId, LaneReport, Origin, Report, Status, Verdict,
};

use crate::rig::check::Checked;
use crate::rig::suite::spec::Suite;
use crate::rig::suite::trace::{Row, Trace, What};

pub struct Rows<'a> {
    pub report: &'a Report,
}

impl<'a> Rows<'a> {
    fn counted(&self) -> impl Iterator<Item = &'a LaneReport> + Clone + use<'a> {
        [self.report.setups(), self.report.monitors(), self.report.lanes()].into_iter().flatten()
    }

    pub fn all(&self) -> impl Iterator<Item = &'a LaneReport> + use<'a> {
        self.counted().chain(self.report.superseded())
    }

    pub fn find(&self, id: &LaneId) -> Option<&'a LaneReport> {
        self.all().find(|row| row.id() == id)
    }
}

pub fn check(suite: &Suite, trace: &Trace, report: &Report) -> Checked {
    let rows = Rows { report };
    let mut ids = HashSet::new();
    for row in rows.all() {
        require!(ids.insert(row.id()), "no two rows share a name", "{}", row.id());
        require!(
            row.steps().all(|step| step.status() != Status::Unknown),
            "every step ends",
            "{}",
            row.id()
        );
        require!(
            (row.status() == Status::Failed) == row.failure().is_some(),
            "a failed lane says why",
            "{}",
            row.id()
        );
    }
    let all_succeeded =
        rows.counted().all(|row| row.status().is_success()) && report.run_failures().is_empty();
    require!(
        report.passed() == all_succeeded,
        "a run passes if all its rows did",
        "{}",
        report.verdict()
    );
    require!(
        (report.verdict() == Verdict::Failed) == report.failure().is_some(),
        "a failed run says why",
        ""
    );
    let is_skipped = report.setups().first().is_some_and(|setup| setup.skip_reason().is_some());
    let top = report.lanes().iter().filter(|lane| lane.parent().is_none()).count();
    require!(
        !report.passed() || is_skipped || top == suite.run.lanes,
        "a pass has every lane",
        "it has {top}"
    );
    if let Some(first) = report.failure() {
        require!(
            first.kind() == FailureKind::Timeout || !first.message().contains(" failed: "),
            "the first failure is the child's",
            "{first}"
        );
    }
    faults(trace, &rows)?;
    families(trace, &rows)?;
    waves(trace, &rows)?;
    super::skips::check(trace, &rows)?;
    rows.all().try_for_each(|row| steps(suite, trace, row, report))?;
    setup(suite, trace, &rows)
}

fn faults(trace: &Trace, rows: &Rows<'_>) -> Checked {
    for (number, span) in trace.spans.iter().enumerate() {
        let row = rows.find(&span.lane);
        require!(row.is_some(), "a lane that ran is reported", "{span:?}");
        let (row, name) = (row.unwrap(), format!("span#{number}."));
        let tells =
            |it: &Failure| it.message().contains(&name) || it.causes().any(|it| it.contains(&name));
        let is_told =
            row.failures().any(tells) || row.notes().iter().any(|it| it.text().contains(&name));
        require!(!span.raised || is_told, "every fault is reported", "#{number}");
    }
    Ok(())
}

fn waves(trace: &Trace, rows: &Rows<'_>) -> Checked {
    for (number, run) in trace.runs.iter().enumerate() {
        let lanes =
            trace.spans.iter().filter(|it| it.run == number).filter_map(|it| match it.row {
                Row::Lane(lane) => Some((lane < run.spec.first_wave(), &it.lane)),
                _ => None,
            });
        let (first, second): (Vec<_>, Vec<_>) = lanes.partition(|&(is_first, _)| is_first);
        let has_failed = |lane| rows.find(lane).is_some_and(|row| row.status() == Status::Failed);
        require!(
            second.is_empty() || !first.iter().any(|&(_, lane)| has_failed(lane)),
            "no wave follows a failed one",
            "in run {number}"
        );
    }
    Ok(())
}

fn families(trace: &Trace, rows: &Rows<'_>) -> Checked {
    for child in rows.counted() {
        let Some(parent) = child.parent() else { continue };
        let parent = rows.counted().find(|row| row.id() == parent);
        require!(parent.is_some(), "a child counts only if its parent does", "{}", child.id());
        let is_told = child.status() != Status::Failed || !parent.unwrap().status().is_success();
        require!(is_told, "a parent does not succeed over a failed child", "{}", child.id());
    }
    for (number, run) in trace.runs.iter().enumerate() {
        let Some(attempt) = run.parent.map(|it| &trace.spans[it]) else { continue };
        let (What::Attempt(at), Some(parent)) = (&attempt.what, rows.find(&attempt.lane)) else {
            continue;
        };
        let step = parent.step(&format!("s{at}")).unwrap();
        let is_last = attempt.attempt == (parent.attempts(), step.attempts());
        let own = || {
            trace
                .spans
                .iter()
                .filter(|span| span.run == number)
                .filter_map(|span| rows.find(&span.lane))
        };
        let has_passed = own().all(|child| child.status().is_success());
        require!(
            run.passed != Some(true) || has_passed,
            "`cx.run` succeeds only if its lanes did",
            "run {number}"
        );
        if is_last && matches!(step.status(), Status::Passed | Status::Flaky) {
            let was_skipped = own().any(|row| row.skip_reason().is_some());
            let ran =
                |lane| trace.spans.iter().any(|it| it.run == number && it.row == Row::Lane(lane));
            let is_whole = has_passed && (was_skipped || (0..run.spec.lanes).all(ran));
            require!(is_whole, "a step passes only if all its children did", "run {number}");
        }
        let is_superseded =
            |row: &LaneReport| rows.report.superseded().iter().any(|it| it.id() == row.id());
        let was_due = parent.failures().any(|it| it.will_retry() && !it.is_final());
        let stands = parent.failures().any(|it| {
            let by = it.by();
            it.is_final()
                && (by.name(), (by.lane_attempt(), by.attempt())) == (step.name(), attempt.attempt)
        });
        for child in own() {
            let holds = if is_superseded(child) {
                is_superseded(parent) || !is_last || was_due
            } else {
                is_last || stands
            };
            require!(holds, "children are superseded by a retry, and only so", "{}", child.id());
        }
    }
    Ok(())
}

/// Soft and known failures.
fn steps(suite: &Suite, trace: &Trace, row: &LaneReport, report: &Report) -> Checked {
    let Some(span) = trace.of_lane(row.id()).find(|span| matches!(span.what, What::Attempt(_)))
    else {
        return Ok(());
    };
    let plan = trace.runs[span.run].spec.plan_of(span.row);
    let status = |at: usize| row.step(&format!("s{at}")).unwrap().status();
    let spec_of = |failure: &Failure| {
        plan.steps.get(failure.name().strip_prefix('s')?.parse::<usize>().ok()?)
    };
    let is_soft = |failure: &Failure| {
        failure.origin() == Origin::Step
            && failure.message().starts_with("span#")
            && failure.kind() != FailureKind::Timeout
            && failure.message().ends_with('.')
            && spec_of(failure).is_some_and(|step| step.keep_going)
    };
    let was_never_halted = row.parent().is_none()
        && report.stop_cause().is_none()
        && (suite.run.max_failures, suite.cancel_at) == (None, None)
        && row.status() != Status::Cancelled
        && row.skip_reason().is_none()
        && row
            .steps()
            .all(|step| step.skip_reason().is_none() && step.status() != Status::Cancelled)
        && row.failures().all(is_soft);
    // Its failure is final since a later try was skipped, and a skip lets the next steps start.
    let was_skipped_later = |at: usize| {
        let step = row.step(&format!("s{at}")).unwrap();
        let mut own = row.failures().filter(|it| it.is_final() && it.name() == step.name());
        own.any(|it| {
            (it.by().lane_attempt(), it.attempt()) < (row.attempts(), step.attempts())
                || it.message().contains("in an earlier try")
        })
    };
    for (at, step) in plan.steps.iter().enumerate() {
        let mut needs = step.needs.iter().flatten();
        let is_blocked = needs.any(|&it| !status(it).is_success() && !was_skipped_later(it));
        let has_started = row.step(&format!("s{at}")).unwrap().attempts() > 0;
        require!(
            !(is_blocked && has_started),
            "a step waits for its needs to succeed",
            "s{at} of {}",
            row.id()
        );
        let may_be_cut =
            report.verdict() != Verdict::Failed || !was_never_halted || span.row == Row::Setup;
        require!(
            may_be_cut || is_blocked || has_started,
            "a soft failure stops no other step",
            "s{at} of {}",
            row.id()
        );
    }
    for failure in row.failures().filter(|it| it.known_reason().is_some()) {
        let is_own =
            !failure.message().contains("child lane") || failure.kind() == FailureKind::Timeout;
        let is_allowed = is_own
            && !failure.is_final()
            && spec_of(failure).is_some_and(|it| it.known_failure && !it.matcher_panics);
        require!(is_allowed, "only a step's own failure is known", "{failure}");
    }
    for failure in row.failures().filter(|it| it.origin() == Origin::Step) {
        // With no retry of the step and no children, its own error goes straight to the matcher.
        let meets_panic = spec_of(failure).is_some_and(|it| {
            it.known_failure && it.matcher_panics && it.retry != Some(true) && it.children.is_none()
        }) && failure.message().starts_with("span#");
        require!(
            !meets_panic || (failure.is_final() && !failure.will_retry()),
            "a matcher's panic makes the failure final",
            "{failure}"
        );
    }
    Ok(())
}

fn setup(suite: &Suite, trace: &Trace, rows: &Rows<'_>) -> Checked {
    let Some((spec, setup)) = suite.run.setup.as_ref().zip(rows.report.setups().first()) else {
        return Ok(());
    };
    let is_withheld =
        |row: &LaneReport| row.cleanups().iter().any(|it| it.status() == CleanupStatus::Withheld);
    if rows.report.lanes().iter().any(is_withheld) {
        let mut cleanups =
            trace.of_lane(setup.id()).filter(|span| span.attempt.0 == setup.attempts());
        let has_run =
            cleanups.any(|span| matches!(span.what, What::Cleanup(owner) if trace.lasts(owner)));
        require!(!has_run, "a setup is kept with a kept lane", "");
    }
    // One that was due a retry takes no new snapshot when it becomes final.
    let top = rows.report.lanes().iter().filter(|lane| lane.parent().is_none());
    let has_failed = top.flat_map(LaneReport::failures).any(|it| it.is_final() && !it.will_retry());
    if has_failed
        && spec.hook.is_some()
        && suite.max_snapshots.is_none()
        && suite.abort_at.is_none()
    {
        let has_evidence = |failure: &Failure| failure.artifact(&setup.id().to_string()).is_some();
        let guests = rows.all().filter(|row| row.id() != setup.id());
        require!(
            guests.flat_map(LaneReport::failures).any(has_evidence),
            "a failure has the setup's evidence",
            ""
        );
    }
    Ok(())
}
