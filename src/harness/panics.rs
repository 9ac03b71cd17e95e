//! Noticing panics that no lane catches, in a thread or a `tokio::spawn` task.

use std::cell::RefCell;
use std::panic::{self, PanicHookInfo};
use std::sync::{Arc, Mutex, Once, Weak};

use crate::error::{Class, SourceLine, StepError};
use crate::guard::{self, lock};
use crate::redact::{install_panic_hook, mask_for_all, panic_message};
use crate::run::OpenStates;
use crate::runtime::RunState;
use crate::text::{Number, bounded};

/// The logs of the tests that are running.
static RUNNING: Mutex<Vec<Weak<PanicLog>>> = Mutex::new(Vec::new());

thread_local! {
    /// The log of the test whose runtime this thread belongs to.
    static OWNER: RefCell<Option<Weak<PanicLog>>> = const { RefCell::new(None) };
}

/// The uncaught panics of one test, one entry for each source line.
#[derive(Default)]
pub(super) struct PanicLog {
    panics: Mutex<Vec<UncaughtPanic>>,
    /// What a panic puts in doubt, even if the process is then killed.
    pub(super) states: OpenStates,
}

struct UncaughtPanic {
    line: Option<SourceLine>,
    /// What the first one there said.
    message: String,
    times: usize,
    /// Whether other tests were running, and its thread did not tell whose it was.
    is_unattributed: bool,
}

impl PanicLog {
    /// Starts to log, until the log is dropped.
    pub(super) fn start() -> Arc<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            install_panic_hook();
            let previous = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                if !guard::is_guarded() {
                    note(info);
                }
                previous(info);
            }));
        });
        let log = Arc::new(Self::default());
        let mut running = lock(&RUNNING);
        running.retain(|other| other.strong_count() > 0);
        running.push(Arc::downgrade(&log));
        log
    }

    /// A function that makes the thread which calls it this test's own.
    pub(super) fn claim_thread(self: &Arc<Self>) -> impl Fn() + Send + Sync + 'static {
        let log = Arc::downgrade(self);
        move || OWNER.set(Some(log.clone()))
    }

    /// Fails `run` for each panic, or only warns of them if they `are_allowed`.
    pub(super) fn add_to(&self, run: &RunState, are_allowed: bool) {
        // Observers hear of a failure, and their own threads may panic.
        let panics = std::mem::take(&mut *lock(&self.panics));
        for UncaughtPanic { line, message, times, is_unattributed } in panics {
            let whose = if is_unattributed { ", perhaps another test's," } else { "" };
            let often = if times > 1 { format!(" {} times", Number(times)) } else { String::new() };
            let text =
                format!("a thread or task{whose} panicked{often} outside any step: {message}");
            let class = Class { line, panic: true, ..Class::default() };
            match are_allowed {
                true => {
                    let at =
                        class.line.map(|at| format!(" (at {}:{}:{})", at.file, at.line, at.column));
                    run.warn_of(&(text + &at.unwrap_or_default()))
                }
                false => run.fail(StepError::new(
                    format!("{text}\nIf the test expects that, say so with `Test::allow_panics`."),
                    class,
                )),
            }
        }
    }
}

/// A plain thread does not say which test started it, so its panic goes to all that are running.
fn note(info: &PanicHookInfo<'_>) {
    let owner = OWNER.try_with(|owner| owner.borrow().clone()).ok().flatten();
    let logs = owner.map_or_else(|| lock(&RUNNING).clone(), |owner| vec![owner]);
    let logs: Vec<_> = logs.iter().filter_map(Weak::upgrade).collect();
    let line = info.location().map(|at| SourceLine {
        file: at.file().to_owned().into(),
        line: at.line(),
        column: at.column(),
    });
    for log in &logs {
        log.states.doubt();
        let mut panics = lock(&log.panics);
        match panics.iter_mut().find(|known| known.line == line) {
            Some(known) => known.times += 1,
            None => panics.push(UncaughtPanic {
                line: line.clone(),
                message: bounded(
                    &mask_for_all(panic_message(info).unwrap_or("a value that is not text")),
                    1000,
                ),
                times: 1,
                is_unattributed: logs.len() > 1,
            }),
        }
    }
}
