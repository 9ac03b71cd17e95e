//! Each cleanup runs once, newest first, when nothing is left that could still need its resource.

use laneway::CleanupStatus;

use super::Checked;
use super::view::*;

/// An entry of the lane's stack: a cleanup, or a kept value.
struct Entry<'a> {
    item: &'a Item,
    call: Option<&'a Call>,
    began: Moment,
    ended: Moment,
    /// The attempt that registered it, unless a hook or a cleanup did.
    attempt: Option<&'a Call>,
}

pub fn check(case: &Case<'_>, lane: &Lane<'_>) -> Checked {
    let mut stack = Vec::new();
    for &item in &lane.items {
        let mut calls = lane
            .calls
            .iter()
            .filter(|call| matches!(call.role, Role::Cleanup { item: id } if id == item.id));
        let call = calls.next().copied();
        let (began, ended) = match item.kind {
            ItemKind::Cleanup => call.map_or((NEVER, NEVER), |call| (call.began, call.dropped)),
            ItemKind::Kept => (item.dropped, item.dropped),
            _ => continue,
        };
        let attempt = lane.owner(item.by).filter(|owner| owner.is_attempt());
        stack.push(Entry { item, call, began, ended, attempt });
    }
    for entry in &stack {
        if matches!(entry.item.kind, ItemKind::Cleanup) {
            is_accounted_for(case, lane, entry)?;
        }
        if entry.began != NEVER && !case.aborted_by(entry.began) {
            is_in_turn(lane, entry, &stack)?;
        }
    }
    values_outlive_cleanups(lane, &stack)?;
    withholding(case, lane, &stack)
}

fn is_accounted_for(case: &Case<'_>, lane: &Lane<'_>, entry: &Entry<'_>) -> Checked {
    let (item, name) = (entry.item, entry.item.name());
    let status = lane.report.cleanups().iter().find(|it| it.name() == name).map(|it| it.status());
    let expected = match entry.call {
        Some(call) if lane.failures_of(call).next().is_some() => CleanupStatus::Failed,
        Some(call) if call.timely_outcome().is_some() => CleanupStatus::Passed,
        None if item.dropped == NEVER => CleanupStatus::Withheld,
        call => {
            let aborted = case.aborted_by(call.map_or(item.dropped, |call| call.dropped));
            require!(aborted, "every cleanup runs to its end", "{item}");
            CleanupStatus::Abandoned
        }
    };
    let either = case.aborted_by(entry.ended) && status == Some(CleanupStatus::Abandoned);
    require!(
        status == Some(expected) || either,
        "a cleanup is reported as it went",
        "{item} is {status:?}, not {expected}"
    );
    if let Some(call) = entry.call {
        require!(
            call.cancelled > call.began || case.aborted_by(call.began),
            "a cleanup gets a fresh context",
            "{call}"
        );
    }
    Ok(())
}

fn is_in_turn(lane: &Lane<'_>, entry: &Entry<'_>, stack: &[Entry<'_>]) -> Checked {
    let item = entry.item;
    // Before a step's retry only that attempt is undone, while the rest of the lane goes on.
    let whole_lane = entry.attempt.is_some_and(|attempt| !lane.may_retry(attempt));
    let same_attempt =
        |other: Option<&Call>| other.zip(entry.attempt).is_some_and(|(a, b)| a.id == b.id);
    for other in stack.iter().filter(|other| other.item.id != item.id) {
        let concerned = whole_lane || same_attempt(other.attempt);
        let due_first =
            other.item.made > item.made && other.item.made < entry.began && other.began != NEVER;
        require!(
            !(concerned && (due_first || other.began < entry.began)) || other.ended < entry.began,
            "cleanups run one at a time, newest first",
            "{item} did not wait for {}",
            other.item
        );
    }
    for &call in lane.calls.iter().filter(|call| !call.is_hook() && !call.is_cleanup()) {
        let concerned = match whole_lane {
            true => {
                entry.attempt.is_some_and(|it| call.lane_attempt == it.lane_attempt)
                    && lane.owner(Some(call.id)).is_some_and(|it| it.step().is_some())
            }
            false => same_attempt(lane.owner(Some(call.id))),
        };
        require!(
            !concerned || call.dropped < entry.began,
            "cleanups wait for the steps, monitors and tasks",
            "{item} did not wait for {call}"
        );
    }
    if let Some(attempt) = entry.attempt {
        let later = lane.calls.iter().find(|call| call.lane_attempt > attempt.lane_attempt);
        let retry = lane.retry_of(attempt).or(later.copied());
        require!(
            retry.is_none_or(|it| entry.ended < it.began),
            "cleanups come before the retry",
            "{item}"
        );
    }
    Ok(())
}

fn values_outlive_cleanups(lane: &Lane<'_>, stack: &[Entry<'_>]) -> Checked {
    for &item in &lane.items {
        let round = match (&item.kind, lane.owner(item.by)) {
            (ItemKind::Target, _) => u32::MAX,
            (ItemKind::Output, Some(call)) if lane.success(call).is_some() => call.lane_attempt,
            _ => continue,
        };
        let registered = stack.iter().filter(|entry| entry.item.made < item.dropped);
        let mut cleanups = registered.filter_map(|entry| entry.call);
        let late = cleanups.find(|call| call.lane_attempt <= round && call.dropped > item.dropped);
        require!(late.is_none(), "outputs and targets outlive the cleanups", "{item}");
        let mut later = lane.calls.iter().filter(|call| call.lane_attempt > round);
        require!(
            later.all(|call| item.dropped < call.began),
            "a lane's retry starts with no outputs",
            "{item}"
        );
    }
    Ok(())
}

fn withholding(case: &Case<'_>, lane: &Lane<'_>, stack: &[Entry<'_>]) -> Checked {
    // The choice is made when the final cleanups begin, so only an earlier failure forces it.
    let forcing = lane.failures.iter().find(|fail| {
        fail.report.is_final()
            && !fail.report.will_retry()
            && fail.report.origin() == laneway::Origin::Step
    });
    // So does one that nothing answered, which is final by then.
    let stands =
        lane.report.failure().is_some() && !lane.failures.iter().any(Fail::is_final_at_once);
    let round = forcing
        .map(|it| it.report.by().lane_attempt())
        .or(stands.then_some(lane.report.attempts()));
    let Some(round) = round.filter(|_| case.policy.keep_on_failure) else { return Ok(()) };
    // Cleanups that began for a retry of the lane go on, even if its time is up before that retry.
    if lane.failures.iter().any(|it| {
        lane.may_halt(it) && !it.report.is_final() && it.report.by().lane_attempt() == round
    }) {
        return Ok(());
    }
    for &item in &lane.items {
        let current =
            |call: &Call| call.lane_attempt == round && call.is_attempt() && !lane.may_retry(call);
        let withheld = match item.kind {
            ItemKind::Target => true,
            ItemKind::Output => {
                lane.owner(item.by).is_some_and(|it| current(it) && lane.success(it).is_some())
            }
            _ => stack
                .iter()
                .any(|entry| entry.item.id == item.id && entry.attempt.is_some_and(current)),
        };
        require!(
            !withheld || item.dropped == NEVER,
            "keep_on_failure leaves a failed lane as it is",
            "{item}"
        );
    }
    Ok(())
}
