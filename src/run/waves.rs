//! Cutting a run's lanes into waves.

use super::Run;
use crate::report::{LaneReport, WaveNumber};
use crate::text::Number;

const MAX_WAVES: usize = WaveNumber::MAX.get() as usize;

/// The size of one of a run's [waves](crate::Run::waves).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Wave {
    /// This many lanes.
    Lanes(usize),
    /// This share of all the selected lanes, rounded up.
    Percent(u8),
}

impl Run {
    /// Runs the selected lanes in waves of these sizes, in order. What is left is one last wave.
    ///
    /// A wave starts when the one before has cleaned up. After a wave with a failed lane, the rest
    /// are [`NotRun`](crate::Status::NotRun). A barrier spans one wave. A size of zero or over 100%
    /// fails the run, and so do more than 65,535 waves.
    ///
    /// A percentage is of all the selected lanes, rounded up.
    ///
    /// ```
    /// use laneway::{Run, Wave};
    ///
    /// // One canary, then a quarter, then the rest.
    /// let run = Run::new("rollout").waves([Wave::Lanes(1), Wave::Percent(25)]);
    /// // Ten at a time.
    /// let run = Run::new("rollout").waves(std::iter::repeat(Wave::Lanes(10)));
    /// ```
    pub fn waves(mut self, sizes: impl IntoIterator<Item = Wave>) -> Self {
        self.spec.options.waves = Some(Waves::new(sizes));
        self
    }
}

pub(super) struct Waves(Vec<Wave>);

impl Waves {
    /// `sizes` may be endless.
    fn new(sizes: impl IntoIterator<Item = Wave>) -> Self {
        Self(sizes.into_iter().take(MAX_WAVES).collect())
    }

    pub(super) fn check(&self) -> Result<(), String> {
        self.0.iter().zip(1..).try_for_each(|(size, number)| match size {
            Wave::Lanes(0) | Wave::Percent(0) => Err(format!("wave {number} has a size of zero")),
            Wave::Percent(share @ 101..) => {
                Err(format!("wave {number} has {share}% of the lanes, which is over 100%"))
            }
            _ => Ok(()),
        })
    }

    /// Gives each lane its wave. The sizes must have passed [`check`](Self::check).
    pub(super) fn assign(&self, lanes: &mut [LaneReport]) -> Result<(), String> {
        let all = lanes.len();
        let sizes = self.0.iter().map(|size| match *size {
            Wave::Lanes(lanes) => lanes,
            Wave::Percent(share) => (all * usize::from(share)).div_ceil(100),
        });
        let mut left = lanes;
        for (size, number) in sizes.chain([all]).zip(1..=WaveNumber::MAX.get()) {
            let (wave, rest) = left.split_at_mut(size.min(left.len()));
            wave.iter_mut().for_each(|lane| lane.wave = WaveNumber::new(number));
            left = rest;
        }
        match left.is_empty() {
            true => Ok(()),
            false => Err(format!("the run has more than {} waves", Number(MAX_WAVES))),
        }
    }
}

/// The lanes of each wave. Without waves, that is all of them.
pub(super) fn each_wave(lanes: &[LaneReport]) -> impl Iterator<Item = &[LaneReport]> {
    lanes.chunk_by(|one, next| one.wave == next.wave)
}
