//! Live progress on standard error.
//!
//! The observer only updates a [`Board`]. A plain thread draws it, so a slow terminal holds up no
//! lane, and a paused clock sees no timer.

mod board;
mod news;
mod screen;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use self::board::Board;
use self::news::{Editor, News};
use self::screen::Screen;
#[cfg(feature = "harness")]
pub(crate) use self::screen::print_above;
use crate::guard::lock;
use crate::report::{Event, EventKind};

/// The observer behind [`Run::progress`](crate::Run::progress).
#[derive(Default)]
pub(crate) struct Progress {
    board: Arc<Mutex<Board>>,
    /// Present from the run's first event to its last.
    painter: Mutex<Option<Painter>>,
}

impl Progress {
    pub(crate) fn observe(&self, event: &Event) {
        lock(&self.board).apply(event);
        match event.kind() {
            EventKind::RunStarted { .. } => *lock(&self.painter) = Painter::start(&self.board),
            EventKind::RunFinished { .. } => *lock(&self.painter) = None,
            EventKind::Failure(_) | EventKind::RetryAbandoned(_) | EventKind::Stopping(_) => {
                if let Some(painter) = &mut *lock(&self.painter) {
                    painter.tell(event);
                }
            }
            _ => {}
        }
    }
}

/// The drawing thread. Dropping this ends it, once it has printed all that it was sent.
struct Painter {
    editor: Editor,
    /// The editor bounds what is ever sent.
    thread: Option<(Sender<News>, JoinHandle<()>)>,
}

impl Painter {
    /// `None` if the system has no thread to spare, which is no reason to disturb the run.
    fn start(board: &Arc<Mutex<Board>>) -> Option<Self> {
        let (board, (sender, receiver)) = (board.clone(), mpsc::channel());
        let thread = thread::Builder::new().name("laneway-progress".to_owned());
        let thread = thread.spawn(move || paint(&board, &receiver)).ok()?;
        Some(Self { editor: Editor::default(), thread: Some((sender, thread)) })
    }

    fn tell(&mut self, event: &Event) {
        if let (Some(news), Some((sender, _))) = (self.editor.pick(event), &self.thread) {
            let _ = sender.send(news);
        }
    }
}

impl Drop for Painter {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn paint(board: &Mutex<Board>, news: &Receiver<News>) {
    let started = Instant::now();
    let view = |rows| lock(board).view(started.elapsed(), rows);
    let mut screen = Screen::open(&view(0));
    let mut due = started + screen.next_pause();
    loop {
        match news.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(news) => screen.announce(&news),
            Err(RecvTimeoutError::Timeout) => {
                screen.draw(&view(screen.rows()));
                due = Instant::now() + screen.next_pause();
            }
            Err(RecvTimeoutError::Disconnected) => return screen.close(&view(0)),
        }
    }
}
