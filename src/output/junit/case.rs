//! One case, from its failures to its element.

use std::rc::Rc;
use std::time::Duration;

use super::xml::{self, CaseElement, ResultElement, ResultTag};
use crate::output::budget::Budget;
use crate::report::{Failure, Origin, Role};
use crate::text::{Brief, Count, bounded};

/// How a case ends if it has no final failure. The texts are a type and a message.
pub(super) enum CaseResult {
    Passed,
    Skipped(String, String),
    Broken(String, String),
}

/// A case while its failures and evidence are gathered.
pub(super) struct Case<'a> {
    name: Rc<str>,
    pub(super) outcome: CaseResult,
    pub(super) time: Duration,
    pub(super) finals: Vec<&'a Failure>,
    pub(super) retried: Vec<&'a Failure>,
    /// Standard output and error, already clean.
    pub(super) out: String,
    pub(super) err: String,
}

impl<'a> Case<'a> {
    pub(super) fn new(name: Rc<str>, outcome: CaseResult) -> Self {
        let (finals, retried, out, err) = Default::default();
        Self { name, outcome, time: Duration::ZERO, finals, retried, out, err }
    }

    pub(super) fn is_red(&self) -> bool {
        !self.finals.is_empty() || matches!(self.outcome, CaseResult::Broken(..))
    }

    pub(super) fn has_failed(&self) -> bool {
        self.is_red() || !self.retried.is_empty()
    }

    /// Adds a line, whose control characters are already escaped, to its output.
    pub(super) fn say(&mut self, line: &str) {
        self.out += &xml::clean(line);
        self.out.push('\n');
    }

    /// The finished case. `primary` is its lane's primary failure.
    pub(super) fn finish(mut self, primary: Option<&Failure>, budget: &mut Budget) -> CaseElement {
        let mut result = self.result();
        if let (Some(result), Some(first)) = (&mut result, self.finals.first()) {
            let mut texts: Vec<_> =
                self.finals.iter().map(|&one| budget.show_failure(one)).collect();
            if let Some(primary) =
                primary.filter(|&it| first.role() == Role::Secondary && !std::ptr::eq(it, *first))
            {
                texts.push(format!("The lane's primary failure: {}", bounded(&primary.by(), 200)));
            }
            result.text = xml::clean(&texts.join("\n\n"));
        }
        if let Some(error) = result.as_mut().filter(|result| result.tag == ResultTag::Error) {
            // GitLab shows an error's text but not its message. Prow shows neither, only output.
            if error.text.is_empty() {
                error.text.clone_from(&error.message);
            }
            self.err = format!("{}\n{}", error.text, self.err);
        }

        let retried = std::mem::take(&mut self.retried).into_iter();
        let (retried, left_out) =
            budget.latest(retried, |budget, one| (one, budget.show_failure(one)));
        if left_out > 0 {
            self.say(&format!("[{} left out]", Count(left_out, "earlier failed attempt")));
        }
        let mut earlier_attempts = Vec::new();
        for (failure, text) in retried {
            if result.as_ref().is_some_and(|result| result.tag == ResultTag::Skipped) {
                // A skipped case has no element for an earlier attempt.
                self.say(&text);
            } else {
                earlier_attempts.push(ResultElement { text: xml::clean(&text), ..failed(failure) });
            }
        }

        let location = self.finals.first().and_then(|first| first.location());
        let location = location.map(|(file, line, _)| (xml::line(&file), line));
        let Self { name, time, out, err, .. } = self;
        CaseElement { name, time, location, result, earlier_attempts, out, err }
    }

    /// The case with no more than its result's type and message.
    pub(super) fn finish_briefly(self) -> CaseElement {
        CaseElement { result: self.result(), ..CaseElement::passed(self.name, self.time) }
    }

    /// How it ended, as yet without a text.
    fn result(&self) -> Option<ResultElement> {
        let (tag, kind, why) = match (self.finals.first(), &self.outcome) {
            (Some(first), _) => return Some(failed(first)),
            (None, CaseResult::Passed) => return None,
            (None, CaseResult::Skipped(kind, why)) => (ResultTag::Skipped, kind, why),
            (None, CaseResult::Broken(kind, why)) => (ResultTag::Error, kind, why),
        };
        Some(ResultElement {
            tag,
            kind: kind.clone(),
            message: xml::line(why),
            text: String::new(),
        })
    }
}

fn failed(failure: &Failure) -> ResultElement {
    // What a test found is a failure. Trouble around the test is an error.
    let tag = match failure.origin() {
        Origin::Step | Origin::Monitor | Origin::Task => ResultTag::Failure,
        _ => ResultTag::Error,
    };
    let mut message = message(failure);
    if failure.role() == Role::Secondary {
        message.insert_str(0, "(secondary) ");
    }
    ResultElement { tag, kind: failure.kind().to_string(), message, text: String::new() }
}

/// The first lines of the message and of its root cause.
fn message(failure: &Failure) -> String {
    let texts = std::iter::once(failure.message()).chain(failure.causes().last());
    let lines = texts.map(|text| Brief(text.lines().next().unwrap_or_default(), 200).to_string());
    xml::clean(&lines.collect::<Vec<_>>().join(": "))
}
