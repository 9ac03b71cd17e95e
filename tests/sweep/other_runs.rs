//! A sweep among live runs, later runs, copies and other sweeps.

use std::fs;
use std::path::Path;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::cloud::*;
use crate::support::*;

/// A run that has registered its buckets, and hangs.
struct LiveRun(oneshot::Sender<()>, JoinHandle<Report>);

impl LiveRun {
    fn start(names: &'static [&str], folder: &Path) -> Self {
        let (mut plan, (stop, stopped)) = (creating(names), oneshot::channel());
        let (ready, is_ready) = mpsc::channel();
        plan.step("hang", async move |_| {
            ready.send(())?;
            std::future::pending::<StepResult>().await
        });
        let run = plan.lanes(1).report_dir(folder).abort_on(stopped);
        let thread = thread::spawn(|| threaded(async || run.await));
        is_ready.recv().unwrap();
        Self(stop, thread)
    }

    fn abort(self) {
        self.0.send(()).unwrap();
        assert!(!self.1.join().unwrap().passed());
    }
}

fn impatient(folder: impl AsRef<Path>) -> Run {
    Sweep::new(folder.as_ref()).kind::<Bucket>().wait_timeout(Duration::ZERO).run()
}

fn copy(from: &Path) -> TempDir {
    let copy = temp();
    for file in [LEDGER, "events.jsonl"] {
        fs::copy(from.join(file), copy.path().join(file)).unwrap();
    }
    copy
}

#[test]
fn what_a_live_run_uses_is_left_alone_and_fails_the_sweep() {
    let dir = temp();
    leave(&["old", "shared"], dir.path());
    let live = LiveRun::start(&["shared", "new"], dir.path());

    let ran = impatient(dir.path()).go();
    assert_eq!((ran.passed(), &*ran.trace), (false, "1 old"));
    assert_says(&*ran, &["a live run is still using it and 2 resources", "it is in use in"]);
    let ran = impatient(dir.path().join("earlier/1")).go();
    assert_eq!((ran.passed(), &*ran.trace), (false, ""));

    live.abort();
    assert_eq!(swept(dir.path()), "1 new, 2 shared");
}

#[test]
fn a_live_run_is_shown_as_running_with_nothing_left_behind() {
    let dir = temp();
    let live = LiveRun::start(&["a"], dir.path());
    let summary = Report::load(dir.path()).unwrap().to_string();
    assert!(summary.starts_with("RUNNING") && !summary.contains("Left behind"), "{summary}");
    live.abort();
    assert_says(Report::load(dir.path()).unwrap(), &["Left behind"]);
}

#[test]
fn a_sweep_waits_for_a_live_run_and_removes_what_that_leaves() {
    let dir = temp();
    let live = LiveRun::start(&["a"], dir.path());
    let waiting = sweep(dir.path());
    let waiting = thread::spawn(|| waiting.go());
    live.abort();
    let ran = waiting.join().unwrap();
    assert!(ran.passed() && ran.times("a").len() == 1, "{}", *ran);
    assert_eq!(swept(dir.path()), "");
}

#[test]
fn a_copy_of_a_live_runs_folder_removes_nothing_of_it() {
    let dir = temp();
    let live = LiveRun::start(&["a"], dir.path());
    let copy = copy(dir.path());
    let ran = impatient(copy.path()).go();
    assert_eq!((ran.passed(), &*ran.trace), (false, ""));
    live.abort();
    assert_eq!([swept(dir.path()), swept(copy.path())], ["1 a", ""]);
}

#[test]
fn a_name_that_is_registered_after_the_sweep_has_begun_is_left_alone() {
    let dir = temp();
    leave(&["shared"], dir.path().join("old"));
    let begun = impatient(dir.path());
    let live = LiveRun::start(&["shared"], &dir.path().join("new"));
    let ran = begun.go();
    assert_eq!((ran.passed(), &*ran.trace), (false, ""));
    live.abort();
}

/// A file, whose removal begins and then waits to be told to go on.
#[derive(Serialize, Deserialize)]
struct SlowFile(std::path::PathBuf);

impl Resource for SlowFile {
    const KIND: &'static str = "slow file";

    async fn remove(self, _: laneway::Cx<()>) -> StepResult {
        fs::write(self.0.with_extension("removing"), "")?;
        while !self.0.with_extension("go").exists() {
            after(0).await;
        }
        Ok(fs::remove_file(self.0)?)
    }
}

#[test]
fn a_run_waits_for_a_removal_of_its_name_that_is_under_way() {
    let dir = temp();
    let file = dir.path().join("file");
    let creating = |folder: &str| {
        let (mut plan, file) = (plan(), file.clone());
        plan.step("create", async move |cx| {
            cx.defer_removal(SlowFile(file.clone())).await?;
            fs::write(file, "")?;
            fail(0).await
        });
        let run = plan.lanes(1).keep_on_failure().report_dir(dir.path().join(folder));
        thread::spawn(|| threaded(async || run.await))
    };
    let until = |holds: &dyn Fn() -> bool| {
        while !holds() {
            thread::sleep(Duration::from_millis(5));
        }
    };
    drop(creating("old").join().unwrap());
    let sweep = Sweep::new(dir.path()).kind::<SlowFile>().run();
    let sweep = thread::spawn(|| threaded(async || sweep.await));
    until(&|| file.with_extension("removing").exists());
    let new = creating("new");
    until(&|| {
        fs::read_to_string(dir.path().join("new").join(LEDGER)).is_ok_and(|it| it.contains("slow"))
    });
    fs::write(file.with_extension("go"), "").unwrap();
    sweep.join().unwrap().assert_passed();
    assert_says(new.join().unwrap(), &["Left behind\n  slow file"]);
    assert!(file.exists());
}

#[test]
fn a_later_removal_settles_an_earlier_entry_and_an_earlier_one_does_not() {
    for other in ["one", "another"] {
        let dir = temp();
        let passes = || creating(&["a"]).lanes(1).report_dir(dir.path().join(other)).go().trace;
        leave(&["a", "b"], dir.path().join("one"));
        assert_eq!(passes(), "1 a");
        assert_eq!(swept(dir.path()), "1 b");
        leave(&["a"], dir.path().join("one"));
        assert_eq!(swept(dir.path()), "1 a");
    }
}

#[test]
fn two_sweeps_remove_a_resource_once() {
    let dir = temp();
    leave(&["a"], dir.path());
    let both = [sweep(dir.path()), sweep(dir.path())].map(|sweep| thread::spawn(|| sweep.go()));
    let both = both.map(|thread| thread.join().unwrap());
    assert!(both.iter().all(|ran| ran.passed()));
    assert_eq!(both.iter().map(|ran| ran.times("a").len()).sum::<usize>(), 1);
}

#[test]
#[cfg(unix)]
fn a_sweep_of_many_runs_has_few_files_open() {
    const FOLDER: &str = "LANEWAY_TEST_CHILD";
    if let Some(folder) = std::env::var_os(FOLDER) {
        return assert_eq!(swept(folder).split(", ").count(), 300);
    }
    let dir = temp();
    leave(&["name"], dir.path().join("0"));
    for run in 1..300 {
        let (folder, text) = (dir.path().join(run.to_string()), ledger(dir.path().join("0")));
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join(LEDGER), text.replace("\"name\"", &format!("\"{run}\""))).unwrap();
        fs::copy(dir.path().join("0/report.json"), folder.join("report.json")).unwrap();
    }
    let mut child = std::process::Command::new("sh");
    child.args(["-c", r#"ulimit -n 128; exec "$0" "$@""#]).arg(std::env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap()]).env(FOLDER, dir.path());
    assert_says(String::from_utf8_lossy(&child.output().unwrap().stdout), &["1 passed"]);
}
