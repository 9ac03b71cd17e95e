//! `cx.free_port` and `cx.temp_dir`.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use crate::scratch::*;
use crate::support::{plan, *};

#[test]
fn no_two_running_lanes_have_the_same_port_even_in_two_processes() {
    let dir = Scratch::new();
    let (mut plan, folder) = (plan(), dir.path(""));
    plan.step("a", async |cx| {
        let port = cx.free_port()?;
        drop(TcpListener::bind(("127.0.0.1", port))?);
        Ok(cx.note(port.to_string()))
    });
    plan.barrier("all have one");
    let this_test = this_test("exec", &folder);
    let this_test = std::sync::Arc::new(std::sync::Mutex::new(this_test));
    plan.step("the other process", async move |cx| {
        if *cx.target() == 1 && in_child().is_none() {
            ensure!(this_test.lock().unwrap().output()?.status.success());
        }
        Ok(())
    });
    plan.barrier("it has ended");
    let report = real(plan.lanes(500));
    report.assert_passed();
    let ports = list(report.lanes().iter().flat_map(LaneReport::notes).map(Note::text));
    match in_child() {
        Some(folder) => fs::write(folder.join("ports"), ports).unwrap(),
        None => {
            let others = dir.read("ports");
            assert_eq!(
                ports.split(", ").chain(others.split(", ")).collect::<BTreeSet<_>>().len(),
                1000
            );
        }
    }
}

/// Its one lane fills a temporary folder with what is hard to remove, notes it, and fails.
fn filling(dir: &Scratch) -> Run {
    let mut plan = crate::scratch::plan();
    plan.step("a", async |cx| {
        let folder = cx.temp_dir().await?;
        ensure_eq!(folder.metadata()?.permissions().mode() & 0o777, 0o700);
        fs::create_dir_all(folder.join("locked/inner"))?;
        fs::set_permissions(folder.join("locked"), PermissionsExt::from_mode(0o500))?;
        symlink(cx.target(), folder.join("link"))?;
        fs::write(cx.target().join("folder"), folder.to_str().unwrap())?;
        fail(0).await
    });
    dir.recorded(plan)
}

#[test]
fn a_temporary_folder_is_removed_by_a_cleanup() {
    let dir = Scratch::new();
    let report = real(filling(&dir));
    assert_eq!(report.failure().unwrap().message(), "boom");
    assert!(dir.path("folder").exists() && !PathBuf::from(dir.read("folder")).exists());
}

#[test]
fn a_kept_temporary_folder_is_listed_and_any_sweep_removes_it() {
    let dir = Scratch::new();
    let report = real(filling(&dir).keep_on_failure());
    let folder = dir.read("folder");
    assert_says(report, &[&format!("Left behind\n  temporary folder {folder} of plan/lane")]);
    assert!(fs::exists(&folder).unwrap());

    let (ledger, other) = (dir.read("out/resources.jsonl"), dir.path("other"));
    fs::create_dir(&other).unwrap();
    dir.write("out/resources.jsonl", ledger.replace(&folder, other.to_str().unwrap()));
    assert_says(real(Sweep::new(dir.path("out")).run()), &["is no temporary folder of a run"]);
    dir.write("out/resources.jsonl", ledger);
    real(Sweep::new(dir.path("out")).run()).assert_passed();
    assert!(other.exists() && !fs::exists(&folder).unwrap());
}

#[test]
#[cfg(feature = "process")]
fn after_an_abort_the_temporary_folders_are_gone_before_the_report_is_written() {
    let (dir, made) = (Scratch::new(), std::sync::Arc::new(tokio::sync::Notify::new()));
    let (mut plan, tell) = (crate::scratch::plan(), made.clone());
    plan.step("a", async move |cx| {
        for _ in 0..2 {
            cx.note(cx.temp_dir().await?.display().to_string());
            cx.defer("close", async |_| Ok(()));
        }
        tell.notify_one();
        std::future::pending::<StepResult>().await
    });
    let report = real(dir.recorded(plan).abort_on(async move { made.notified().await }));
    let folders = report.lanes()[0].notes().iter().map(|note| fs::exists(note.text()).unwrap());
    assert_eq!(folders.collect::<Vec<_>>(), [false; 2]);
    let summary = report.to_string();
    assert!(summary.ends_with("may be left\n  'close' abandoned in lane"), "{summary}");
    assert!(!summary.contains("Left behind"), "{summary}");
}

#[test]
#[cfg(feature = "process")]
fn a_temporary_folder_that_an_older_server_makes_again_is_removed_again() {
    let (dir, mut plan) = (Scratch::new(), crate::scratch::plan());
    plan.step("a", async |cx| {
        let script =
            "sleep 600 & trap 'mkdir $(cat folder) && echo >made; exit' TERM; echo >up; wait";
        cx.process("server", &mut sh(&cx, script)).await?;
        appears(&cx, "up").await?;
        Ok(fs::write(cx.target().join("folder"), cx.temp_dir().await?.to_str().unwrap())?)
    });
    real(dir.run(plan)).assert_passed();
    assert!(dir.path("made").exists() && !fs::exists(dir.read("folder")).unwrap());
}
