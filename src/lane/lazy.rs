//! The state of a feature that many lanes never use, which is allocated at its first change.

use std::ops::{Deref, DerefMut};

/// A state whose default can be read without making one.
pub(super) trait SharedDefault: Default + 'static {
    fn shared() -> &'static Self;
}

macro_rules! shared_default {
    ($state:ty) => {
        impl super::lazy::SharedDefault for $state {
            fn shared() -> &'static Self {
                static DEFAULT: std::sync::LazyLock<$state> =
                    std::sync::LazyLock::new(Default::default);
                &DEFAULT
            }
        }
    };
}
pub(super) use shared_default;

#[derive(Default)]
pub(super) struct Lazy<T>(Option<Box<T>>);

impl<T> Lazy<T> {
    /// For a change that would do nothing to the default.
    pub(super) fn if_any(&mut self) -> Option<&mut T> {
        self.0.as_deref_mut()
    }
}

impl<T: SharedDefault> Deref for Lazy<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_deref().unwrap_or_else(|| T::shared())
    }
}

impl<T: SharedDefault> DerefMut for Lazy<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.get_or_insert_default()
    }
}
