//! Times within a run.

use std::ops::{Add, AddAssign};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Nanoseconds, usually since the run began. Arithmetic saturates, at [`Nanos::NEVER`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Nanos(pub(crate) u64);

impl Nanos {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    pub(crate) fn duration(self) -> Duration {
        Duration::from_nanos(self.0)
    }

    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        Self(
            duration
                .as_secs()
                .saturating_mul(1_000_000_000)
                .saturating_add(duration.subsec_nanos().into()),
        )
    }
}

impl<D: Into<Nanos>> Add<D> for Nanos {
    type Output = Self;

    fn add(self, other: D) -> Self {
        Self(self.0.saturating_add(other.into().0))
    }
}

impl<D: Into<Nanos>> AddAssign<D> for Nanos {
    fn add_assign(&mut self, other: D) {
        *self = *self + other;
    }
}
