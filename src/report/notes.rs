//! What user code said along the way.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::actor::Actor;
use super::nanos::Nanos;

/// A line from [`Cx::note`](crate::Cx::note), or from the engine about the lane.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note {
    #[serde(rename = "at_ns")]
    pub(crate) at: Nanos,
    pub(crate) by: Actor,
    pub(crate) text: Arc<str>,
}

impl Note {
    /// When it was made, since the run began.
    pub fn at(&self) -> Duration {
        self.at.duration()
    }

    /// Who made it.
    pub fn by(&self) -> &Actor {
        &self.by
    }

    /// What it says.
    pub fn text(&self) -> &str {
        &self.text
    }
}

/// A named moment, from [`Cx::mark`](crate::Cx::mark).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    #[serde(rename = "at_ns")]
    pub(crate) at: Nanos,
    pub(crate) by: Actor,
    pub(crate) name: Arc<str>,
}

impl Mark {
    /// When it was set, since the run began.
    pub fn at(&self) -> Duration {
        self.at.duration()
    }

    /// Who set it.
    pub fn by(&self) -> &Actor {
        &self.by
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// A `tracing` event of the user's, filed under its lane by the `capture` feature.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogLine {
    #[serde(rename = "at_ns")]
    pub(crate) at: Nanos,
    pub(crate) by: Actor,
    pub(crate) level: Arc<str>,
    pub(crate) target: Arc<str>,
    pub(crate) text: Arc<str>,
}

impl LogLine {
    /// When it was logged, since the run began.
    pub fn at(&self) -> Duration {
        self.at.duration()
    }

    /// Who logged it.
    pub fn by(&self) -> &Actor {
        &self.by
    }

    /// Its level: `ERROR`, `WARN`, `INFO`, `DEBUG` or `TRACE`.
    pub fn level(&self) -> &str {
        &self.level
    }

    /// Its `tracing` target, usually a module path.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// Its message, then its other fields as `name=value`.
    pub fn text(&self) -> &str {
        &self.text
    }
}
