//! Progress and `--pause` on a pseudo-terminal.

use std::env;
use std::fs::File;
use std::io::Read;
#[cfg(target_os = "linux")]
use std::io::Write;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pty::{self, OpenptFlags};

use crate::support::{Job, Running, Vars};

tests![
    a_closed_terminal_changes_no_verdict,
    a_dumb_terminal_gets_plain_lines,
    #[cfg(target_os = "linux")]
    a_pause_shows_what_is_alive_and_retries,
    #[cfg(target_os = "linux")]
    a_pause_ends_by_its_answer_by_ctrl_c_or_with_its_input,
    a_pause_without_a_terminal_is_refused
];

/// Gives a terminal's two ends: the screen, and a way to open the one that a program has.
fn terminal() -> (File, impl Fn() -> OwnedFd) {
    let screen = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    fcntl_setfd(&screen, FdFlags::CLOEXEC).unwrap();
    pty::grantpt(&screen).and_then(|()| pty::unlockpt(&screen)).unwrap();
    let name = pty::ptsname(&screen, Vec::new()).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    (screen.into(), move || rustix::fs::open(&*name, flags, Mode::empty()).unwrap())
}

/// Starts the `gated` suite on a terminal, and gives the screen.
fn start(job: &Job, vars: Vars<'_>) -> (Running, File) {
    let (screen, open) = terminal();
    let mut command = job.command(env::current_exe().unwrap(), "gated", vars);
    (Running::start(command.stdout(open()).stderr(open())), screen)
}

#[track_caller]
fn read_until(screen: &mut File, text: &str) -> String {
    let mut seen = Vec::new();
    while !seen.ends_with(text.as_bytes()) {
        let mut byte = [0];
        screen.read_exact(&mut byte).unwrap();
        seen.extend(byte);
    }
    String::from_utf8(seen).unwrap()
}

fn a_closed_terminal_changes_no_verdict() {
    for (threads, broken, code) in [("1", "", 0), ("2", "", 0), ("1", "gate", 101)] {
        let job = Job::new();
        let vars = [("TERM", "xterm"), ("RUST_TEST_THREADS", threads), ("BREAK", broken)];
        let (running, mut screen) = start(&job, &vars);
        read_until(&mut screen, "░");
        drop(screen);
        running.end().exits(code);
        for test in ["a", "b", "c"] {
            let report = job.report(test);
            assert_eq!((report.passed(), report.warnings().len()), (code == 0, 0), "{report}");
        }
    }
}

fn a_dumb_terminal_gets_plain_lines() {
    let job = Job::new();
    let (mut running, mut screen) = start(&job, &[("TERM", "dumb")]);
    drop(running.child().stdin.take());
    let seen = read_until(&mut screen, "3 passed");
    assert!(seen.contains("started: 1 lane") && !seen.contains('\x1b'), "{seen}");
    running.end().exits(0);
}

#[cfg(target_os = "linux")]
const QUESTION: &str = "Enter r to retry, c to clean up, or k to keep it and stop:";

/// Starts a test whose last step fails, and gives what the screen has when it asks.
#[cfg(target_os = "linux")]
fn paused(job: &Job) -> (Running, File, String) {
    let ((mut screen, open), vars) = (terminal(), [("TERM", "xterm"), ("BREAK", "last")]);
    let mut command = job.command(env::current_exe().unwrap(), "resumed", &vars);
    let running =
        Running::start(command.arg("--pause").stdin(open()).stdout(open()).stderr(open()));
    drop(command);
    let seen = read_until(&mut screen, QUESTION);
    (running, screen, seen)
}

#[cfg(target_os = "linux")]
fn a_pause_shows_what_is_alive_and_retries() {
    let job = Job::new();
    let (running, mut screen, seen) = paused(&job);
    for part in
        ["it is broken", "program 'server'", "`sleep 600`", "disk \"disk\"", "about to check"]
    {
        crate::support::assert_has(&seen[seen.find("PAUSED").unwrap()..], part);
    }
    assert!(job.path("disk").exists());
    screen.write_all(b"what?\n").unwrap();
    read_until(&mut screen, QUESTION);
    std::fs::write(job.path("mended"), "").unwrap();
    screen.write_all(b"r\n").unwrap();
    read_until(&mut screen, "1 flaky");
    read_until(&mut screen, "1 passed");
    running.end().exits(0);
    assert_eq!((job.traced("create"), job.traced("last"), job.processes()), (1, 2, vec![]));
}

#[cfg(target_os = "linux")]
fn a_pause_ends_by_its_answer_by_ctrl_c_or_with_its_input() {
    for answer in ["c\n", "k\n", "\x04", "Ctrl-C"] {
        let job = Job::new();
        let (mut running, mut screen, _) = paused(&job);
        match answer {
            "Ctrl-C" => running.signal_group("INT"),
            _ => screen.write_all(answer.as_bytes()).unwrap(),
        }
        read_until(&mut screen, "1 failed;");
        assert_ne!(running.end().code, Some(0));
        assert_eq!(job.path("disk").exists(), answer == "k\n", "{answer:?}");
        assert_eq!(job.processes().len(), usize::from(answer == "k\n"), "{answer:?}");
        job.start("resumed", &[], &[("LANEWAY_SWEEP", "reports")]).end().exits(0);
        assert_eq!((job.path("disk").exists(), job.processes()), (false, vec![]));
    }
}

fn a_pause_without_a_terminal_is_refused() {
    let job = Job::new();
    let ended = job.start("suite", &["--pause"], &[]).end().says("--pause needs a terminal");
    assert_eq!((ended.code == Some(0), job.traced("built")), (false, 0));
}
