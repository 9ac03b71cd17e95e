//! The report as JUnit XML, for a CI system's list of tests.

mod case;
mod evidence;
mod lane;
mod xml;

use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::path::Path;
use std::time::Duration;

use quick_junit::{SerializeError, TestCase, TestSuite};

use self::case::{Case, CaseResult};
use self::evidence::Attachments;
use self::xml::Names;
use super::budget::{Budgets, by_urgency};
use super::file::write_atomically;
use crate::report::{Report, Verdict};
use crate::text::{Block, Count};

impl Report {
    /// Writes the report as JUnit XML: a suite for each plan, and a case for each planned step of
    /// each lane.
    ///
    /// Whatever else went wrong is a case too, so a run that did not pass always has a failure or
    /// an error. The file is replaced atomically, and missing folders are created. This blocks.
    ///
    /// ```no_run
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// laneway::Report::load("target/e2e")?.write_junit("target/e2e/junit.xml")?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the file cannot be written.
    pub fn write_junit(&self, file: impl AsRef<Path>) -> io::Result<()> {
        let document = JunitWriter::new(self).document();
        write_atomically(file.as_ref(), |out| document.serialize(out).map_err(cause))
    }
}

/// The I/O error behind quick-junit's own, which names no cause.
fn cause(error: SerializeError) -> io::Error {
    let root = std::iter::successors(error.source(), |&link| link.source()).last();
    let Some(root) = root else { return io::Error::other(error) };
    let shared = root.downcast_ref::<std::sync::Arc<io::Error>>().map(|error| error.kind());
    let kind = shared.or(root.downcast_ref().map(io::Error::kind));
    io::Error::new(kind.unwrap_or(io::ErrorKind::Other), root.to_string())
}

struct JunitWriter<'a> {
    report: &'a Report,
    budgets: Budgets,
    attachments: Attachments,
}

impl<'a> JunitWriter<'a> {
    fn new(report: &'a Report) -> Self {
        let budgets = Budgets::new(4 << 20, 2 << 20, 1 << 20);
        Self { report, budgets, attachments: Attachments::new() }
    }

    fn document(mut self) -> quick_junit::Report {
        let report = self.report;
        let (mut classes, mut suite_names) = (Names::default(), Names::default());
        let own_class = classes.unique(&report.name());
        let mut own_cases = self.run_failures();

        // Names are settled in the order given, so that they do not depend on what failed.
        let mut rows: Vec<_> = report
            .rows()
            .map(|lane| {
                let class = format!("{}.{}", lane.id().plan(), lane.id().name());
                (classes.unique(&class), Vec::new())
            })
            .collect();
        for (row, lane) in by_urgency(report) {
            self.budgets.next_lane();
            rows[row].1 = self.lane(lane);
        }

        let (mut suites, mut positions) = (Vec::new(), HashMap::new());
        let mut monitors = Vec::new();
        for (lane, (class, mut cases)) in report.rows().zip(rows) {
            cases.iter_mut().for_each(|case| case.classname = Some(class.clone()));
            if lane.is_monitor {
                monitors.append(&mut cases);
                continue;
            }
            let plan = lane.id().plan();
            let position = *positions.entry(plan).or_insert_with(|| {
                suites.push((self.suite(&mut suite_names, plan), None));
                suites.len() - 1
            });
            let (suite, span) = &mut suites[position];
            suite.add_test_cases(cases);
            if let Some(start) = lane.start() {
                let (first, last) = span.get_or_insert((start, start));
                (*first, *last) = (start.min(*first), (start + lane.duration()).max(*last));
                suite.set_time(*last - *first);
            }
        }

        let mut document = quick_junit::Report::new(xml::line(&report.name()));
        document.timestamp = report.header.started.to_string().parse().ok();
        document.set_time(report.duration());
        document.add_test_suites(suites.into_iter().map(|(suite, _)| suite));

        let mut own = self.suite(&mut suite_names, &format!("{} (run)", report.name()));
        own.add_test_cases(monitors);
        let is_red = document.failures + document.errors + own.failures + own.errors > 0;
        let is_told = match report.verdict() {
            // Some CI systems fail a job whose file has no case, as an empty shard's would.
            Verdict::Passed => document.tests > 0,
            Verdict::Failed => is_red || !own_cases.is_empty(),
            _ => false,
        };
        if !is_told {
            own_cases.push(self.verdict());
        }
        own_cases.iter_mut().for_each(|case| case.classname = Some(own_class.clone()));
        own.add_test_cases(own_cases);
        self.warnings(&mut own);
        if own.tests > 0 || own.system_err.is_some() {
            document.add_test_suite(own);
        }
        document
    }

    fn suite(&self, names: &mut Names, name: &str) -> TestSuite {
        let report = self.report;
        let mut suite = TestSuite::new("");
        suite.name = names.unique(&name);
        suite.timestamp = report.header.started.to_string().parse().ok();
        suite.set_time(Duration::ZERO);
        suite.add_property(("verdict", &*report.verdict().to_string()));
        suite.add_property(("seed", &*report.seed().to_string()));
        if let Some((index, of)) = report.shard() {
            suite.add_property(("shard", &*format!("{index}/{of}")));
        }
        suite
    }

    fn run_failures(&mut self) -> Vec<TestCase> {
        let mut names = Names::default();
        let cases = self.report.run_failures().iter().map(|failure| {
            let mut case = Case::new(names.unique(&"run"), CaseResult::Passed);
            case.finals.push(failure);
            case.finish(None, &mut self.budgets)
        });
        cases.collect()
    }

    fn verdict(&mut self) -> TestCase {
        let report = self.report;
        let outcome = if report.passed() {
            CaseResult::Passed
        } else {
            let why = match (report.verdict(), report.stop_cause()) {
                (Verdict::Incomplete, _) => " The process was killed, or is still going.".into(),
                (_, Some(cause)) => format!(" Stopped early: {cause}."),
                _ => String::new(),
            };
            CaseResult::Broken(report.verdict().to_string(), format!("{}{why}", report.headline()))
        };
        Case::new("verdict".into(), outcome).finish(None, &mut self.budgets)
    }

    fn warnings(&mut self, suite: &mut TestSuite) {
        const MOST: usize = 100;
        let mut warnings = self.report.warnings();
        let mut text = String::new();
        self.budgets.next_lane();
        for warning in warnings.by_ref().take(MOST) {
            text += &format!("warning: {}\n", self.budgets.remarks.show(&Block(warning, 2)));
        }
        if warnings.len() > 0 {
            text += &format!("[{} left out]\n", Count(warnings.len(), "more warning"));
        }
        suite.system_err = (!text.is_empty()).then(|| xml::clean(&text).into());
    }
}
