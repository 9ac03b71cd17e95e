//! The phases that a lane goes through, and how far it has been stopped.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::lane) enum Phase {
    /// Not yet polled.
    #[default]
    New,
    Steps,
    /// The steps have ended, and the monitors take their last probes.
    LastProbes,
    /// The tasks read what is ready for them.
    Draining,
    Cleanups,
    /// Between two attempts of the lane.
    Backoff,
    Done,
}

/// What keeps a lane from its cleanups.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::lane) struct UnderWay {
    /// Any job but a monitor or task.
    pub(in crate::lane) steps: bool,
    /// A monitor that has yet to take its last probe.
    pub(in crate::lane) monitors: bool,
    /// A monitor or task that may yet find a failure.
    pub(in crate::lane) backgrounds: bool,
}

#[derive(Debug, Default)]
pub(in crate::lane) struct Teardown {
    phase: Phase,
    /// Whether a failure or a cancellation is stopping all that it has under way.
    is_halted: bool,
    is_halt_due: bool,
    is_withholding: bool,
}

impl Teardown {
    #[inline]
    pub(in crate::lane) fn phase(&self) -> Phase {
        self.phase
    }

    #[inline]
    pub(in crate::lane) fn is_halted(&self) -> bool {
        self.is_halted
    }

    pub(in crate::lane) fn ask_to_halt(&mut self) {
        self.is_halt_due |= !std::mem::replace(&mut self.is_halted, true);
    }

    /// Whether the halt is now to be carried out.
    pub(in crate::lane) fn take_due_halt(&mut self) -> bool {
        std::mem::take(&mut self.is_halt_due)
    }

    pub(in crate::lane) fn start_steps(&mut self) {
        self.phase = Phase::Steps;
    }

    /// Moves toward the cleanups as far as it can without skipping a phase that has work, and gives
    /// the new phase. Call it once no more steps will start.
    #[inline]
    pub(in crate::lane) fn wind_up(&mut self, under_way: UnderWay) -> Option<Phase> {
        self.phase = match (self.phase, under_way) {
            (Phase::Steps | Phase::Backoff, UnderWay { steps: false, .. }) => Phase::LastProbes,
            (Phase::LastProbes | Phase::Draining, UnderWay { backgrounds: false, .. }) => {
                Phase::Cleanups
            }
            (Phase::LastProbes, UnderWay { monitors: false, .. }) => Phase::Draining,
            _ => return None,
        };
        Some(self.phase)
    }

    /// Leaves the lane's resources in place, for `keep_on_failure`.
    pub(in crate::lane) fn withhold(&mut self) {
        self.is_withholding = true;
    }

    #[inline]
    pub(in crate::lane) fn is_withholding(&self) -> bool {
        self.is_withholding
    }

    pub(in crate::lane) fn end_cleanups(&mut self) {
        self.phase = Phase::Done;
    }

    /// Starts over, with the delay before the lane's retry.
    pub(in crate::lane) fn back_off(&mut self) {
        *self = Self { phase: Phase::Backoff, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_phase_waits_for_its_own_work() {
        let mut teardown = Teardown::default();
        teardown.start_steps();
        let mut under_way = UnderWay { steps: true, monitors: true, backgrounds: true };
        let mut phases =
            |under_way| std::iter::from_fn(|| teardown.wind_up(under_way)).collect::<Vec<_>>();
        assert_eq!(phases(under_way), []);
        under_way.steps = false;
        assert_eq!(phases(under_way), [Phase::LastProbes]);
        under_way.monitors = false;
        assert_eq!(phases(under_way), [Phase::Draining]);
        under_way.backgrounds = false;
        assert_eq!(phases(under_way), [Phase::Cleanups]);
    }
}
