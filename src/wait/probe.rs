//! One probe, for waits and monitors alike.

use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};

use crate::cx::RawCx;
use crate::error::{Class, StepError, StepResult};
use crate::report::Nanos;
use crate::text::Time;

/// The limit of a probe that must not hang, unless the user sets another.
pub(super) const DEFAULT_LIMIT: Duration = Duration::from_secs(10);

/// Runs a probe, as its closure returned it under a guard. A panic comes out as fatal.
pub(super) async fn probe<O>(
    cx: &RawCx,
    limit: Option<Duration>,
    called: StepResult<impl Future<Output = StepResult<O>>>,
) -> StepResult<O> {
    let clock = cx.run().clock();
    let deadline = limit.map_or(Nanos::NEVER, |limit| clock.now() + limit);
    let limited = async {
        match select(pin!(called?), pin!(clock.until(deadline))).await {
            // A success is too late if the probe blocked the thread past its limit.
            Either::Left((result, _))
                if result.is_err() || limit.is_none() || clock.now() <= deadline =>
            {
                result
            }
            _ => {
                let message =
                    format!("the probe had no answer within {}", Time(limit.unwrap_or_default()));
                Err(StepError::new(message, Class { timeout: true, ..Class::default() }))
            }
        }
    };
    cx.guarded(limited)
        .await
        .map_err(|error| if error.class().panic { StepError::fatal(error) } else { error })
}

/// Whether a probe's error is more than "not yet".
pub(super) fn is_decisive(error: &StepError) -> bool {
    error.class().fatal || error.class().skip.is_some()
}
