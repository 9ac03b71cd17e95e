//! The options of a distributed run, as variables.

use std::fs;
use std::time::Duration;

use jiff::SignedDuration;

use super::options::Temporal;
use crate::error::BoxError;
use crate::variables::{TEMPORAL, parsed, positive, text};

const RUN_ID: &str = "LANEWAY_RUN_ID";

impl Temporal {
    /// Reads `LANEWAY_TEMPORAL`, `LANEWAY_RUN_ID` and the other variables in the crate's
    /// `docs/temporal.md`. It gives `None` if neither of those two is set. The harness does this by itself.
    ///
    /// ```
    /// # fn example(mut run: laneway::Run) -> Result<laneway::Run, laneway::BoxError> {
    /// if let Some(temporal) = laneway::Temporal::from_env()? {
    ///     run = run.distribute(temporal);
    /// }
    /// # Ok(run) }
    /// ```
    ///
    /// # Errors
    ///
    /// If only one of the two is set, or a variable cannot be used. The error names it.
    pub fn from_env() -> Result<Option<Self>, BoxError> {
        let mut temporal = match (text(TEMPORAL)?, text(RUN_ID)?) {
            (Some(address), Some(run_id)) => Self::new(address, run_id),
            (None, None) => return Ok(None),
            (Some(_), None) => Err(format!("{TEMPORAL} is set, but {RUN_ID} is not"))?,
            (None, Some(_)) => Err(format!("{RUN_ID} is set, but {TEMPORAL} is not"))?,
        };
        temporal = with(temporal, positive("LANEWAY_SLOTS")?, Self::slots);
        temporal = with(temporal, text("LANEWAY_PROCESS_NAME")?, Self::process_name);
        temporal = with(temporal, positive("LANEWAY_PROCESSES")?, Self::processes);
        temporal = with(temporal, duration("LANEWAY_JOIN_TIMEOUT")?, Self::join_timeout);
        temporal = with(temporal, duration("LANEWAY_LOST_AFTER")?, Self::lost_after);
        temporal = with(temporal, text("LANEWAY_TEMPORAL_NAMESPACE")?, Self::namespace);
        temporal = with(temporal, text("LANEWAY_TEMPORAL_API_KEY")?, Self::api_key);
        temporal = with(temporal, file("LANEWAY_TEMPORAL_CA")?, Self::ca_certificate);
        let names @ [certificate, key] = ["LANEWAY_TEMPORAL_CERT", "LANEWAY_TEMPORAL_KEY"];
        match (file(certificate)?, file(key)?) {
            (Some(certificate), Some(key)) => {
                Ok(Some(temporal.client_certificate(certificate, key)))
            }
            (None, None) => Ok(Some(temporal)),
            _ => Err(format!("set both of {}, or neither", names.join(" and ")).into()),
        }
    }
}

fn with<V>(temporal: Temporal, value: Option<V>, set: fn(Temporal, V) -> Temporal) -> Temporal {
    value.into_iter().fold(temporal, set)
}

fn duration(name: &str) -> Result<Option<Duration>, String> {
    parsed(name, "a time such as 30s or 10m", |text| {
        text.parse::<SignedDuration>().ok()?.try_into().ok()
    })
}

fn file(name: &str) -> Result<Option<Vec<u8>>, String> {
    let Some(path) = text(name)? else { return Ok(None) };
    // The value is not quoted, since it may be the key itself, given by mistake.
    fs::read(path).map(Some).map_err(|error| format!("{name} must name a PEM file: {error}"))
}
