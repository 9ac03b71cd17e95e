//! A failure is captured at once, and the lane stands still until that is done.

use laneway::{Failure, Origin};

use super::Checked;
use super::view::*;

pub fn check(case: &Case<'_>, lane: &Lane<'_>) -> Checked {
    for fail in lane.failures.iter().filter(|fail| fail.report.origin() != Origin::Snapshot) {
        is_captured(case, lane, fail)?;
    }
    for window in &lane.snapshots {
        let failure = lane.failures.iter().find(|fail| same(fail.report, window.failure));
        require!(failure.is_some(), "hooks run only for a reported failure", "{}", window.hooks[0]);
        hooks_run_whole(case, lane, window)?;
        lane_stands_still(case, lane, window, failure.unwrap())?;
    }
    if case.exact() && !lane.spec.hooks.is_empty() { run_is_heeded(case, lane) } else { Ok(()) }
}

/// A lane that is under way takes the snapshot that the run asks for.
fn run_is_heeded(case: &Case<'_>, lane: &Lane<'_>) -> Checked {
    let time = |moment| case.trace.time(moment);
    let signalled = time(case.trace.signal(Signal::Cancel).min(case.trace.signal(Signal::Drop)));
    let first_failure = |lane: &Lane<'_>| lane.report.failure().map(Failure::at);
    let stopped = signalled.min(case.too_many_at(first_failure));
    let breach = case.monitor_failures().first().map(|it| it.at()).filter(|&at| at < stopped);
    let asked = breach.into_iter().chain(case.policy.snapshot_on_cancel.then_some(signalled));
    for at in asked.filter(|&at| at < time(case.aborted) && at <= case.earliest_stop()) {
        let running = lane.calls.iter().any(|call| {
            call.is_attempt()
                && time(call.began) < at
                && (time(call.ended()) > at || call.cancelled <= call.ended())
                && time(call.cancelled) >= at
                && !lane.may_have_stopped(case, call.lane_attempt, at - span(1), None)
        });
        let captured = lane.failures.iter().any(|fail| fail.report.at() == at);
        require!(
            !running || captured,
            "a running lane takes the snapshot that the run asks for",
            "l{} at {at:?}",
            lane.index
        );
    }
    Ok(())
}

fn is_captured(case: &Case<'_>, lane: &Lane<'_>, fail: &Fail<'_>) -> Checked {
    let failure = fail.report;
    // Once the cleanups are over and the lane's values are dropped, there is nothing to look at.
    let too_late =
        matches!(fail.cause, Cause::ItemDrop(item) if !matches!(item.kind, ItemKind::Kept));
    let aborted =
        case.aborted != NEVER && (!case.exact() || case.trace.time(case.aborted) <= failure.at());
    // A snapshot for what a hook left behind would have the hook leave the same again.
    let source = match fail.cause {
        Cause::ItemDrop(item) => item.by,
        _ => fail.call().map(|call| call.id),
    };
    if too_late || aborted || lane.lineage(source).any(Call::is_hook) {
        return Ok(());
    }
    if failure.snapshot().is_some_and(|snapshot| snapshot.is_left_out()) {
        require!(
            case.policy.max_snapshots.is_some(),
            "only a limit leaves a snapshot out",
            "{fail}"
        );
        return Ok(());
    }
    let opened = lane.snapshots.iter().find(|window| same(window.failure, failure));
    let own = lane.items.iter().filter(|item| {
        matches!(item.kind, ItemKind::Hook)
            && opened.is_some_and(|it| item.made < it.open && serves(lane, item, it) == Some(true))
    });
    let planned = (0..lane.spec.hooks.len()).map(|hook| format!("hook{hook}"));
    for name in planned.chain(own.map(|item| item.name())) {
        let hook = evidence(failure, &name);
        let window = hook.and_then(|hook| {
            lane.snapshots.iter().find(|it| it.hooks.iter().any(|it| it.id == hook))
        });
        require!(
            window.is_some(),
            "every failure has the evidence of every hook",
            "{fail} lacks {name}"
        );
        let (window, time) = (window.unwrap(), |moment| case.trace.time(moment));
        // A failure of the same instant may bring more hooks, which prolong the snapshot.
        let end = lane.snapshots.iter().fold(time(window.close), |end, later| {
            if time(later.hooks[0].began) == end { end.max(time(later.close)) } else { end }
        });
        require!(
            !case.exact() || (time(window.hooks[0].began)..=end).contains(&failure.at()),
            "a snapshot is taken at the time of its failure",
            "{fail}"
        );
        if let Cause::Overrun(call) = fail.cause {
            require!(
                call.cancelled > window.close
                    && (call.outcome.is_some() || call.dropped > window.close)
                    || case.aborted_by(call.dropped),
                "what timed out is alive through its snapshot",
                "{call}"
            );
        }
    }
    Ok(())
}

/// Whether a hook from `Cx::snapshot` is due to run in a snapshot, or `None` if it may or may not.
fn serves(lane: &Lane<'_>, hook: &Item, window: &Window<'_>) -> Option<bool> {
    let attempt = lane.owner(hook.by)?;
    let first = window.hooks[0];
    if attempt.lane_attempt < first.lane_attempt
        || lane.retry_of(attempt).is_some_and(|it| it.began < first.began)
    {
        return Some(false);
    }
    // Its lapse lies somewhere between the end of the failed attempt and the retry.
    let retried = lane.failures.iter().any(|fail| {
        fail.report.will_retry()
            && !same(fail.report, window.failure)
            && fail.report.at() <= window.failure.at()
            && (fail.call().is_some_and(|it| it.id == attempt.id)
                || lane.may_halt(fail) && fail.report.by().lane_attempt() == attempt.lane_attempt)
    });
    (!retried).then_some(true)
}

fn hooks_run_whole(case: &Case<'_>, lane: &Lane<'_>, window: &Window<'_>) -> Checked {
    for &hook in &window.hooks {
        let twice = window.hooks.iter().filter(|other| other.name == hook.name).count() > 1;
        require!(!twice, "failures that overlap share one run of a hook", "{hook}");
        let lapsed = lane.items.iter().any(|item| {
            matches!(item.kind, ItemKind::Hook)
                && item.name() == hook.name
                && serves(lane, item, window) == Some(false)
        });
        require!(!lapsed, "a failed attempt's hooks lapse at its retry", "{hook}");
        let overran = lane.failures.iter().any(|fail| fail.overran(hook));
        require!(
            hook.timely_outcome().is_some() || overran || case.aborted_by(hook.dropped),
            "only its limit or an abort cuts a hook short",
            "{hook}"
        );
        let began = case.trace.time(hook.began);
        let prompt = matches!(&hook.role, Role::Hook { failure } if failure.at() == began);
        require!(!case.exact() || prompt, "hooks start at once, side by side", "{hook}");
    }
    Ok(())
}

fn lane_stands_still(
    case: &Case<'_>,
    lane: &Lane<'_>,
    window: &Window<'_>,
    fail: &Fail<'_>,
) -> Checked {
    let during = |moment| window.spans(moment) && !case.aborted_by(moment);
    for &call in &lane.calls {
        let starts = call.step().is_some() || call.is_cleanup();
        require!(
            !(starts && during(call.began)),
            "nothing starts during a snapshot",
            "{call} during {fail}"
        );
        let from_hook = lane.owner(call.parent).is_some_and(Call::is_hook);
        // A probe has a limit of its own, and a hook's tasks end with it.
        if call.is_hook() || from_hook || matches!(call.role, Role::Probe { .. }) {
            continue;
        }
        // What is spawned after its lane's or its attempt's cancellation is cancelled from the first.
        let is_late = |it: &Call| it.cancelled <= window.open && it.cancelled <= call.began;
        let spawner = call.parent.map(|it| &case.trace.calls[it]);
        if lane.owner(call.parent).into_iter().chain(spawner).any(is_late) {
            continue;
        }
        // A drop that panics is part of a stop that was under way before it.
        let stopping = matches!(fail.cause, Cause::CallDrop(it) if it.outcome.is_none());
        let from_cleanup = lane.owner(call.parent).is_some_and(Call::is_cleanup);
        require!(
            !(during(call.cancelled) && call.cancelled <= call.ended()) || stopping,
            "nothing is cancelled during a snapshot",
            "{call} during {fail}"
        );
        require!(
            !(during(call.dropped) && call.outcome.is_none())
                || stopping
                || call.stopped
                || from_cleanup
                || call.cancelled <= window.open,
            "nothing is dropped during a snapshot",
            "{call} during {fail}"
        );
    }
    let output_panicked =
        matches!(fail.cause, Cause::ItemDrop(Item { kind: ItemKind::Output, .. }));
    for &item in lane.items.iter().filter(|item| during(item.dropped)) {
        let held = match item.kind {
            ItemKind::Kept | ItemKind::Target => true,
            // The outputs go together.
            ItemKind::Output if output_panicked => false,
            ItemKind::Output => lane.owner(item.by).is_some_and(|it| lane.success(it).is_some()),
            _ => false,
        };
        require!(!held, "nothing is dropped during a snapshot", "{item} during {fail}");
    }
    require!(
        window.failure.will_retry() == fail.report.will_retry(),
        "a hook is told whether a retry is intended",
        "{fail}"
    );
    Ok(())
}
