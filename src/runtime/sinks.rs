//! Handing events to the journal and to observers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError, RwLock};

use crate::error::StepError;
use crate::guard;
use crate::store::Journal;

use crate::report::{Event, EventKind, LaneReport, Nanos, RowKind};

pub(crate) type Observer = Box<dyn Fn(&Event) + Send + Sync>;

pub(crate) struct Sinks {
    /// Whether anything listens. If not, no event need be built.
    pub(crate) active: bool,
    pub(crate) is_observed: bool,
    pub(crate) journal: Option<Journal>,
    pub(crate) sweeping: Sweeping,
    observers: RwLock<Vec<Observer>>,
    /// The first panic of an observer, until the run takes it.
    panic: Mutex<Option<StepError>>,
    has_panicked: AtomicBool,
    stopped_at: Mutex<Option<Nanos>>,
}

impl Sinks {
    pub(crate) fn new(
        observers: Vec<Observer>,
        journal: Option<Journal>,
        sweeping: Sweeping,
    ) -> Self {
        let is_observed = !observers.is_empty();
        Self {
            active: is_observed || journal.is_some(),
            is_observed,
            journal,
            sweeping,
            observers: RwLock::new(observers),
            panic: Mutex::default(),
            has_panicked: AtomicBool::new(false),
            stopped_at: Mutex::default(),
        }
    }

    /// Writes an event down. This runs no user code, so it is safe under a lock.
    pub(crate) fn store(&self, event: &Event, row: Option<u32>) {
        if let Some(journal) = &self.journal {
            journal.append(event, row);
        }
    }

    /// Calls the observers. No lock may be held, since they are user code.
    pub(crate) fn tell(&self, event: &Event) {
        if !self.is_observed {
            return;
        }
        for observer in &*self.observers.read().unwrap_or_else(PoisonError::into_inner) {
            if let Err(panic) = guard::catch(|| observer(event)) {
                self.panicked(panic);
            }
        }
    }

    /// Stores and tells an event of the whole run.
    pub(crate) fn announce(&self, at: Nanos, kind: EventKind) {
        if let EventKind::Stopping(_) = kind {
            *guard::lock(&self.stopped_at) = Some(at);
        }
        let event = Event { at, lane: None, index: None, kind };
        self.store(&event, None);
        self.tell(&event);
    }

    /// Stores and tells the end of a row. It only borrows the report, which is costly to copy.
    pub(crate) fn lane_finished(&self, at: Nanos, row: u32, report: LaneReport) -> LaneReport {
        let (kind, lane) = (report.kind, Some(report.id.clone()));
        let event = Event { at, lane, index: None, kind: EventKind::LaneFinished(report) };
        self.announce_of_row(&event, row, kind);
        let EventKind::LaneFinished(report) = event.kind else { unreachable!() };
        report
    }

    /// Stores and tells an event that names a row. Observers know a run's monitors by no name.
    pub(crate) fn announce_of_row(&self, event: &Event, row: u32, kind: RowKind) {
        self.store(event, Some(row));
        if kind != RowKind::Monitor {
            self.tell(event);
        }
    }

    /// When the latest cause to stop was announced.
    pub(crate) fn stopped_at(&self) -> Option<Nanos> {
        *guard::lock(&self.stopped_at)
    }

    /// The first panic of an observer, if there was one and it has not been taken.
    pub(crate) fn take_panic(&self) -> Option<StepError> {
        guard::lock(&self.panic).take()
    }

    /// Drops the observers, which a context that outlives the run must not keep alive.
    pub(crate) fn close(&self) {
        let observers =
            std::mem::take(&mut *self.observers.write().unwrap_or_else(PoisonError::into_inner));
        for panic in observers.into_iter().filter_map(|observer| guard::discard(observer).err()) {
            self.panicked(panic);
        }
    }

    fn panicked(&self, panic: StepError) {
        if !self.has_panicked.swap(true, Ordering::SeqCst) {
            let message = format!("an observer panicked: {panic}");
            *guard::lock(&self.panic) = Some(StepError::new(message, panic.class().clone()));
        }
    }
}

/// What lanes need to know in order to record a resource for a sweep.
#[derive(Debug, Default)]
pub(crate) struct Sweeping {
    /// Whether the run was given a report folder, even one that cannot be written.
    pub(crate) has_folder: bool,
    /// Under the harness, the kinds that the tests name.
    pub(crate) kinds: Option<Vec<&'static str>>,
}

impl Sweeping {
    pub(crate) fn knows(&self, kind: &str) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| kinds.contains(&kind))
    }
}
