use crate::report::LaneId;
use crate::shape::StepIndex;
use crate::text::Plain;

/// What is said of whoever blocks.
pub(crate) const BLOCKS: &str = "blocks its thread, which holds up its lane and can make others time out; move that work to `spawn_blocking`";

const KIND: u32 = 3 << 30;
const HOOK: u32 = 1 << 30;
const CLEANUP: u32 = 2 << 30;
const BACKGROUND: u32 = 3 << 30;

/// Who, within a lane, is being polled. It is one word: two bits for the kind, and then a step's
/// position or the end of a scope's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Polled(pub(super) u32);

impl Polled {
    /// No future: a condition, a drop, an observer or the engine.
    pub(crate) const OTHER: Self = Self(!KIND);

    pub(crate) fn step(step: StepIndex) -> Self {
        Self(step)
    }

    pub(crate) fn hook(id: u64) -> Self {
        Self(HOOK | (id as u32 & !KIND))
    }

    pub(crate) fn cleanup(id: u64) -> Self {
        Self(CLEANUP | (id as u32 & !KIND))
    }

    pub(crate) fn background(id: u64) -> Self {
        Self(BACKGROUND | (id as u32 & !KIND))
    }

    pub(crate) fn as_step(self) -> Option<StepIndex> {
        (self.0 < Self::OTHER.0).then_some(self.0)
    }

    /// As much as can be told without the lane's help.
    pub(crate) fn describe(self, lane: &LaneId) -> String {
        match (self.0 & KIND, lane.outline.steps.get(self.0 as usize)) {
            (_, Some(step)) => format!("step '{}' of {lane}", Plain(step)),
            (HOOK, _) => format!("a snapshot hook of {lane}"),
            (CLEANUP, _) => format!("a cleanup of {lane}"),
            (BACKGROUND, _) => format!("a monitor or task of {lane}"),
            _ => format!("a condition, drop or observer in {lane}"),
        }
    }
}
