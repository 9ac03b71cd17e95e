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

impl Awaited for Progress {
    fn describe(&self, now: Nanos) -> String {
        let probes = lock(&self.probes);
        let (waited, count) = (Time(now.since(self.start)), Count(probes.started, "probe"));
        let last = match (probes.in_flight.map(|start| Time(now.since(start))), &probes.last_saw) {
            (Some(hung), Some(saw)) => {
                format!("; the last had no answer after {hung}, and the one before saw: {saw}")
            }
            (Some(hung), None) => format!("; the last had no answer after {hung}"),
            (None, Some(saw)) => format!("; the last saw: {saw}"),
            (None, None) => String::new(),
        };
        format!("{}, after {waited} and {count}{last}", self.doing)
    }

    fn location(&self) -> Option<&'static Location<'static>> {
        Some(self.declared)
    }
}
