//! Work that goes on beside a lane's steps.

use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures::future::{Either, select};

use super::context::Cx;
use super::core::Mail;
use super::record::name;
use super::scope::{Aside, RawCx, Scope};
use super::work::{Work, work};
use crate::error::StepResult;
use crate::report::Origin;
use crate::sync::Latch;

/// A running monitor or task. Dropping this leaves it running.
#[derive(Clone, Debug)]
pub struct Background {
    stop: Arc<Latch>,
    ended: Arc<Latch>,
}

impl Background {
    /// Asks it to end, without waiting. A task is dropped. A monitor finishes the probe in flight
    /// and takes a last one.
    pub fn stop(&self) {
        self.stop.open();
    }

    /// Asks it to end, and waits until it has.
    ///
    /// Use this before breaking on purpose what a monitor watches, so that its last probe is over.
    pub async fn finish(&self) {
        self.stop();
        self.ended.opened().await;
    }
}

/// A monitor or task on its way to the lane.
pub(crate) struct Spawn {
    /// The scope that started it.
    pub(crate) from: Scope,
    pub(crate) aside: Aside,
    pub(crate) start: Box<dyn FnOnce(RawCx) -> Work + Send>,
}

impl<T: Send + Sync + 'static> Cx<T> {
    /// Starts a task beside the steps, for a watch or a check with state.
    ///
    /// Its error or panic fails the lane. It is dropped when the steps end or this attempt is
    /// retried; one started by a hook or cleanup is dropped when that ends. It is polled by the
    /// lane's own tokio task, so it must not block.
    ///
    /// ```
    /// # use tokio::sync::broadcast;
    /// # struct Cluster { changes: broadcast::Sender<String> }
    /// # let mut plan = laneway::Plan::<Cluster>::builder("members");
    /// plan.step("watch", async |cx| {
    ///     let (watcher, mut changes) = (cx.clone(), cx.target().changes.subscribe());
    ///     cx.spawn("membership", async move {
    ///         loop {
    ///             watcher.mark(changes.recv().await?);
    ///         }
    ///     });
    ///     Ok(())
    /// });
    /// ```
    #[track_caller]
    pub fn spawn(
        &self,
        name: impl Into<String>,
        task: impl Future<Output = StepResult> + Send + 'static,
    ) -> Background {
        self.raw.start_background(
            Origin::Task,
            name.into(),
            Location::caller(),
            |_, stop| async move {
                match select(pin!(stop.opened()), pin!(task)).await {
                    Either::Left(_) => Ok(()),
                    Either::Right((result, _)) => result,
                }
            },
        )
    }
}

impl RawCx {
    /// Has the lane run `body`, with a context of its own and the latch that asks it to end.
    pub(crate) fn start_background<Fut>(
        &self,
        origin: Origin,
        title: String,
        declared: &'static Location<'static>,
        body: impl FnOnce(RawCx, Arc<Latch>) -> Fut + Send + 'static,
    ) -> Background
    where
        Fut: Future<Output = StepResult> + Send + 'static,
    {
        /// Tells `finish` of the end, even if the work is dropped unstarted.
        struct Ending(Arc<Latch>);

        impl Drop for Ending {
            fn drop(&mut self) {
                self.0.open();
            }
        }

        let handle = Background { stop: Arc::default(), ended: Arc::default() };
        let (stop, ending) = (handle.stop.clone(), Ending(handle.ended.clone()));
        let aside = Aside {
            by: self.core.new_actor(origin, name(title), self.scope.attempt),
            declared,
            owner: self.scope.owner(),
            parent: self.scope.parent(),
            sheltered: self.scope.is_sheltered(),
            snapshot: self.scope.snapshot(),
            stop: Some(stop.clone()),
            cancelled: AtomicBool::new(false),
        };
        let start = Box::new(move |raw| {
            work(async move {
                let _ending = ending;
                body(raw, stop).await
            })
        });
        self.core.post(Mail::Spawn(Spawn { from: self.scope.clone(), aside, start }));
        handle
    }
}
