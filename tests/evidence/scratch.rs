//! A folder for a test's files, and plans whose one lane has it as its target.
#![cfg_attr(not(feature = "process"), allow(dead_code))]

use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::Instant;
use std::{env, fs, thread};

use tempfile::TempDir;
use tokio::process::Command;

use crate::support::*;

pub type Cx = laneway::Cx<PathBuf>;

pub fn plan() -> PlanBuilder<PathBuf> {
    Plan::builder("plan")
}

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn run(&self, plan: PlanBuilder<PathBuf>) -> Run {
        Run::new("run").named_lanes(&plan.build().unwrap(), [("lane", self.0.path().to_owned())])
    }

    /// A run whose report folder is `out`.
    pub fn recorded(&self, plan: PlanBuilder<PathBuf>) -> Run {
        self.run(plan).report_dir(self.path("out"))
    }

    /// Whether the process runs whose id is in the file `name`.
    pub fn runs(&self, name: &str) -> bool {
        is_running(self.read(name).trim())
    }
}

/// Runs on the real clock.
pub fn real(run: Run) -> Report {
    threaded(async || run.await)
}

/// A script that runs in the lane's folder.
pub fn sh(cx: &Cx, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]).current_dir(cx.target());
    command
}

/// Waits until a file in the lane's folder has content.
pub async fn appears(cx: &Cx, name: &str) -> StepResult {
    let wait = cx.wait(name, secs(60)).every(Duration::from_millis(5));
    Ok(wait.until(async || Ok(fs::metadata(cx.target().join(name))?.len() > 0)).await?)
}

/// A zombie does not count, since a container may have no init to reap it.
pub fn is_running(id: &str) -> bool {
    id.parse::<u32>().expect("the id was written");
    let ps = std::process::Command::new("ps").args(["-o", "stat=", "-p", id]).output().unwrap();
    ps.stdout.trim_ascii().first().is_some_and(|&state| state != b'Z')
}

#[track_caller]
pub fn assert_soon(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < secs(60), "it never came to hold");
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn text(artifact: &Artifact) -> String {
    String::from_utf8(artifact.read().unwrap()).unwrap()
}

const FOLDER: &str = "LANEWAY_TEST_CHILD";

/// The folder that a test was given, if it has been started by [`again`].
pub fn in_child() -> Option<PathBuf> {
    env::var_os(FOLDER).map(PathBuf::from)
}

/// The command for the current test in a process of its own, after a line of shell.
pub fn this_test(prelude: &str, folder: &Path) -> std::process::Command {
    let mut command = std::process::Command::new("sh");
    command
        .args(["-c", &format!("{prelude} \"$0\" \"$@\"")])
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env(FOLDER, folder);
    command
}

/// Runs [`this_test`], and checks that it passes.
pub fn again(prelude: &str, folder: &Path) -> Output {
    let output = this_test(prelude, folder).output().unwrap();
    let said = String::from_utf8_lossy(&[&*output.stdout, &output.stderr].concat()).into_owned();
    assert_says(said, &["1 passed"]);
    output
}
