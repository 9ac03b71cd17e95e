//! Writing the page again and again while its run goes. `assets/live.js` takes each new one in.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};
#[cfg(feature = "harness")]
use std::{
    io::Write,
    path::PathBuf,
    sync::{Arc, Mutex, mpsc},
};

use crate::file::{FileSync, is_replaceable, replace};
use crate::report::Report;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// How many times as long as an update its pause is. So updates take 4% of a core at most.
const REST: u32 = 24;

/// How many pages this process is updating. They share that time.
static WATCHED: AtomicU32 = AtomicU32::new(0);

struct WatchedPage;

impl WatchedPage {
    fn new() -> Self {
        WATCHED.fetch_add(1, Relaxed);
        Self
    }
}

impl Drop for WatchedPage {
    fn drop(&mut self) {
        WATCHED.fetch_sub(1, Relaxed);
    }
}

/// The pause that is due after an update which began then.
pub(super) fn pause_after(began: Instant) -> Duration {
    (began.elapsed() * REST * WATCHED.load(Relaxed).max(1)).max(SHORTEST_PAUSE)
}

impl Report {
    /// Writes the page as [`write_html`](Self::write_html) does. If the report was [loaded](Self::load)
    /// from a run that is still going, it then follows that run, and returns its report once it has
    /// ended or been killed.
    ///
    /// A browser that shows the page takes in each update. They come about once a second, or more
    /// seldom if that would take over 5% of one core. This blocks.
    ///
    /// ```no_run
    /// # fn main() -> Result<(), laneway::BoxError> {
    /// let report = laneway::Report::load("target/e2e")?.watch_html("target/e2e/report.html")?;
    /// println!("{report}");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the file cannot be written or is a stream, or the run's folder can no longer be read.
    pub fn watch_html(mut self, file: impl AsRef<Path>) -> io::Result<Self> {
        let (file, _watched) = (file.as_ref(), WatchedPage::new());
        if file.exists() && !is_replaceable(file) {
            let why = format!("cannot keep {} up to date: it is no plain file", file.display());
            return Err(io::Error::other(why));
        }
        let mut began = Instant::now();
        while let Some(folder) = self.folder.clone().filter(|_| self.is_running) {
            replace(file, FileSync::Skip, |out| self.render_page(file, began, out))?;
            thread::sleep(pause_after(began));
            began = Instant::now();
            let baselines = self.differences.baselines;
            self = Self::load(&*folder).map_err(io::Error::other)?;
            self.differences.baselines = baselines;
        }
        self.write_html(file).map(|()| self)
    }
}

/// Keeps up the page of one of this process's own runs, on a thread, until it is stopped or dropped.
#[cfg(feature = "harness")]
pub(crate) struct LivePage {
    /// The thread waits for this to be dropped, and holds the lock while it writes.
    going: Arc<Mutex<Option<mpsc::Sender<()>>>>,
}

#[cfg(feature = "harness")]
impl LivePage {
    /// A quicker test only gets its final page.
    const FIRST_PAUSE: Duration = Duration::from_millis(200);

    /// `stand_in` is shown until the folder has a journal.
    pub(crate) fn start(folder: PathBuf, file: PathBuf, stand_in: Report) -> io::Result<Self> {
        let (sender, stopped) = mpsc::channel();
        let going = Arc::new(Mutex::new(Some(sender)));
        let gate = going.clone();
        let update = move |began: Instant| {
            let journal = folder.join(crate::store::folder::JOURNAL);
            let mut report = match journal.exists() {
                true => Report::load(journal).map_err(io::Error::other)?,
                false => stand_in.clone(),
            };
            report.read_output(&folder);
            report.mark_running();
            let mut page = Vec::new();
            report.render_page(&file, began, &mut page)?;
            match &*crate::guard::lock(&gate) {
                // A folder that is gone must stay so, for the run to notice its loss.
                Some(_) if folder.is_dir() => {
                    replace(&file, FileSync::Skip, |out| out.write_all(&page))
                }
                _ => Ok(()),
            }
        };
        thread::Builder::new().name("laneway-page".to_owned()).spawn(move || {
            let (mut pause, _watched) = (Self::FIRST_PAUSE, WatchedPage::new());
            while stopped.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout) {
                let began = Instant::now();
                // The page says when it is out of date, and the run fails if its last one cannot be written.
                let _ = update(began);
                pause = pause_after(began);
            }
        })?;
        Ok(Self { going })
    }

    /// No update is written after this. It blocks only while one is being written.
    pub(crate) fn stop(&self) {
        crate::guard::lock(&self.going).take();
    }
}

#[cfg(feature = "harness")]
impl Drop for LivePage {
    fn drop(&mut self) {
        self.stop();
    }
}
