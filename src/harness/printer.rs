//! Showing a worker's progress and output from a thread of its own. A full pipe or a paused terminal
//! then keeps no secret from being masked, and no report from being written.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use crate::output::progress::{Screens, Update, show, write_above};

/// With this many bytes yet to be shown, the worker's output is left in its pipes.
const BEHIND: usize = 1 << 20;
/// What an update counts as.
const UPDATE_BYTES: usize = 1 << 10;

/// Dropping it waits until all has been shown.
pub(super) struct Printer {
    thread: Option<(mpsc::Sender<PrintJob>, JoinHandle<()>)>,
    backlog: Arc<AtomicUsize>,
}

enum PrintJob {
    /// Bytes for standard output, which is 0, or for standard error.
    Echo(usize, Vec<u8>),
    Update(Update),
}

impl PrintJob {
    fn size(&self) -> usize {
        if let Self::Echo(_, bytes) = self { bytes.len() } else { UPDATE_BYTES }
    }
}

impl Printer {
    pub(super) fn start() -> io::Result<Self> {
        let ((sender, jobs), backlog) =
            (mpsc::channel::<PrintJob>(), Arc::<AtomicUsize>::default());
        let left = backlog.clone();
        let thread =
            thread::Builder::new().name("laneway-printer".to_owned()).spawn(move || {
                let (mut screens, mut is_in_line) = (Screens::default(), [false; 2]);
                for job in jobs {
                    let size = job.size();
                    match job {
                        PrintJob::Update(update) => show(&mut screens, update),
                        PrintJob::Echo(stream, bytes) => {
                            is_in_line[stream] = !bytes.ends_with(b"\n");
                            write(stream, &bytes);
                        }
                    }
                    left.fetch_sub(size, Relaxed);
                }
                // The test's result must start a line, or an editor could not read it.
                (0..2).filter(|&stream| is_in_line[stream]).for_each(|stream| write(stream, b"\n"));
            })?;
        Ok(Self { thread: Some((sender, thread)), backlog })
    }

    pub(super) fn is_behind(&self) -> bool {
        self.backlog.load(Relaxed) > BEHIND
    }

    pub(super) fn echo(&self, stream: usize, bytes: &[u8]) {
        self.send(PrintJob::Echo(stream, bytes.to_vec()));
    }

    /// A frame is dropped if it would only wait, since another will follow.
    pub(super) fn show(&self, update: Update) {
        if !(matches!(update, Update::Draw(..)) && self.is_behind()) {
            self.send(PrintJob::Update(update));
        }
    }

    fn send(&self, job: PrintJob) {
        self.backlog.fetch_add(job.size(), Relaxed);
        if let Some((sender, _)) = &self.thread {
            let _ = sender.send(job);
        }
    }
}

impl Drop for Printer {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn write(stream: usize, bytes: &[u8]) {
    match stream {
        0 => write_above(&mut io::stdout(), bytes),
        _ => write_above(&mut io::stderr(), bytes),
    }
}
