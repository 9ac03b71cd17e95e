//! What needs a process of its own: a kill, a runtime's shutdown, and the panic hook.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{env, panic, thread};

use crate::files::*;
use crate::support::*;

const FOLDER: &str = "LANEWAY_TEST_CHILD";

/// The command that runs a test of this file again, as a child that writes to `folder`.
fn child(test: &str, folder: &Path) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", &format!("process::{test}"), "--nocapture"]).env(FOLDER, folder);
    command
}

fn in_child() -> Option<PathBuf> {
    env::var_os(FOLDER).map(PathBuf::from)
}

/// Runs the child to its end, and gives its stderr.
fn stderr_of(test: &str, folder: &Path) -> String {
    let output = child(test, folder).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    assert_says(String::from_utf8(output.stdout).unwrap(), &["1 passed"]);
    stderr
}

#[test]
fn a_killed_run_leaves_its_failure_and_snapshot() {
    if let Some(folder) = in_child() {
        let mut plan = with_cleanup(plan());
        plan.snapshot("h", async |cx, _| Ok(cx.attach("state", "then")));
        plan.step("a", async |cx| match cx.target() {
            1 => Ok(()),
            _ => {
                cx.defer("stuck", async |_| {
                    println!("\nkill me");
                    pass(170).await
                });
                fail(0).await
            }
        });
        plan.step("b", |_| pass(0));
        return drop(threaded(async || plan.lanes(3).concurrency(1).report_dir(folder).await));
    }
    let dir = temp();
    let mut command = child("a_killed_run_leaves_its_failure_and_snapshot", dir.path());
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "kill me"));
    child.kill().and_then(|()| child.wait()).unwrap();

    let report = Report::load(dir.path()).unwrap();
    assert_eq!((report.verdict(), report.passed()), (Verdict::Incomplete, false));
    assert_eq!(list(report.lanes().iter().map(LaneReport::status)), "passed, failed, not run");
    let (lane, failure) = (&report.lanes()[1], report.failure().unwrap());
    assert_eq!((failure.lane(), failure.message()), (Some(lane.id()), "boom"));
    assert_eq!(evidence(failure, "state"), "then");
    assert_eq!(lane.step("a").unwrap().status(), Status::Failed);
    assert_says(&report, &["INCOMPLETE", "boom", "'stuck'", "'cleanup' not started"]);
}

#[test]
fn what_a_hanging_step_has_done_reaches_the_disk_without_a_failure() {
    let dir = temp();
    let (mut plan, folder) = (with_cleanup(plan()), dir.path().to_owned());
    plan.step("a", async move |cx| {
        cx.attach("early", "bytes");
        cx.note("last words");
        let noted = async || {
            let report = Report::load(&folder)?;
            // A note does not wait for an artifact's file, so either may come first.
            ensure!(report.lanes().iter().any(|it| it.notes().len() + it.artifacts().len() == 2));
            Ok(())
        };
        let wait = cx.wait("the journal", secs(170)).every(Duration::from_millis(10));
        wait.eventually(noted).await?;
        let report = Report::load(&folder)?;
        let lane = &report.lanes()[0];
        assert_eq!((lane.status(), &*steps(lane)), (Status::Unknown, "passed, unknown"));
        Ok(assert_eq!(lane.artifacts()[0].read()?, b"bytes"))
    });
    let run = plan.lanes(1).report_dir(dir.path());
    threaded(async || run.await).assert_passed();
}

#[test]
fn cleanups_lost_to_the_runtimes_shutdown_are_named_on_stderr() {
    if let Some(folder) = in_child() {
        let mut plan = plan();
        plan.step("a", async |cx| {
            cx.defer("delete the cluster", |_| pass(0));
            cx.defer("drain the nodes", |_| pass(99));
            Ok(cx.defer("already done", |_| pass(0)))
        });
        let run = plan.lanes(1).report_dir(folder);
        return paused(async || assert!(tokio::time::timeout(secs(1), run).await.is_err()));
    }
    let dir = temp();
    let stderr =
        stderr_of("cleanups_lost_to_the_runtimes_shutdown_are_named_on_stderr", dir.path());
    assert_says(&stderr, &["plan/1", "delete the cluster", "drain the nodes"]);
    assert!(!stderr.contains("already done"), "{stderr}");
    assert!(!Report::load(dir.path()).unwrap().passed());
}

#[test]
fn the_panic_hook_is_optional_and_chains_to_the_one_before() {
    if in_child().is_none() {
        let name = "the_panic_hook_is_optional_and_chains_to_the_one_before";
        return assert_eq!(stderr_of(name, temp().path()), "");
    }
    static HEARD: AtomicU32 = AtomicU32::new(0);
    panic::set_hook(Box::new(|_| _ = HEARD.fetch_add(1, SeqCst)));
    let has_line = |configure: fn(Run) -> Run| {
        let mut plan = plan();
        plan.step("a", |_| explode(0));
        configure(plan.lanes(1)).go().failure().unwrap().location().is_some()
    };
    let lines = [Run::without_panic_hook, |run| run, |run| run].map(has_line);
    let elsewhere = thread::spawn(|| panic!("outside any run")).join();
    drop(panic::take_hook());
    assert_eq!((lines, elsewhere.is_err(), HEARD.load(SeqCst)), ([false, true, true], true, 4));
}
