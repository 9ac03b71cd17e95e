//! Keeping only the latest of a folder's earlier runs.

use std::fs;
use std::path::Path;

use crate::files::*;
use crate::support::*;

/// The numbers in `earlier`, each with the seed of its run.
fn earlier(folder: &Path) -> String {
    let runs = (1..20).map(|number| (number, folder.join(format!("earlier/{number}"))));
    let seed = |run| Report::load(run).map_or("?".to_owned(), |report| report.seed().to_string());
    list(
        runs.filter(|(_, run)| run.exists()).map(|(number, run)| format!("{number}={}", seed(run))),
    )
}

fn record(folder: &Path, seed: u64, keep: usize) {
    let ran = failing("then").lanes(1).seed(seed).report_dir(folder).keep_earlier(keep).go();
    assert_eq!(list(ran.run_failures()), "");
}

#[test]
fn the_latest_runs_are_kept_and_their_numbers_only_rise() {
    let dir = temp();
    (1..=6).for_each(|seed| record(dir.path(), seed, 2));
    assert_eq!(earlier(dir.path()), "4=4, 5=5");
    record(dir.path(), 7, 0);
    assert_eq!((&*earlier(dir.path()), Report::load(dir.path()).unwrap().seed()), ("", 7));
}

#[test]
fn a_run_that_may_have_left_something_is_never_dropped() {
    let dir = temp();
    let folder = dir.path();
    drop(failing("").lanes(1).seed(1).keep_on_failure().report_dir(folder).go());
    let mut leaky = plan();
    leaky.step("a", async |cx| Ok(cx.defer("delete", |_| fail(0))));
    drop(leaky.lanes(1).seed(2).report_dir(folder).go());

    record(folder, 3, 0);
    let journal = fs::read_to_string(folder.join("events.jsonl")).unwrap();
    fs::write(folder.join("events.jsonl"), &journal[..journal.len() - 10]).unwrap();
    fs::remove_file(folder.join("report.json")).unwrap();

    record(folder, 4, 0);
    fs::write(folder.join("report.json"), "damaged").unwrap();
    (5..=7).for_each(|seed| record(folder, seed, 0));
    assert_eq!(earlier(folder), "1=1, 2=2, 3=3, 4=?");
}

#[test]
fn a_run_is_kept_for_one_inside_it() {
    let dir = temp();
    (1..=2).for_each(|seed| record(dir.path(), seed, 9));
    let inside = dir.path().join("earlier/1/earlier/1");
    drop(failing("").lanes(1).keep_on_failure().report_dir(inside).go());
    record(dir.path(), 3, 0);
    assert_eq!(earlier(dir.path()), "1=1");
}

#[test]
fn only_numbered_folders_are_removed() {
    let dir = temp();
    (1..=2).for_each(|seed| record(dir.path(), seed, 9));
    fs::rename(dir.path().join("earlier/1"), dir.path().join("earlier/mine")).unwrap();
    fs::write(dir.path().join("earlier/7"), "a file").unwrap();
    record(dir.path(), 3, 0);
    assert_eq!(earlier(dir.path()), "7=?");
    assert_eq!(Report::load(dir.path().join("earlier/mine")).unwrap().seed(), 1);
}

#[test]
fn it_needs_a_report_folder() {
    let ran = with_cleanup(plan()).lanes(1).keep_earlier(3).go();
    assert_says(ran.message(), &["keep_earlier", "report_dir"]);
    assert_eq!((ran.stop_cause(), &*ran.trace), (Some(StopCause::Refused), ""));
}
