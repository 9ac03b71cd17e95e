//! Attaching files and folders.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use crate::scratch::{plan, *};
use crate::support::*;

fn names(artifacts: &[Artifact]) -> String {
    list(artifacts.iter().map(Artifact::name))
}

#[test]
fn a_file_is_copied_as_it_was_with_a_report_folder_or_without() {
    for (run, lines) in
        [(Scratch::run as fn(&_, _) -> _, 1), (Scratch::run, 99_999), (Scratch::recorded, 1)]
    {
        let (dir, content) = (Scratch::new(), "line\n".repeat(lines));
        dir.write("log", &content);
        let mut plan = plan();
        plan.snapshot("h", async |cx, _| cx.attach_file("app.log", cx.target().join("log")).await);
        plan.step("a", async |cx| {
            cx.defer("wipe", async |cx| Ok(fs::write(cx.target().join("log"), "gone")?));
            fail(0).await
        });
        let ran = run(&dir, plan).go();
        assert_eq!(ran.first().failures().len(), 1, "the clock did not jump to the hook's limit");
        ran.save(dir.path("saved")).unwrap();
        let mut reports = vec![Report::load(dir.path("saved")).unwrap(), ran.report];
        match Report::load(dir.path("out/events.jsonl")) {
            Ok(journal) => reports.push(journal),
            Err(_) => reports.push(serde_json::from_value(serde_json::json!(reports[1])).unwrap()),
        }
        for report in reports {
            assert!(evidence(report.failure().unwrap(), "app.log") == content);
        }
    }
}

#[test]
fn a_huge_log_keeps_both_ends_and_its_middle_is_not_read() {
    let dir = Scratch::new();
    let mut log = File::create(dir.path("log")).unwrap();
    log.write_all("starting\n".repeat(999).as_bytes()).unwrap();
    log.seek(SeekFrom::Start(1 << 40)).unwrap();
    log.write_all(format!("{}FATAL", "fine\n".repeat(999)).as_bytes()).unwrap();
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.attach("memory", format!("starting\n{}FATAL", "é".repeat(9999)));
        cx.attach_file("file", cx.target().join("log")).await
    });
    let ran = dir.recorded(plan).limits(Limits::new().artifact_bytes(1000)).go();
    for (artifact, whole) in ran.first().artifacts().iter().zip([20_012, (1 << 40) + 5000]) {
        let kept = text(artifact);
        assert!(kept.starts_with("starting\n") && kept.ends_with("FATAL") && kept.len() <= 1000);
        assert_says(&kept, &["[cut at 1000 bytes]"]);
        assert_eq!((artifact.size(), artifact.cut_from()), (kept.len() as u64, Some(whole)));
    }
    assert_eq!(names(ran.first().artifacts()), "memory, file");
}

#[test]
fn a_folder_keeps_its_tree_and_what_cannot_be_copied_is_noted() {
    let dir = Scratch::new();
    for name in ["logs/pods/api.log", "logs/pods/API.log", "logs/z.log", "private/key"] {
        dir.write(name, name);
    }
    for (to, link) in [
        ("z.log", "inside"),
        ("../private/key", "outside"),
        ("../private", "up"),
        ("no", "dangling"),
        (".", "loop"),
    ] {
        symlink(to, dir.path("logs").join(link)).unwrap();
    }
    let _socket = UnixListener::bind(dir.path("logs/socket")).unwrap();
    assert!(
        std::process::Command::new("mkfifo").arg(dir.path("logs/pipe")).status().unwrap().success()
    );
    let mut plan = plan();
    plan.step("a", async |cx| cx.attach_dir("all", cx.target().join("logs")).await);
    let ran = dir.recorded(plan).go();
    ran.assert_passed();

    let files = ran.first().artifacts();
    assert_eq!(names(files), "all/inside, all/pods/API.log, all/pods/api.log, all/z.log");
    let expected = "logs/z.log, logs/pods/API.log, logs/pods/api.log, logs/z.log";
    assert_eq!(list(files.iter().map(text)), expected);
    let root = files[3].path().unwrap().with_file_name("");
    assert_eq!(files[1].path().unwrap(), root.join("pods/API.log"));
    assert_eq!(ran.first().notes().len(), 6, "{}", ran.notes());
    assert_says(
        ran.notes(),
        &["outside: it is a link that leads out", "pipe: it is a pipe", "dangling: No such"],
    );
}

#[test]
fn a_folder_that_holds_the_report_is_copied_once() {
    let dir = Scratch::new();
    dir.write("a", "a");
    let mut plan = plan();
    plan.step("a", async |cx| cx.attach_dir("all", cx.target()).await);
    assert_eq!(names(dir.recorded(plan).go().first().artifacts()), "all/a, all/out/events.jsonl");
}

#[test]
fn files_past_the_cap_on_entries_leave_nothing_in_the_folder() {
    let dir = Scratch::new();
    (0..9).for_each(|n| dir.write(&format!("logs/{n}"), "x"));
    let mut plan = plan();
    plan.step("a", async |cx| cx.attach_dir("all", cx.target().join("logs")).await);
    let ran = dir.recorded(plan).limits(Limits::new().entries(2)).go();
    assert_eq!(names(ran.first().artifacts()), "all/0, all/1");
    assert_says(ran.notes(), &["2 artifacts"]);
    let folder = ran.first().artifacts()[0].path().unwrap().with_file_name("");
    assert_soon(|| fs::read_dir(&folder).unwrap().count() == 2);
}

#[test]
fn a_folder_past_the_limit_on_files_is_noted_even_in_a_snapshot() {
    let dir = Scratch::new();
    (0..100_002).for_each(|n| drop(File::create(dir.path(&n.to_string())).unwrap()));
    let mut plan = plan();
    plan.step("a", |_| fail(0));
    plan.snapshot("all", async |cx, _| cx.attach_dir("all", cx.target()).await);
    plan.snapshot_timeout(secs(600));
    let ran = dir.run(plan).go();
    assert_eq!(ran.first().artifacts().len(), 100_000);
    assert_says(ran.notes(), &["left out of 'all': all but 100000 files"]);
}

#[test]
fn many_small_files_do_not_all_stay_in_memory() {
    let (dir, text) = (Scratch::new(), "x".repeat(64 << 10));
    (0..40).for_each(|n| dir.write(&n.to_string(), &text));
    let mut plan = plan();
    plan.step("a", async |cx| cx.attach_dir("all", cx.target()).await);
    let ran = dir.run(plan).go();
    let artifacts = ran.first().artifacts();
    assert_eq!(format!("{artifacts:?}").matches("in memory").count(), 16);
    assert_eq!(artifacts.iter().filter(|one| one.read().unwrap() == text.as_bytes()).count(), 40);
}

#[test]
fn what_is_missing_or_of_the_wrong_kind_is_an_error_at_the_line_of_the_call() {
    for (is_dir, path, cause) in [
        (false, "missing", "No such file"),
        (true, "missing", "No such file"),
        (false, "folder", "it is a folder"),
        (true, "folder/file", "Not a directory"),
    ] {
        let dir = Scratch::new();
        dir.write("folder/file", "");
        let mut plan = plan();
        plan.step("a", async move |cx| match is_dir {
            true => cx.attach_dir("it", cx.target().join(path)).await,
            false => cx.attach_file("it", cx.target().join(path)).await,
        });
        let ran = dir.recorded(plan).go();
        assert_says(ran.message(), &["cannot attach 'it'", &format!("{path}: {cause}")]);
        assert_eq!(ran.failure().unwrap().location().unwrap().0, file!());
        assert!(ran.first().artifacts().is_empty());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_claims_to_be_empty_is_read_all_the_same() {
    let mut plan = plan();
    plan.step("a", async |cx| cx.attach_file("status", "/proc/self/status").await);
    assert_says(text(&Scratch::new().run(plan).go().first().artifacts()[0]), &["VmRSS"]);
}

#[test]
fn a_disk_with_no_room_is_named_and_no_half_file_is_left() {
    if let Some(folder) = in_child() {
        let mut plan = plan();
        plan.step("a", async |cx| cx.attach_file("big", cx.target().join("big")).await);
        let run = Run::new("run").named_lanes(&plan.build().unwrap(), [("lane", folder.clone())]);
        let ran = run.report_dir(folder.join("out")).go();
        return assert_says(ran.message(), &["cannot attach 'big'", "cannot write", "too large"]);
    }
    let dir = Scratch::new();
    dir.write("big", "x".repeat(1 << 20));
    again("trap '' XFSZ; ulimit -f 100;", &dir.path(""));
    assert_eq!(fs::read_dir(dir.path("out/artifacts/0-lane")).unwrap().count(), 0);
}

#[test]
fn a_highlighted_file_comes_first_and_gets_half_the_lines() {
    // Each line is of a kind of its own, so none is folded.
    let lines = |name: &str| {
        String::from_iter((1..=99).map(|n| format!("{name} {}{n}\n", "so ".repeat(99 - n))))
    };
    let mut plan = plan();
    plan.snapshot("h", async move |cx, _| {
        cx.highlight("pod-29");
        cx.highlight("typo");
        Ok((0..30).map(|n| format!("pod-{n}")).for_each(|name| cx.attach(&name, lines(&name))))
    });
    plan.step("a", async |cx| {
        cx.highlight("pod-1");
        fail(0).await
    });
    let dir = Scratch::new();
    let summary = dir.recorded(plan).go().to_string();
    assert!(summary.find("pod-29") < summary.find("pod-0"), "{summary}");
    assert!(summary.matches("| pod-29 ").count() >= 20, "{summary}");
    assert_says(
        &summary,
        &["| pod-0 99", "typo (highlighted, but not attached)", "outside a hook"],
    );
    assert_eq!(Report::load(dir.path("out/events.jsonl")).unwrap().to_string(), summary);
}
