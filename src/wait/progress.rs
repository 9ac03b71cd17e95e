//! How a wait stands, in words.

use std::panic::Location;
use std::sync::Mutex;

use crate::cx::Awaited;
use crate::guard::lock;
use crate::report::Nanos;
use crate::text::{Count, Time};

/// Shared with the lane, whose own timeouts tell of it.
pub(super) struct Progress {
    /// Such as "waiting for nodes to be ready".
    pub(super) doing: String,
    pub(super) start: Nanos,
    pub(super) declared: &'static Location<'static>,
    pub(super) probes: Mutex<Probes>,
}

#[derive(Default)]
pub(super) struct Probes {
    pub(super) started: usize,
    /// When the probe in flight started.
    pub(super) in_flight: Option<Nanos>,
    pub(super) last_saw: Option<String>,
}

impl Progress {
    /// How many probes there have been, and what the latest saw.
    pub(super) fn findings(&self, now: Nanos) -> String {
        let probes = lock(&self.probes);
        let count = Count(probes.started, "probe");
        match (probes.in_flight.map(|start| Time(now.since(start))), &probes.last_saw) {
            (Some(hung), Some(saw)) => {
                format!(
                    "{count} ran; the last had no answer after {hung}, and the one before saw: {saw}"
                )
            }
            (Some(hung), None) => format!("{count} ran; the last had no answer after {hung}"),
            (None, Some(saw)) => format!("{count} ran; the last saw: {saw}"),
            (None, None) => format!("{count} ran"),
        }
    }
}

impl Awaited for Progress {
    fn describe(&self, now: Nanos) -> String {
        format!("{}, {} so far; {}", self.doing, Time(now.since(self.start)), self.findings(now))
    }

    fn location(&self) -> Option<&'static Location<'static>> {
        Some(self.declared)
    }
}
