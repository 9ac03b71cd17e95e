//! A wait gives the result that its probes call for, and a monitor does not end in an outage.

use std::time::Duration;

use laneway::LaneReport;

use super::Checked;
use super::view::*;

pub fn check(case: &Case<'_>) -> Checked {
    for &Waited { call, spec, took, ended, passed, timed_out } in &case.trace.waits {
        let call = &case.trace.calls[call];
        require!(
            !passed || took >= span(spec.ready_after),
            "a wait passes only on a good probe",
            "{call}"
        );
        require!(
            passed || timed_out || call.cancelled <= ended,
            "a wait ends only at its limit or a cancellation",
            "{call}"
        );
        require!(!timed_out || took >= span(spec.limit), "no limit fires early", "{call} {spec:?}");
        if case.exact() {
            let in_sight =
                spec.ready_after + spec.probe <= spec.limit && spec.probe < spec.limit.max(1);
            require!(!(timed_out && in_sight), "a wait takes a last look", "{call} {spec:?}");
            require!(
                took <= span(spec.limit + spec.probe) && !(passed && spec.ready_after > spec.limit),
                "no probe starts after a wait's limit",
                "{call} {spec:?}"
            );
        }
    }
    let monitors = case.record.report.iter().flat_map(|report| report.monitors());
    case.lanes.iter().map(|lane| lane.report).chain(monitors).try_for_each(outages_are_over)?;
    run_is_watched_to_the_end(case)
}

/// Only the monitor of an attempt that failed may be stopped in an outage and leave its lane a success.
fn outages_are_over(lane: &LaneReport) -> Checked {
    let has_passed = lane.status().is_success() && lane.failures().len() == 0;
    let open = lane.outages().iter().find(|outage| !outage.recovered());
    require!(!has_passed || open.is_none(), "no monitor passes in an outage", "{}", lane.id());
    Ok(())
}

fn run_is_watched_to_the_end(case: &Case<'_>) -> Checked {
    let is_monitor =
        |item: &&Item| item.lane.is_none() && matches!(item.kind, ItemKind::Monitor(_));
    let Some(monitor) = case.trace.items.iter().find(is_monitor) else { return Ok(()) };
    if case.aborted != NEVER || !case.monitor_failures().is_empty() || !case.exact() {
        return Ok(());
    }
    let ends = case.trace.calls.iter().filter(|call| call.lane.is_some()).map(|call| call.dropped);
    let end = ends.max().map_or(Duration::ZERO, |end| case.trace.time(end));
    require!(
        case.trace.time(monitor.dropped) >= end,
        "the run's monitor lasts until the cleanups end",
        "{monitor}"
    );
    Ok(())
}
