//! What a worker prints: read from its pipes, masked, stored, and passed on if that was asked for.
//!
//! The watcher does this, so that a worker's last words outlive it. If the watcher dies, the worker
//! takes over.

use std::collections::VecDeque;
use std::fs::File;
use std::io::PipeReader;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::printer::Printer;
use crate::file::cannot;

use crate::process::{ChildStreams, LogFile, OutputSink, Pipes, drain};
use crate::redact::{Masker, Secrets};
use crate::store::folder::{OUTPUT, REPORTED, end_of_output};

/// The most that the file holds once it is closed. Past that, it loses its middle.
const STORED: u64 = 32 << 20;

const PAUSE: Duration = Duration::from_millis(40);
const CUT: &str = "… [earlier output is cut] …\n";

pub(super) struct CapturedOutput {
    pipes: Pipes<Unmasked>,
    streams: [Stream; 2],
    secrets: Secrets,
    /// Passes each pipe on to the same stream of this process.
    echo: Option<Arc<Printer>>,
    /// Twice what is reported, so that a secret across the cut can still be masked.
    latest: VecDeque<u8>,
    /// Where it is stored, once the test has claimed its folder. The file comes with the first byte.
    path: Option<PathBuf>,
    log: Option<LogFile>,
    /// Whether a secret was named since the file was last masked, and when that may be done again.
    is_stale: bool,
    rested_at: Instant,
    problem: Option<String>,
}

/// What has been read of each pipe. It waits there until the secrets that came before it are known.
#[derive(Default)]
struct Unmasked([Vec<u8>; 2]);

impl OutputSink for Unmasked {
    fn write(&mut self, pipe: usize, bytes: &[u8]) {
        self.0[pipe].extend_from_slice(bytes);
    }
}

struct Stream {
    masker: Masker,
    /// The start of a line, which waits a moment for its end so that nothing lands inside it.
    unfinished: Vec<u8>,
    read_at: Instant,
}

impl CapturedOutput {
    /// `pipes` are standard output and error, or one for both.
    pub(super) fn new(
        pipes: Vec<PipeReader>,
        secrets: &Secrets,
        echo: Option<Arc<Printer>>,
    ) -> Self {
        let mut pipes = pipes.into_iter();
        Self {
            pipes: Pipes::new(
                ChildStreams { pipes: [pipes.next(), pipes.next()], files: [None, None] },
                Unmasked::default(),
            ),
            streams: [(); 2].map(|()| Stream {
                masker: secrets.masker(),
                unfinished: Vec::new(),
                read_at: Instant::now(),
            }),
            secrets: secrets.clone(),
            echo,
            latest: VecDeque::new(),
            path: None,
            log: None,
            is_stale: false,
            rested_at: Instant::now(),
            problem: None,
        }
    }

    /// Waits until there is output or `other` can be read, for at most `patience`, and reads some.
    pub(super) fn read(&mut self, patience: Duration, other: Option<BorrowedFd<'_>>) -> bool {
        self.pipes.pump(patience, other)
    }

    /// Reads all that has been printed so far.
    pub(super) fn catch_up(&mut self) {
        self.pipes.catch_up();
    }

    pub(super) fn add_secret(&mut self, secret: &str) {
        self.secrets.add_quietly(secret);
        self.is_stale = true;
    }

    /// Stores the output in a report folder from now on, after any that is stored there already.
    pub(super) fn store_in(&mut self, folder: &Path) {
        let so_far = Vec::from(std::mem::replace(
            &mut self.latest,
            end_of_output(folder, 2 * REPORTED).into(),
        ));
        self.path = Some(folder.join(OUTPUT));
        if !(self.latest.is_empty() && so_far.is_empty()) {
            // Whoever stored it may have died before it heard of a secret.
            self.is_stale = true;
            self.store(&so_far);
        }
    }

    /// Masks, stores and passes on what has been read.
    pub(super) fn pass_on(&mut self) {
        self.pass_on_after(PAUSE);
    }

    /// A line whose end may start a secret goes on too, if nothing has followed it for that `pause`.
    fn pass_on_after(&mut self, pause: Duration) {
        for at in 0..self.streams.len() {
            let (read, stream) =
                (std::mem::take(&mut self.pipes.sink().0[at]), &mut self.streams[at]);
            let masked = if !read.is_empty() {
                stream.read_at = Instant::now();
                stream.masker.push(&read)
            } else if stream.read_at.elapsed() >= pause && stream.masker.held().ends_with(b"\n") {
                stream.masker.finish()
            } else {
                &[]
            };
            let line_end = masked.iter().rposition(|&byte| byte == b'\n');
            let (whole, rest) = masked.split_at(line_end.map_or(0, |at| at + 1));
            let mut due = std::mem::replace(&mut stream.unfinished, rest.to_vec());
            due.extend(whole);
            self.emit(at, &due);
        }
        if Instant::now() >= self.rested_at {
            self.mask_again();
        }
    }

    /// The end of the output so far, for a report. No secret is left in the file either.
    pub(super) fn end(&mut self) -> String {
        (0..2).for_each(|_| self.pass_on_after(Duration::ZERO));
        self.mask_again();
        let latest = String::from_utf8_lossy(self.latest.make_contiguous());
        let latest = self.secrets.mask(&latest);
        let end = crate::text::last(&latest, REPORTED);
        let mut text = match end.trim_end().split_once('\n') {
            _ if end.len() == latest.len() => end.to_owned(),
            Some((split, _)) => format!("{CUT}{}", &end[split.len() + 1..]),
            None => format!("{CUT}{end}"),
        };
        text.extend(self.problem.iter().map(|problem| format!("\n[{problem}]\n")));
        text
    }

    /// Gives the [`end`](Self::end), now that the worker prints no more.
    pub(super) fn close(mut self) -> String {
        self.catch_up();
        (0..2).for_each(|_| self.pass_on());
        for at in 0..self.streams.len() {
            let held = self.streams[at].masker.finish().to_vec();
            self.emit(at, &held);
        }
        self.log.iter_mut().for_each(LogFile::close);
        let end = self.end();
        // A program that the test has left running may still print there.

        for mut reader in self.pipes.close().filter_map(|pipe| drain(pipe, None).ok()) {
            let _ = super::signals::spawn("laneway-discard", move || drop(reader.wait()));
        }
        end
    }

    fn emit(&mut self, stream: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.store(bytes);
            self.echo.iter().for_each(|printer| printer.echo(stream, bytes));
        }
    }

    fn store(&mut self, bytes: &[u8]) {
        self.latest.extend(bytes);
        self.latest.drain(..self.latest.len().saturating_sub(2 * REPORTED));
        if let Some(path) = self.path.take() {
            match File::options().read(true).write(true).create(true).truncate(false).open(&path) {
                Ok(file) => {
                    self.log = Some(LogFile::new(file, &path, STORED, &Secrets::default()).0)
                }
                Err(error) => self.problem = Some(cannot("write", &path, &error).to_string()),
            }
        }
        if let Some(log) = &mut self.log {
            log.write(0, bytes);
            self.problem = self.problem.take().or_else(|| log.error());
        }
    }

    /// Thousands of lanes may each name a secret, so this takes at most a tenth of the time.
    fn mask_again(&mut self) {
        if let (true, Some(log)) = (std::mem::take(&mut self.is_stale), &mut self.log) {
            let start = Instant::now();
            self.problem = self
                .problem
                .take()
                .or(log.mask_again(&self.secrets).err().map(|it| it.to_string()));
            self.rested_at = start + 10 * start.elapsed();
        }
    }
}
