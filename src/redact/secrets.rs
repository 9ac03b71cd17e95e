//! A run's secrets.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::{self, Display, Write};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::masker::Masker;
use super::panics;
use super::set::SpellingSet;
use super::spellings::spellings;
use crate::text::{bounded, displayed};

type SecretListener = Box<dyn Fn(&str) + Send + Sync>;

static LISTENER: OnceLock<SecretListener> = OnceLock::new();

/// Has `listener` told of each secret of any run in this process, before the code that named it goes on.
#[cfg(all(unix, feature = "harness"))]
pub(crate) fn on_secret(listener: impl Fn(&str) + Send + Sync + 'static) {
    let _ = LISTENER.set(Box::new(listener));
}

/// Tells the listener, if there is one, of a secret that a run is yet to take.
pub(crate) fn announce(secret: &str) {
    LISTENER.get().inspect(|listener| listener(secret));
}

/// Clones share their secrets. While there is none, each method costs one atomic read.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Arc<SpellingSet>, Arc<Mutex<NamedSecrets>>);

/// The secrets as they were given, in order.
#[derive(Default)]
struct NamedSecrets {
    all: Vec<Arc<str>>,
    known: HashSet<Arc<str>>,
}

impl Secrets {
    /// Those that a run has taken before, so that any problem with one has been told.
    pub(crate) fn of(all: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let secrets = Self::default();
        all.into_iter().for_each(|secret| _ = secrets.add(secret.as_ref()));
        secrets
    }

    /// The error says why it cannot be masked, or not in every spelling.
    pub(crate) fn add(&self, secret: &str) -> Result<(), &'static str> {
        let (spellings, completeness) = spellings(secret);
        if !spellings.exact.is_empty() {
            panics::watch(&self.0);
            self.0.add(spellings);
            announce(secret);
            let (mut named, secret) = (self.named(), Arc::<str>::from(secret));
            if named.known.insert(secret.clone()) {
                named.all.push(secret);
            }
        }
        completeness
    }

    /// Adds one that another set has taken, and so has told of.
    #[cfg(all(unix, feature = "harness"))]
    pub(crate) fn add_quietly(&self, secret: &str) {
        self.0.add(spellings(secret).0);
    }

    /// How many have been added.
    pub(crate) fn count(&self) -> usize {
        self.named().all.len()
    }

    /// Those that came after the first `count`.
    pub(crate) fn after(&self, count: usize) -> Vec<Arc<str>> {
        self.named().all[count..].to_vec()
    }

    fn named(&self) -> MutexGuard<'_, NamedSecrets> {
        self.1.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.reach() == 0
    }

    /// How far from a cut a secret that crosses it can start or end.
    pub(crate) fn reach(&self) -> usize {
        self.0.reach()
    }

    pub(crate) fn are_in(&self, text: &str) -> bool {
        !self.is_empty() && !self.0.find(text.as_bytes(), true).all.is_empty()
    }

    pub(crate) fn masker(&self) -> Masker {
        Masker::new(self.0.clone())
    }

    pub(crate) fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.are_in(text) { self.masker().whole(text).into() } else { text.into() }
    }

    /// Masks `value`, and then cuts it as [`bounded`] does.
    pub(crate) fn bounded(&self, value: &dyn Display, cap: usize) -> String {
        if self.is_empty() {
            return bounded(value, cap);
        }
        let masked = displayed(|out| {
            let mut writer = MaskingWriter { masker: self.masker(), out };
            write!(writer, "{value}")?;
            writer.out.write_str(&String::from_utf8_lossy(writer.masker.finish()))
        });
        bounded(&masked, cap)
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}

struct MaskingWriter<W> {
    masker: Masker,
    out: W,
}

impl<W: Write> Write for MaskingWriter<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // A spelling is text too, so no character is split.
        self.out.write_str(&String::from_utf8_lossy(self.masker.push(text.as_bytes())))
    }
}
