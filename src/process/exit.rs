//! What a program's exit status says.

use std::process::ExitStatus;

use super::os::{is_crash, unknown_status};

/// The exit code of a Rust program that has panicked.
const PANICKED: i32 = 101;
/// What Go, its race detector and the sanitizers print for a fault. Their exit codes are common ones.
const FAULT_REPORTS: [&str; 3] = ["\ngoroutine ", " data race(s)", "Sanitizer: "];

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

/// Whether a server that was due to end has shown a fault. An error code alone does not, since many
/// answer their stop signal with one.
pub(crate) fn reports_fault(status: ExitStatus, last_output: &str) -> bool {
    let has_report = || FAULT_REPORTS.iter().any(|it| last_output.contains(it));
    is_crash(status) || status.code() == Some(PANICKED) || (is_error_code(status) && has_report())
}
