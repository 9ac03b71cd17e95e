//! A command's output: in memory while it runs, and as the user gets it.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, Mutex};

use super::pipes::OutputSink;
use crate::guard::lock;
use crate::redact::Secrets;

/// Standard output and standard error, unmasked. Clones share them.
#[derive(Clone)]
pub(crate) struct Captured {
    streams: Arc<Mutex<[Vec<u8>; 2]>>,
    cap: usize,
}

impl Captured {
    pub(crate) fn new(cap: usize) -> Self {
        Self { streams: Arc::default(), cap }
    }

    /// Whether the two together are past the cap.
    pub(crate) fn has_overflowed(&self) -> bool {
        lock(&self.streams).iter().map(Vec::len).sum::<usize>() > self.cap
    }

    pub(crate) fn take(&self) -> [Vec<u8>; 2] {
        std::mem::take(&mut lock(&self.streams))
    }

    /// The last `cap` bytes of each stream that has any, masked and under its name.
    ///
    /// If the output `is_partial`, what may be the start of a secret is left out.
    pub(crate) fn ends(&self, cap: usize, secrets: &Secrets, is_partial: bool) -> String {
        let mut text = String::new();
        for (name, bytes) in ["stdout", "stderr"].iter().zip(&*lock(&self.streams)) {
            let start = bytes.len().saturating_sub(cap);
            let first = start.saturating_sub(secrets.reach());
            let mut masker = secrets.masker().within((start - first) as u64..u64::MAX);
            let mut end = masker.push(&bytes[first..]).to_vec();
            if !is_partial {
                end.extend_from_slice(masker.finish());
            }
            let end = String::from_utf8_lossy(end.trim_ascii_end());
            match start {
                _ if end.is_empty() => {}
                0 => text += &format!("\n{name}:\n{end}"),
                _ => text += &format!("\nthe end of {name}:\n…{end}"),
            }
        }
        text
    }
}

impl OutputSink for Captured {
    fn write(&mut self, pipe: usize, bytes: &[u8]) {
        if !self.has_overflowed() {
            lock(&self.streams)[pipe].extend_from_slice(bytes);
        }
    }

    fn is_full(&self) -> bool {
        self.has_overflowed()
    }
}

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
