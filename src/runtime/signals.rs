//! What a run tells all its lanes at once.

/// How hard a run is stopping. It only rises.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StopLevel {
    /// No more lanes are admitted.
    Drain,
    /// Running lanes are cancelled too.
    Cancel,
    /// Hooks and cleanups are given up too.
    Abort,
}

/// All that a lane must know of the run, in one word, so that checking costs one load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Signals(u32);

impl Signals {
    const CANCELLED: u32 = 1;
    const ABORTED: u32 = 2;
    const FROZEN: u32 = 4;
    const LANES_ENDED: u32 = 8;
    const HELD_BACK: u32 = 16;
    /// The bits from here up count the snapshots that the run has asked for.
    const REQUEST: u32 = 32;

    pub(super) fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    pub(super) fn bits(self) -> u32 {
        self.0
    }

    pub(crate) fn cancelled(self) -> bool {
        self.0 & Self::CANCELLED != 0
    }

    pub(crate) fn aborted(self) -> bool {
        self.0 & Self::ABORTED != 0
    }

    /// Whether lanes must start nothing. An abort waits for no thaw.
    pub(crate) fn frozen(self) -> bool {
        self.0 & (Self::FROZEN | Self::ABORTED) == Self::FROZEN
    }

    /// Whether every lane has cleaned up.
    pub(crate) fn lanes_ended(self) -> bool {
        self.0 & Self::LANES_ENDED != 0
    }

    /// Whether a lane that has begun no step must begin none.
    pub(crate) fn held_back(self) -> bool {
        self.0 & Self::HELD_BACK != 0
    }

    pub(super) fn with_held_back(self) -> Self {
        Self(self.0 | Self::HELD_BACK)
    }

    /// How many times the run has asked its lanes for a snapshot.
    pub(crate) fn snapshot_requests(self) -> usize {
        (self.0 / Self::REQUEST) as usize
    }

    pub(crate) fn with_stop(self, level: StopLevel) -> Self {
        match level {
            StopLevel::Drain => self,
            StopLevel::Cancel => Self(self.0 | Self::CANCELLED),
            StopLevel::Abort => Self(self.0 | Self::CANCELLED | Self::ABORTED),
        }
    }

    pub(super) fn with_frozen(self, frozen: bool) -> Self {
        Self(if frozen { self.0 | Self::FROZEN } else { self.0 & !Self::FROZEN })
    }

    pub(super) fn with_lanes_ended(self) -> Self {
        Self(self.0 | Self::LANES_ENDED)
    }

    pub(super) fn with_snapshot_requests(self, count: usize) -> Self {
        Self(self.0 % Self::REQUEST + count as u32 * Self::REQUEST)
    }

    /// What a lane that starts now has no need to act on: the requests so far.
    pub(crate) fn history(self) -> Self {
        Self(self.0 & !(Self::REQUEST - 1))
    }
}
