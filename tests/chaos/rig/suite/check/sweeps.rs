//! A sweep removes just what the suite did not, in the order of its cleanups.

use laneway::{CleanupReport, Report};

use crate::rig::check::Checked;
use crate::rig::suite::trace::{Row, Span, Trace, What};

pub fn check(trace: &Trace, report: Option<&Report>, [first, second]: &[Report; 2]) -> Checked {
    require!(first.passed(), "a sweep passes", "{first}");
    require!(second.passed() && second.lanes().is_empty(), "a second sweep is idle", "{second}");

    let removals = first.lanes().iter().flat_map(|lane| lane.cleanups());
    let mut swept: Vec<_> = removals.map(|removal| (attempt_of(removal), removal)).collect();
    swept.sort_by_key(|&(attempt, _)| attempt);
    let left: Vec<_> = (0..trace.spans.len()).filter(|&it| is_left(trace, it)).collect();
    require!(
        swept.iter().map(|(attempt, _)| attempt).eq(&left),
        "a sweep removes what was left, and nothing else",
        "{left:?} were left: {first}"
    );
    for &(one, removal) in &swept {
        let end = removal.start().map(|start| start + removal.duration());
        for &(other, its) in &swept {
            require!(
                !goes_before(trace, &trace.spans[one], &trace.spans[other]) || end <= its.start(),
                "a sweep keeps the order of the cleanups",
                "#{one}, #{other}"
            );
        }
    }
    require!(
        report.is_none_or(|it| it.to_string().contains("Left behind") != left.is_empty()),
        "the summary says if something is left",
        "{left:?} were left"
    );
    Ok(())
}

fn attempt_of(removal: &CleanupReport) -> usize {
    removal.name().strip_prefix("remove span ").unwrap().parse().unwrap()
}

/// Whether that span is an attempt that registered a resource, which its run did not remove.
fn is_left(trace: &Trace, attempt: usize) -> bool {
    let step = trace.step_of(&trace.spans[attempt]);
    let removes = |it: &Span| it.what == What::Cleanup(attempt) && it.returned && !it.raised;
    step.is_some_and(|step| step.is_removal && step.cleanup.is_some())
        && !trace.spans.iter().any(removes)
}

/// Whether one attempt is the later of a lane's, or is in a guest of the other's lane.
fn goes_before(trace: &Trace, one: &Span, other: &Span) -> bool {
    let mut own_and_ancestors =
        [one].into_iter().chain(trace.ancestors(one.run).map(|it| &trace.spans[it]));
    let is_hosted = |it: &Span| other.row == Row::Setup && it.run == other.run;
    match one.lane == other.lane {
        true => one.start > other.start,
        false => own_and_ancestors.any(|it| it.lane == other.lane || is_hosted(it)),
    }
}
