//! Work that goes on beside a lane's steps.

use std::panic::Location;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures::future::{Either, select};

use super::context::Cx;
use super::core::{Core, Mail};
use super::drain::{Drained, drain};
use super::record::name;
use super::remote::{Exit, Remote};
use super::scope::{Aside, RawCx, Scope};
use super::work::{Work, work};
use crate::error::{Class, StepError, StepResult};
use crate::report::{Actor, Origin};
use crate::sync::Latch;

/// A running monitor or task. Dropping this leaves it running.
#[derive(Clone, Debug)]
pub struct Background {
    by: Actor,
    remote: Arc<Remote>,
}

impl Background {
    /// Asks it to end, without waiting.
    ///
    /// A task reads what is ready for it, and is then dropped. A monitor finishes the probe in
    /// flight and takes a last one; if that fails, it probes on until the target recovers.
    pub fn stop(&self) {
        self.remote.stop();
    }

    /// [Stops](Self::stop) it, and waits until it has ended. To let a task run to its own end, use
    /// [`join`](Self::join).
    ///
    /// Use this before breaking on purpose what a monitor watches, so that its last probe is over.
    pub async fn finish(&self) {
        self.stop();
        self.remote.gone().opened().await;
    }

    /// Waits for a task to come to its own end.
    ///
    /// If the task failed, this does not return before the lane's snapshot is done, so the caller
    /// cannot disturb the evidence.
    ///
    /// ```
    /// # async fn write_rows() -> laneway::StepResult { Ok(()) }
    /// # async fn fail_over() -> laneway::StepResult { Ok(()) }
    /// # let mut plan = laneway::Plan::<()>::builder("failover");
    /// plan.step("fail over under load", async |cx| {
    ///     let writer = cx.spawn("writer", write_rows());
    ///     fail_over().await?;
    ///     writer.join().await
    /// });
    /// ```
    ///
    /// # Errors
    ///
    /// If the task failed, or was stopped or dropped first. A monitor has no end of its own, so it
    /// gives an error at once.
    ///
    /// # Cancel safety
    ///
    /// It can be dropped and awaited again, and by many clones at once.
    #[track_caller]
    pub fn join(&self) -> impl Future<Output = StepResult> + Send {
        let class = Class { line: Some(Location::caller().into()), ..Class::default() };
        async move {
            let by = &self.by;
            let problem = match by.origin() {
                Origin::Monitor => format!("{by} has no end of its own to wait for: use `finish`"),
                _ => match self.remote.join().await {
                    Some(Exit::Passed) => return Ok(()),
                    Some(Exit::Failed(said)) => format!("{by} failed: {said}"),
                    Some(Exit::Stopped) | None => format!("{by} was stopped before it ended"),
                },
            };
            Err(StepError::new(problem, class))
        }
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
    /// Its error or panic fails the lane. When the steps end, it reads what is ready for it and is
    /// then dropped; use [`Background::join`] to wait for more than that. It is dropped at once if
    /// the lane fails or this attempt is retried. A task that a cleanup or hook started ends with
    /// that, and a hook's cannot fail the lane. It is polled by the lane's own tokio task, so it
    /// must not block.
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
        let declared = Location::caller();
        self.raw.start_background(
            Origin::Task,
            name.into(),
            declared,
            move |cx, remote| async move { cx.run_task(pin!(task), &remote, declared).await },
        )
    }
}

/// Runs `task` to its end, or gives `None` once the latch opens.
async fn unless<F: Future>(latch: &Latch, task: Pin<&mut F>) -> Option<F::Output> {
    match select(pin!(latch.opened()), task).await {
        Either::Left(_) => None,
        Either::Right((output, _)) => Some(output),
    }
}

impl Core {
    /// Warns of a monitor or task that came too late to start.
    pub(crate) fn lose_background(&self, by: &Actor, declared: &'static Location<'static>) {
        let problem = "started on a context that had ended, so it never ran";
        self.env.warn(&format!("{by} of {}", self.id), problem, declared);
    }
}

impl RawCx {
    async fn run_task(
        &self,
        mut task: Pin<&mut impl Future<Output = StepResult>>,
        remote: &Remote,
        declared: &'static Location<'static>,
    ) -> StepResult {
        if let Some(result) = unless(remote.ending(), task.as_mut()).await {
            return result;
        }
        let wakes = self.core.with(|state| state.task_wakes.get_or_insert_default().clone());
        match drain(task.as_mut(), wakes.unwrap_or_default()).await {
            Drained::Ended(result) => return result,
            Drained::Idle => {}
            Drained::StillBusy => {
                let problem =
                    "still busy when it was stopped, so it may have left a failure unread";
                self.core.env.warn(&self.actor().to_string(), problem, declared);
            }
        }
        // Unless its handle stopped it, the lane drops it, and never during a snapshot.
        if !remote.stopped().is_open() {
            self.core.post(Mail::Drained(self.scope.clone()));
            if let Some(result) = unless(remote.stopped(), task).await {
                return result;
            }
        }
        remote.note_stopped();
        Ok(())
    }

    /// Has the lane run `body`, with a context of its own.
    pub(crate) fn start_background<Fut>(
        &self,
        origin: Origin,
        title: String,
        declared: &'static Location<'static>,
        body: impl FnOnce(RawCx, Arc<Remote>) -> Fut + Send + 'static,
    ) -> Background
    where
        Fut: Future<Output = StepResult> + Send + 'static,
    {
        /// Tells the handle of the end, even if the work is dropped unstarted.
        struct Ending {
            remote: Arc<Remote>,
            started: bool,
        }

        impl Drop for Ending {
            fn drop(&mut self) {
                self.remote.gone().open();
                if !self.started {
                    self.remote.let_join();
                }
            }
        }

        let by = self.core.new_actor(origin, name(title), self.scope.attempt);
        if self.is_cancelled() {
            self.core.lose_background(&by, declared);
        }
        let handle = Background { by: by.clone(), remote: Arc::default() };
        let ending = Ending { remote: handle.remote.clone(), started: false };
        let aside = Aside {
            by,
            declared,
            owner: self.scope.owner(),
            parent: self.scope.parent(),
            sheltered: self.scope.is_sheltered(),
            snapshot: self.scope.snapshot(),
            hook: self.scope.hook().cloned(),
            remote: Some(handle.remote.clone()),
            cancelled: AtomicBool::new(false),
        };
        let start = Box::new(move |raw| {
            let mut ending = ending;
            ending.started = true;
            work(async move {
                let ending = ending;
                body(raw, ending.remote.clone()).await
            })
        });
        self.core.post(Mail::Spawn(Spawn { from: self.scope.clone(), aside, start }));
        handle
    }
}
