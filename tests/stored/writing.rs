//! A failure to write fails the run, says why, and stops no lane.

use std::fs;
use std::path::Path;

use crate::files::*;
use crate::support::*;

/// Runs a passing lane that first does `damage` to the folder, and then attaches a file.
fn damaged(folder: &Path, damage: fn(&Path)) -> Ran {
    let (mut plan, inner) = (with_cleanup(plan()), folder.to_owned());
    plan.step("a", async move |cx| {
        damage(&inner);
        cx.attach("state", "then");
        pass(1).await
    });
    let ran = plan.lanes(1).report_dir(folder).go();
    assert_eq!((&*ran.statuses(), &*ran.trace), ("passed", "1 cleanup"));
    assert_eq!((ran.verdict(), ran.failure().unwrap().origin()), (Verdict::Failed, Origin::Run));
    assert_eq!(ran.first().artifacts()[0].read().unwrap(), b"then");
    ran
}

#[test]
fn a_folder_that_cannot_be_made_fails_the_run() {
    let dir = temp();
    fs::write(dir.path().join("a-file"), "").unwrap();
    assert_says(
        damaged(&dir.path().join("a-file/below"), |_| {}).message(),
        &["a-file", "os error"],
    );
}

#[test]
fn an_artifact_that_cannot_be_written_fails_the_stored_report_too() {
    let dir = temp();
    let ran = damaged(dir.path(), |folder| {
        let _ = fs::remove_dir(folder.join("artifacts"));
        fs::write(folder.join("artifacts"), "in the way").unwrap();
    });
    assert_says(ran.message(), &["artifacts", "os error"]);
    for file in FILES {
        assert!(!Report::load(dir.path().join(file)).unwrap().passed());
    }
}

#[test]
fn a_report_that_cannot_be_written_leaves_no_pass_in_the_journal() {
    let dir = temp();
    let ran =
        damaged(dir.path(), |folder| fs::create_dir_all(folder.join("report.json/x")).unwrap());
    assert_says(ran.message(), &["report.json", "os error"]);
    assert!(!Report::load(dir.path().join("events.jsonl")).unwrap().passed());
}

#[test]
fn what_does_not_fit_the_backlog_fails_the_run() {
    let dir = temp();
    let mut plan = with_cleanup(plan());
    plan.step("a", async |cx| Ok(cx.attach("big", vec![0; 1 << 20])));
    let run = plan.lanes(1).limits(Limits::new().backlog_bytes(1 << 16));
    let ran = run.report_dir(dir.path()).go();
    assert_eq!((&*ran.statuses(), &*ran.trace), ("passed", "0 cleanup"));
    assert_says(ran.message(), &["backlog"]);
    assert!(!Report::load(dir.path()).unwrap().passed());
}

#[cfg(unix)]
#[test]
fn two_runs_at_once_do_not_mix_their_files() {
    let dir = temp();
    let (mut outer, folder) = (plan(), dir.path().to_owned());
    outer.step("meanwhile", async move |cx| {
        let inner = failing("inner").lanes(1).report_dir(folder).await;
        assert_eq!(evidence(inner.lanes()[0].failure().unwrap(), "state"), "inner");
        assert_says(list(inner.run_failures()), &["another run"]);
        Ok(cx.attach("state", "outer"))
    });
    let ran = outer.lanes(1).report_dir(dir.path()).go();
    ran.assert_passed();
    for file in FILES {
        assert_eq!(json(&Report::load(dir.path().join(file)).unwrap()), json(&ran));
    }
}

#[test]
fn saving_where_nothing_can_be_written_says_where() {
    let dir = temp();
    fs::write(dir.path().join("a-file"), "").unwrap();
    assert_says(failing("").go().save(dir.path().join("a-file")).unwrap_err(), &["a-file"]);
}

#[test]
fn a_lane_that_outruns_the_disk_pauses_and_loses_nothing() {
    let dir = temp();
    let mut plan = plan();
    for step in 0..400 {
        plan.step(step.to_string(), async |cx| Ok(cx.attach("part", vec![0; 20_000])));
    }
    let run = plan.lanes(1).limits(Limits::new().backlog_bytes(1 << 16));
    let ran = run.report_dir(dir.path()).go();
    ran.assert_passed();
    assert_eq!(ran.secs(), 0.0);
    assert!(ran.first().artifacts().iter().all(|part| part.read().unwrap().len() == 20_000));
}

#[test]
fn a_report_has_the_permissions_of_any_new_file() {
    let dir = temp();
    failing("").go().save(dir.path()).unwrap();
    fs::write(dir.path().join("plain"), "").unwrap();
    let permissions = |name| fs::metadata(dir.path().join(name)).unwrap().permissions();
    assert_eq!(permissions("report.json"), permissions("plain"));
}

#[test]
fn a_write_that_fails_leaves_no_draft_behind() {
    let dir = temp();
    damaged(dir.path(), |folder| fs::create_dir_all(folder.join("report.json/x")).unwrap());
    assert!(tree(dir.path()).iter().all(|file| !file.ends_with(".tmp")));
}

#[test]
#[cfg_attr(windows, ignore = "an open file may keep its name until it is closed")]
fn a_folder_that_is_deleted_fails_the_run() {
    let damages: [fn(&Path); 2] = [
        |folder| fs::remove_dir_all(folder).unwrap(),
        |folder| {
            fs::copy(folder.join("events.jsonl"), folder.join("copy")).unwrap();
            fs::rename(folder.join("copy"), folder.join("events.jsonl")).unwrap();
        },
    ];
    for damage in damages {
        let dir = temp();
        assert_says(damaged(dir.path(), damage).message(), &["events.jsonl", "deleted"]);
        assert_eq!(Report::load(dir.path()).unwrap().verdict(), Verdict::Failed);
    }
}

#[test]
fn an_artifact_that_is_deleted_fails_the_run() {
    let dir = temp();
    let (mut plan, artifacts) = (failing("then"), dir.path().join("artifacts"));
    plan.step("tidy", async move |cx| {
        Ok(cx.defer("too thorough", async move |_| Ok(fs::remove_dir_all(artifacts)?)))
    })
    .needs_nothing();
    let ran = plan.lanes(1).report_dir(dir.path()).go();
    assert_says(list(ran.run_failures()), &["0-state", "deleted"]);
}
