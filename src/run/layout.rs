//! What the processes of a distributed run tell each other of their lanes.

use std::collections::HashMap;

use super::builder::Run;
use super::waves::each_wave;
use crate::distributed::{BarrierGroup, Digests, Layout, Temporal};
use crate::plan::{Compiled, StepBody};
use crate::report::{Checksum, LaneReport, Report};
use crate::runtime::Stop;

/// `batches` are the report's lanes in runs of one plan: its position, the plan, and how many.
pub(super) fn layout<'a>(
    run: &Run,
    report: &Report,
    temporal: &Temporal,
    batches: impl Iterator<Item = (usize, &'a Compiled, usize)>,
) -> Layout {
    let (mut barrier_groups, mut numbers, mut steps, mut next) =
        (Vec::new(), HashMap::new(), Vec::new(), 0);
    for (position, plan, count) in batches {
        steps.push(format!("{position} {}", describe_steps(plan)));
        let has_barrier = plan.steps.iter().any(|def| matches!(def.body, StepBody::Barrier));
        for wave in each_wave(&report.lanes[next..next + count]) {
            let (lanes, fresh) = (next as u32..(next + wave.len()) as u32, numbers.len());
            if has_barrier {
                let number = *numbers.entry((position, wave[0].wave)).or_insert(fresh);
                barrier_groups.push(BarrierGroup { lanes, number });
            }
            next += wave.len();
        }
    }
    let waves: Vec<_> = each_wave(&report.lanes).map(|wave| wave.len() as u32).collect();
    let (concurrency, timeout) = (run.concurrency, run.rules.timeout);
    let max_failures = run.rules.max_failures.map(|(max, then)| (max, then == Stop::Cancel));
    let waiting = (temporal.processes, temporal.join_timeout);
    let options = (&waves, concurrency, timeout, max_failures, waiting, report.is_rehearsal());
    let checks = report
        .setups
        .iter()
        .chain(&report.monitors)
        .map(|row| (row.id.name(), row.id.outline.names()));
    let ids = || report.lanes.iter().map(LaneReport::id);
    let digests = Digests {
        lanes: Checksum::of_lanes(ids().map(|id| (id, 0))),
        order: Checksum::of_lanes(ids().zip(0..)),
        steps: Checksum::of(&steps),
        checks: Checksum::of(&checks.collect::<Vec<_>>()),
        options: Checksum::of(&options),
    };
    Layout { waves, barrier_groups, concurrency, max_failures, digests }
}

/// Their names, their order, and what makes them wait for other lanes.
fn describe_steps(plan: &Compiled) -> String {
    let steps = plan.steps.iter().zip(&plan.outline.steps).map(|(def, name)| {
        (
            name,
            matches!(def.body, StepBody::Barrier),
            def.policy.as_ref().and_then(|it| it.concurrency),
        )
    });
    serde_json::json!([steps.collect::<Vec<_>>(), plan.outline.graph.edges().collect::<Vec<_>>()])
        .to_string()
}
