//! The lines by which Jenkins and GitLab link a case to a file.

use std::env;
use std::path::{Path, PathBuf};

use super::xml;
use crate::output::links::RealPaths;
use crate::report::Artifact;
use crate::text::Plain;

const PAGE: &str = "report.html";

/// Spells paths as CI systems look them up: from the root of the checkout.
pub(super) struct Attachments {
    root: Option<PathBuf>,
    /// Files that are being written, and so may not exist yet.
    coming: Vec<PathBuf>,
    files: RealPaths,
}

impl Attachments {
    pub(super) fn new(coming: &[&Path]) -> Self {
        // GitLab's root, then Jenkins's. Cargo runs a test in its package, which may be deeper.
        let named = ["CI_PROJECT_DIR", "WORKSPACE"].into_iter().filter_map(env::var_os);
        let mut roots = named.map(PathBuf::from).chain(env::current_dir());
        Self {
            root: roots.find_map(|root| root.canonicalize().ok()),
            coming: coming.iter().map(PathBuf::from).collect(),
            files: RealPaths::default(),
        }
    }

    pub(super) fn line(&self, artifact: &Artifact) -> Option<String> {
        Some(self.link(&self.files.of(artifact)?))
    }

    /// Links the page in the artifact's report folder, if there is one.
    pub(super) fn page_line(&self, artifact: &Artifact) -> Option<String> {
        let folder = artifact.folder.as_ref()?;
        let page = folder.canonicalize().ok()?.join(PAGE);
        // A symbolic link could make a CI server publish any file.
        let is_file = || page.symlink_metadata().is_ok_and(|found| found.is_file());
        (self.coming.contains(&folder.join(PAGE)) || is_file()).then(|| self.link(&page))
    }

    fn link(&self, path: &Path) -> String {
        let inside = |root: &Path| path.strip_prefix(root).ok();
        let path = self.root.as_deref().and_then(inside).unwrap_or(path).to_string_lossy();
        format!("[[ATTACHMENT|{}]]\n", xml::clean(&Plain(&path).to_string()))
    }
}
