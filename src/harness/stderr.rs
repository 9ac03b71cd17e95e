//! The harness's own messages.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::output::progress::{Screens, Update, show};

/// Writes lines to standard error, which leaves standard output to the runner's own format.
pub(super) fn say(text: &str) {
    show(&mut Screens::default(), Update::Text(text.to_owned()));
}

/// Waits no longer than `limit` for the lines to be written, as to a pipe that is full.
pub(super) fn say_within(text: String, limit: Duration) {
    let (done, is_done) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || {
        say(&text);
        done.send(())
    });
    let _ = is_done.recv_timeout(limit);
}
