//! The secrets that a run starts with, and the names that must not hold one.

use std::mem::take;
use std::panic::Location;
use std::sync::Arc;

use super::select::Selector;
use super::{Run, RunSpec};
use crate::error::StepError;
use crate::guard;
use crate::plan::Compiled;
use crate::redact::{EMPTY_SECRET, Secrets};
use crate::report::{LaneReport, Report};

impl Run {
    /// Masks a secret as `***` wherever text enters the report, so that no output, event or file name
    /// has it. Each call adds one.
    ///
    /// Its JSON-escaped, URL-encoded and base64 spellings are masked too, and so is a panic's message
    /// on standard error. Compressed files are not, nor is your own printing outside the harness. The values of the variables
    /// that `LANEWAY_REDACT` lists are secrets of every run, and [`Cx::redact`](crate::Cx::redact)
    /// adds one later.
    ///
    /// The run is refused if a secret cannot be masked whole, since it has under 4 bytes or over 1 MiB.
    /// So it is if its name, or that of a plan, step, hook, lane or monitor, holds one.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// let mut plan = laneway::Plan::<&str>::builder("databases");
    /// plan.step("connect", async |_cx| -> laneway::StepResult {
    ///     laneway::bail!("cannot reach postgres://app:hunter2@db")
    /// });
    /// let report = plan.build()?.run(["orders"]).redact("hunter2").await;
    /// assert_eq!(report.failure().unwrap().message(), "cannot reach postgres://app:***@db");
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn redact(mut self, secret: impl Into<String>) -> Self {
        let secret = secret.into();
        // The harness masks it from now on, even if the run never starts.
        crate::redact::announce(&secret);
        self.spec.options.secrets.0.push((secret, Location::caller()));
        self
    }
}

/// What [`Run::redact`] was given, and where.
#[derive(Default)]
pub(super) struct GivenSecrets(Vec<(String, &'static Location<'static>)>);

impl GivenSecrets {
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

/// Refuses a run in which a name holds a secret, and empties it, so that its report has no such name.
pub(super) fn check_names(run: &mut RunSpec, selector: &mut Selector, secrets: &Secrets) {
    let plans = run.lanes.groups().iter().map(|group| &*group.plan).chain(run.setup.plans());
    let plans = plans.flat_map(plan_names);
    let monitors = run.monitors.iter().map(|monitor| ("monitor", monitor.name()));
    let labels = selector.labels.as_slice().iter().map(|label| ("label", &**label));
    let names = [("run", &*run.name)].into_iter().chain(labels).chain(plans).chain(monitors);
    let Err(error) = first_with_secret(secrets, names.chain(lane_names(run.lanes.reports())))
    else {
        return;
    };
    run.refusals.push(error);
    run.name = secrets.mask(&run.name).into_owned();
    run.refusals.extend(run.lanes.retain(&[]));
    let rest =
        (take(&mut run.lanes), take(&mut run.monitors), take(&mut run.setup), take(selector));
    run.refusals.extend(guard::discard(rest).err());
}

/// The error for a name that turned out to hold a secret when the run was under way.
pub(super) fn check_late_names(secrets: &Secrets, report: &Report) -> Result<(), StepError> {
    let names = [("run", report.name())].into_iter().chain(lane_names(report.rows()));
    first_with_secret(secrets, names)
}

/// A name, after the word for what it names.
type Named<'a> = (&'static str, &'a str);

/// The names of these lanes, and of their plans and steps.
fn lane_names<'a>(
    lanes: impl IntoIterator<Item = &'a LaneReport>,
) -> impl Iterator<Item = Named<'a>> {
    // Consecutive lanes share a plan, whose names need only one look.
    let mut latest = None;
    lanes.into_iter().flat_map(move |lane| {
        let outline = &lane.id.outline;
        let is_new = latest.replace(outline).is_none_or(|latest| !Arc::ptr_eq(latest, outline));
        let steps = outline.steps.iter().map(|step| ("step", step.as_str()));
        let of_plan = is_new.then(|| [("plan", &*outline.plan)].into_iter().chain(steps));
        let labels = lane.labels().map(|label| ("label", label));
        [("lane", lane.id.name())].into_iter().chain(labels).chain(of_plan.into_iter().flatten())
    })
}

/// The names of a plan, its steps and its hooks.
fn plan_names(plan: &Compiled) -> impl Iterator<Item = Named<'_>> {
    let steps = plan.outline.steps.iter().map(|step| ("step", step.as_str()));
    let hooks = plan.settings.hooks.iter().map(|hook| ("hook", hook.name.as_str()));
    [("plan", &*plan.outline.plan)].into_iter().chain(steps).chain(hooks)
}

/// The error for the first name that holds a secret. Masking it could make two names one.
fn first_with_secret<'a>(
    secrets: &Secrets,
    mut names: impl Iterator<Item = Named<'a>>,
) -> Result<(), StepError> {
    if secrets.is_empty() {
        return Ok(());
    }
    let Some((kind, name)) = names.find(|(_, name)| secrets.are_in(name)) else { return Ok(()) };
    let name = secrets.bounded(&name, 200);
    Err(StepError::without_line(format!(
        "the name of {kind} '{name}' holds a secret, and names are not masked: rename it"
    )))
}
