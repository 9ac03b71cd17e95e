//! Appending a run's events and artifacts to its folder as they happen.
//!
//! Lanes serialize their own lines. Two plain threads do the writing, one for lines and one for
//! artifacts, so no lane touches the disk and no line waits behind a large file.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use tokio::sync::oneshot;

use super::artifacts::{ArtifactQueue, Reservation};
use super::folder::{self, JOURNAL, REPORT};
use super::ledger::{Ledger, LedgerOrigin};
use super::lines::LineQueue;
use super::record::{JournalLine, LineBody, step_line};
use super::throttle::Throttle;
use crate::blocking::SharedHold;
use crate::file::{cannot, remove};
use crate::guard::lock;
use crate::report::{
    Event, EventKind, FORMAT, LaneReport, Nanos, PlanGraph, Report, Selection, StepChange,
};

#[derive(Debug)]
pub(crate) struct Journal {
    pub(crate) folder: Arc<Path>,
    pub(crate) ledger: Arc<Ledger>,
    locked: Mutex<Option<std::fs::File>>,
    lines: Arc<LineQueue>,
    artifacts: Arc<ArtifactQueue>,
    /// Its lines are pushed under its lock, so that a stale one cannot follow a newer one.
    throttle: Arc<Mutex<Throttle>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// Shared by all who are waiting for the disk.
    hold: SharedHold,
    /// Lets those who wait for room go on one at a time, in the order that they came.
    turn: tokio::sync::Mutex<()>,
    /// Whether a lane waits for each line, so that the journal has all that came before a crash.
    is_prompt: bool,
}

impl Journal {
    /// Prepares the folder and writes what is planned. This blocks.
    ///
    /// If the run `is_watched`, the journal is prompt, and takes the place of the report that has stood in for it.
    pub(crate) fn open(
        folder: &Path,
        outputs: &[PathBuf],
        report: &Report,
        cap: usize,
        origin: LedgerOrigin,
        is_watched: bool,
    ) -> io::Result<Self> {
        folder::prepare(folder, outputs, is_watched)?;
        let (path, (mut file, locked)) = (folder.join(JOURNAL), folder::create_journal(folder)?);
        write_opening(report, &mut file).map_err(|error| cannot("write", &path, &error))?;
        if is_watched {
            remove(&folder.join(REPORT))?;
        }
        let (throttle, threads, hold, turn) = Default::default();
        let folder = Arc::<Path>::from(folder);
        let lines = Arc::new(LineQueue::new(path, file, cap));
        let artifacts = Arc::new(ArtifactQueue::new(folder.clone(), cap));
        let ledger = Arc::new(Ledger::new(folder.clone(), origin));
        ledger.start_if_it_leads_on()?;
        let journal = Self {
            folder,
            ledger,
            locked: Mutex::new(Some(locked)),
            lines,
            artifacts,
            throttle,
            threads,
            hold,
            turn,
            is_prompt: is_watched,
        };

        let (lines, throttle) = (journal.lines.clone(), journal.throttle.clone());
        journal.spawn("laneway-journal", move || {
            let write = |event: &Event, row| push(&lines, event, row);
            lines.write_until_closed(|| lock(&throttle).release_due(Instant::now(), write));
        })?;
        let (lines, artifacts) = (journal.lines.clone(), journal.artifacts.clone());
        // The lines of artifacts are the last to come.
        let spawned = journal.spawn("laneway-artifacts", move || {
            artifacts.write_until_closed(&lines);
            lines.close();
        });
        spawned.inspect_err(|_| journal.lines.close())?;
        Ok(journal)
    }

    /// Hands an event to the writers. It blocks only briefly, and only if the journal is prompt.
    pub(crate) fn append(&self, event: &Event, row: Option<u32>) {
        if let EventKind::Artifact(artifact) = &event.kind {
            if let Some(line) = JournalLine::of(event, row) {
                self.artifacts.push(artifact, line.to_bytes());
            }
        } else if Throttle::concerns(event) {
            lock(&self.throttle).pass(event, row, |event, row| push(&self.lines, event, row));
        } else {
            push(&self.lines, event, row);
        }
        self.await_if_prompt();
    }

    /// Does as [`append`](Self::append) would with the change's event.
    pub(crate) fn append_step(&self, row: u32, step: &str, change: &StepChange, at: Nanos) {
        self.lines.push(&step_line(row, step, change, at));
        self.await_if_prompt();
    }

    pub(crate) fn append_restored(&self, row: u32, step: &str, ran_at: jiff::Timestamp, at: Nanos) {
        let line = JournalLine::new(LineBody::StepRestored { step: step.into(), ran_at }, at);
        self.lines.push(&JournalLine { lane: Some(row), ..line }.to_bytes());
    }

    /// Hands a warning to the writer, without blocking.
    pub(crate) fn warn(&self, at: Nanos, text: String) {
        self.push_body(LineBody::Warning { text }, at);
    }

    /// Gives the next numbers to `rows`, of which `plans` are new to the run. This does not block.
    pub(crate) fn plan(&self, at: Nanos, plans: &[PlanGraph], rows: &[LaneReport]) {
        let plans = plans.iter().map(|plan| LineBody::Plan { plan: plan.clone() });
        plans.chain(LineBody::planning(rows)).for_each(|body| self.push_body(body, at));
    }

    /// Tells how the lanes that the setup listed were picked, without blocking.
    pub(crate) fn select(&self, at: Nanos, selection: Selection) {
        self.push_body(LineBody::Selected { selection }, at);
    }

    /// Tells what is known of a distributed run's processes, without blocking.
    #[cfg(feature = "temporal")]
    pub(crate) fn distribute(&self, at: Nanos, distribution: crate::report::Distribution) {
        self.push_body(LineBody::Distributed { distribution }, at);
    }

    /// Waits for what has been handed over, and says whether it was all written. An error is given only once.
    #[cfg(feature = "temporal")]
    pub(crate) async fn check(&self) -> io::Result<()> {
        self.caught_up().await;
        self.artifacts.outcome().and_then(|()| self.lines.outcome())
    }

    /// Says that the report of a lane lacks the `count` oldest entries of a list, without blocking.
    pub(crate) fn left_out(&self, row: u32, list: &str, count: usize, at: Nanos) {
        let line = JournalLine::new(LineBody::LeftOut { list: list.into(), count }, at);
        self.lines.push(&JournalLine { lane: Some(row), ..line }.to_bytes());
    }

    /// Whether lanes should wait for [`caught_up`](Self::caught_up) before they make more.
    pub(crate) fn is_behind(&self) -> bool {
        self.lines.is_behind() || self.artifacts.is_behind()
    }

    /// Waits until all that has been handed over is written, or has failed to be.
    pub(crate) async fn caught_up(&self) {
        let (waiter, written) = oneshot::channel();
        let _hold = self.hold.take();
        self.artifacts.tell_when_written(waiter, &self.lines);
        let _ = written.await;
    }

    /// Whether a hook may go on, or should first wait for [`room`](Self::room).
    pub(crate) fn has_room(&self) -> bool {
        self.artifacts.has_room()
    }

    /// Waits until few enough artifacts are unwritten, or the disk has stalled.
    pub(crate) async fn room(&self) {
        let _hold = self.hold.take();
        let _turn = self.turn.lock().await;
        self.artifacts.room().await;
    }

    /// The last resort before an artifact of `size` is attached, by code that could not be paused:
    /// blocks while the backlog is near its cap and the disk is making progress.
    pub(crate) fn reserve(&self, size: usize) -> Reservation<'_> {
        self.artifacts.reserve(size)
    }

    /// Stops the writers once they have caught up, and checks that the folder has all that they
    /// were given for `report`. This blocks.
    pub(crate) fn drain(&self, report: &Report) -> io::Result<()> {
        self.close();
        lock(&self.threads).drain(..).for_each(|thread| drop(thread.join()));
        self.ledger.close()?;
        self.artifacts.outcome()?;
        self.lines.outcome()?;
        folder::check_artifacts(report)
    }

    /// Writes the verdict, after [`drain`](Self::drain). A later one overrides it. This blocks.
    pub(crate) fn conclude(&self, report: &Report) -> io::Result<()> {
        let body = LineBody::RunFinished {
            verdict: report.verdict,
            stopped: report.stopped,
            stopped_at_ns: report.stopped_at,
            failures: report.failures.clone(),
            warnings: report.warnings.clone(),
            output: report.output.clone(),
        };
        self.lines.write_last(&JournalLine::new(body, report.duration).to_bytes())
    }

    /// Lets another run use the folder. The files are closed now, since a kept lane holds its run for good.
    pub(crate) fn release(&self) {
        lock(&self.locked).take().map(|file| file.unlock());
        self.lines.close_file();
    }

    fn await_if_prompt(&self) {
        if self.is_prompt {
            self.lines.await_written();
        }
    }

    fn push_body(&self, body: LineBody<'_>, at: Nanos) {
        self.lines.push(&JournalLine::new(body, at).to_bytes());
    }

    fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let thread = thread::Builder::new().name(name.to_owned()).spawn(work)?;
        lock(&self.threads).push(thread);
        Ok(())
    }

    fn close(&self) {
        lock(&self.throttle).release_all(|event, row| push(&self.lines, event, row));
        self.artifacts.close();
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.close();
    }
}

fn push(lines: &LineQueue, event: &Event, row: Option<u32>) {
    if let Some(line) = JournalLine::of(event, row) {
        lines.push(&line.to_bytes());
    }
}

/// Writes the lines that come before any lane starts.
fn write_opening(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let mut write = |body| out.write_all(&JournalLine::new(body, Nanos(0)).to_bytes());
    write(LineBody::RunStarted { format: FORMAT, run: report.header.clone() })?;
    let rows = [report.monitors(), report.setups(), report.lanes()];
    rows.into_iter().flat_map(LineBody::planning).try_for_each(write)
}
