//! Work that goes on beside a lane's steps.

use std::ops::ControlFlow::{Break, Continue};
use std::panic::Location;
use std::pin::{Pin, pin};
use std::sync::Arc;

use super::checks::POLLED_TASK;
use super::context::{Cx, RawCx};
use super::dropped_tasks::DropWatch;
use super::last_look::{LastLook, Stay, unless};
use super::mail::{Mail, Spawn};
use super::scope::Scope;
use super::shared::LaneShared;
use super::stand_in::with_stand_in;
use super::task_control::{TaskControl, TaskExit};
use super::work::Work;
use crate::error::{Class, StepError, StepResult};
use crate::guard::Guarded;
use crate::report::{Actor, Origin};

/// A running monitor or task. Dropping this leaves it running.
#[derive(Clone, Debug)]
pub struct Background {
    by: Actor,
    control: Arc<TaskControl>,
}

impl Background {
    /// Asks it to end, without waiting.
    ///
    /// A task reads what is ready for it, and is then dropped with any error that it holds. A monitor finishes the probe in
    /// flight and takes a last one; if that fails, it probes on until the target recovers.
    pub fn stop(&self) {
        self.control.stop();
    }

    /// [Stops](Self::stop) it, and waits until it has ended. To let a task run to its own end, use
    /// [`join`](Self::join).
    ///
    /// Use this before breaking on purpose what a monitor watches, so that its last probe is over.
    pub async fn finish(&self) {
        self.stop();
        self.control.gone().opened().await;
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
                _ => match self.control.join().await {
                    Some(TaskExit::Passed) => return Ok(()),
                    Some(TaskExit::Failed(said)) => format!("{by} failed: {said}"),
                    Some(TaskExit::Stopped) | None => format!("{by} was stopped before it ended"),
                },
            };
            Err(StepError::new(problem, class))
        }
    }

    /// A monitor or task of `lane` that will run `body`, and what the lane needs in order to start it.
    pub(crate) fn prepare<Fut>(
        lane: &Arc<LaneShared>,
        from: Option<Scope>,
        by: Actor,
        declared: &'static Location<'static>,
        control: TaskControl,
        body: impl FnOnce(RawCx, Arc<TaskControl>) -> Fut + Send + 'static,
    ) -> (Self, Spawn)
    where
        Fut: Future<Output = StepResult> + Send + 'static,
    {
        let (lane, control) = (lane.clone(), Arc::new(control));
        let scope = Scope::of_background(
            lane.new_id(),
            by.clone(),
            declared,
            from.as_ref(),
            control.clone(),
        );
        let is_late = from.as_ref().is_some_and(|from| lane.is_cancelled(from));
        let (cx, end) = (
            RawCx::new(lane, scope.clone()),
            EndGuard { control: control.clone(), started: false },
        );
        let stand_in =
            (by.origin() == Origin::Monitor && from.is_some() && !is_late).then(|| cx.clone());
        let mut work = Work::new(async move {
            let mut end = end;
            end.started = true;
            body(cx, end.control.clone()).await
        });
        if let Some(cx) = stand_in {
            work = with_stand_in(work, cx);
        }
        (Self { by, control }, Spawn { from, scope, is_late, start: Box::new(move |_| work) })
    }

    /// Has the lane of `cx` run `body`, with a context of its own.
    pub(crate) fn start<Fut>(
        cx: &RawCx,
        origin: Origin,
        title: String,
        declared: &'static Location<'static>,
        control: TaskControl,
        body: impl FnOnce(RawCx, Arc<TaskControl>) -> Fut + Send + 'static,
    ) -> Self
    where
        Fut: Future<Output = StepResult> + Send + 'static,
    {
        let by = cx.lane().new_actor(origin, cx.name(title), cx.scope().attempt_number());

        let (handle, spawn) =
            Self::prepare(cx.lane(), Some(cx.scope().clone()), by, declared, control, body);
        if let Some(unread) = cx.lane().try_post(Mail::Spawn(spawn)) {
            cx.recorder().lose_mail(unread);
        }
        handle
    }
}

/// Tells the handle of the end, even if the work is dropped unstarted.
struct EndGuard {
    control: Arc<TaskControl>,
    started: bool,
}

impl Drop for EndGuard {
    fn drop(&mut self) {
        self.control.gone().open();
        if !self.started {
            self.control.let_join();
        }
    }
}

impl<T: Send + Sync + 'static> Cx<T> {
    /// Starts a task beside the steps, for a watch or a check with state.
    ///
    /// Its error or panic fails the lane. It lives as long as the steps do, so use [`Background::join`] for a check
    /// that must come to its own end. It is dropped at once if the lane fails or this attempt is retried. A task
    /// that a cleanup or hook started ends with that, and a hook's cannot fail the lane. It is polled by the lane's
    /// own tokio task, so it must not block.
    ///
    /// When the steps end, it takes a last look before it is dropped:
    ///
    /// - It reads what is ready for it, in at most 100,000 polls or 5 s in them. On a real clock, it goes on for another
    ///   100 ms, so [`finish`](Background::finish) it before a step tears down what it uses.
    /// - It has a minute to finish any `eventually`, `until` or `exec` that it is in, or it fails the lane.
    /// - A loop of those is dropped with a warning after a minute or 100 turns, so [`stop`](Background::stop) one
    ///   that has no end. So is a task or monitor that begins a minute after the steps ended, or after 10,000 others.
    /// - It stays while the error of any wait or command in the lane is less than a minute old, and has been neither
    ///   returned nor dropped, since that may be on its way to the task. So an expected error that a step keeps can
    ///   delay the lane's end. After two minutes of that it warns, and stays for no further error. Nor does it stay
    ///   for those of a loop that has had its warning.
    ///   The errors of the lane's ancestors, descendants and setups count as the lane's, but it waits for no other lane.
    /// - If it is dropped with the error of any lane's wait or command, it fails its own, unless that is recent and there was such
    ///   a loop. One that a step, task or monitor got counts as dealt with once it is a minute old and held elsewhere.
    /// - If its lane was skipped, or a known failure has cut its step short or left others out, it finishes no wait or
    ///   command. It is reported as cancelled unless it came to its own end.
    ///
    /// A task may be awaiting a `tokio::spawn`, so it also stays for the waits and commands that any has begun on the
    /// contexts of the lane's steps. After a minute such a wait is given an error, with a warning.
    /// If the task is dropped while the error of such a wait is a minute old and still held, the lane fails after its cleanups, unless
    /// it has dropped that error itself, as with an output. So a load in a tokio task should keep only its errors' text.
    ///
    /// On the context of an ancestor or setup, the task stays only until such a wait is a minute old, since that lane may
    /// be awaiting it. That lane then finishes the tokio task's waits after its own steps. Meanwhile the tokio task must
    /// drop no error, though a probe may return one to its wait. The run fails for any that does not come back to a
    /// lane, even one for using the task's context after its end, and a resume runs again all that has passed.
    /// A tokio task that outlasts a second such minute, or makes shorter waits for a minute or 100 turns, is given up with a
    /// warning, for later lanes too.
    ///
    /// Nothing shows what else a tokio task is doing, so await or abort it in a step, or `join` the task that awaits it.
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
        Background::start(
            self.raw(),
            Origin::Task,
            name.into(),
            declared,
            TaskControl::default(),
            move |cx, control| async move {
                let task = pin!(cx.guarded(POLLED_TASK.scope(cx.clone(), task)));
                let mut watch = DropWatch { task: &cx, stay: None };
                let result = run_task(&cx, task, &control, &mut watch, declared).await;
                watch.stay = None;
                result
            },
        )
    }
}

async fn run_task(
    cx: &RawCx,
    mut task: Pin<&mut Guarded<impl Future<Output = StepResult>, impl FnMut(StepError)>>,
    control: &TaskControl,
    watch: &mut DropWatch<'_>,
    declared: &'static Location<'static>,
) -> StepResult {
    let mut look = LastLook::new(cx, control, declared);
    // Unless its handle stops it, the lane drops it, and never during a snapshot.
    let to_own_end = async {
        loop {
            let stay = match unless(control.asked_to_look(), look.run(task.as_mut())).await {
                Ok(result) => return result,
                Err(true) => Stay::Checks,
                Err(false) => Stay::Errors,
            };
            match look.take(task.as_mut(), stay).await {
                Break(result) => return result,
                Continue(has_waited) => {
                    watch.stay = Some(stay);
                    cx.lane().post(Mail::Looked { scope: cx.scope().clone(), has_waited });
                }
            }
        }
    };
    if let Ok(result) = unless(control.stopped().opened(), to_own_end).await {
        return result;
    } else if let Break(result) = look.take(task.as_mut(), Stay::Nothing).await {
        return result;
    }
    control.note_stopped();
    task.stop()
}
