//! One `<testcase>`.

use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestRerun, XmlString};

use super::xml;
use crate::output::budget::{Budget, Budgets};
use crate::report::{Failure, Origin, Role};
use crate::text::{Count, Plain, bounded};

/// How a case ends if it has no final failure. The texts are a type and a message.
pub(super) enum CaseResult {
    Passed,
    Skipped(String, String),
    Broken(String, String),
}

/// A case while its failures and evidence are gathered.
pub(super) struct Case<'a> {
    name: XmlString,
    pub(super) outcome: CaseResult,
    pub(super) time: Duration,
    pub(super) finals: Vec<&'a Failure>,
    pub(super) retried: Vec<&'a Failure>,
    /// Standard output and error, already clean.
    pub(super) out: String,
    pub(super) err: String,
}

impl<'a> Case<'a> {
    pub(super) fn new(name: XmlString, outcome: CaseResult) -> Self {
        let (finals, retried, out, err) = Default::default();
        Self { name, outcome, time: Duration::ZERO, finals, retried, out, err }
    }

    pub(super) fn is_red(&self) -> bool {
        !self.finals.is_empty() || matches!(self.outcome, CaseResult::Broken(..))
    }

    /// Adds a line, whose control characters are already escaped, to its output.
    pub(super) fn say(&mut self, line: &str) {
        self.out += &xml::clean(line);
        self.out.push('\n');
    }

    /// The finished case. `primary` is its lane's primary failure.
    pub(super) fn finish(mut self, primary: Option<&Failure>, budgets: &mut Budgets) -> TestCase {
        let budget = &mut budgets.failures;
        let mut status = self.status(primary, budget);
        let (retried, left_out) = budget
            .latest(std::mem::take(&mut self.retried).into_iter(), |budget, failure| {
                (failure, budget.show(failure))
            });
        if left_out > 0 {
            self.say(&format!("[{} left out]", Count(left_out, "earlier failed attempt")));
        }
        for (failure, text) in retried {
            if matches!(status, TestCaseStatus::Skipped { .. }) {
                // A skipped case has no element for an earlier attempt.
                self.say(&text);
                continue;
            }
            let mut rerun = TestRerun::new(kind(failure));
            rerun.set_type(failure.kind().to_string()).set_message(message(failure));
            rerun.set_stack_trace(xml::clean(&text));
            status.add_rerun(rerun);
        }

        let mut case = TestCase::new(String::new(), status);
        case.name = self.name;
        case.set_time(self.time);
        if let Some((file, line, _)) = self.finals.first().and_then(|first| first.location()) {
            case.extra.insert("file".into(), xml::line(&file).into());
            case.extra.insert("line".into(), line.to_string().into());
        }
        case.system_out = (!self.out.is_empty()).then(|| self.out.into());
        case.system_err = (!self.err.is_empty()).then(|| self.err.into());
        case
    }

    fn status(&self, primary: Option<&Failure>, budget: &mut Budget) -> TestCaseStatus {
        let Some(&first) = self.finals.first() else {
            let (mut status, kind, why) = match &self.outcome {
                CaseResult::Passed => return TestCaseStatus::success(),
                CaseResult::Skipped(kind, why) => (TestCaseStatus::skipped(), kind, why),
                CaseResult::Broken(kind, why) => {
                    (TestCaseStatus::non_success(NonSuccessKind::Error), kind, why)
                }
            };
            status.set_type(kind).set_message(xml::line(why));
            return status;
        };
        let mut texts: Vec<_> = self.finals.iter().map(|&failure| budget.show(failure)).collect();
        let mut message = message(first);
        if let Some(primary) = primary.filter(|_| first.role() == Role::Secondary) {
            message.insert_str(0, "(secondary) ");
            texts.push(format!("The lane's primary failure: {}", bounded(&primary.by(), 200)));
        }
        let mut status = TestCaseStatus::non_success(kind(first));
        status.set_type(first.kind().to_string()).set_message(message);
        status.set_description(xml::clean(&texts.join("\n\n")));
        status
    }
}

/// What a test found is a failure. Trouble around the test is an error.
fn kind(failure: &Failure) -> NonSuccessKind {
    match failure.origin() {
        Origin::Step | Origin::Monitor | Origin::Task => NonSuccessKind::Failure,
        _ => NonSuccessKind::Error,
    }
}

/// The first lines of the message and of its root cause.
fn message(failure: &Failure) -> String {
    let texts = std::iter::once(failure.message()).chain(failure.causes().last());
    let lines = texts.map(|text| bounded(&Plain(text.lines().next().unwrap_or_default()), 200));
    xml::clean(&lines.collect::<Vec<_>>().join(": "))
}
