//! The report as text for people. Its length is bounded, however many lanes failed.

mod evidence;
mod sections;

use std::fmt::{self, Display, Formatter};

use self::evidence::{abridged, write_evidence};
#[cfg(feature = "harness")]
pub(crate) use self::sections::write_left_behind;
use self::sections::write_sections;
use crate::analysis::digest::Digest;
use crate::report::{Report, Verdict};
use crate::text::{Block, Count, Number, Plain, Time, bounded, displayed};

impl Report {
    /// Panics with the summary, unless the run passed.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "{self}");
    }

    /// `Ok` if the run passed, for the `?` of a test or of `main`.
    ///
    /// # Errors
    ///
    /// Otherwise the error holds this report, and prints as its summary.
    pub fn into_result(self) -> Result<(), RunFailed> {
        if self.passed() { Ok(()) } else { Err(RunFailed(Box::new(self))) }
    }
}

/// A run that did not pass. Its `Display` and its `Debug` are both the report's summary.
#[derive(Clone, thiserror::Error)]
#[error("{0}")]
pub struct RunFailed(Box<Report>);

impl RunFailed {
    /// The run's report.
    pub fn report(&self) -> &Report {
        &self.0
    }

    /// Takes the run's report.
    pub fn into_report(self) -> Report {
        *self.0
    }
}

impl fmt::Debug for RunFailed {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let digest = Digest::new(self);
        headline(&digest).fmt(f)?;
        if self.is_running {
            f.write_str("\nThe run is still going.")?;
        } else if self.verdict() == Verdict::Incomplete {
            f.write_str(
                "\nThe journal ends before the run did: it was killed, or is still going.",
            )?;
        }
        if let Some(cause) = self.stop_cause() {
            write!(f, "\nStopped early: {cause}.")?;
        }
        write_waves(f, &digest)?;
        if let Some(reason) = self.rerun_reason() {
            let reason = bounded(&Plain(reason), 300);
            write!(f, "\nLanes that had passed were not left out of the rerun: {reason}.")?;
        }
        write_first_failure(f, &digest)?;
        write_sections(f, &digest)
    }
}

/// The first line of the summary: verdict, name, time and the lanes by status.
pub(super) fn headline(digest: &Digest<'_>) -> impl Display {
    displayed(|f| {
        let (report, counts) = (digest.report, digest.lane_counts());
        let verdict = report.state().to_uppercase();
        let what = match report.is_rehearsal() {
            true => "rehearsal of ",
            false if report.is_resumed() => "resumed run ",
            false => "",
        };
        write!(f, "{verdict}: {what}'{}'", Plain(report.name()))?;
        if let Some((index, of)) = report.shard() {
            write!(f, ", shard {index} of {of},")?;
        }
        if let Some(process) = report.process_name() {
            write!(f, ", in process '{}',", Plain(process))?;
        }
        let lanes = Count(counts.top + counts.children, "lane");
        let least = if report.is_cut_off() { "at least " } else { "" };
        write!(f, " after {least}{}. {lanes}", Time(report.duration()))?;
        if counts.children > 0 {
            write!(f, ", counting {}", Count(counts.children, "child lane"))?;
        }
        let mut gap = ": ";
        for (status, count) in counts.by_status {
            write!(f, "{gap}{} {status}", Number(count))?;
            gap = ", ";
        }
        if digest.has_setup_failed() {
            f.write_str(". The setup failed")?;
        }
        f.write_str(match report.run_failures() {
            [] => ".",
            all if all.iter().all(|it| it.facts.in_process.is_some()) => {
                ". Another process failed."
            }
            _ => ". The run itself failed.",
        })
    })
}

/// A line of its own, if the run had waves.
fn write_waves(f: &mut Formatter<'_>, digest: &Digest<'_>) -> fmt::Result {
    let waves = digest.waves();
    let Some(&last) = waves.lanes.keys().next_back() else { return Ok(()) };
    let Some((wave, not_run)) = waves.stopped else {
        return write!(f, "\n{} passed.", Count(last, "wave"));
    };
    let lanes = Count(waves.lanes[&wave].len(), "lane");
    let fate = if waves.is_under_way { "was under way" } else { "did not pass" };
    write!(f, "\nWave {} of {}, with {lanes}, {fate}.", Number(wave), Number(last))?;
    if not_run > 0 && !waves.is_under_way {
        write!(f, " That leaves {} of later waves not run.", Count(not_run, "lane"))?;
    }
    Ok(())
}

fn write_first_failure(f: &mut Formatter<'_>, digest: &Digest<'_>) -> fmt::Result {
    let Some((first, row)) = digest.first_failure() else { return Ok(()) };
    write!(f, "\n\nFirst failure\n  {}", Block(&first.display_with(abridged).to_string(), 2))?;
    if let Some(comparison) = digest.comparison(first) {
        write!(f, "\n    {comparison}")?;
    }
    row.map_or(Ok(()), |row| write_evidence(f, digest, row, first))
}
