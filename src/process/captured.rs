//! A command's output, in memory.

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
