//! The labels of a lane.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::SmolStr;

use crate::text::{Brief, Count};

/// Sorted, and each once. Lanes with the same labels share them, through a pointer of one word.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Labels(Option<Arc<Vec<SmolStr>>>);

impl Labels {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn as_slice(&self) -> &[SmolStr] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}

impl FromIterator<SmolStr> for Labels {
    fn from_iter<I: IntoIterator<Item = SmolStr>>(labels: I) -> Self {
        let mut all = Vec::from_iter(labels);
        all.sort_unstable();
        all.dedup();
        Self((!all.is_empty()).then(|| Arc::new(all)))
    }
}

/// As a clause that says which exist.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 50;

        let all = self.as_slice();
        let shown: Vec<_> = all.iter().take(SHOWN).map(|it| Brief(it, 100).to_string()).collect();
        match all.len() {
            0 => f.write_str("no lane has a label"),
            1..=SHOWN => write!(f, "the labels are {}", shown.join(", ")),
            _ => write!(
                f,
                "the labels are {} and {}",
                shown.join(", "),
                Count(all.len() - SHOWN, "other")
            ),
        }
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.as_slice().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::from_iter)
    }
}
