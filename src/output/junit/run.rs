//! The cases and warnings of the run itself.

use super::case::{Case, CaseResult};
use super::names::UniqueNames;
use super::xml::{self, CaseCounts, CaseElement};
use crate::analysis::digest::{Digest, incomplete_cleanups};
use crate::output::budget::Budget;
use crate::output::summary::headline;
use crate::report::{Failure, Report, Verdict};
use crate::text::{Block, Count, Plain};

pub(super) fn failures(report: &Report, budget: &mut Budget) -> Vec<CaseElement> {
    let mut names = UniqueNames::default();
    let cases = report.run_failures().iter().map(|failure| {
        let mut case = Case::new(names.unique(&"run").into(), CaseResult::Passed);
        case.finals.push(failure);
        case.finish(None, budget)
    });
    cases.collect()
}

/// A case for the verdict, unless the `others` tell it.
pub(super) fn verdict(
    digest: &Digest<'_>,
    others: CaseCounts,
    budget: &mut Budget,
) -> Option<CaseElement> {
    let outcome = match (digest.report.verdict(), digest.report.stop_cause()) {
        // Some CI systems fail a job whose file has no case, as an empty shard's would.
        (Verdict::Passed, _) if others.tests == 0 => CaseResult::Passed,
        (Verdict::Passed, _) => return None,
        (Verdict::Failed, _) if others.is_red() => return None,
        (verdict, cause) => {
            let why = match (verdict, cause) {
                _ if digest.report.is_running => " The run is still going.".into(),
                (Verdict::Incomplete, _) => " The process was killed, or is still going.".into(),
                (_, Some(cause)) => format!(" Stopped early: {cause}."),
                _ => String::new(),
            };
            CaseResult::Broken(verdict.to_string(), format!("{}{why}", headline(digest)))
        }
    };
    Some(Case::new("verdict".into(), outcome).finish(None, budget))
}

/// What a retry or a rerun superseded and no case tells of: the failures `without_case`, the run's
/// own, and cleanups that did not complete.
pub(super) fn superseded(
    report: &Report,
    without_case: &[&Failure],
    budget: &mut Budget,
) -> String {
    let failures = report.superseded_failures().iter().chain(without_case.iter().copied());
    let (mut lines, failures_left_out) = budget.latest(failures, Budget::show_failure);
    let cleanups = report.superseded().iter().flat_map(|lane| {
        incomplete_cleanups(lane).map(move |one| (lane.id(), Plain(one.name()), one.status()))
    });
    let (cleanups, cleanups_left_out) = budget.latest(cleanups, |budget, (lane, name, status)| {
        budget.show(&format_args!("{lane}: cleanup '{name}' {status}, so something may be left"))
    });
    lines.extend(cleanups);
    if let left_out @ 1.. = failures_left_out + cleanups_left_out {
        lines.push(format!("[{} left out]", Count(left_out, "earlier line")));
    }
    xml::clean(&lines.iter().map(|line| format!("superseded: {line}\n")).collect::<String>())
}

pub(super) fn warnings(report: &Report, budget: &mut Budget) -> String {
    const MOST: usize = 100;
    let mut warnings = report.warnings();
    let mut text = String::new();
    for warning in warnings.by_ref().take(MOST) {
        text += &format!("warning: {}\n", budget.show(&Block(warning, 2)));
    }
    if warnings.len() > 0 {
        text += &format!("[{} left out]\n", Count(warnings.len(), "more warning"));
    }
    xml::clean(&text)
}
