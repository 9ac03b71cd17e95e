//! What a command gave.

use std::borrow::Cow;
use std::fmt;

/// The exit code and the whole output of a command from [`Cx::exec`](crate::Cx::exec). Secrets are
/// not masked in it.
#[derive(Clone)]
pub struct Executed {
    code: i32,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Executed {
    pub(crate) fn new(code: i32, [stdout, stderr]: [Vec<u8>; 2]) -> Self {
        Self { code, stdout, stderr }
    }

    /// Its exit code: 0, or one that was [accepted](crate::Exec::accept).
    pub fn code(&self) -> i32 {
        self.code
    }

    /// Its standard output.
    pub fn stdout(&self) -> &[u8] {
        &self.stdout
    }

    /// Its standard error.
    pub fn stderr(&self) -> &[u8] {
        &self.stderr
    }

    /// Its standard output, with `�` for what is not UTF-8.
    pub fn stdout_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.stdout)
    }

    /// Its standard error, with `�` for what is not UTF-8.
    pub fn stderr_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.stderr)
    }
}

/// The output is shown as text, in which a secret can be found and masked.
impl fmt::Debug for Executed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executed")
            .field("code", &self.code)
            .field("stdout", &self.stdout_text())
            .field("stderr", &self.stderr_text())
            .finish()
    }
}
