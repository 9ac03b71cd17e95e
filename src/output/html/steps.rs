//! Steps and plans, as the view by step needs them. `assets/steps.js` does the counting, so that
//! each figure and the lanes that it leads to come from one rule.

use std::collections::HashMap;
use std::time::Duration;

use serde::Serialize;
use smol_str::SmolStr;

use super::words::{micros, name};
use crate::graph::{Graph, StepIndex};
use crate::report::{ActivityKind, Actor, LaneReport, Origin, Report, Role, StepReport};
use crate::text::Moment;

/// The most steps and edges of a graph that is drawn.
const DRAWN: (StepIndex, usize) = (200, 1000);

/// The name of a plan, and those of its steps.
pub(super) type PlanNames<'a> = (&'a str, &'a [SmolStr]);

/// What most steps of most lanes do not have.
#[derive(Clone, Default, PartialEq, Serialize)]
pub(super) struct StepDetail {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) skipped: Option<String>,
    /// When it had passed, if it was restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    restored: Option<String>,
    /// The time of the last attempt, if there were several.
    #[serde(skip_serializing_if = "Option::is_none")]
    last: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queued: Option<u64>,
    /// Whether it failed and was then started again, alone or with its lane.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    retried: bool,
    /// Whether a known failure of its own is what skipped it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    known: bool,
}

impl StepDetail {
    /// One for each of the lane's steps, without its reason to skip.
    pub(super) fn of(lane: &LaneReport) -> Vec<Self> {
        let mut all = vec![Self::default(); lane.steps().len()];
        if lane.detail.is_none() {
            return all;
        }
        let steps: Vec<StepReport<'_>> = lane.steps().collect();
        for (step, detail) in steps.iter().zip(&mut all) {
            detail.restored = step.restored.map(|at| Moment(at).to_string());
        }
        let position = |by: &Actor| {
            let step = lane.id.outline.position(by.name()).filter(|_| by.origin() == Origin::Step);
            step.map(|step| step as usize)
        };
        for activity in lane.stored_activities() {
            let Some(at) = position(activity.by()) else { continue };
            let (step, detail) = (steps[at], &mut all[at]);
            match activity.kind() {
                ActivityKind::Attempt if lane.is_last_attempt(activity, step) => {
                    detail.last = Some(micros(step.record.end.since(activity.start)));
                }
                ActivityKind::Queue if !activity.is_pause() => {
                    let took = activity.end.unwrap_or(lane.end).since(activity.start);
                    let before = Duration::from_micros(detail.queued.unwrap_or(0));
                    detail.queued = Some(micros(before + took));
                }
                _ => {}
            }
        }
        for by in lane.failures().filter(|one| one.role() == Role::Retried).map(|one| one.by()) {
            if let Some(at) = position(by) {
                all[at].retried |= steps[at].attempts() > 1 || by.lane_attempt() < lane.attempts();
            }
        }
        for by in lane.failures().filter(|one| one.role() == Role::Known).map(|one| one.by()) {
            if let Some(at) = position(by) {
                all[at].known |= by.lane_attempt() == lane.attempts();
            }
        }
        all
    }
}

#[derive(Serialize)]
pub(super) struct PlanData {
    name: String,
    steps: Vec<String>,
    #[serde(flatten)]
    drawing: Drawing,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Drawing {
    Edges(Vec<(StepIndex, StepIndex)>),
    /// Why there is none.
    Undrawn(&'static str),
}

pub(super) fn plans<'a>(
    report: &Report,
    shown: impl Iterator<Item = PlanNames<'a>>,
) -> Vec<PlanData> {
    let mut graphs = HashMap::<_, Vec<&Graph>>::new();
    for outline in report.header.plans.outlines() {
        graphs.entry(outline.names()).or_default().push(&outline.graph);
    }
    let plan = |(plan, steps): PlanNames<'a>| PlanData {
        name: name(plan),
        steps: steps.iter().map(|step| name(step)).collect(),
        drawing: match graphs.get(&(plan, steps)).map(Vec::as_slice) {
            None => Drawing::Undrawn("This report does not hold the plan's graph."),
            Some([graph]) if graph.len() <= DRAWN.0 && graph.edges().count() <= DRAWN.1 => {
                Drawing::Edges(graph.edges().collect())
            }
            Some([_]) => Drawing::Undrawn("The plan's graph is too large to draw."),
            Some(_) => Drawing::Undrawn("Plans of this name have different graphs."),
        },
    };
    shown.map(plan).collect()
}
