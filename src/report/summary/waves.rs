//! How far a run got through its waves.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use crate::report::lane::LaneReport;
use crate::report::run::Report;
use crate::report::status::Status;
use crate::text::{Count, Number};

/// A line of its own, if the run had waves.
pub(super) fn describe(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    // For each wave, its lanes and whether they all succeeded.
    let mut waves = BTreeMap::<_, (usize, bool)>::new();
    for (wave, status) in report.top_lanes().filter_map(|lane| Some((lane.wave()?, lane.status))) {
        let (lanes, has_passed) = waves.entry(wave).or_insert((0, true));
        (*lanes, *has_passed) = (*lanes + 1, *has_passed && status.is_success());
    }
    let Some(&last) = waves.keys().next_back() else { return Ok(()) };
    let Some((&wave, &(lanes, _))) = waves.iter().find(|(_, (_, has_passed))| !has_passed) else {
        return write!(f, "\n{} passed.", Count(last, "wave"));
    };
    write!(
        f,
        "\nWave {} of {}, with {}, did not pass.",
        Number(wave),
        Number(last),
        Count(lanes, "lane")
    )?;
    let is_held_back =
        |lane: &&LaneReport| lane.wave() > Some(wave) && lane.status == Status::NotRun;
    match report.top_lanes().filter(is_held_back).count() {
        0 => Ok(()),
        later => write!(f, " That leaves {} of later waves not run.", Count(later, "lane")),
    }
}
