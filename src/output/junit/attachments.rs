//! The lines by which Jenkins and GitLab link a case to a file.

use std::env;
use std::path::{Path, PathBuf};

use super::xml;
use crate::report::Artifact;
use crate::text::Plain;

/// Spells paths as CI systems look them up: from the root of the checkout.
pub(super) struct Attachments {
    root: Option<PathBuf>,
}

impl Attachments {
    pub(super) fn new() -> Self {
        // GitLab's root, then Jenkins's. Cargo runs a test in its package, which may be deeper.
        let named = ["CI_PROJECT_DIR", "WORKSPACE"].into_iter().filter_map(env::var_os);
        let mut roots = named.map(PathBuf::from).chain(env::current_dir());
        Self { root: roots.find_map(|root| root.canonicalize().ok()) }
    }

    pub(super) fn line(&self, artifact: &Artifact) -> Option<String> {
        artifact.open().ok()?;
        self.link(&artifact.path()?)
    }

    /// Links the page in the artifact's report folder, if there is one.
    pub(super) fn page_line(&self, artifact: &Artifact) -> Option<String> {
        let page = artifact.folder.as_ref()?.join("report.html");
        // A symbolic link could make a CI server publish any file.
        page.symlink_metadata().ok()?.is_file().then(|| self.link(&page))?
    }

    fn link(&self, file: &Path) -> Option<String> {
        let path = file.canonicalize().ok()?;
        let inside = |root: &Path| path.strip_prefix(root).ok();
        let path = self.root.as_deref().and_then(inside).unwrap_or(&path).to_string_lossy();
        Some(format!("[[ATTACHMENT|{}]]\n", xml::clean(&Plain(&path).to_string())))
    }
}
