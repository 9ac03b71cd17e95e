//! What comes before what, by the trace alone.

use crate::rig::check::Checked;
use crate::rig::suite::spec::Suite;
use crate::rig::suite::trace::{Row, Span, Trace, What};

pub fn check(suite: &Suite, trace: &Trace) -> Checked {
    for (number, span) in trace.spans.iter().enumerate() {
        if let What::Attempt(_) = span.what {
            parent(suite, trace, number)?;
            cleanup(suite, trace, number)?;
        }
        hook(trace, span)?;
    }
    for run in 0..trace.runs.len() {
        setup(suite, trace, run)?;
        admission(trace, run)?;
    }
    keys(suite, trace)
}

fn overlap(one: &Span, other: &Span) -> bool {
    one.start < other.end && other.start < one.end
}

/// Whether `span`, of the same lane, belongs to a retry of that attempt's step or lane.
fn retries(span: &Span, attempt: &Span) -> bool {
    span.attempt.0 > attempt.attempt.0
        || (span.what == attempt.what && span.attempt > attempt.attempt)
}

fn is_retried(trace: &Trace, attempt: usize) -> bool {
    let attempt = &trace.spans[attempt];
    trace.of_lane(&attempt.lane).any(|span| retries(span, attempt))
}

fn parent(suite: &Suite, trace: &Trace, number: usize) -> Checked {
    let attempt = &trace.spans[number];
    let Some(last) = trace.descendants(number).map(|span| span.end).max() else { return Ok(()) };
    let may_be_aborted = suite.abort_at.is_some();
    require!(
        attempt.returned || may_be_aborted || last < attempt.end,
        "a step outlasts its children",
        "#{number}"
    );
    for span in trace.of_lane(&attempt.lane) {
        let must_wait = match span.what {
            What::Attempt(_) => retries(span, attempt),
            What::Cleanup(owner) => {
                owner == number || (trace.lasts(owner) && span.start > attempt.start)
            }
            _ => false,
        };
        require!(
            !must_wait || last < span.start,
            "a parent retries and cleans up after its children",
            "#{number}, {span:?}"
        );
    }
    let has_failed_cleanup =
        trace.descendants(number).any(|it| it.raised && matches!(it.what, What::Cleanup(_)));
    require!(
        !has_failed_cleanup || !is_retried(trace, number),
        "a child's failed cleanup forbids the retry",
        "#{number}"
    );
    Ok(())
}

fn cleanup(suite: &Suite, trace: &Trace, number: usize) -> Checked {
    let attempt = &trace.spans[number];
    let runs = trace.spans.iter().filter(|span| span.what == What::Cleanup(number)).count();
    let is_due = trace.step_of(attempt).is_some_and(|step| step.cleanup.is_some());
    let may_be_left = suite.abort_at.is_some() || suite.keep_on_failure;
    require!(
        runs == usize::from(is_due) || (runs == 0 && may_be_left),
        "each cleanup runs once",
        "of #{number}"
    );
    // Whatever was withheld, it was not before a retry.
    let is_superseded = trace.ancestors(attempt.run).any(|it| is_retried(trace, it));
    require!(
        !(is_due && is_superseded && runs == 0 && suite.abort_at.is_none()),
        "a child's cleanups run before its ancestor's retry",
        "of #{number}"
    );
    Ok(())
}

/// A host's hook, for the failure of another lane.
fn hook(trace: &Trace, hook: &Span) -> Checked {
    let What::Hook(Some(failed)) = &hook.what else { return Ok(()) };
    if *failed == hook.lane {
        return Ok(());
    }
    let disturbs = |span: &&Span| {
        matches!(span.what, What::Cleanup(_)) && (hook.start..hook.end).contains(&span.start)
    };
    let disturbance = trace.of_lane(failed).find(disturbs);
    require!(
        disturbance.is_none(),
        "a failed lane waits for its hosts' hooks",
        "{hook:?}, {disturbance:?}"
    );
    let is_for_guest =
        |span: &&Span| matches!(&span.what, What::Hook(Some(other)) if *other != span.lane);
    let guests = trace
        .runs
        .iter()
        .filter(|run| run.parent.is_some_and(|it| trace.spans[it].lane == hook.lane));
    let most = guests.count() + usize::from(hook.row == Row::Setup);
    require!(
        trace.of_lane(&hook.lane).filter(is_for_guest).count() <= most,
        "a host's hooks run once",
        "{hook:?}"
    );
    Ok(())
}

fn setup(suite: &Suite, trace: &Trace, run: usize) -> Checked {
    let of_run = || trace.spans.iter().filter(move |span| span.run == run);
    let guests = || of_run().filter(|span| span.row != Row::Setup);
    let Some((first, last)) =
        guests().map(|it| it.start).min().zip(guests().map(|it| it.end).max())
    else {
        return Ok(());
    };
    let setup = || of_run().filter(|span| span.row == Row::Setup);
    let last_try = setup().map(|span| span.attempt.0).max();
    for span in setup().filter(|span| Some(span.attempt.0) == last_try) {
        let holds = match span.what {
            What::Attempt(_) | What::Listing => span.end < first,
            What::Cleanup(owner) if trace.lasts(owner) => last < span.start,
            What::Task(owner) if trace.lasts(owner) => {
                span.raised || suite.abort_at.is_some() || last < span.end
            }
            _ => true,
        };
        require!(holds, "a setup comes before its lanes, and outlasts them", "{span:?}");
    }
    Ok(())
}

fn admission(trace: &Trace, run: usize) -> Checked {
    let spec = &trace.runs[run].spec;
    let extent = |lane| {
        let spans =
            trace.spans.iter().filter(|span| span.run == run && span.row == Row::Lane(lane));
        Some((lane, spans.clone().map(|it| it.start).min()?, spans.map(|it| it.end).max()?))
    };
    let lanes: Vec<_> = (0..spec.lanes).filter_map(extent).collect();
    let first_wave = spec.first_wave();
    for &(lane, start, _) in &lanes {
        let running = lanes.iter().filter(|&&(_, from, to)| (from..to).contains(&start)).count();
        require!(
            running <= spec.concurrency.unwrap_or(usize::MAX),
            "concurrency is kept",
            "in run {run}"
        );
        let is_early = lane >= first_wave
            && lanes.iter().any(|&(other, _, end)| other < first_wave && start < end);
        require!(!is_early, "a wave waits for the one before", "lane {lane} of run {run}");
    }
    Ok(())
}

fn keys(suite: &Suite, trace: &Trace) -> Checked {
    let holders = trace
        .spans
        .iter()
        .enumerate()
        .filter_map(|(at, span)| Some((at, span, trace.step_of(span)?.key?)));
    let holders: Vec<_> = holders.collect();
    for (at, &(number, one, (key, is_alone))) in holders.iter().enumerate() {
        // A holder's children run under its key, even when it has returned.
        let last =
            trace.descendants(number).map(|it| it.end).filter(|_| suite.abort_at.is_none()).max();
        let one = Span { end: one.end.max(last.unwrap_or(0)), ..one.clone() };
        for &(_, other, (its, is_its_alone)) in &holders[at + 1..] {
            let is_lent = trace.ancestors(other.run).any(|it| it == number);
            let clash =
                key == its && (is_alone || is_its_alone) && overlap(&one, other) && !is_lent;
            require!(!clash, "a key is shared only by loan", "{one:?}, {other:?}");
        }
    }
    Ok(())
}
