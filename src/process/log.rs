//! A process's output, in a file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::pipes::OutputSink;
use crate::copy::{Copied, Cut};
use crate::file::cannot;
use crate::guard::lock;
use crate::redact::{Masker, Secrets};

/// How much of the end is also in memory, where a full disk cannot lose it.
const IN_MEMORY: usize = 64 << 10;

/// Masks the output and writes it. Past its cap the file loses its middle.
pub(crate) struct LogFile {
    file: File,
    path: PathBuf,
    cap: u64,
    /// The file's length.
    size: u64,
    masker: Masker,
    end: LogEnd,
}

/// What others can see of a [`LogFile`] while it is written.
#[derive(Clone, Default)]
pub(crate) struct LogEnd(Arc<Mutex<LogState>>, Secrets);

#[derive(Default)]
struct LogState {
    latest: VecDeque<u8>,
    /// What follows that, and waits since it may be the start of a secret.
    held: Vec<u8>,
    /// How many bytes have come, and how many are in the file.
    total: u64,
    size: u64,
    error: Option<String>,
}

impl LogFile {
    /// `file` is open at `path`, for reading too. What it holds already stays.
    pub(crate) fn new(file: File, path: &Path, cap: u64, secrets: &Secrets) -> (Self, LogEnd) {
        let (path, end) = (path.to_owned(), LogEnd(Arc::default(), secrets.clone()));
        let size = file.metadata().map_or(0, |it| it.len());
        (Self { file, path, cap, size, masker: secrets.masker(), end: end.clone() }, end)
    }

    /// Masks secrets that were named after they were written.
    #[cfg(all(unix, feature = "harness"))]
    pub(crate) fn mask_again(&mut self, secrets: &Secrets) -> io::Result<()> {
        self.size =
            secrets.mask_file(&self.file).map_err(|error| cannot("mask", &self.path, &error))?;
        Ok(())
    }

    #[cfg(all(unix, feature = "harness"))]
    pub(crate) fn error(&self) -> Option<String> {
        self.end.error()
    }

    /// Appends `bytes`, and cuts the file if it is then longer than `longest`.
    fn append(&mut self, bytes: &[u8], longest: u64) {
        let (held, mut state) = (self.masker.held(), lock(&self.end.0));
        state.held = held;
        state.total += bytes.len() as u64;
        state.latest.extend(bytes);
        let excess = state.latest.len().saturating_sub(IN_MEMORY);
        state.latest.drain(..excess);
        if state.error.is_some() {
            return;
        }
        drop(state);
        let written =
            self.at(self.size).and_then(|mut file| file.write_all(bytes)).and_then(|()| {
                self.size += bytes.len() as u64;
                if self.size > longest { self.cut() } else { Ok(()) }
            });
        let mut state = lock(&self.end.0);
        state.size = self.size;
        state.error = written.err().map(|error| cannot("write", &self.path, &error).to_string());
    }

    fn at(&self, offset: u64) -> io::Result<&File> {
        (&self.file).seek(SeekFrom::Start(offset)).map(|_| &self.file)
    }

    fn cut(&mut self) -> io::Result<()> {
        let Cut { start, mark, end } = Cut::of(&mut &self.file, self.size, self.cap)?;
        self.at(start.end)?.write_all(mark.as_bytes())?;
        let (mut to, mut buffer) = (start.end + mark.len() as u64, vec![0; IN_MEMORY]);
        for from in end.clone().step_by(IN_MEMORY) {
            let piece = &mut buffer[..(end.end - from).min(IN_MEMORY as u64) as usize];
            self.at(from)?.read_exact(piece)?;
            self.at(to)?.write_all(piece)?;
            to += piece.len() as u64;
        }
        self.size = to;
        self.file.set_len(to)
    }
}

impl OutputSink for LogFile {
    fn write(&mut self, _: usize, bytes: &[u8]) {
        let masked = self.masker.push(bytes).to_vec();
        // The slack keeps a chatty process from having its file moved at every write.
        self.append(&masked, self.cap.saturating_add(self.cap / 2));
    }

    fn close(&mut self) {
        let masked = self.masker.finish().to_vec();
        self.append(&masked, self.cap);
    }
}

impl LogEnd {
    /// At most the last `cap` bytes. If there were more, a line says so, in place of a split one.
    ///
    /// Unless it is `for_the_test`, it is for a report, and lacks an unfinished line's end that may start a secret.
    pub(crate) fn latest(&self, cap: usize, for_the_test: bool) -> Vec<u8> {
        let mut state = lock(&self.0);
        let lines = state.held.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let held = state.held[..if for_the_test { state.held.len() } else { lines }].to_vec();
        let total = state.total + held.len() as u64;
        let latest = [state.latest.make_contiguous(), &held[..]].concat();
        let latest = &latest[latest.len().saturating_sub(cap)..];
        if latest.len() as u64 == total {
            return latest.to_vec();
        }
        let second_line = latest.trim_ascii_end().iter().position(|&byte| byte == b'\n');
        ["… [earlier output is cut] …\n".as_bytes(), &latest[second_line.map_or(0, |at| at + 1)..]]
            .concat()
    }

    /// All that is in memory, in which a secret may have been named since it came.
    pub(crate) fn recent(&self) -> String {
        self.1.mask(&String::from_utf8_lossy(&self.latest(usize::MAX, true))).into_owned()
    }

    /// At most the last `count` lines, and 4 KiB.
    pub(crate) fn last_lines(&self, count: usize) -> String {
        let latest = self.latest(4 << 10, false);
        let latest = String::from_utf8_lossy(latest.trim_ascii_end());
        let start = latest.rmatch_indices('\n').nth(count - 1).map_or(0, |(at, _)| at + 1);
        latest[start..].to_owned()
    }

    /// What is in the file.
    pub(crate) fn copied(&self) -> Copied {
        let LogState { total, size, .. } = *lock(&self.0);
        Copied { size, cut_from: (total > size).then_some(total) }
    }

    /// Why the file lacks some of the output, if it does.
    pub(crate) fn error(&self) -> Option<String> {
        lock(&self.0).error.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_both_ends_within_its_cap() {
        let (file, path) = tempfile::NamedTempFile::new().unwrap().into_parts();
        let (mut log, end) = LogFile::new(file, &path, 200_000, &Secrets::default());
        let lines: Vec<_> = (0..100_000).map(|n| format!("line {n} é\n")).collect();
        lines.chunks(70).for_each(|lines| log.write(0, lines.concat().as_bytes()));
        log.close();
        let (kept, whole) = (std::fs::read_to_string(&path).unwrap(), lines.concat());
        let (first, last) = kept.split_once("\n… [cut at 200000 bytes] …\n").unwrap();
        assert!(whole.starts_with(first) && whole.ends_with(last));
        assert!(first.len() > 99_900 && last.len() > 99_900 && kept.len() <= 200_000);
        let Copied { size, cut_from } = end.copied();
        assert_eq!((size, cut_from), (kept.len() as u64, Some(whole.len() as u64)));
        assert_eq!(end.latest(20, false), "… [earlier output is cut] …\nline 99999 é\n".as_bytes());
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_full_disk_is_named_and_the_end_is_still_known() {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let (mut log, end) = LogFile::new(full, Path::new("etcd.log"), 100, &Secrets::default());
        log.write(0, b"starting\n");
        log.write(0, b"FATAL");
        assert!(end.error().unwrap().starts_with("cannot write etcd.log: No space left"));
        assert_eq!(end.latest(100, false), b"starting\nFATAL");
    }
}
