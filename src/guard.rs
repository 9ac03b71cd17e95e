//! Catching panics in user code.

use std::any::Any;
use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::task::Poll;

use crate::error::{Class, SourceLine, StepError, StepResult};

thread_local! {
    /// The text and line of this thread's latest panic.
    static LATEST: Cell<Option<(Option<String>, SourceLine)>> = const { Cell::new(None) };
    /// Whether this thread is inside [`catch`]. Only the harness asks.
    #[cfg(feature = "harness")]
    static GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread would be caught, and so be reported as a failure.
#[cfg(feature = "harness")]
pub(crate) fn is_guarded() -> bool {
    GUARDED.get()
}

/// Installs, once for the process, a hook that notes a panic's line and calls the hook before it.
pub(crate) fn install_hook() {
    static INSTALLED: Once = Once::new();
    // Changing the hook while unwinding would abort the process.
    if std::thread::panicking() {
        return;
    }
    INSTALLED.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let latest = info.location().map(|at| {
                let file = at.file().to_owned().into();
                let line = SourceLine { file, line: at.line(), column: at.column() };
                (info.payload_as_str().map(str::to_owned), line)
            });
            let _ = LATEST.try_with(|cell| cell.set(latest));
            previous(info);
        }));
    });
}

/// Calls user code, and turns its panic into an error.
#[inline(always)]
pub(crate) fn catch<R>(call: impl FnOnce() -> R) -> StepResult<R> {
    #[cfg(feature = "harness")]
    let outer = GUARDED.replace(true);
    let caught = panic::catch_unwind(AssertUnwindSafe(call));
    #[cfg(feature = "harness")]
    GUARDED.set(outer);
    caught.map_err(from_panic)
}

/// Polls user code to its end, and turns its panic into an error.
pub(crate) async fn catch_async<O>(work: impl Future<Output = StepResult<O>>) -> StepResult<O> {
    let mut work = pin!(work);
    poll_fn(|task| {
        catch(|| work.as_mut().poll(task)).unwrap_or_else(|panic| Poll::Ready(Err(panic)))
    })
    .await
}

/// Drops a value whose destructor is user code.
#[inline(always)]
pub(crate) fn discard<V>(value: V) -> StepResult {
    catch(|| drop(value))
}

/// The error for a panic that was just caught on this thread.
#[cold]
fn from_panic(payload: Box<dyn Any + Send>) -> StepError {
    let text = match payload.downcast_ref::<&str>() {
        Some(text) => Some((*text).to_owned()),
        None => payload.downcast_ref::<String>().cloned(),
    };
    // `resume_unwind` bypasses the hook, so the latest line may belong to another panic.
    let latest = LATEST.try_with(Cell::take).ok().flatten();
    let line = latest.filter(|(seen, _)| *seen == text).map(|(_, line)| line);
    if let Err(again) = panic::catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        std::mem::forget(again);
    }
    let text = text.unwrap_or_else(|| "panicked with a value that is not text".to_owned());
    StepError::new(text, Class { line, panic: true, ..Class::default() })
}

/// Locks a mutex whether or not it is poisoned: a report must come out even after a panic.
#[inline]
pub(crate) fn lock<V>(mutex: &Mutex<V>) -> MutexGuard<'_, V> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
