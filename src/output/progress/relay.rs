//! What is to be shown, as data, so that one process can draw the runs of several.

use std::collections::HashMap;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::announcement::Announcement;
use super::screen::{Screen, live_rows, print_above};
use super::tracker::Frame;

/// A change to the display. The number tells a process's runs apart.
#[derive(Serialize, Deserialize)]
pub(crate) enum Update {
    Open(u64, Frame),
    Draw(u64, Frame),
    Announce(u64, Announcement),
    Close(u64, Frame),
    /// Lines that stay, and belong to no run.
    Text(String),
}

struct Relay {
    rows: Option<usize>,
    send: Box<dyn Fn(Update) + Send + Sync>,
}

static RELAY: OnceLock<Relay> = OnceLock::new();

/// Has all that this process would draw go to `send`, for a terminal with so many [`live_rows`].
#[cfg(all(unix, feature = "harness"))]
pub(crate) fn relay(rows: Option<usize>, send: impl Fn(Update) + Send + Sync + 'static) {
    let _ = RELAY.set(Relay { rows, send: Box::new(send) });
}

/// The [`live_rows`] of whichever process draws.
pub(super) fn rows() -> Option<usize> {
    RELAY.get().map_or_else(live_rows, |relay| relay.rows)
}

/// Draws on `screens`, unless another process does the drawing.
pub(crate) fn show(screens: &mut Screens, update: Update) {
    match RELAY.get() {
        Some(relay) => (relay.send)(update),
        None => screens.apply(update),
    }
}

/// The displays of one process's runs. Dropping this clears them.
#[derive(Default)]
pub(crate) struct Screens(HashMap<u64, Screen>);

impl Screens {
    fn apply(&mut self, update: Update) {
        match update {
            Update::Open(run, frame) => _ = self.0.insert(run, Screen::open(&frame)),
            Update::Draw(run, frame) => _ = self.0.get(&run).map(|it| it.draw(&frame)),
            Update::Announce(run, news) => _ = self.0.get(&run).map(|it| it.announce(&news)),
            Update::Close(run, frame) => _ = self.0.remove(&run).map(|it| it.close(&frame)),
            Update::Text(text) => print_above(&text),
        }
    }
}
