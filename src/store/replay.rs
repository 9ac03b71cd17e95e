//! Rebuilding a report from the lines of its journal.

use std::borrow::Cow;
use std::sync::Arc;

use super::record::{JournalLine, LineBody};
use crate::graph::Graph;
use crate::limits::MAX_PLANNED;
use crate::report::{Entry, LaneId, LaneReport, Nanos, Report, RowKind, Status, StepRecord};
use crate::shape::{Outline, StepIndex};

pub(super) struct Replay {
    /// Its lanes are kept in `rows` until the end.
    report: Report,
    rows: Vec<ReplayedLane>,
    /// Those that came after the first line.
    plans: Vec<Arc<Outline>>,
    planned_steps: usize,
}

struct ReplayedLane {
    lane: LaneReport,
    finished: bool,
    /// What each list loses at the end. Until then, an index counts those entries too.
    left_out: Vec<(String, usize)>,
}

impl Replay {
    pub(super) fn begin(first: JournalLine<'_>) -> Result<Self, String> {
        let LineBody::RunStarted { run, .. } = first.record else {
            return Err("a journal must begin with a run_started event".to_owned());
        };
        Ok(Self { report: Report::new(run), rows: Vec::new(), plans: Vec::new(), planned_steps: 0 })
    }

    pub(super) fn apply(&mut self, line: JournalLine<'_>) -> Result<(), String> {
        let at = line.at_ns;
        let report = &mut self.report;
        match line.record {
            LineBody::Unknown => return Ok(()),
            LineBody::RunStarted { .. } => return Err("a second run starts here".to_owned()),
            LineBody::Planned { plan, steps, lanes, monitor, setup, parent, wave, labels } => {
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
                let (kind, mut labels) = (RowKind::of_flags(monitor, setup), labels.into_iter());
                self.rows.extend(ids.map(|id| ReplayedLane {
                    lane: LaneReport {
                        parent: parent.clone(),
                        wave,
                        labels: labels.next().unwrap_or_default(),
                        ..LaneReport::not_run(id, kind)
                    },
                    finished: false,
                    left_out: Vec::new(),
                }));
            }
            LineBody::Plan { plan } => self.plans.push(plan.0),
            LineBody::Selected { selection } => report.header.selection = selection,
            LineBody::Distributed { distribution } => {
                report.header.distribution = Some(distribution)
            }
            LineBody::Warning { text } => report.warnings.push(text),
            LineBody::Stopping { cause } => {
                (report.stopped, report.stopped_at) = (Some(cause), Some(at))
            }
            LineBody::RunFinished {
                verdict,
                stopped,
                stopped_at_ns,
                failures,
                warnings,
                output,
            } => {
                report.stopped_at = stopped_at_ns;
                (report.verdict, report.stopped, report.duration) = (verdict, stopped, at);
                (report.failures, report.warnings, report.output) = (failures, warnings, output);
            }
            LineBody::Failure { failure } if line.lane.is_none() => {
                report.failures.push(failure.into_owned())
            }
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
        let (mut report, mut children) = (self.report, Vec::<Vec<LaneReport>>::new());
        report.header.plans.add(self.plans.iter());
        for ReplayedLane { mut lane, finished, left_out } in self.rows {
            // A process plans all of a distributed run's lanes, and others run some.
            let is_own = lane.kind != RowKind::Lane || lane.parent.is_some() || lane.attempts > 0;
            if report.process_name().is_some() && !is_own && !finished {
                continue;
            }
            left_out.iter().for_each(|(list, count)| lane.detail_mut().drop_oldest(list, *count));
            if !finished && lane.attempts > 0 {
                lane.end = report.duration;
                lane.status = Status::Unknown;
                lane.judge();
                let running = lane.steps.iter_mut().filter(|step| step.status == Status::Unknown);
                running.for_each(|step| step.end = report.duration);
            }
            lane.link();
            match lane.kind {
                _ if lane.parent.is_some() => match children.last_mut() {
                    Some(siblings) if siblings[0].parent == lane.parent => siblings.push(lane),
                    _ => children.push(vec![lane]),
                },
                RowKind::Lane => report.lanes.push(lane),
                RowKind::Monitor => report.monitors.push(lane),
                RowKind::Setup => report.setups.push(lane),
            }
        }
        report.place_children(children);
        report.name_process();
        report.check_stored_pass();
        report
    }
}

impl ReplayedLane {
    fn apply(&mut self, record: LineBody<'_>, index: Option<u32>, at: Nanos) -> Result<(), String> {
        let lane = &mut self.lane;
        match record {
            LineBody::LaneStarted { attempt } => {
                if lane.attempts == 0 {
                    lane.start = at;
                }
                lane.attempts = attempt;
                lane.steps.clear();
                lane.detail.iter_mut().for_each(|detail| detail.forget_steps());
            }
            LineBody::StepStarted { step, attempt } => {
                step_named(lane, &step)?.1.begin(attempt, at)
            }
            LineBody::StepRestored { step, ran_at } => {
                let step = step_named(lane, &step)?.0;
                lane.detail_mut().restored.insert(step, ran_at);
            }
            LineBody::StepFinished { step, status, skip_reason } => {
                let (step, record) = step_named(lane, &step)?;
                record.finish(status, at);
                if let Some(reason) = skip_reason {
                    lane.detail_mut().step_skips.insert(step, reason);
                }
            }
            LineBody::LaneFinished { status, skip_reason, process } => {
                // A distributed run may amend the status of a lane that has ended.
                if lane.attempts > 0 && !self.finished {
                    lane.end = at;
                }
                (self.finished, lane.status) = (true, status);
                if skip_reason.is_some() {
                    lane.detail_mut().skip_reason = skip_reason;
                }
                if process.is_some() {
                    lane.detail_mut().process = process;
                }
            }
            LineBody::LeftOut { list, count } => self.left_out.push((list.into_owned(), count)),
            LineBody::Failure { failure } => put(lane, index, failure)?,
            LineBody::Snapshot { snapshot } => put(lane, index, snapshot)?,
            LineBody::Artifact { artifact } => put(lane, index, artifact)?,
            LineBody::Cleanup { cleanup } => put(lane, index, cleanup)?,
            LineBody::Activity { activity } => put(lane, index, activity)?,
            LineBody::Outage { outage } => put(lane, index, outage)?,
            LineBody::Note { note } => put(lane, index, note)?,
            LineBody::Mark { mark } => put(lane, index, mark)?,
            LineBody::Log { log } => put(lane, index, log)?,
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
    Ok((step, lane.step_record_mut(step)))
}

fn put<E: Entry>(
    lane: &mut LaneReport,
    index: Option<u32>,
    entry: Cow<'_, E>,
) -> Result<(), String> {
    let index = index.ok_or("the event has no index")? as usize;
    let entry = entry.into_owned();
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
