//! The subscriber of a test that has set none.

use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Metadata};
use tracing_subscriber::filter::{EnvFilter, FilterExt, filter_fn};
use tracing_subscriber::layer::{Layer, SubscriberExt};

use crate::cx::CaptureLayer;
use crate::error::{StepError, StepResult};
use crate::variables;

const FILTER: &str = "RUST_LOG";

/// One that files log lines under their lanes, unless this thread has a subscriber already.
pub(super) fn default_subscriber() -> StepResult<Option<Dispatch>> {
    if tracing::dispatcher::get_default(|current| !current.is::<NoSubscriber>()) {
        return Ok(None);
    }
    let wanted = variables::text(FILTER).map_err(StepError::without_line)?;
    let wanted = wanted.as_deref().unwrap_or("info");
    let unusable = |error| StepError::without_line(format!("{FILTER} is {wanted:?}: {error}"));
    let filter = EnvFilter::builder().parse(wanted).map_err(unusable)?;
    let is_of_lanes = |it: &Metadata<'_>| it.is_span() && it.target() == "laneway";
    let layer = CaptureLayer::new().with_filter(filter.or(filter_fn(is_of_lanes)));
    Ok(Some(tracing_subscriber::registry().with(layer).into()))
}
