//! The run ends, and takes everything with it.

use laneway::EventKind;

use super::Checked;
use super::view::*;

pub fn run_ends(record: &Record) -> Checked {
    require!(record.trace.signal(Signal::Ended) != NEVER, "the run ends", "it hung");
    if let (Some((_, first)), Some((_, last))) =
        (record.trace.events.first(), record.trace.events.last())
    {
        require!(
            matches!(
                (first.kind(), last.kind()),
                (EventKind::RunStarted { .. }, EventKind::RunFinished { .. })
            ),
            "events lie between the run's start and its finish",
            "from {first:?} to {last:?}"
        );
    }
    Ok(())
}

pub fn nothing_survives(case: &Case<'_>) -> Checked {
    let ended = case.trace.signal(Signal::Ended);
    for call in &case.trace.calls {
        require!(call.dropped < ended, "no future outlives the run", "{call}");
        let started = |index| case.lanes.iter().any(|lane| lane.index == index);
        require!(call.lane.is_none_or(started), "a lane that ran is reported", "{call}");
    }
    let may_leak = |lane: &Lane<'_>| case.policy.keep_on_failure && lane.report.failure().is_some();
    for item in &case.trace.items {
        let kept = case.lanes.iter().any(|lane| Some(lane.index) == item.lane && may_leak(lane));
        require!(item.dropped < ended || kept, "no value outlives the run", "{item}");
    }
    // On other threads, a task that has done all its work may still be on its way out.
    if case.exact() && !case.lanes.iter().any(may_leak) {
        let survivors = case.record.survivors;
        require!(survivors == 0, "no closure outlives the run", "{survivors} did");
    }
    require!(case.record.tasks == 0, "no task outlives the run", "{} did", case.record.tasks);
    Ok(())
}
