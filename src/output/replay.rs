//! Rebuilding a report from the lines of its journal.

use std::sync::Arc;

use super::record::{Line, Record};
use crate::graph::Graph;
use crate::limits::MAX_PLANNED;
use crate::report::{Entry, LaneId, LaneReport, Nanos, Report, Status, StepRecord};
use crate::shape::{Outline, StepIndex};

pub(super) struct Replay {
    /// Its lanes are kept in `rows` until the end.
    report: Report,
    rows: Vec<Row>,
    planned_steps: usize,
}

struct Row {
    lane: LaneReport,
    finished: bool,
}

impl Replay {
    pub(super) fn begin(first: Line) -> Result<Self, String> {
        let Record::RunStarted { run, .. } = first.record else {
            return Err("a journal must begin with a run_started event".to_owned());
        };
        Ok(Self { report: Report::new(run), rows: Vec::new(), planned_steps: 0 })
    }

    pub(super) fn apply(&mut self, line: Line) -> Result<(), String> {
        let at = line.at_ns;
        let report = &mut self.report;
        match line.record {
            Record::Unknown => return Ok(()),
            Record::RunStarted { .. } => return Err("a second run starts here".to_owned()),
            Record::Planned { plan, steps, lanes, monitor } => {
                self.planned_steps += steps.len() * lanes.len();
                if self.planned_steps > MAX_PLANNED {
                    return Err(format!(
                        "the run has more than {MAX_PLANNED} steps over all its lanes"
                    ));
                }
                let same = |outline: &&Arc<Outline>| outline.plan == plan && outline.steps == steps;
                let outline = match self.rows.last().map(|row| &row.lane.id.outline).filter(same) {
                    Some(outline) => outline.clone(),
                    None => Outline::new(plan, steps, Graph::default())?,
                };
                let ids = lanes.into_iter().map(|name| LaneId { outline: outline.clone(), name });
                self.rows.extend(
                    ids.map(|id| Row { lane: LaneReport::not_run(id, monitor), finished: false }),
                );
            }
            Record::Warning { text } => report.warnings.push(text),
            Record::Stopping { cause } => {
                (report.stopped, report.stopped_at) = (Some(cause), Some(at))
            }
            Record::RunFinished { verdict, stopped, stopped_at_ns, failures, warnings } => {
                report.stopped_at = stopped_at_ns;
                (report.verdict, report.stopped, report.duration) = (verdict, stopped, at);
                (report.failures, report.warnings) = (failures, warnings);
            }
            Record::Failure { failure } if line.lane.is_none() => report.failures.push(failure),
            record => {
                let number = line.lane.ok_or("the event names no lane")?;
                let row = self.rows.get_mut(number as usize);
                row.ok_or_else(|| format!("lane {number} was not planned"))?
                    .apply(record, line.index, at)?;
            }
        }
        report.duration = report.duration.max(at);
        Ok(())
    }

    pub(super) fn finish(self) -> Report {
        let mut report = self.report;
        for Row { mut lane, finished } in self.rows {
            if !finished && lane.attempts > 0 {
                lane.end = report.duration;
                lane.status =
                    if lane.failure().is_some() { Status::Failed } else { Status::Unknown };
                let running = lane.steps.iter_mut().filter(|step| step.status == Status::Unknown);
                running.for_each(|step| step.end = report.duration);
            }
            lane.link();
            if lane.is_monitor { &mut report.monitors } else { &mut report.lanes }.push(lane);
        }
        report.check_stored_pass();
        report
    }
}

impl Row {
    fn apply(&mut self, record: Record, index: Option<u32>, at: Nanos) -> Result<(), String> {
        let lane = &mut self.lane;
        match record {
            Record::LaneStarted { attempt } => {
                if lane.attempts == 0 {
                    lane.start = at;
                }
                lane.attempts = attempt;
                lane.steps.clear();
                lane.detail.iter_mut().for_each(|detail| detail.step_skips.clear());
            }
            Record::StepStarted { step, attempt } => step_named(lane, &step)?.1.begin(attempt, at),
            Record::StepFinished { step, status, skip_reason } => {
                let (step, record) = step_named(lane, &step)?;
                record.finish(status, at);
                if let Some(reason) = skip_reason {
                    lane.detail_mut().step_skips.insert(step, reason);
                }
            }
            Record::LaneFinished { status, skip_reason } => {
                (self.finished, lane.status, lane.end) = (true, status, at);
                if skip_reason.is_some() {
                    lane.detail_mut().skip_reason = skip_reason;
                }
            }
            Record::Failure { failure } => put(lane, index, failure)?,
            Record::Snapshot { snapshot } => put(lane, index, snapshot)?,
            Record::Artifact { artifact } => put(lane, index, artifact)?,
            Record::Cleanup { cleanup } => put(lane, index, cleanup)?,
            Record::Activity { activity } => put(lane, index, activity)?,
            Record::Outage { outage } => put(lane, index, outage)?,
            Record::Note { note } => put(lane, index, note)?,
            Record::Mark { mark } => put(lane, index, mark)?,
            Record::Log { log } => put(lane, index, log)?,
            _ => {}
        }
        Ok(())
    }
}

fn step_named<'a>(
    lane: &'a mut LaneReport,
    name: &str,
) -> Result<(StepIndex, &'a mut StepRecord), String> {
    let outline = &lane.id.outline;
    let step = outline
        .position(name)
        .ok_or_else(|| format!("plan {:?} has no step {name:?}", outline.plan))?;
    let position = step as usize;
    if lane.steps.len() <= position {
        lane.steps.resize(position + 1, StepRecord::NOT_RUN);
    }
    Ok((step, &mut lane.steps[position]))
}

fn put<E: Entry>(lane: &mut LaneReport, index: Option<u32>, entry: E) -> Result<(), String> {
    let index = index.ok_or("the event has no index")? as usize;
    let list = E::list(lane.detail_mut());
    match index.cmp(&list.len()) {
        std::cmp::Ordering::Less => list[index] = entry,
        std::cmp::Ordering::Equal => entry.push(lane.detail_mut()),
        std::cmp::Ordering::Greater => {
            return Err(format!(
                "a line is missing: this is number {index} of the lane's {}, after {}",
                E::LIST,
                list.len()
            ));
        }
    }
    Ok(())
}
