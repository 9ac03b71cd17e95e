use tokio::sync::SetOnce;

/// A flag that is raised once and can be awaited by many.
#[derive(Debug, Default)]
pub(crate) struct Latch(SetOnce<()>);

impl Latch {
    pub(crate) fn open(&self) {
        let _ = self.0.set(());
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.initialized()
    }

    pub(crate) async fn opened(&self) {
        self.0.wait().await;
    }
}
