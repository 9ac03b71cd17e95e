//! JUnit's elements, writing them one at a time, and making users' text fit for them.

use std::fmt::Display;
use std::io::{self, Write};
use std::ops::AddAssign;
use std::rc::Rc;
use std::time::Duration;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesEnd, BytesStart, BytesText, Event};
use smol_str::SmolStr;

use crate::limits::MAX_NAME;
use crate::report::Report;
use crate::text::{Plain, bounded};

/// A `<testcase>`. All its texts are already [`clean`].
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

impl ResultElement {
    fn attributes(&self) -> [(&str, &str); 2] {
        [("message", &self.message), ("type", &self.kind)]
    }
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
    /// Those of the run, which every suite repeats.
    properties: Vec<BytesStart<'static>>,
    /// The start tag of the latest case. Its buffer is used again, as a file may have millions.
    testcase: BytesStart<'static>,
    /// Likewise for the text of a time.
    digits: Vec<u8>,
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
            testcase: BytesStart::new("testcase"),
            digits: Vec::new(),
        };
        this.xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
        let CaseCounts { tests, skipped, failures, errors } = counts;
        let counts =
            [("tests", tests), ("skipped", skipped), ("failures", failures), ("errors", errors)];
        this.start_group("testsuites", &line(&report.name()), counts, report.duration())?;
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
        labels: &[SmolStr],
    ) -> io::Result<()> {
        let CaseCounts { tests, skipped, failures, errors } = counts;
        let counts =
            [("tests", tests), ("skipped", skipped), ("errors", errors), ("failures", failures)];
        self.start_group("testsuite", name, counts, time)?;
        self.xml.create_element("properties").write_inner_content(|xml| {
            self.properties
                .iter()
                .try_for_each(|one| xml.write_event(Event::Empty(one.borrow())))?;
            labels.iter().try_for_each(|label| {
                let attributes = [("name", "label"), ("value", &*line(label))];
                xml.create_element("property").with_attributes(attributes).write_empty().map(drop)
            })
        })?;
        Ok(())
    }

    pub(super) fn close_suite(&mut self, out: &str, err: &str) -> io::Result<()> {
        write_text(&mut self.xml, "system-out", out)?;
        write_text(&mut self.xml, "system-err", err)?;
        self.end("testsuite")
    }

    pub(super) fn case(&mut self, class: &str, case: &CaseElement) -> io::Result<()> {
        let (xml, start) = (&mut self.xml, self.testcase.clear_attributes());
        start.extend_attributes([("name", &*case.name), ("classname", class)]);
        push_time(start, case.time, &mut self.digits);
        if let Some((file, number)) = &case.location {
            start.push_attribute(("file", &**file));
            push_number(start, "line", *number as usize);
        }
        let has_output = !case.out.is_empty() || !case.err.is_empty();
        if case.result.is_none() && case.earlier_attempts.is_empty() && !has_output {
            return xml.write_event(Event::Empty(start.borrow()));
        }
        xml.write_event(Event::Start(start.borrow()))?;
        if let Some(result) = &case.result {
            let name = match result.tag {
                ResultTag::Failure => "failure",
                ResultTag::Error => "error",
                ResultTag::Skipped => "skipped",
            };
            let element = xml.create_element(name).with_attributes(result.attributes());
            match &*result.text {
                "" => element.write_empty()?,
                text => element.write_text_content(BytesText::new(text))?,
            };
        }
        for attempt in &case.earlier_attempts {
            let name = match (&case.result, attempt.tag) {
                (None, ResultTag::Failure) => "flakyFailure",
                (None, _) => "flakyError",
                (Some(_), ResultTag::Failure) => "rerunFailure",
                (Some(_), _) => "rerunError",
            };
            let element = xml.create_element(name).with_attributes(attempt.attributes());
            element.write_inner_content(|xml| write_text(xml, "stackTrace", &attempt.text))?;
        }
        write_text(xml, "system-out", &case.out)?;
        write_text(xml, "system-err", &case.err)?;
        self.end("testcase")
    }

    fn start_group(
        &mut self,
        tag: &str,
        name: &str,
        counts: [(&str, usize); 4],
        time: Duration,
    ) -> io::Result<()> {
        let mut start = BytesStart::new(tag).with_attributes([("name", name)]);
        for (attribute, count) in counts {
            push_number(&mut start, attribute, count);
        }
        start.push_attribute(("timestamp", &*self.timestamp));
        push_time(&mut start, time, &mut self.digits);
        self.xml.write_event(Event::Start(start))
    }

    fn end(&mut self, name: &str) -> io::Result<()> {
        self.xml.write_event(Event::End(BytesEnd::new(name)))
    }
}

/// Writes an element that holds only `text`, unless that is empty.
fn write_text(xml: &mut Writer<impl Write>, name: &str, text: &str) -> io::Result<()> {
    if !text.is_empty() {
        xml.create_element(name).write_text_content(BytesText::new(text))?;
    }
    Ok(())
}

fn push_number(start: &mut BytesStart<'_>, name: &str, number: usize) {
    start.push_attribute((name.as_bytes(), itoa::Buffer::new().format(number).as_bytes()));
}

/// In seconds, to the nearest millisecond. With `format!`, this took a quarter of a large file's time.
fn push_time(start: &mut BytesStart<'_>, time: Duration, digits: &mut Vec<u8>) {
    let (time, mut buffer) = (time.saturating_add(Duration::from_micros(500)), itoa::Buffer::new());
    digits.clear();
    digits.extend(buffer.format(time.as_secs()).as_bytes());
    digits.push(b'.');
    digits.extend(&buffer.format(1000 + time.subsec_millis()).as_bytes()[1..]);
    start.push_attribute((&b"time"[..], &digits[..]));
}

/// Escapes what XML forbids even as a character reference.
///
/// And no message may pass for an attachment, or it could make a CI server publish any file.
pub(super) fn clean(text: &str) -> String {
    if is_simple(text) {
        return text.to_owned();
    }
    let mut clean = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' => clean.push(c),
            // A parser turns a tab in an attribute into one space.
            '\t' => clean.push_str("    "),
            ..' ' | '\u{fffe}' | '\u{ffff}' => clean.extend(c.escape_default()),
            _ => clean.push(c),
        }
    }
    clean.replace("[[ATTACHMENT|", "[[ATTACHMENT |")
}

/// The longest line: a run's, a plan's and a lane's name together.
const LONGEST_LINE: usize = 3 * MAX_NAME + 3;

/// Any text as one short line, for an attribute.
pub(super) fn line(text: &dyn Display) -> String {
    let text = bounded(text, LONGEST_LINE);
    if is_line(&text) { text } else { clean(&Plain(&text).to_string()) }
}

/// Whether [`line`] would leave it as it is.
pub(super) fn is_line(text: &str) -> bool {
    // With no early exit, this is done many bytes at a time.
    let is_plain = |all, byte| all & matches!(byte, b' '..=b'~') & (byte != b'|');
    text.len() <= LONGEST_LINE && text.bytes().fold(true, is_plain)
}

fn is_simple(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~') && byte != b'|')
}
