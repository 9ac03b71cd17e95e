//! Drawing: in place on a terminal, and as occasional lines anywhere else.

use std::io::{self, Write};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use console::{Style, Term, truncate_str};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::announcement::Announcement;
use super::tracker::Frame;
use crate::guard::lock;
use crate::report::Status;
use crate::text::{Count, Number, Time};

const BAR_WIDTH: usize = 16;

/// Shared, so that runs side by side do not draw over each other.
static TERMINAL: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
/// Held for each change to the terminal, so that no frame is drawn into a line that is to stay.
static DRAWING: Mutex<()> = Mutex::new(());

pub(super) struct Screen {
    /// The part that is redrawn, if there is a terminal.
    live: Option<ProgressBar>,
    colour: bool,
}

impl Screen {
    pub(super) fn open(frame: &Frame) -> Self {
        let live = (!TERMINAL.is_hidden()).then(|| {
            let style = ProgressStyle::with_template("{msg}").expect("the template is valid");
            TERMINAL.add(ProgressBar::no_length().with_style(style))
        });
        let no_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let colour = live.is_some() && !no_colour && console::colors_enabled_stderr();
        if live.is_none() {
            print_above(&match frame.lanes {
                // Its setup may yet list some.
                0 => format!("'{}' started", frame.name),
                lanes => format!("'{}' started: {}", frame.name, Count(lanes, "lane")),
            });
        }
        Self { live, colour }
    }

    pub(super) fn announce(&self, announcement: &Announcement) {
        let style = if announcement.is_bad { Style::new().red() } else { Style::new().yellow() };
        print_above(&format!(
            "{} {}",
            self.styled(style.bold(), &announcement.label),
            announcement.text
        ));
        if let Some(live) = &self.live {
            let _drawing = lock(&DRAWING);
            live.force_draw();
        }
    }

    pub(super) fn draw(&self, frame: &Frame) {
        let mut lines = vec![self.headline(frame)];
        for (taken, operation) in &frame.longest {
            let taken = format!("{:>8}", whole_seconds(*taken).to_string());
            lines.push(format!("{}  {operation}", self.styled(Style::new().dim(), &taken)));
        }
        if frame.others > 0 {
            lines.push(format!("{:10}and {} more", "", Number(frame.others)));
        }
        let Some(live) = &self.live else { return print_above(&lines.join("\n")) };
        let width = Term::stderr().size().1.into();
        let fit = |line: &String| truncate_str(&line.replace('\t', " "), width, "…").into_owned();
        let _drawing = lock(&DRAWING);
        live.set_message(lines.iter().map(fit).collect::<Vec<_>>().join("\n"));
    }

    /// Leaves one line in place of the live part.
    pub(super) fn close(mut self, frame: &Frame) {
        self.clear();
        print_above(&self.headline(frame));
    }

    fn clear(&mut self) {
        if let Some(live) = self.live.take() {
            let _drawing = lock(&DRAWING);
            live.finish_and_clear();
            TERMINAL.remove(&live);
        }
    }

    fn headline(&self, frame: &Frame) -> String {
        let ended: usize = frame.ended.iter().map(|(_, count)| count).sum();
        let rest = frame.lanes.saturating_sub(ended + frame.running);
        let ended_as = frame.ended.iter().map(|&(status, count)| {
            self.styled(style_of(status), &format!("{} {status}", Number(count)))
        });
        let unstarted = if frame.verdict.is_some() { "not run" } else { "queued" };
        let open = [(frame.running, "running"), (rest, unstarted)].into_iter();
        let open = open.filter(|(count, _)| *count > 0);
        let open = open.map(|(count, state)| format!("{} {state}", Number(count)));
        let counts = ended_as.chain(open).collect::<Vec<_>>().join(", ");
        let counts = match frame.wave {
            _ if counts.is_empty() && frame.verdict.is_none() => "no lanes yet".to_owned(),
            _ if counts.is_empty() => "no lanes".to_owned(),
            Some((wave, of)) => format!("wave {} of {}, {counts}", Number(wave), Number(of)),
            None => counts,
        };

        let name = self.styled(Style::new().bold(), &format!("'{}'", frame.name));
        let elapsed = whole_seconds(frame.elapsed);
        match frame.verdict {
            Some(verdict) => format!("{name} {verdict} after {}: {counts}", Time(frame.elapsed)),
            None if self.live.is_none() => format!("{name} at {elapsed}: {counts}"),
            None => {
                let full = (BAR_WIDTH * ended / frame.lanes.max(1)).min(BAR_WIDTH);
                let done = self.styled(Style::new().cyan(), &"█".repeat(full));
                let left = self.styled(Style::new().dim(), &"░".repeat(BAR_WIDTH - full));
                format!("{done}{left} {name} at {elapsed}: {counts}")
            }
        }
    }

    fn styled(&self, style: Style, text: &str) -> String {
        style.force_styling(self.colour).apply_to(text).to_string()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.clear();
    }
}

/// How many operations a frame has room for, if there is a terminal to redraw.
pub(crate) fn live_rows() -> Option<usize> {
    (!TERMINAL.is_hidden()).then(|| usize::from(Term::stderr().size().0 / 3).min(8))
}

/// Writes lines to standard error. A closed stream is no error.
pub(super) fn print_above(text: &str) {
    // One write, so that other threads' lines do not land inside it.
    write_above(&mut io::stderr(), format!("{text}\n").as_bytes());
}

/// Writes clear of any live display.
pub(crate) fn write_above(stream: &mut dyn Write, bytes: &[u8]) {
    let _drawing = lock(&DRAWING);
    // Not indicatif's `suspend`, which panics on a closed terminal. The next frame draws it again.
    let _ = TERMINAL.clear();
    let _ = stream.write_all(bytes).and_then(|()| stream.flush());
}

fn whole_seconds(time: Duration) -> Time {
    Time(Duration::from_secs(time.as_secs()))
}

fn style_of(status: Status) -> Style {
    match status {
        Status::Passed => Style::new().green(),
        Status::Failed => Style::new().red().bold(),
        _ => Style::new().yellow(),
    }
}
