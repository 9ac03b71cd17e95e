//! The secrets that a run starts with, and the names that must not hold one.

use std::panic::Location;
use std::sync::Arc;

use super::refusal::refusal;
use crate::error::StepError;
use crate::plan::Compiled;
use crate::redact::EMPTY_SECRET;
use crate::redact::Secrets;
use crate::report::{LaneReport, Report};

/// What [`Run::redact`](crate::Run::redact) was given, and where.
#[derive(Default)]
pub(super) struct GivenSecrets(Vec<(String, &'static Location<'static>)>);

impl GivenSecrets {
    #[track_caller]
    pub(super) fn push(&mut self, secret: String) {
        self.0.push((secret, Location::caller()));
    }

    /// Moves them to `secrets`. Gives the warnings for empty ones, and an error for each that cannot be
    /// masked whole.
    pub(super) fn move_to(&mut self, secrets: &Secrets) -> (Vec<String>, Vec<StepError>) {
        let (empty, given): (Vec<_>, Vec<_>) =
            self.0.drain(..).partition(|(it, _)| it.trim().is_empty());
        let add = |(secret, at): (String, _)| {
            secrets.add(&secret).err().map(|problem| StepError::at(at, problem))
        };
        let warnings = empty.into_iter().map(|(_, at)| format!("{EMPTY_SECRET} (at {at})"));
        (warnings.collect(), given.into_iter().filter_map(add).collect())
    }
}

/// A name, after the word for what it names.
type Named<'a> = (&'static str, &'a str);

/// The names of these lanes, and of their plans and steps.
pub(super) fn lane_names<'a>(
    lanes: impl IntoIterator<Item = &'a LaneReport>,
) -> impl Iterator<Item = Named<'a>> {
    let mut latest = None;
    lanes.into_iter().flat_map(move |lane| {
        let outline = &lane.id.outline;
        let is_new = latest.replace(outline).is_none_or(|latest| !Arc::ptr_eq(latest, outline));
        let steps = outline.steps.iter().map(|step| ("step", step.as_str()));
        let of_plan = is_new.then(|| [("plan", &*outline.plan)].into_iter().chain(steps));
        [("lane", lane.id.name())].into_iter().chain(of_plan.into_iter().flatten())
    })
}

/// The names of a plan, its steps and its hooks.
pub(super) fn plan_names(plan: &Compiled) -> impl Iterator<Item = Named<'_>> {
    let steps = plan.outline.steps.iter().map(|step| ("step", step.as_str()));
    let hooks = plan.settings.hooks.iter().map(|hook| ("hook", hook.name.as_str()));
    [("plan", &*plan.outline.plan)].into_iter().chain(steps).chain(hooks)
}

/// Refuses the first name that holds a secret. Masking it could make two names one.
pub(super) fn check_names<'a>(
    secrets: &Secrets,
    names: impl Iterator<Item = Named<'a>>,
) -> Result<(), StepError> {
    match first_with_secret(secrets, names) {
        Some(found) => Err(refusal(format!("{found}, and names are not masked: rename it"))),
        None => Ok(()),
    }
}

/// The error for a name that turned out to hold a secret when the run was under way.
pub(super) fn check_late_names(secrets: &Secrets, report: &Report) -> Result<(), StepError> {
    let names = [("run", report.name())].into_iter().chain(lane_names(report.rows()));
    check_names(secrets, names)
}

fn first_with_secret<'a>(
    secrets: &Secrets,
    mut names: impl Iterator<Item = Named<'a>>,
) -> Option<String> {
    if secrets.is_empty() {
        return None;
    }
    let (kind, name) = names.find(|(_, name)| secrets.are_in(name))?;
    Some(format!("the name of {kind} '{}' holds a secret", secrets.bounded(&name, 200)))
}
