//! Live progress on standard error.
//!
//! The observer only updates a [`Tracker`]. A plain thread draws it, so a slow terminal holds up no
//! lane, and a paused clock sees no timer.

mod announcement;
mod relay;
mod screen;
mod tracker;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use self::announcement::{Announcement, AnnouncementFilter};
#[cfg(feature = "harness")]
pub(crate) use self::relay::{Screens, Update, show};
use self::tracker::Tracker;
#[cfg(all(unix, feature = "harness"))]
pub(crate) use self::{relay::relay, screen::live_rows, screen::write_above};
use crate::guard::lock;
use crate::report::{Event, EventKind};

const FRAME: Duration = Duration::from_millis(125);
/// Without a terminal the pause between lines starts short, and doubles up to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How many operations are named where there is no terminal.
const PLAIN_ROWS: usize = 3;

/// The observer behind [`Run::progress`](crate::Run::progress).
#[derive(Default)]
pub(crate) struct ProgressObserver {
    tracker: Arc<Mutex<Tracker>>,
    /// Present from the run's first event to its last.
    drawing: Mutex<Option<DrawThread>>,
}

impl ProgressObserver {
    pub(crate) fn observe(&self, event: &Event) {
        lock(&self.tracker).apply(event);
        match event.kind() {
            EventKind::RunStarted { .. } => *lock(&self.drawing) = DrawThread::start(&self.tracker),
            EventKind::RunFinished { .. } => *lock(&self.drawing) = None,
            EventKind::Failure(_)
            | EventKind::RetryAbandoned(_)
            | EventKind::Blocking { .. }
            | EventKind::WaveStarted { .. }
            | EventKind::Stopping(_) => {
                if let Some(drawing) = &mut *lock(&self.drawing) {
                    drawing.tell(event);
                }
            }
            _ => {}
        }
    }
}

/// The drawing thread. Dropping this ends it, once it has printed all that it was sent.
struct DrawThread {
    filter: AnnouncementFilter,
    /// The filter bounds what is ever sent.
    thread: Option<(Sender<Announcement>, JoinHandle<()>)>,
}

impl DrawThread {
    /// `None` if the system has no thread to spare, which is no reason to disturb the run.
    fn start(tracker: &Arc<Mutex<Tracker>>) -> Option<Self> {
        let (tracker, (sender, receiver)) = (tracker.clone(), mpsc::channel());
        let thread = thread::Builder::new().name("laneway-progress".to_owned());
        let thread = thread.spawn(move || draw(&tracker, &receiver)).ok()?;
        Some(Self { filter: AnnouncementFilter::default(), thread: Some((sender, thread)) })
    }

    fn tell(&mut self, event: &Event) {
        if let (Some(announcement), Some((sender, _))) = (self.filter.pick(event), &self.thread) {
            let _ = sender.send(announcement);
        }
    }
}

impl Drop for DrawThread {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn draw(tracker: &Mutex<Tracker>, announcements: &Receiver<Announcement>) {
    use self::relay::{Screens, Update, rows, show};

    static RUNS: AtomicU64 = AtomicU64::new(0);
    let (run, started) = (RUNS.fetch_add(1, Ordering::Relaxed), Instant::now());
    let frame = |rows| lock(tracker).frame(started.elapsed(), rows);
    let (mut screens, is_live) = (Screens::default(), rows().is_some());
    let mut pause = if is_live { FRAME } else { FIRST_PAUSE };
    let mut due = started + pause;
    show(&mut screens, Update::Open(run, frame(0)));
    loop {
        match announcements.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(announcement) => show(&mut screens, Update::Announce(run, announcement)),
            Err(RecvTimeoutError::Timeout) => {
                show(&mut screens, Update::Draw(run, frame(rows().unwrap_or(PLAIN_ROWS))));
                pause = if is_live { FRAME } else { LONGEST_PAUSE.min(2 * pause) };
                due = Instant::now() + pause;
            }
            Err(RecvTimeoutError::Disconnected) => {
                return show(&mut screens, Update::Close(run, frame(0)));
            }
        }
    }
}
