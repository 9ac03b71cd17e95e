//! `--pause`: asking at the terminal what is to follow a failure.

use std::io::{self, IsTerminal};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::{Mutex, mpsc};

use super::signals::spawn;
use super::stderr::say;
use crate::run::Run;
use crate::runtime::{AfterPause, PausedLane};
use crate::text::{Block, Brief};

static IS_ASKING: AtomicBool = AtomicBool::new(false);

/// One thread reads them all, since a read cannot be taken back when a pause is cut short.
static LINES: LazyLock<Mutex<mpsc::UnboundedReceiver<String>>> = LazyLock::new(|| {
    let (sender, lines) = mpsc::unbounded_channel();
    let _ = spawn("laneway-pause", move || {
        _ = io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    Mutex::new(lines)
});

pub(super) fn check_terminal() -> Result<(), String> {
    let has_terminal = io::stdin().is_terminal() && io::stderr().is_terminal();
    has_terminal
        .then_some(())
        .ok_or("--pause needs a terminal as standard input and error".to_owned())
}

/// Whether progress must not draw over a question.
#[cfg(unix)]
pub(super) fn is_asking() -> bool {
    IS_ASKING.load(Relaxed)
}

pub(super) fn apply(run: Run) -> Run {
    run.asking(Box::new(|lane| Box::pin(ask(lane))))
}

async fn ask(PausedLane { failure, lines, can_retry }: PausedLane) -> AfterPause {
    let _asking = Asking::begin();
    let lines: String = lines.iter().map(|line| format!("\n  {}", Brief(line, 500))).collect();
    say(&format!("\nPAUSED {}{lines}", Block(&failure.to_string(), 2)));
    let retry = if can_retry { "r to retry, " } else { "" };
    loop {
        say(&format!("All is still alive. Enter {retry}c to clean up, or k to keep it and stop:"));
        let Some(line) = LINES.lock().await.recv().await else { return AfterPause::CleanUp };
        match &*line.trim().to_lowercase() {
            "r" | "retry" if can_retry => return AfterPause::Retry,
            "c" | "clean" | "clean up" => return AfterPause::CleanUp,
            "k" | "keep" => return AfterPause::Keep,
            _ => {}
        }
    }
}

struct Asking;

impl Asking {
    fn begin() -> Self {
        IS_ASKING.store(true, Relaxed);
        Self
    }
}

impl Drop for Asking {
    fn drop(&mut self) {
        IS_ASKING.store(false, Relaxed);
    }
}
