//! Keeping secrets out of the message that a panic prints.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::panic::{self, PanicHookInfo};
use std::sync::{Arc, Once, PoisonError, RwLock, Weak};
use std::thread;

use super::masker::Masker;
use super::set::SpellingSet;

/// The secrets of every run under way, since a panic does not say whose it is.
static WATCHED: RwLock<Vec<Weak<SpellingSet>>> = RwLock::new(Vec::new());

/// Masks these in panics for as long as they are in use.
pub(super) fn watch(spellings: &Arc<SpellingSet>) {
    install_panic_hook();
    let new = Arc::downgrade(spellings);
    let mut watched = WATCHED.write().unwrap_or_else(PoisonError::into_inner);
    watched.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&new));
    watched.push(new);
}

/// Wraps the current hook, once. That still gets every panic whose message has no secret.
///
/// The library's other hooks must see every panic, so each calls this before it is installed.
pub(crate) fn install_panic_hook() {
    static HOOK: Once = Once::new();
    // The hook cannot be changed while a panic unwinds.
    if thread::panicking() {
        return;
    }
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let message = panic_message(info).unwrap_or_default();
            match mask_for_all(message) {
                masked if masked == message => previous(info),
                masked => print(info, &masked),
            }
        }));
    });
}

/// Masks the secrets of every run under way.
pub(crate) fn mask_for_all(text: &str) -> String {
    let watched = WATCHED.read().unwrap_or_else(PoisonError::into_inner).clone();
    watched
        .iter()
        .filter_map(Weak::upgrade)
        .fold(text.to_owned(), |text, one| Masker::new(one).whole(&text))
}

/// Prints as the standard hook does, which cannot be handed another message.
fn print(info: &PanicHookInfo<'_>, message: &str) {
    let thread = thread::current();
    let name = thread.name().unwrap_or("<unnamed>");
    let place = info.location().map(|at| format!(" at {at}")).unwrap_or_default();
    let backtrace = Some(Backtrace::capture())
        .filter(|backtrace| backtrace.status() == BacktraceStatus::Captured)
        .map(|backtrace| format!("stack backtrace:\n{backtrace}"));
    let text =
        format!("\nthread '{name}' panicked{place}:\n{message}\n{}", backtrace.unwrap_or_default());
    // `eprint!` would abort the process from here if standard error is closed.
    let _ = std::io::Write::write_all(&mut std::io::stderr(), text.as_bytes());
}

/// What a panic says, unless its value is not text.
pub(crate) fn panic_message<'a>(info: &'a PanicHookInfo<'_>) -> Option<&'a str> {
    let value = info.payload();
    value.downcast_ref::<String>().map(String::as_str).or_else(|| value.downcast_ref().copied())
}
