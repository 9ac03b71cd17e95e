//! The cases and warnings of the run itself.

use super::case::{Case, CaseResult};
use super::element::{CaseCounts, CaseElement};
use super::names::UniqueNames;
use super::xml;
use crate::output::budget::Budget;
use crate::report::{Report, Verdict};
use crate::text::{Block, Count};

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
    report: &Report,
    others: CaseCounts,
    budget: &mut Budget,
) -> Option<CaseElement> {
    let outcome = match (report.verdict(), report.stop_cause()) {
        // Some CI systems fail a job whose file has no case, as an empty shard's would.
        (Verdict::Passed, _) if others.tests == 0 => CaseResult::Passed,
        (Verdict::Passed, _) => return None,
        (Verdict::Failed, _) if others.is_red() => return None,
        (verdict, cause) => {
            let why = match (verdict, cause) {
                (Verdict::Incomplete, _) => " The process was killed, or is still going.".into(),
                (_, Some(cause)) => format!(" Stopped early: {cause}."),
                _ => String::new(),
            };
            CaseResult::Broken(verdict.to_string(), format!("{}{why}", report.headline()))
        }
    };
    Some(Case::new("verdict".into(), outcome).finish(None, budget))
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
