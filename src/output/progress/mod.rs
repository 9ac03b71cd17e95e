//! Live progress on standard error.
//!
//! The observer only updates a [`Tracker`]. A plain thread draws it, so a slow terminal holds up no
//! lane, and a paused clock sees no timer.

mod announcement;
mod screen;
mod tracker;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use self::announcement::{Announcement, AnnouncementFilter};
use self::screen::Screen;
#[cfg(feature = "harness")]
pub(crate) use self::screen::print_above;
use self::tracker::Tracker;
use crate::guard::lock;
use crate::report::{Event, EventKind};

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
    let started = Instant::now();
    let frame = |rows| lock(tracker).frame(started.elapsed(), rows);
    let mut screen = Screen::open(&frame(0));
    let mut due = started + screen.next_pause();
    loop {
        match announcements.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(announcement) => screen.announce(&announcement),
            Err(RecvTimeoutError::Timeout) => {
                screen.draw(&frame(screen.rows()));
                due = Instant::now() + screen.next_pause();
            }
            Err(RecvTimeoutError::Disconnected) => return screen.close(&frame(0)),
        }
    }
}
