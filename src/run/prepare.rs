//! Making a run ready to start, or refusing it: its checks, and the rows of its report.

use std::mem::take;
use std::sync::Arc;

use jiff::Timestamp;
use tracing::Span;
use tracing::subscriber::NoSubscriber;

use super::lanes::LaneGroup;
use super::restore::KnownPlans;
use super::select::Picker;
use super::waves::Waves;
use super::{RunSpec, monitors, policy};
use crate::cx::SavedGroup;
use crate::guard::lock;
use crate::limits::MAX_PLANNED;
use crate::report::{Event, EventKind, Header, LaneReport, Report, RowKind, Selection, Status};
use crate::runtime::RunState;
use crate::text::{Count, Number};

/// The report of a run before anything has happened.
pub(super) fn blank_report(run: &RunSpec, rehearsal: bool) -> Report {
    let seed = run.options.seed.unwrap_or_else(crate::hash::random_seed);
    let started = Timestamp::try_from(std::time::SystemTime::now()).unwrap_or_default();
    let (name, selection, plans) =
        (run.name.as_str().into(), Selection::default(), Default::default());
    let jitter = run.options.rules.jitter.map(Into::into);
    Report::new(Header {
        name,
        started,
        seed,
        jitter,
        selection,
        plans,
        rehearsal,
        distribution: None,
    })
}

/// The span of a run, if there is a subscriber here.
pub(super) fn span_of(run: &RunSpec) -> Option<Span> {
    // With no subscriber, `tracing` hands events to `log`. Setting even an empty one would end
    // that for the whole process, and each span would be logged as an error.
    let has_subscriber = tracing::dispatcher::get_default(|it| !it.is::<NoSubscriber>());
    has_subscriber.then(|| tracing::error_span!(target: "laneway", "run", name = run.name.as_str()))
}

/// What runs in the rows of a report.
pub(super) struct PlannedRows {
    pub(super) monitors: Vec<LaneGroup>,
    pub(super) setups: Vec<LaneGroup>,
    pub(super) lanes: Vec<LaneGroup>,
}

/// A report's three lists of rows, in the order in which they are numbered.
pub(super) fn row_lists(report: &mut Report) -> [&mut Vec<LaneReport>; 3] {
    [&mut report.monitors, &mut report.setups, &mut report.lanes]
}

/// The number of the first row in each of the [`row_lists`].
pub(super) type FirstRows = [u32; 3];

/// Checks the run and puts its rows in `report`, but for lanes that its setup has yet to list.
pub(super) fn plan_rows(
    run: &mut RunSpec,
    picker: &mut Picker,
    report: &mut Report,
) -> PlannedRows {
    run.require(picker.selector.check());
    run.require(policy::check(&run.options));
    run.require(run.options.waves.as_ref().map_or(Ok(()), Waves::check));
    run.require(run.setup.check());
    run.require(monitors::check(&run.monitors));
    run.setup.fill_in(&report.header.name);
    let lanes = if run.setup.is_yet_to_list() {
        check_saved_state(run);
        report.header.selection = picker.describe(run, &[]);
        Vec::new()
    } else {
        plan_lanes(run, picker, report)
    };
    let name = &report.header.name;
    let (monitors, setups): (Vec<_>, Vec<_>);
    (report.monitors, monitors) = run.monitors.iter().map(|monitor| monitor.row(name)).unzip();
    (report.setups, setups) = run.setup.rows().into_iter().unzip();
    report.header.plans.add(setups.iter().chain(&lanes).map(|group| &group.plan.outline));
    PlannedRows { monitors, setups, lanes }
}

/// Checks and selects the run's lanes, once all are known, and moves them to `report`.
pub(super) fn plan_lanes(
    run: &mut RunSpec,
    picker: &mut Picker,
    report: &mut Report,
) -> Vec<LaneGroup> {
    run.lanes.label_all(&picker.selector.labels);
    let (selection, order) = (&mut report.header.selection, take(&mut picker.selector.order));
    *selection = picker.describe(run, run.lanes.reports());
    // A shard that is out of range has been refused already.
    if picker.selector.check().is_ok() {
        match check_lanes(run) {
            Ok(()) => {
                let picked = picker.apply(run, selection);
                run.refusals.extend(picked.err());
                leave_out_what_has_passed(run, selection);
            }
            Err(problem) => run.refuse(problem),
        }
    }
    let groups = run.lanes.groups().iter();
    let planned: usize = groups.map(|group| group.targets.len() * group.plan.steps.len()).sum();
    if planned > MAX_PLANNED {
        let (steps, limit) = (Count(planned, "step"), Number(MAX_PLANNED));
        run.refuse(format!("the run has {steps} over all its lanes, and the limit is {limit}"));
        // A report that listed them would be too large to write or load.
        run.refusals.extend(run.lanes.retain(&[]));
    }
    if let Some(waves) = run.options.waves.as_ref().filter(|waves| waves.check().is_ok()) {
        let assigned = waves.assign(run.lanes.reports_mut());
        run.require(assigned);
    }
    order.apply(&mut run.lanes);
    run.require(policy::check_barriers(run));
    let groups;
    (report.lanes, groups) = take(&mut run.lanes).into_parts();
    groups
}

fn check_saved_state(run: &mut RunSpec) {
    let RunSpec { restoration: Some(restoration), setup, lanes, options, .. } = run else { return };
    let checked = restoration.check(&KnownPlans::of_run(setup, lanes, options.fail_on_flaky));
    run.require(checked);
}

fn leave_out_what_has_passed(run: &mut RunSpec, selection: &mut Selection) {
    check_saved_state(run);
    if let Some(restoration) = &run.restoration {
        selection.resumed = restoration.is_resumed();
        let runs = restoration.picks(run.lanes.reports(), run.options.fail_on_flaky, selection);
        run.refusals.extend(run.lanes.retain(&runs));
    }
}

fn check_lanes(run: &mut RunSpec) -> Result<(), String> {
    // An earlier refusal may be why there are none.
    if !run.options.allow_empty && run.refusals.is_empty() {
        run.lanes.check_not_empty()?;
    }
    run.lanes.check_names(&run.setup.ids())?;
    run.restoration.as_mut().map_or(Ok(()), |it| it.check_offered(run.lanes.reports()))
}

/// Tells the journal and the observers of rows that the outermost run did not begin with, and gives
/// the number of the first. In a run of child lanes it makes them children too.
pub(super) fn add_rows(
    run: &RunState,
    rows: &mut [LaneReport],
    saved: Option<&SavedGroup>,
) -> Result<u32, String> {
    let saved = saved.filter(|_| run.parent().is_some());
    saved.inspect(|group| run.children_left_out(take(&mut *lock(&group.left_out))));
    if rows.is_empty() {
        return Ok(0);
    }
    let own_names: Vec<_> =
        saved.iter().flat_map(|_| rows.iter().map(|row| row.id.name.clone())).collect();
    if let Some(parent) = run.parent() {
        let mut name = parent.prefix();
        let prefix = name.len();
        for row in rows.iter_mut() {
            name.replace_range(prefix.., row.id.name());
            let left_out = saved.map_or(0, |_| run.left_out_namesakes(parent, &row.id));
            row.parent = Some(parent.of_child(row.kind, row.id.name(), left_out));
            (row.id.name, row.kind) = (name.as_str().into(), RowKind::Lane);
        }
    }
    let (sinks, now) = (run.sinks(), run.now());
    let first_row = run.registry().add(rows, sinks.journal.as_ref(), now)?;
    run.children_added(rows);
    saved.inspect(|group| lock(&group.own_names).extend((first_row..).zip(own_names)));
    let (lane, kind) =
        (run.parent().map(|it| it.lane.clone()), EventKind::LanesAdded { lanes: rows.len() });
    sinks.tell(&Event { at: now, lane, index: None, kind });
    Ok(first_row)
}

/// Ends as skipped those of `rows` that have not started. They are numbered from `first_row`.
pub(super) fn skip_rows(run: &RunState, rows: &mut [LaneReport], first_row: u32, reason: &str) {
    let (reason, sinks) = (Arc::<str>::from(reason), run.sinks());
    // A lane that was held back is not run either, but it has started, and has ended.
    let is_unstarted = |row: &LaneReport| row.status == Status::NotRun && row.attempts == 0;
    for (row, number) in rows.iter_mut().zip(first_row..).filter(|(row, _)| is_unstarted(row)) {
        (row.status, row.detail_mut().skip_reason) = (Status::Skipped, Some(reason.clone()));
        if sinks.active {
            sinks.lane_finished(run.now(), number, row.clone());
        }
    }
}
