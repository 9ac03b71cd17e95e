//! Starting child processes, and reading what they leave.

use std::ffi::OsStr;
use std::fmt::Debug;
#[cfg(unix)]
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{env, fs};

use laneway::Report;
use tempfile::TempDir;

pub type Vars<'a> = &'a [(&'a str, &'a str)];

/// A working folder for child processes, whose reports go to `reports` in it, and one for their temporary files.
pub struct Job(TempDir, TempDir);

impl Job {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap(), TempDir::new().unwrap())
    }

    /// The folders of shared setups among its temporary files.
    pub fn saved_setups(&self) -> Vec<PathBuf> {
        let all =
            walkdir::WalkDir::new(self.1.path()).into_iter().map(|it| it.unwrap().into_path());
        all.filter(|it| it.file_name().unwrap().to_string_lossy().starts_with("shared-setup."))
            .collect()
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(path)
    }

    #[cfg(target_os = "linux")]
    pub fn temp(&self) -> &Path {
        self.1.path()
    }

    /// Starts a fixture, without the variables of whatever runs these tests.
    pub fn start(&self, fixture: &str, args: &[&str], vars: Vars<'_>) -> Running {
        self.start_binary(&env::current_exe().unwrap(), fixture, args, vars)
    }

    pub fn start_binary(
        &self,
        binary: &Path,
        fixture: &str,
        args: &[&str],
        vars: Vars<'_>,
    ) -> Running {
        Running::start(self.command(binary, fixture, vars).args(args))
    }

    /// A program whose children are the fixture, if they are this binary.
    pub fn command(&self, program: impl AsRef<OsStr>, fixture: &str, vars: Vars<'_>) -> Command {
        let mut command = Command::new(program);
        for (name, _) in env::vars_os() {
            let ours = [
                "LANEWAY_",
                "NEXTEST",
                "CI",
                "CLICOLOR",
                "JOB_COMPLETION_",
                "RUST_TEST_",
                "RUST_LOG",
                "TEMPORAL_",
            ];
            if ours.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command
            .env("FIXTURE", fixture)
            .env("LANEWAY_REPORT_DIR", "reports")
            .env("TMPDIR", self.1.path());
        command.envs(vars.iter().copied()).current_dir(self.0.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn start_pools(&self, vars: Vars<'_>) -> Running {
        self.start("suite", &["pools", "--exact"], vars)
    }

    /// Runs the test `pools` alone.
    pub fn pools(&self, vars: Vars<'_>) -> Ended {
        self.start_pools(vars).end()
    }

    /// Runs the `laneway` program, with the words of `line`.
    pub fn laneway(&self, line: &str) -> Ended {
        let mut command = Command::new(env!("CARGO_BIN_EXE_laneway"));
        command.args(line.split_whitespace()).current_dir(self.0.path()).output().unwrap().into()
    }

    /// A file or folder among the fixture's reports.
    pub fn folder(&self, test: &str) -> PathBuf {
        self.path("reports/ci-fixtures").join(test)
    }

    #[track_caller]
    pub fn report(&self, test: &str) -> Report {
        Report::load(self.folder(test)).unwrap()
    }

    /// How many times the fixture has left that trace.
    pub fn traced(&self, what: &str) -> usize {
        let trace = fs::read_to_string(self.path("trace")).unwrap_or_default();
        trace.lines().filter(|line| *line == what).count()
    }

    /// The processes that work in its folder. A zombie has none.
    #[cfg(target_os = "linux")]
    pub fn processes(&self) -> Vec<PathBuf> {
        let folder = self.path("").canonicalize().unwrap();
        let all = fs::read_dir("/proc").unwrap().filter_map(|entry| Some(entry.ok()?.path()));
        all.filter(|process| fs::read_link(process.join("cwd")).is_ok_and(|it| it == folder))
            .collect()
    }

    pub fn await_trace(&self, what: &str) {
        until(what, || self.traced(what) > 0);
    }
}

/// A child that leads a process group, which is killed if its test fails first.
pub struct Running {
    child: Option<Child>,
    /// What has been read of its standard error.
    said: Vec<u8>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(command, 0);
        Self { child: Some(command.spawn().unwrap()), said: Vec::new() }
    }

    /// Signals the child alone, not its own children.
    #[cfg(unix)]
    pub fn signal(&mut self, signal: &str) {
        kill(&format!("-s {signal} {}", self.child().id()));
    }

    /// Sends a harness its first signal, and returns once another would count as its second.
    #[cfg(unix)]
    pub fn interrupt(&mut self, signal: &str) {
        /// The harness takes the signals within this time of one that it has counted as that one.
        const ECHO: Duration = Duration::from_millis(100);
        self.signal(signal);
        self.await_stderr("Interrupted: taking");
        std::thread::sleep(ECHO);
    }

    /// Reads its standard error until that has `text`.
    #[cfg(unix)]
    #[track_caller]
    pub fn await_stderr(&mut self, text: &str) {
        let (mut buffer, mut from) = ([0; 4096], 0);
        while !String::from_utf8_lossy(&self.said[from..]).contains(text) {
            from = self.said.len().saturating_sub(text.len());
            let count = self.child().stderr.as_mut().unwrap().read(&mut buffer).unwrap();
            assert!(count > 0, "no {text:?} in:\n{}", String::from_utf8_lossy(&self.said));
            self.said.extend(&buffer[..count]);
        }
    }

    /// Signals the child and its workers.
    #[cfg(unix)]
    pub fn signal_group(&mut self, signal: &str) {
        kill(&format!("-s {signal} -- -{}", self.child().id()));
    }

    /// Waits until the child has a worker, and kills that alone.
    #[cfg(target_os = "linux")]
    pub fn kill_worker(&mut self) {
        let (id, mut worker) = (self.child().id(), None);
        until("a worker", || {
            let is_worker = |child: &u32| {
                fs::read_to_string(format!("/proc/{child}/cmdline"))
                    .is_ok_and(|it| it.contains("--laneway-worker"))
            };
            worker = descendants(id, false).into_iter().find(is_worker);
            worker.is_some()
        });
        kill(&format!("-s KILL {}", worker.unwrap()));
    }

    pub fn child(&mut self) -> &mut Child {
        self.child.as_mut().unwrap()
    }

    pub fn end(mut self) -> Ended {
        let mut output = self.child.take().unwrap().wait_with_output().unwrap();
        self.said.append(&mut output.stderr);
        Output { stderr: std::mem::take(&mut self.said), ..output }.into()
    }
}

#[cfg(unix)]
fn kill(arguments: &str) {
    let status = Command::new("sh").args(["-c", &format!("kill {arguments}")]).status();
    assert!(status.unwrap().success());
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            #[cfg(unix)]
            if child.try_wait().is_ok_and(|status| status.is_none()) {
                kill(&format!("-s KILL -- -{}", child.id()));
            }
            let _ = child.kill();
            // A worker holds the pipe until it has gone.
            child.stderr.take().map(|mut pipe| std::io::copy(&mut pipe, &mut self.said));
            let status = child.wait();
            if std::thread::panicking() {
                eprintln!(
                    "a child ended with {status:?}:\n{}",
                    String::from_utf8_lossy(&self.said)
                );
            }
        }
    }
}

pub struct Ended {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert_has(&format!("{}{}", self.out, self.err), text);
        self
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    let with_slashes = |it: &str| it.replace(std::path::MAIN_SEPARATOR, "/");
    assert!(with_slashes(text).contains(&with_slashes(part)), "no {part:?} in:\n{text}");
}

#[track_caller]
pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

pub fn names(report: &Report) -> Vec<&str> {
    report.lanes().iter().map(|lane| lane.id().name()).collect()
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The number in a variable by which a soak varies a test.
#[allow(dead_code, reason = "not every platform has such a test")]
pub fn number_or<N: FromStr<Err: Debug>>(name: &str, default: N) -> N {
    env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Awaits a future on a paused clock.
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async { future.await })
}

/// The children of a process, or with `deep` all that descend from it.
#[cfg(target_os = "linux")]
pub fn descendants(id: u32, deep: bool) -> Vec<u32> {
    let tasks = std::fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    let lists = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("children")).ok());
    let children: Vec<u32> =
        lists.collect::<String>().split_whitespace().flat_map(str::parse).collect();
    let below = children.iter().filter(|_| deep).flat_map(|&child| descendants(child, true));
    below.chain(children.iter().copied()).collect()
}
