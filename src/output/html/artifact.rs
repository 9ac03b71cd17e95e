//! An artifact in the page: its content if there is room, and a link if it has a file.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use crate::output::budget::{Budget, Excerpt};
use crate::output::links::RealPaths;
use crate::report::Artifact;

/// The largest image or other binary that the page holds.
const LARGEST_BINARY: u64 = 1 << 20;

/// The images that are shown in place, by their first bytes. SVG is markup, so it stays text.
const IMAGES: [(&[u8], &str); 3] =
    [(b"\x89PNG", "image/png"), (b"\xff\xd8\xff", "image/jpeg"), (b"GIF8", "image/gif")];

#[derive(Serialize)]
#[serde(tag = "as", rename_all = "snake_case")]
pub(super) enum Body {
    Text {
        text: String,
        whole: bool,
        log: bool,
    },
    Image {
        url: String,
    },
    Download {
        url: String,
    },
    Absent {
        why: String,
    },
    /// That of an artifact which is listed in another row.
    Same {
        row: usize,
        position: usize,
    },
}

impl Body {
    pub(super) fn of(artifact: &Artifact, is_linked: bool, budget: &mut Budget) -> Self {
        let absent = |why: &str| Self::Absent { why: why.to_owned() };
        let log = artifact.is_log();
        let body = budget.excerpt(artifact).and_then(|excerpt| match excerpt {
            Excerpt::Text { text, is_whole } => Ok(Self::Text { text, whole: is_whole, log }),
            Excerpt::OverBudget => Ok(absent("Left out, to keep this page small.")),
            Excerpt::Binary => {
                let start = artifact.read_start(4)?;
                let image = IMAGES.iter().find(|(magic, _)| start.starts_with(magic));
                if image.is_none() && is_linked {
                    return Ok(absent("Not text."));
                }
                let size = artifact.size();
                if size > LARGEST_BINARY || !budget.afford(size as usize / 3 * 4) {
                    return Ok(absent("Too large for this page."));
                }
                let bytes = BASE64_STANDARD.encode(artifact.read_start(size)?);
                Ok(match image {
                    Some((_, kind)) => Self::Image { url: format!("data:{kind};base64,{bytes}") },
                    None => Self::Download {
                        url: format!("data:application/octet-stream;base64,{bytes}"),
                    },
                })
            }
        });
        body.unwrap_or_else(|error| absent(&format!("Its file cannot be read: {}.", error.kind())))
    }
}

/// The folder of the page, from which links start.
pub(super) struct Base {
    folder: Option<PathBuf>,
    files: RealPaths,
}

impl Base {
    pub(super) fn of(page: &Path) -> Self {
        let page = std::path::absolute(page).ok();
        let folder = page.and_then(|page| page.parent()?.canonicalize().ok());
        Self { folder, files: RealPaths::default() }
    }

    /// The parts of the relative path to the artifact's file, if that is there.
    pub(super) fn link(&self, artifact: &Artifact) -> Option<Vec<String>> {
        let path = pathdiff::diff_paths(self.files.of(artifact)?, self.folder.as_ref()?)?;
        let parts = path.iter().map(|part| part.to_str().map(str::to_owned));
        parts.collect::<Option<_>>().filter(|_| path.is_relative())
    }
}
