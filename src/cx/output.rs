use std::any::{Any, TypeId};
use std::sync::Arc;

/// A step's output without its type. `()` takes no allocation.
#[derive(Clone)]
pub(crate) struct Output(Option<Arc<dyn Any + Send + Sync>>);

impl Output {
    pub(super) const UNIT: Self = Self(None);

    #[inline]
    pub(super) fn new<O: Send + Sync + 'static>(value: O) -> Self {
        if TypeId::of::<O>() == TypeId::of::<()>() {
            return Self::UNIT;
        }
        let mut value = Some(value);
        // Work that wraps other work has an output that is erased already.
        if let Some(erased) = (&mut value as &mut dyn Any).downcast_mut::<Option<Self>>() {
            return erased.take().unwrap_or(Self(None));
        }
        Self(value.map(|value| Arc::new(value) as _))
    }

    #[inline]
    pub(crate) fn is_unit(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn is_false(&self) -> bool {
        self.0.as_ref().and_then(|value| value.downcast_ref()) == Some(&false)
    }

    /// `None` for `()`.
    pub(crate) fn into_value(self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.0
    }

    pub(crate) fn typed<O: Send + Sync + 'static>(self) -> Arc<O> {
        let value = self.0.unwrap_or_else(|| Arc::new(()));
        value.downcast().expect("a handle has the type of its step's output")
    }
}
