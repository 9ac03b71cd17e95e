//! Which events get lines of their own, so that ten thousand failures cannot flood a log.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::report::{Event, EventKind, Failure, FailureKind, Role};
use crate::text::{Block, Brief, Count, Number, bounded, few_lines};

/// How many like failures are shown, unless they are known.
const ALIKE: usize = 10;
/// How many failures are shown, of those that are final again of the rest, and how many waves.
const MOST: usize = 50;
/// How many lines are shown of one failure, with its headline.
const LINES: usize = 7;

/// Lines that stay on the screen. They are safe for a terminal.
#[derive(Serialize, Deserialize)]
pub(crate) struct Announcement {
    pub(super) label: String,
    pub(super) is_bad: bool,
    pub(super) text: String,
}

#[derive(Default)]
pub(super) struct AnnouncementFilter {
    finals: LineQuota,
    /// Apart, so that a storm of retries cannot hide the failure that matters.
    others: LineQuota,
    blocked: usize,
}

#[derive(Default)]
struct LineQuota {
    shown: usize,
    alike: HashMap<u64, usize>,
}

impl AnnouncementFilter {
    pub(super) fn pick(&mut self, event: &Event) -> Option<Announcement> {
        match event.kind() {
            EventKind::Stopping(cause) => {
                Some(Announcement { label: "STOP".into(), is_bad: false, text: cause.to_string() })
            }
            EventKind::Blocking { text, .. } if self.blocked < ALIKE => {
                self.blocked += 1;
                Some(Announcement { label: "WARN".into(), is_bad: false, text: text.to_string() })
            }
            &EventKind::WaveStarted { wave, of, lanes } if wave <= MOST => {
                let text =
                    format!("{} of {}, with {}", Number(wave), Number(of), Count(lanes, "lane"));
                Some(Announcement { label: "WAVE".into(), is_bad: false, text })
            }
            EventKind::Failure(failure) | EventKind::RetryAbandoned(failure) => {
                let (label, allowance) = match failure.role() {
                    Role::Primary | Role::Secondary => ("FAIL", &mut self.finals),
                    Role::Retried => ("RETRY", &mut self.others),
                    Role::Known => ("KNOWN", &mut self.others),
                    Role::Hook if failure.kind() != FailureKind::Cancelled => {
                        ("WARN", &mut self.others)
                    }
                    // The abort, cancellation or failure behind these has a line of its own.
                    Role::Hook | Role::Witnessed => return None,
                    Role::Rehearsed => return None,
                };
                Some(Announcement {
                    label: label.into(),
                    is_bad: failure.is_final(),
                    text: allowance.spend(failure)?,
                })
            }
            _ => None,
        }
    }
}

impl LineQuota {
    fn spend(&mut self, failure: &Failure) -> Option<String> {
        if self.shown == MOST {
            return None;
        }
        let alike = self.alike.entry(failure.fingerprint()).or_default();
        let most_alike = if failure.known_reason().is_some() { 1 } else { ALIKE };
        if *alike >= most_alike {
            return None;
        }
        *alike += 1;
        self.shown += 1;

        let whole = bounded(failure, 8 << 10);
        let few = few_lines(&whole, LINES);
        let lines: Vec<_> = few.lines().map(|line| bounded(&line, 400)).collect();
        let mut text = lines.join("\n");
        if let Some(reason) = failure.known_reason() {
            text += &format!("\n  known: {}", Brief(reason, 300));
        }
        if self.shown == MOST {
            text += "\n  (any more are only in the report)";
        } else if *alike == most_alike {
            text += "\n  (any more like this are only in the report)";
        }
        Some(Block(&text, 4).to_string())
    }
}
