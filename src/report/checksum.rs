//! A digest as reports and saved states have it.

use serde::{Deserialize, Serialize};

use crate::hash;
use crate::shape::Outline;

/// It is text, because tools that read JSON numbers as floats would round it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Checksum(String);

impl Checksum {
    pub(super) fn of_hashes(hashes: impl Iterator<Item = u64>) -> Self {
        Self(format!("{:016x}", hashes.fold(0, u64::wrapping_add)))
    }

    /// Of a value's JSON form. Unlike the others, it depends on order and is never stored.
    #[cfg(feature = "temporal")]
    pub(crate) fn of(value: &impl Serialize) -> Self {
        let json = serde_json::to_string(value).unwrap_or_default();
        Self::of_hashes([hash::stable(0, &[&json])].into_iter())
    }

    pub(crate) fn of_steps(outline: &Outline) -> Self {
        Self::of_hashes(outline.steps.iter().map(|step| hash::stable(0, &[step])))
    }
}
