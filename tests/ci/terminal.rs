//! Progress on a pseudo-terminal.

use std::env;
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pty::{self, OpenptFlags};

use crate::support::{Job, Running, Vars};

tests![a_closed_terminal_changes_no_verdict, a_dumb_terminal_gets_plain_lines];

/// Starts the `gated` suite on a terminal, and gives the terminal's other end.
fn start(job: &Job, vars: Vars<'_>) -> (Running, File) {
    let screen = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    fcntl_setfd(&screen, FdFlags::CLOEXEC).unwrap();
    pty::grantpt(&screen).and_then(|()| pty::unlockpt(&screen)).unwrap();
    let name = pty::ptsname(&screen, Vec::new()).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let open = || -> OwnedFd { rustix::fs::open(&*name, flags, Mode::empty()).unwrap() };
    let mut command = job.command(env::current_exe().unwrap(), "gated", vars);
    (Running::start(command.stdout(open()).stderr(open())), screen.into())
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
