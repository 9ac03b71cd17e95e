//! A lane's artifacts.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::artifact::Artifact;

/// A list that can be shared with a snapshot, and is copied if it changes afterwards. A failed lane
/// often has no artifact beyond its one snapshot, and a report of thousands would hold each twice.
#[derive(Clone, Debug)]
pub(crate) enum ArtifactList {
    Own(Vec<Artifact>),
    Shared(Arc<[Artifact]>),
}

impl ArtifactList {
    pub(crate) fn push(&mut self, artifact: Artifact) {
        if self.is_empty() {
            // A lane's first artifact is often its only one, which its snapshot then shares.
            *self = Self::Shared(Arc::new([artifact]));
        } else {
            self.to_mut().push(artifact);
        }
    }

    pub(super) fn share(&mut self) -> Arc<[Artifact]> {
        let shared = match std::mem::take(self) {
            Self::Own(list) => list.into(),
            Self::Shared(list) => list,
        };
        *self = Self::Shared(shared.clone());
        shared
    }

    pub(super) fn to_mut(&mut self) -> &mut Vec<Artifact> {
        match self {
            Self::Own(list) => list,
            Self::Shared(list) => {
                *self = Self::Own(list.to_vec());
                self.to_mut()
            }
        }
    }
}

impl Default for ArtifactList {
    fn default() -> Self {
        Self::Own(Vec::new())
    }
}

impl Deref for ArtifactList {
    type Target = [Artifact];

    fn deref(&self) -> &[Artifact] {
        match self {
            Self::Own(list) => list,
            Self::Shared(list) => list,
        }
    }
}

impl DerefMut for ArtifactList {
    fn deref_mut(&mut self) -> &mut [Artifact] {
        self.to_mut()
    }
}
