//! JUnit's elements, and writing them one at a time. All their texts are already clean.

use std::io::{self, Write};
use std::ops::AddAssign;
use std::rc::Rc;
use std::time::Duration;

use quick_xml::Writer;
use quick_xml::escape::escape;
use quick_xml::events::{BytesDecl, BytesEnd, BytesStart, BytesText, Event};

use super::tag::Tag;
use super::xml;
use crate::report::Report;

/// A `<testcase>`.
pub(super) struct CaseElement {
    pub(super) name: Rc<str>,
    pub(super) time: Duration,
    pub(super) location: Option<(String, u32)>,
    /// `None` if it passed.
    pub(super) result: Option<ResultElement>,
    pub(super) earlier_attempts: Vec<ResultElement>,
    pub(super) out: String,
    pub(super) err: String,
}

impl CaseElement {
    pub(super) fn passed(name: Rc<str>, time: Duration) -> Self {
        let (location, result, earlier_attempts, out, err) = Default::default();
        Self { name, time, location, result, earlier_attempts, out, err }
    }
}

/// How a case, or an earlier attempt of it, did not pass.
pub(super) struct ResultElement {
    pub(super) tag: ResultTag,
    pub(super) kind: String,
    pub(super) message: String,
    pub(super) text: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ResultTag {
    Failure,
    Error,
    Skipped,
}

/// The numbers of cases that a suite states before it lists them.
#[derive(Clone, Copy, Default)]
pub(super) struct CaseCounts {
    pub(super) tests: usize,
    skipped: usize,
    failures: usize,
    errors: usize,
}

impl CaseCounts {
    pub(super) fn of<'a>(cases: impl IntoIterator<Item = &'a CaseElement>) -> Self {
        let mut counts = Self::default();
        for case in cases {
            counts.tests += 1;
            match case.result.as_ref().map(|result| result.tag) {
                Some(ResultTag::Failure) => counts.failures += 1,
                Some(ResultTag::Error) => counts.errors += 1,
                Some(ResultTag::Skipped) => counts.skipped += 1,
                None => {}
            }
        }
        counts
    }

    pub(super) fn is_red(self) -> bool {
        self.failures + self.errors > 0
    }
}

impl AddAssign for CaseCounts {
    fn add_assign(&mut self, other: Self) {
        self.tests += other.tests;
        self.skipped += other.skipped;
        self.failures += other.failures;
        self.errors += other.errors;
    }
}

pub(super) struct ElementWriter<W> {
    xml: Writer<W>,
    timestamp: String,
    properties: Vec<BytesStart<'static>>,
    tag: Tag,
}

impl<W: Write> ElementWriter<W> {
    /// Opens the document, which is to hold `counts` cases.
    pub(super) fn open(out: W, report: &Report, counts: CaseCounts) -> io::Result<Self> {
        let shard = report.shard().map(|(index, of)| ("shard", format!("{index}/{of}")));
        let always =
            [("verdict", report.verdict().to_string()), ("seed", report.seed().to_string())];
        let property = |(name, value): (&str, String)| {
            BytesStart::new("property").with_attributes([("name", name), ("value", &value)])
        };
        let mut this = Self {
            xml: Writer::new_with_indent(out, b' ', 2),
            timestamp: format!("{:.3}", report.header.started).replace('Z', "+00:00"),
            properties: always.into_iter().chain(shard).map(property).collect(),
            tag: Tag::default(),
        };
        this.xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
        let CaseCounts { tests, skipped, failures, errors } = counts;
        let counts =
            [("tests", tests), ("skipped", skipped), ("failures", failures), ("errors", errors)];
        this.start_group("testsuites", &xml::line(&report.name()), counts, report.duration())?;
        Ok(this)
    }

    pub(super) fn close(mut self) -> io::Result<()> {
        self.end("testsuites")?;
        self.xml.write_indent()?;
        self.xml.get_mut().flush()
    }

    pub(super) fn open_suite(
        &mut self,
        name: &str,
        counts: CaseCounts,
        time: Duration,
    ) -> io::Result<()> {
        let CaseCounts { tests, skipped, failures, errors } = counts;
        let counts =
            [("tests", tests), ("skipped", skipped), ("errors", errors), ("failures", failures)];
        self.start_group("testsuite", name, counts, time)?;
        self.tag.begin("properties");
        self.start()?;
        for property in &self.properties {
            self.xml.write_event(Event::Empty(property.borrow()))?;
        }
        self.end("properties")
    }

    pub(super) fn close_suite(&mut self, err: &str) -> io::Result<()> {
        self.text_element("system-err", err)?;
        self.end("testsuite")
    }

    pub(super) fn cases(&mut self, class: &str, cases: &[CaseElement]) -> io::Result<()> {
        let class = escape(class);
        cases.iter().try_for_each(|case| self.case(&class, case))
    }

    fn case(&mut self, class: &str, case: &CaseElement) -> io::Result<()> {
        self.tag
            .begin("testcase")
            .text("name", &case.name)
            .escaped("classname", class)
            .time(case.time);
        if let Some((file, line)) = &case.location {
            self.tag.text("file", file).number("line", *line as usize);
        }
        let has_output = !case.out.is_empty() || !case.err.is_empty();
        if case.result.is_none() && case.earlier_attempts.is_empty() && !has_output {
            return self.xml.write_event(Event::Empty(self.tag.event()));
        }
        self.start()?;
        if let Some(result) = &case.result {
            self.result(result)?;
        }
        for attempt in &case.earlier_attempts {
            let name = match (&case.result, attempt.tag) {
                (None, ResultTag::Failure) => "flakyFailure",
                (None, _) => "flakyError",
                (Some(_), ResultTag::Failure) => "rerunFailure",
                (Some(_), _) => "rerunError",
            };
            self.begin_result(name, attempt);
            self.start()?;
            self.text_element("stackTrace", &attempt.text)?;
            self.end(name)?;
        }
        self.text_element("system-out", &case.out)?;
        self.text_element("system-err", &case.err)?;
        self.end("testcase")
    }

    fn result(&mut self, result: &ResultElement) -> io::Result<()> {
        let name = match result.tag {
            ResultTag::Failure => "failure",
            ResultTag::Error => "error",
            ResultTag::Skipped => "skipped",
        };
        self.begin_result(name, result);
        if result.text.is_empty() {
            return self.xml.write_event(Event::Empty(self.tag.event()));
        }
        self.enclose(name, &result.text)
    }

    fn start_group(
        &mut self,
        tag: &str,
        name: &str,
        counts: [(&str, usize); 4],
        time: Duration,
    ) -> io::Result<()> {
        self.tag.begin(tag).text("name", name);
        for (attribute, count) in counts {
            self.tag.number(attribute, count);
        }
        self.tag.escaped("timestamp", &self.timestamp).time(time);
        self.start()
    }

    fn text_element(&mut self, name: &str, text: &str) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        self.tag.begin(name);
        self.enclose(name, text)
    }

    fn begin_result(&mut self, name: &str, result: &ResultElement) {
        self.tag.begin(name).text("message", &result.message).text("type", &result.kind);
    }

    fn start(&mut self) -> io::Result<()> {
        self.xml.write_event(Event::Start(self.tag.event()))
    }

    fn enclose(&mut self, name: &str, text: &str) -> io::Result<()> {
        self.start()?;
        self.xml.write_event(Event::Text(BytesText::new(text)))?;
        self.end(name)
    }

    fn end(&mut self, name: &str) -> io::Result<()> {
        self.xml.write_event(Event::End(BytesEnd::new(name)))
    }
}
