//! Rendering a report to several files.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::thread;

use crate::report::Report;
use crate::{file, guard};

/// Writes a report to a file. It is told of the files that are being written beside it.
pub(crate) type Renderer = fn(&Report, &Path, &[&Path]) -> io::Result<()>;

/// A file to write, after the name of its kind.
pub(crate) type Rendering = (&'static str, PathBuf, Renderer);

/// Writes the files side by side, and gives the errors. This blocks.
pub(crate) fn render_all(report: &Report, files: &[Rendering]) -> Vec<io::Error> {
    let paths: Vec<_> = files.iter().map(|(_, path, _)| path.as_path()).collect();
    // Two streams may be the same one, under any names.
    let are_apart = paths.iter().all(|path| !path.exists() || file::is_replaceable(path))
        && HashSet::<_>::from_iter(&paths).len() == paths.len();
    if are_apart {
        let errors = render_side_by_side(report, files, &paths);
        if errors.is_empty() {
            return errors;
        }
        // One may now link to another that is not there.
    }
    files.iter().filter_map(|file| render(report, file, &[]).err()).collect()
}

fn render_side_by_side(report: &Report, files: &[Rendering], paths: &[&Path]) -> Vec<io::Error> {
    let Some((first, others)) = files.split_first() else { return Vec::new() };
    thread::scope(|scope| {
        let spawn =
            |file| thread::Builder::new().spawn_scoped(scope, move || render(report, file, paths));
        let threads: Vec<_> = others.iter().map(spawn).collect();
        let first = render(report, first, paths);
        let others =
            threads.into_iter().map(|thread| thread?.join().expect("a renderer's panic is caught"));
        others.chain([first]).filter_map(Result::err).collect()
    })
}

fn render(report: &Report, (kind, path, renderer): &Rendering, beside: &[&Path]) -> io::Result<()> {
    guard::catch(|| renderer(report, path, beside)).unwrap_or_else(|panic| {
        Err(io::Error::other(format!("writing {kind} panicked: {panic:?}")))
    })
}
