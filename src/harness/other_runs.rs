//! The folders of a test's distributed runs. Their names differ from run to run, so a new run does
//! not replace them by itself.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use crate::file::list;
use crate::hash;
use crate::store::folder::{earlier_runs, is_live, next_earlier};

const RUN: &str = ".run-";
const PROCESS: &str = ".process-";

/// What follows the test's name. `process` must be safe in a file's name.
pub(super) fn suffix(run_id: &str, process: &str) -> String {
    format!("{RUN}{:08x}{PROCESS}{process}", hash::stable(0, &[run_id]) as u32)
}

/// Whether both are of one test, in runs with different ids. A run that is not distributed has none.
pub(super) fn is_of_other_run(own: &Path, folder: &Path) -> bool {
    let both = test_and_run(own).zip(test_and_run(folder));
    both.is_some_and(|(own, its)| own.0 == its.0 && own.1 != its.1)
}

/// Moves the folders of the test's other runs into `earlier` in `own`, those of each run together.
pub(super) fn move_aside(own: &Path) -> io::Result<()> {
    let beside = own.parent().map_or(Ok(Vec::new()), list)?;
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for folder in beside.iter().filter(|it| is_of_other_run(own, it) && !is_live(it)) {
        runs.entry(test_and_run(folder)).or_default().push(folder);
    }
    for folders in runs.into_values() {
        let together = next_earlier(own);
        fs::create_dir_all(&together)?;
        for folder in folders {
            match fs::rename(folder, together.join(folder.file_name().unwrap_or_default())) {
                // Another process of this run has taken it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                moved => moved?,
            }
        }
        let taken = list(&together)?;
        if taken.is_empty() {
            fs::remove_dir(&together)?;
        }
        // Their own earlier runs go before them, or each run would nest those one level deeper.
        let mut older: Vec<_> =
            taken.iter().flat_map(|it| earlier_runs(it).into_iter().rev()).collect();
        older.sort_by_cached_key(|run| run.metadata().and_then(|it| it.modified()).ok());
        for run in older.iter().chain(older.first().map(|_| &together)) {
            fs::rename(run, next_earlier(own))?;
        }
    }
    Ok(())
}

/// The parts of a folder's name that stand for its test, and for the id of its run.
fn test_and_run(folder: &Path) -> Option<(&str, Option<&str>)> {
    let name = folder.file_name()?.to_str()?;
    let parts = name.split_once(PROCESS).and_then(|(rest, _)| rest.split_once(RUN));
    Some(parts.map_or((name, None), |(test, run)| (test, Some(run))))
}
