//! What a program's exit status says.

use std::process::ExitStatus;

use super::os::{is_crash, unknown_status};
use super::signal::Signal;

/// The exit code of a Rust program that has panicked.
const PANICKED: i32 = 101;
/// That of a Go program, which also ends so at SIGQUIT.
const GO_PANICKED: i32 = 2;

/// How a program came to that status, as the middle of a sentence.
pub(crate) fn how_it_ended(status: ExitStatus) -> String {
    match status.code() {
        _ if status == unknown_status() => "ended".into(),
        Some(code) if code < 0 => format!("was ended by exception {code:#x}"),
        Some(code) => format!("exited with code {code}"),
        None => format!("was ended by {status}"),
    }
}

/// Whether it is an error of the program's own. A code from 128 on is a shell's word for a signal.
pub(crate) fn is_error_code(status: ExitStatus) -> bool {
    matches!(status.code(), Some(1..128))
}

/// The last line with which Go, its race detector or a sanitizer tells of a fault.
pub(crate) fn fault_line(output: &str) -> Option<&str> {
    let has_go_stack = output.contains("\ngoroutine ");
    let is_place = |at: &str| {
        !at.contains(' ')
            && at.rsplitn(3, ':').take_while(|it| it.parse::<u32>().is_ok()).count() == 2
    };
    output.lines().rfind(|line| {
        (has_go_stack && (line.starts_with("panic: ") || line.starts_with("fatal error: ")))
            || line.ends_with(" data race(s)")
            || line.contains("Sanitizer: ")
            // gcc's UBSan starts with a file, a line and a column.
            || line.split_once(": runtime error: ").is_some_and(|(at, _)| is_place(at))
    })
}

/// Whether a server that is stopped with that signal has shown a fault. An error code alone does not,
/// since many answer their signal with one.
pub(crate) fn reports_fault(status: ExitStatus, signal: Signal, last_output: &str) -> bool {
    // `go run` prints that code, and exits with 1.
    let is_passed_on = is_error_code(status) && last_output.trim_end().ends_with("\nexit status 2");
    // Go's stacks can be so long that the line above them is cut off.
    let has_go_panicked = (status.code() == Some(GO_PANICKED) || is_passed_on)
        && signal != Signal::Quit
        && last_output.contains("\ngoroutine ");
    is_crash(status)
        || status.code() == Some(PANICKED)
        || has_go_panicked
        || (is_error_code(status) && fault_line(last_output).is_some())
}
