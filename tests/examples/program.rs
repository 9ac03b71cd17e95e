//! Runs a program with report and temporary folders of its own, so that its leftovers show.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use laneway::{Failure, Report, Status};
use serde_json::Value;
use tempfile::TempDir;

pub struct Program {
    command: Command,
    dir: TempDir,
}

impl Program {
    /// `configure` is given the folder in which the program is to store its reports.
    pub fn new(path: &Path, configure: impl FnOnce(&mut Command, PathBuf)) -> Self {
        let dir = TempDir::new().unwrap();
        let output = File::create(dir.path().join("output")).unwrap();
        fs::create_dir(dir.path().join("tmp")).unwrap();
        // A server may run as another user.
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let mut command = Command::new(path);
        configure(&mut command, dir.path().join("out"));
        command
            .env("TMPDIR", dir.path().join("tmp"))
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .process_group(0);
        Self { command, dir }
    }

    /// Hides every other program from it.
    pub fn with_empty_path(mut self) -> Self {
        self.command.env("PATH", self.dir.path().join("tmp"));
        self
    }

    pub fn start(mut self, args: &[&str]) -> Process {
        let child = self.command.args(args).spawn().unwrap();
        Process { child, dir: self.dir }
    }
}

pub struct Process {
    child: Child,
    dir: TempDir,
}

impl Process {
    /// Waits for the end, and checks the exit code and that no server or temporary file is left.
    #[track_caller]
    pub fn exits_with(mut self, code: i32) -> Self {
        assert_eq!(self.wait().code(), Some(code), "{}", self.output());
        self.assert_nothing_is_left();
        self
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.wait_until("it ends", |process| process.has_ended());
        self.child.wait().unwrap()
    }

    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        assert_eq!(self.servers(), [""; 0], "processes are left by:\n{}", self.output());
        let files: Vec<_> = fs::read_dir(self.path("tmp")).unwrap().collect();
        assert!(files.is_empty(), "{files:?} are left by:\n{}", self.output());
    }

    /// After SIGKILL, it takes a moment for its servers to be stopped.
    #[cfg(target_os = "linux")]
    #[track_caller]
    pub fn wait_until_nothing_is_left(&self) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while Instant::now() < deadline && fs::read_dir(self.path("tmp")).unwrap().count() > 0 {
            std::thread::sleep(Duration::from_millis(50));
        }
        self.assert_nothing_is_left();
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(600);
        loop {
            let too_late = self.has_ended() || Instant::now() > deadline;
            if holds(self) {
                return;
            }
            assert!(!too_late, "waited in vain until {what}:\n{}", self.output());
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Waits until the journal of the run called `name` mentions `text`.
    #[track_caller]
    pub fn wait_for_event(&mut self, name: &str, text: &str) {
        let journal = self.path("out").join(name).join("events.jsonl");
        self.wait_until(text, |_| {
            fs::read_to_string(&journal).is_ok_and(|events| events.contains(text))
        });
    }

    /// Signals its whole process group, as a terminal does on Ctrl-C.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} -- -{}", self.child.id());
        Command::new("sh").args(["-c", &kill]).status().unwrap();
    }

    /// The command lines of the processes that use its temporary folder.
    pub fn servers(&self) -> Vec<String> {
        let ps = Command::new("ps").args(["-A", "-ww", "-o", "args="]).output().expect("ps runs");
        assert!(ps.status.success(), "{ps:?}");
        let tmp = self.path("tmp").display().to_string();
        let all = String::from_utf8_lossy(&ps.stdout);
        all.lines().filter(|line| line.contains(&tmp)).map(String::from).collect()
    }

    #[track_caller]
    pub fn assert_printed(&self, text: &str) {
        let output = self.output();
        assert!(output.contains(text), "{text:?} is not in:\n{output}");
    }

    /// Checks that its last line gives the page of the run called `name`, and that the page and the
    /// JUnit file are there.
    #[track_caller]
    pub fn assert_ends_with_page(&self, name: &str) {
        let dir = self.path("out").join(name);
        let page = dir.join("report.html");
        let last_line = format!("Page: {}", page.display());
        assert_eq!(self.output().lines().last(), Some(last_line.as_str()));
        assert!(read(&page).contains("<html"));
        assert!(read(&dir.join("junit.xml")).contains("<testcase"));
    }

    /// Checks that the run called `name` is a rehearsal, in which that many lanes passed after a snapshot.
    #[track_caller]
    pub fn assert_rehearsed(&self, name: &str, lanes: usize) {
        let report = self.report(name);
        let own = report.lanes().iter().filter(|lane| lane.parent().is_none());
        let passed =
            own.filter(|lane| lane.status() == Status::Passed && !lane.snapshots().is_empty());
        assert_eq!((report.is_rehearsal(), passed.count()), (true, lanes), "{report}");
    }

    /// The stored report of the run called `name`.
    pub fn report(&self, name: &str) -> Report {
        Report::load(self.path("out").join(name)).unwrap()
    }

    fn output(&self) -> String {
        read(&self.path("output"))
    }

    fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }
}

/// A test that fails midway still lets the program stop its servers.
impl Drop for Process {
    fn drop(&mut self) {
        while !self.has_ended() {
            self.signal("TERM");
            std::thread::sleep(Duration::from_secs(1));
        }
    }
}

/// The JSON file called `name` in the failure's snapshot.
#[track_caller]
pub fn json_artifact(failure: &Failure, name: &str) -> Value {
    let artifact = failure.artifact(name).unwrap_or_else(|| panic!("no {name} at {failure}"));
    serde_json::from_slice(&artifact.read().unwrap()).unwrap()
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap()
}
