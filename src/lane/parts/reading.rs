use crate::report::Nanos;

/// A reading of the clock since which no user code has run. With it, a step can start at the time
/// at which the one before it ended.
#[derive(Clone, Copy)]
pub(in crate::lane) struct ClockReading(Nanos);

impl ClockReading {
    pub(in crate::lane) const NONE: Self = Self(Nanos::NEVER);

    #[inline]
    pub(in crate::lane) fn at(now: Nanos) -> Self {
        Self(now)
    }

    #[inline]
    pub(in crate::lane) fn get(self) -> Option<Nanos> {
        (self.0 != Nanos::NEVER).then_some(self.0)
    }

    #[inline]
    pub(in crate::lane) fn forget(&mut self) {
        *self = Self::NONE;
    }
}
