use tokio::sync::Semaphore;

/// A flag that is raised once and can be awaited by many.
#[derive(Debug)]
pub(crate) struct Latch(Semaphore);

impl Default for Latch {
    fn default() -> Self {
        Self(Semaphore::new(0))
    }
}

impl Latch {
    pub(crate) fn open(&self) {
        self.0.close();
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.is_closed()
    }

    pub(crate) async fn opened(&self) {
        // There are no permits, so this returns only when the semaphore closes.
        let _ = tokio::task::unconstrained(self.0.acquire()).await;
    }
}
