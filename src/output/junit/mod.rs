//! The report as JUnit XML, for a CI system's list of tests.
//!
//! It is made one lane at a time, and at least twice. A first pass that writes nothing finds the
//! counts that the file must begin with, and whether it would be too large.

mod case;
mod evidence;
mod folding;
mod lane;
mod names;
mod run;
mod superseded;
mod xml;

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use self::evidence::{Attachments, EvidenceWriter};
use self::folding::{DETAILED_LANES, FoldedLanes, Folding, MAX_BYTES};
use self::lane::{LaneCases, StepNames};
use self::names::SuiteNames;
use self::superseded::EarlierFailures;
use self::xml::{CaseCounts, CaseElement, ElementWriter};
use crate::analysis::digest::Digest;
use crate::file::write_atomically;
use crate::report::{LaneReport, Report, RowKind};
use crate::shape::Outline;
use crate::text::{Block, bounded};

impl Report {
    /// Writes the report as JUnit XML: a suite for each lane, and a case for each of its planned
    /// steps.
    ///
    /// Whatever else went wrong is a case too, so a run that did not pass always has a failure or
    /// an error. A file that would reach 30 MB counts the lanes that did not fail, in place of
    /// listing them. It is replaced atomically, and missing folders are created. This blocks.
    ///
    /// If that is not enough, the other lanes leave out their steps that have no failure and no
    /// output. As a last measure, flaky lanes after the first 100 lanes are folded too, and
    /// failures have only their messages, in a suite named `NAME (further failures)`. Every final
    /// failure keeps its case, so well over 100,000 of them can still pass the limit.
    ///
    /// # Setups, children and reruns
    ///
    /// - The setup is a suite such as `nightly: hub/setup`, or `setup (shard 2)` in a shard. With
    ///   no steps it is left out, unless it failed.
    /// - A child lane is a suite such as `nightly: pool/west/pools/spot`. Its parent's step fails
    ///   too, as `(secondary)`, and names the children that failed.
    /// - A case has its step's full name, `after upgrade::verify`, since CI systems show no level
    ///   between a class and a case.
    /// - The failure of a retried attempt's child goes with the child that took its place, or else
    ///   with the parent's step. That child's name has no ` #2`, so its history goes on.
    /// - Of what a rerun superseded, the run's own failures and the cleanups that did not complete
    ///   are in the `<system-err>` of the run's suite.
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
        self.write_junit_beside(file.as_ref(), &[])
    }

    /// The page may be among the files `beside`, which are still being written.
    pub(crate) fn write_junit_beside(&self, file: &Path, beside: &[&Path]) -> io::Result<()> {
        write_atomically(file, |out| JunitDocument::new(&Digest::new(self), beside).write(out))
    }
}

/// The file's suites in their order: the lanes, the earliest failure first, and then the run's own.
struct JunitDocument<'a> {
    digest: &'a Digest<'a>,
    suites: SuiteNames<'a>,
    earlier: EarlierFailures<'a>,
    rows: Vec<(usize, &'a LaneReport)>,
    attachments: Attachments,
}

/// The counts that stand before their cases, and so must come from an earlier pass.
#[derive(Clone, Copy, Default)]
struct DocumentCounts {
    all: CaseCounts,
    brief: CaseCounts,
}

impl<'a> JunitDocument<'a> {
    fn new(digest: &'a Digest<'a>, beside: &[&Path]) -> Self {
        let Digest { report, tree, .. } = digest;
        let suites = SuiteNames::new(report, tree);
        let earlier = EarlierFailures::new(tree, &suites.lanes);
        let mut rows = tree.by_urgency();
        rows.retain(|&(row, _)| !tree.is_superseded(row));
        Self { digest, suites, earlier, rows, attachments: Attachments::new(beside) }
    }

    fn write(&self, out: impl Write) -> io::Result<()> {
        let mut folding = Folding::Nothing;
        let counts = loop {
            let room = if folding.next().is_some() { MAX_BYTES } else { usize::MAX };
            match self.pass(SizeLimit(room), folding, DocumentCounts::default()) {
                Ok(counts) => break counts,
                Err(error) => folding = folding.next().ok_or(error)?,
            }
        };
        self.pass(out, folding, counts).map(drop)
    }

    /// Writes the document with the counts that are `stated`, and gives the true ones.
    fn pass(
        &self,
        out: impl Write,
        folding: Folding,
        stated: DocumentCounts,
    ) -> io::Result<DocumentCounts> {
        let (digest, suites) = (self.digest, &self.suites);
        let Digest { report, tree, .. } = digest;
        let mut xml = ElementWriter::open(out, report, stated.all)?;
        let mut evidence = EvidenceWriter::new(report, &self.attachments);
        let failures = run::failures(report, &mut evidence.budgets.failures);

        let (mut counts, mut folded) = (DocumentCounts::default(), FoldedLanes::default());
        let (mut own, mut listed, mut names) = (Vec::new(), 0, StepNameCache::default());
        for &(row, lane) in &self.rows {
            let earlier = self.earlier.of(row);
            if folding.folds(lane) && earlier.is_empty() {
                folded.add(lane);
                continue;
            }
            let class = suites.class(row);
            let names = names.of(lane);
            if lane.kind == RowKind::Lane && folding == Folding::Texts && listed >= DETAILED_LANES {
                let cases = LaneCases::new(report, tree, row, names).finish_briefly();
                if cases.is_empty() {
                    folded.add(lane);
                } else if counts.brief.tests == 0 {
                    let name = suites.run_suite("further failures");
                    xml.open_suite(&name, stated.brief, Duration::ZERO, &[])?;
                }
                counts.brief += CaseCounts::of(&cases);
                cases.iter().try_for_each(|case| xml.case(&class, case))?;
                continue;
            }
            let cases = names.of_plain_pass(lane).filter(|_| earlier.is_empty());
            let cases = cases.unwrap_or_else(|| {
                let mut cases = LaneCases::new(report, tree, row, names);
                cases.add_earlier(earlier);
                evidence.add_to(lane, &mut cases, earlier);
                let every_step = lane.is_monitor() || folding < Folding::Steps;
                let findings = lane.failure().map(|it| digest.findings(it, 40)).unwrap_or_default();
                cases.finish(&mut evidence.budgets.failures, every_step, &findings)
            });
            if lane.is_monitor() {
                own.extend(cases.into_iter().map(|case| (class.clone(), case)));
                continue;
            }
            // A setup that only lists lanes has no steps.
            if cases.is_empty() && lane.steps().len() == 0 {
                continue;
            }
            let suite = CaseCounts::of(&cases);
            xml.open_suite(&suites.suite(row), suite, lane.duration(), lane.labels.as_slice())?;
            cases.iter().try_for_each(|case| xml.case(&class, case))?;
            xml.close_suite("", "")?;
            counts.all += suite;
            listed += 1;
        }
        if counts.brief.tests > 0 {
            xml.close_suite("", "")?;
            counts.all += counts.brief;
        }

        let of_the_run = |case| (suites.run_class(), case);
        own.extend(failures.into_iter().map(of_the_run));
        own.extend(folded.into_cases(suites));
        let mut others = counts.all;
        others += count(&own);
        evidence.budgets.next_lane();
        own.extend(run::verdict(digest, others, &mut evidence.budgets.failures).map(of_the_run));
        let mut warnings = run::warnings(report, &mut evidence.budgets.remarks);
        let remarks = &mut evidence.budgets.remarks;
        warnings += &run::superseded(report, &self.earlier.without_case, remarks);
        warnings.extend(folding.warning());
        let output = xml::clean(&bounded(&Block(report.output(), 0), 256 << 10));
        if !own.is_empty() || !warnings.is_empty() || !output.is_empty() {
            xml.open_suite(&suites.run_suite("run"), count(&own), Duration::ZERO, &[])?;
            own.iter().try_for_each(|(class, case)| xml.case(class, case))?;
            xml.close_suite(&output, &warnings)?;
            counts.all += count(&own);
        }
        xml.close().map(|()| counts)
    }
}

fn count(cases: &[(String, CaseElement)]) -> CaseCounts {
    CaseCounts::of(cases.iter().map(|(_, case)| case))
}

/// The step names of the latest plan, since a plan's lanes mostly come together.
#[derive(Default)]
struct StepNameCache {
    plan: Option<Arc<Outline>>,
    names: StepNames,
}

impl StepNameCache {
    fn of(&mut self, lane: &LaneReport) -> &StepNames {
        if !self.plan.as_ref().is_some_and(|plan| Arc::ptr_eq(plan, &lane.id.outline)) {
            *self = Self { plan: Some(lane.id.outline.clone()), names: StepNames::of(lane) };
        }
        &self.names
    }
}

/// Discards so many bytes, and fails at any more.
struct SizeLimit(usize);

impl Write for SizeLimit {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = self.0.checked_sub(bytes.len()).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
