//! Warnings, which are advice and change no verdict unless a run asks for that.

use crate::support::*;

/// Its step has a known failure, and passes.
fn mended() -> Run {
    let mut plan = plan();
    plan.step("a", |_| pass(0)).known_failure("k", |_| true);
    plan.lanes(100)
}

#[test]
fn the_summary_shows_a_warning_once_with_its_line() {
    let ran = mended().go();
    assert_eq!((ran.passed(), ran.warnings().len()), (true, 1));
    assert_says(&*ran, &["Warnings\n  step 'a' of 'plan': ", "warnings.rs:"]);
}

#[test]
fn fail_on_warnings_fails_a_run_with_any() {
    assert_says(mended().fail_on_warnings().go().message(), &["1 warning", "perhaps mended"]);
    with_cleanup(plan()).lanes(1).fail_on_warnings().go().assert_passed();
}

#[test]
fn a_rerun_that_fails_on_warnings_trusts_no_pass_that_had_any() {
    let earlier = mended().go();
    assert!(mended().rerun(&earlier).go().passed());
    assert!(!mended().rerun(&earlier).fail_on_warnings().go().passed());
}

#[test]
fn a_killed_runs_journal_has_its_warnings() {
    let folder = tempfile::tempdir().unwrap();
    let ran = mended().report_dir(folder.path()).go();
    let path = folder.path().join("events.jsonl");
    let journal = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, journal.trim_end().rsplit_once('\n').unwrap().0).unwrap();
    let killed = Report::load(path).unwrap();
    assert_eq!(
        (killed.verdict(), list(killed.warnings())),
        (Verdict::Incomplete, list(ran.warnings()))
    );
}
