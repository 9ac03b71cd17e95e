//! The report as one page that works offline.
//!
//! The top of the page is markup from `overview`, escaped by the template. The timeline is drawn
//! by the scripts, a screenful at a time, from the JSON of `data`. They put users' text into text
//! nodes and nowhere else.

mod bars;
mod data;
mod files;
mod live;
mod marked;
mod overview;
mod sections;
mod steps;
mod words;

use std::io;
use std::path::Path;
use std::time::Instant;

use askama::Template;

use self::data::PageData;
#[cfg(feature = "harness")]
pub(crate) use self::live::LivePage;
use self::overview::Overview;
use crate::analysis::digest::{Digest, SweepCommand};
use crate::file::write_atomically;
use crate::report::Report;
use crate::text::Moment;

const STYLE: &str = concat!(
    include_str!("assets/page.css"),
    include_str!("assets/steps.css"),
    include_str!("assets/timeline.css"),
    include_str!("assets/print.css")
);
const SCRIPT: &str = concat!(
    include_str!("assets/dom.js"),
    include_str!("assets/model.js"),
    include_str!("assets/view.js"),
    include_str!("assets/family.js"),
    include_str!("assets/search.js"),
    include_str!("assets/steps.js"),
    include_str!("assets/graph.js"),
    include_str!("assets/log.js"),
    include_str!("assets/evidence.js"),
    include_str!("assets/panel.js"),
    include_str!("assets/timeline.js"),
    include_str!("assets/print.js"),
    include_str!("assets/navigation.js"),
    include_str!("assets/live.js"),
    include_str!("assets/controls.js"),
);

#[derive(Template)]
#[template(path = "page.html", config = "src/output/html/askama.toml")]
struct Page<'a> {
    report: &'a Report,
    top: Overview<'a>,
    data: PageData<'a>,
    began: Instant,
}

impl Page<'_> {
    fn written(&self) -> Moment {
        Moment(
            self.report.header.started.saturating_add(self.report.duration()).unwrap_or_default(),
        )
    }

    /// The present time, and how long until the next update is due, in milliseconds. The template asks at its end.
    fn heartbeat(&self) -> (i64, u128) {
        (jiff::Timestamp::now().as_millisecond(), live::pause_after(self.began).as_millis())
    }
}

impl Report {
    /// Writes the report as one HTML page that works offline: the verdict, the first failure with
    /// its snapshot, like failures together, each step's counts and times, and a timeline of every
    /// lane, with child lanes and superseded tries folded under it.
    ///
    /// Artifacts are shown in place as far as a budget allows: small ones first, and then those of
    /// the earliest failures. Their files are linked by relative path, so the page is best kept in
    /// the report folder. The file is replaced atomically, and missing folders are created. This
    /// blocks.
    ///
    /// Artifacts of up to 64 KiB may take half of their budget, and one lane a quarter of the rest.
    /// One text keeps up to 256 KiB, and one image up to 1 MiB. Past a budget, a message keeps 400
    /// bytes and a list its last three entries.
    ///
    /// ```no_run
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// laneway::Report::load("target/e2e")?.write_html("target/e2e/report.html")?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the file cannot be written. An artifact that cannot be read is marked so in the page.
    pub fn write_html(&self, file: impl AsRef<Path>) -> io::Result<()> {
        let file = file.as_ref();
        write_atomically(file, |out| self.render_page(file, Instant::now(), out))
    }

    /// `began` is when the work on this version of the page began.
    fn render_page(&self, file: &Path, began: Instant, out: &mut impl io::Write) -> io::Result<()> {
        let digest = Digest::new(self);
        let (top, data) = (Overview::new(&digest), PageData::new(&digest, file));
        Page { report: self, top, data, began }.write_into(out)
    }
}
