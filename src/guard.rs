//! Catching panics in user code.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::task::{Context, Poll};

use pin_project::{pin_project, pinned_drop};

use crate::error::{Class, SourceLine, StepError, StepResult};
use crate::redact::{self, Secrets};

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
        redact::install_panic_hook();
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let latest = info.location().map(|at| {
                let file = at.file().to_owned().into();
                let line = SourceLine { file, line: at.line(), column: at.column() };
                (redact::panic_message(info).map(str::to_owned), line)
            });
            let _ = LATEST.try_with(|cell| cell.set(latest));
            previous(info);
        }));
    });
}

/// Calls user code, and turns its panic into an error.
#[inline]
pub(crate) fn catch<R>(call: impl FnOnce() -> R) -> StepResult<R> {
    #[cfg(feature = "harness")]
    let outer = GUARDED.replace(true);
    let caught = panic::catch_unwind(AssertUnwindSafe(call));
    #[cfg(feature = "harness")]
    GUARDED.set(outer);
    caught.map_err(from_panic)
}

/// A future of the user's, whose panics become errors.
///
/// It is dropped as soon as it ends. A panic in that drop replaces a success, as a fatal error.
/// Where there is no success to replace, it goes to `on_drop_panic`.
#[pin_project(PinnedDrop)]
pub(crate) struct Guarded<F, P: FnMut(StepError)> {
    #[pin]
    future: Option<F>,
    on_drop_panic: P,
}

impl<F, P: FnMut(StepError)> Guarded<F, P> {
    pub(crate) fn new(future: F, on_drop_panic: P) -> Self {
        Self { future: Some(future), on_drop_panic }
    }

    /// Drops the future before its end. A panic in that drop is a fatal error.
    pub(crate) fn stop(self: Pin<&mut Self>) -> StepResult {
        catch(|| self.project().future.set(None)).map_err(StepError::fatal)
    }
}

impl<O, F: Future<Output = StepResult<O>>, P: FnMut(StepError)> Future for Guarded<F, P> {
    type Output = StepResult<O>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let Some(future) = this.future.as_mut().as_pin_mut() else { return Poll::Pending };
        let result = match catch(|| future.poll(task)) {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(result)) => result,
            Err(panic) => Err(panic),
        };
        Poll::Ready(match (result, catch(|| this.future.set(None))) {
            (result, Ok(())) => result,
            (Ok(output), Err(panic)) => {
                discard(output).unwrap_or_else(this.on_drop_panic);
                Err(StepError::fatal(panic))
            }
            (Err(error), Err(panic)) => {
                (this.on_drop_panic)(panic);
                Err(error)
            }
        })
    }
}

#[pinned_drop]
impl<F, P: FnMut(StepError)> PinnedDrop for Guarded<F, P> {
    fn drop(self: Pin<&mut Self>) {
        let mut this = self.project();
        catch(|| this.future.set(None)).unwrap_or_else(this.on_drop_panic);
    }
}

/// An error with its causes, masked and in at most `cap` bytes. Displaying an error is user code.
pub(crate) fn long_text(error: &StepError, cap: usize, secrets: &Secrets) -> String {
    catch(|| secrets.bounded(&format_args!("{error:#}"), cap))
        .unwrap_or_else(|panic| secrets.bounded(&panic, cap))
}

/// Drops a value whose destructor is user code.
#[inline]
pub(crate) fn discard<V>(value: V) -> StepResult {
    catch(|| drop(value))
}

/// The error for a panic that was just caught on this thread.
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
pub(crate) fn lock<V>(mutex: &Mutex<V>) -> MutexGuard<'_, V> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
