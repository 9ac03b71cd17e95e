//! The files that a run writes.

use std::io;
use std::path::PathBuf;

use crate::file;
use crate::journal::folder::{REPORT, write_report};
use crate::journal::{Journal, prune};
use crate::limits::Limits;
use crate::output::{Renderer, render_all};
use crate::report::Report;

#[derive(Default)]
pub(super) struct Outputs {
    folder: Option<PathBuf>,
    keep_earlier: Option<usize>,
    /// Each with the name of its kind, of which there is one at most.
    files: Vec<(&'static str, PathBuf, Renderer)>,
}

impl Outputs {
    pub(super) fn set_folder(&mut self, folder: PathBuf) {
        self.folder = Some(absolute(folder));
    }

    pub(super) fn keep_earlier(&mut self, runs: usize) {
        self.keep_earlier = Some(runs);
    }

    /// Has `renderer` write `file` when the run ends, in place of any earlier file of that `kind`.
    #[cfg(any(feature = "html", feature = "junit"))]
    pub(super) fn add_file(&mut self, kind: &'static str, file: PathBuf, renderer: Renderer) {
        self.files.retain(|(other, ..)| *other != kind);
        self.files.push((kind, absolute(file), renderer));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.folder.is_none() && self.files.is_empty()
    }

    pub(super) fn check(&self) -> Result<(), String> {
        match (self.keep_earlier, &self.folder) {
            (Some(_), None) => Err("keep_earlier is set, but the run has no report_dir".to_owned()),
            _ => Ok(()),
        }
    }

    /// The first option that was set, if any.
    pub(super) fn first_option(&self) -> Option<&'static str> {
        let of_folder = self.folder.as_ref().map(|_| "report_dir");
        of_folder
            .or(self.keep_earlier.map(|_| "keep_earlier"))
            .or(self.files.first().map(|file| file.0))
    }

    /// Starts the journal, and clears away what an earlier run wrote. This blocks.
    pub(super) fn open(
        &mut self,
        report: &Report,
        limits: &Limits,
    ) -> (Option<Journal>, Vec<io::Error>) {
        let paths: Vec<_> = self.files.iter().map(|(_, path, _)| path.clone()).collect();
        let opened = self
            .folder
            .as_ref()
            .map(|folder| Journal::open(folder, &paths, report, limits.backlog_bytes));
        let (journal, mut errors) = match opened.transpose() {
            Ok(journal) => (journal, Vec::new()),
            Err(error) => (None, vec![error]),
        };
        if let Some((runs, journal)) = self.keep_earlier.zip(journal.as_ref()) {
            errors.extend(prune(&journal.folder, runs).err());
        }
        if errors.iter().any(|error| error.kind() == io::ErrorKind::ResourceBusy) {
            let folder = self.folder.take().unwrap_or_default();
            self.files.retain(|(_, path, _)| !path.starts_with(&folder));
        }
        // If this run is killed, an earlier one's green file must not be taken for its result.
        for (_, path, _) in self.files.iter().filter(|(_, path, _)| file::is_replaceable(path)) {
            errors.extend(
                std::fs::remove_file(path).err().map(|error| file::cannot("replace", path, &error)),
            );
        }
        (journal, errors)
    }

    /// Removes what [`write`](Self::write) wrote, because its verdict has changed. This blocks.
    pub(super) fn retract(&self, journal: Option<&Journal>) {
        let stored = journal.map(|journal| journal.folder.join(REPORT));
        let files = self.files.iter().map(|(_, path, _)| path).chain(&stored);
        files
            .filter(|path| file::is_replaceable(path))
            .for_each(|path| drop(std::fs::remove_file(path)));
    }

    /// Writes every output, and gives the errors. This blocks.
    pub(super) fn write(&self, report: &Report, journal: Option<&Journal>) -> Vec<io::Error> {
        // First, since the others can be made from it if the process dies meanwhile.
        let stored = journal.and_then(|journal| write_report(report, &journal.folder).err());
        let mut errors = Vec::from_iter(stored);
        errors.extend(render_all(report, &self.files));
        // On a full disk a line cannot be taken back, so a pass in doubt is not written.
        if errors.is_empty() || !report.passed() {
            errors.extend(journal.and_then(|journal| journal.conclude(report).err()));
        }
        errors
    }
}

/// Fixes a path against a later change of the working directory.
fn absolute(path: PathBuf) -> PathBuf {
    std::path::absolute(&path).unwrap_or(path)
}
