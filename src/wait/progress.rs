//! How a wait stands, in words.

use std::panic::Location;
use std::sync::Mutex;

use crate::cx::Awaited;
use crate::error::Wording;
use crate::guard::lock;
use crate::report::Nanos;
use crate::text::{Count, Time};

/// Shared with the lane, whose own timeouts tell of it.
pub(super) struct WaitProgress {
    /// Such as "waiting for nodes to be ready".
    pub(super) doing: String,
    pub(super) start: Nanos,
    pub(super) deadline: Nanos,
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

impl WaitProgress {
    /// How many probes there have been, and what the latest saw, as the end of a sentence.
    pub(super) fn findings(&self, now: Nanos) -> Wording {
        let probes = lock(&self.probes);
        let count = Count(probes.started, "probe");
        let latest = match (probes.in_flight.map(|start| Time(now.since(start))), &probes.last_saw)
        {
            (Some(hung), Some(_)) => {
                format!("; the last had no answer after {hung}, and the one before saw")
            }
            (Some(hung), None) => format!("; the last had no answer after {hung}"),
            (None, Some(_)) => "; the last saw".to_owned(),
            (None, None) => String::new(),
        };
        let saw = probes.last_saw.as_ref().map(|saw| format!(": {saw}"));
        Wording::incidental(format!("; {count} ran{latest}")).then(saw.unwrap_or_default())
    }
}

impl Awaited for WaitProgress {
    fn describe(&self, now: Nanos) -> Wording {
        let doing = format!("{}, {} so far", self.doing, Time(now.since(self.start)));
        Wording::from(doing).then(self.findings(now))
    }

    fn excused_until(&self) -> Option<Nanos> {
        Some(self.deadline)
    }

    fn location(&self) -> Option<&'static Location<'static>> {
        Some(self.declared)
    }
}
