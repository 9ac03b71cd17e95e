//! The user code of a scenario: it acts out scripts, and records all that it sees.

use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::{future, panic, ptr, thread};

use futures::future::BoxFuture;
use laneway::{Cx, Failure, Handle, KeyGuard, Monitor, StepError, StepResult};
use tokio::time::Instant;

use super::scenario::*;
use super::trace::*;

/// Where code runs: in one lane, or in the run's monitor.
#[derive(Clone)]
pub struct Stage {
    pub recorder: Arc<Recorder>,
    pub lane: Option<usize>,
    /// The handle of each of the plan's steps. A barrier has none.
    pub handles: Arc<OnceLock<Vec<Option<Handle<Output>>>>>,
}

/// A value that records its drop.
pub struct Token {
    pub stage: Stage,
    pub id: usize,
    name: String,
    drop_panics: bool,
}

/// A lane's target.
pub type Target = Token;

pub struct Output {
    call: usize,
    _token: Token,
    /// An output that holds its context makes a cycle, which the engine must break.
    _cx: Cx<Target>,
}

/// Panics without the panic hook, which would print, and in a fuzz target abort. So a panic that
/// does reach the hook is the engine's own.
pub fn raise(message: String) -> ! {
    panic::resume_unwind(Box::new(message))
}

/// The result that stands for an outcome. Its message names the call, for the checker.
fn conclude(call: usize, outcome: Outcome) -> StepResult {
    let message = || format!("call#{call}");
    Err(match outcome {
        Outcome::Ok | Outcome::False => return Ok(()),
        Outcome::Error => message().into(),
        Outcome::RetryAfter(delay) => StepError::from(message()).retry_after(span(delay)),
        Outcome::Fatal => StepError::fatal(message()),
        Outcome::Panic => raise(message()),
        Outcome::SkipStep => StepError::skip_step(message()),
        Outcome::SkipLane => StepError::skip_lane(message()),
    })
}

impl Stage {
    pub fn token(&self, kind: ItemKind, by: Option<usize>, drop_panics: bool) -> Token {
        let (id, name) = self.recorder.write(|trace, made| {
            let (id, lane) = (trace.items.len(), self.lane);
            trace.items.push(Item {
                id,
                lane,
                kind,
                by,
                made,
                dropped: NEVER,
                drop_panicked: false,
            });
            (id, trace.items[id].name())
        });
        Token { stage: self.clone(), id, name, drop_panics }
    }

    /// The kind of the fault, if it strikes this call of the code at `site`.
    fn strike<S>(&self, site: &S, fault: Option<Fault>) -> Option<FaultKind> {
        let fault = fault?;
        let mut pad = self.recorder.pad();
        let count = pad.counts.entry((self.lane, ptr::from_ref(site).addr())).or_default();
        *count += 1;
        fault.strikes(self.lane, *count - 1).then_some(fault.kind)
    }

    fn begin<T>(&self, cx: &Cx<T>, role: Role, name: String, parent: Option<usize>) -> Life
    where
        T: Send + Sync + 'static,
    {
        let (attempt, lane_attempt) = (cx.attempt(), cx.lane_attempt());
        let id = self.recorder.write(|trace, began| {
            let id = trace.calls.len();

            trace.calls.push(Call {
                id,
                lane: self.lane,
                name: if matches!(role, Role::Task) { format!("{name}{id}") } else { name },
                role,
                parent,
                attempt,
                lane_attempt,
                began,
                outcome: None,
                returned: NEVER,
                cancelled: if cx.is_cancelled() { began } else { NEVER },
                dropped: NEVER,
                drop_panicked: false,
                is_ready: true,
                stopped: false,
            });
            id
        });
        let cx = cx.clone();
        self.recorder.pad().watched.push((id, Box::new(move || cx.is_cancelled())));
        Life { recorder: self.recorder.clone(), id, drop_panics: false }
    }

    pub fn condition(&self, cx: &Cx<Target>, step: usize, when: &Condition) -> StepResult<bool> {
        let life = self.begin(cx, Role::Condition { step }, format!("s{step}"), None);
        let outcome = match self.strike(when, Some(when.0)) {
            Some(FaultKind::End(outcome)) => outcome,
            _ => Outcome::Ok,
        };
        life.end(outcome).map(|()| outcome == Outcome::Ok)
    }

    pub fn attempt(&self, cx: Cx<Target>, step: usize, spec: &StepSpec) -> Played<Output> {
        let (stage, held, drop_panics) = (self.clone(), cx.clone(), spec.output_drop_panics);
        let script = spec.script.as_ref().expect("a barrier has no attempts");
        let life = self.begin(&cx, Role::Attempt { step }, format!("s{step}"), None);
        self.play(cx, script, life, move |call| Output {
            call,
            _token: stage.token(ItemKind::Output, Some(call), drop_panics),
            _cx: held,
        })
    }

    pub fn hook<T>(&self, cx: Cx<T>, name: &str, script: &Arc<Script>, failure: Failure) -> Played
    where
        T: Send + Sync + 'static,
    {
        let life = self.begin(&cx, Role::Hook { failure }, name.to_owned(), None);
        cx.attach(name, life.id.to_string());
        self.play(cx, script, life, drop)
    }

    /// A monitor and its probe.
    pub fn monitor<T: Send + Sync + 'static>(
        &self,
        spec: &MonitorSpec,
        by: Option<usize>,
    ) -> (Monitor, impl FnOnce(Cx<T>) -> Played + Clone + Send + Sync + use<T>) {
        let token = Arc::new(self.token(ItemKind::Monitor(spec.clone()), by, false));
        let monitor = Monitor::new(&token.name)
            .every(span(spec.every))
            .probe_timeout(span(spec.probe_timeout))
            .outage_budget(span(spec.budget));
        let script = spec.probe.clone();
        let probe = move |cx: Cx<T>| {
            let role = Role::Probe { item: token.id };
            let life = token.stage.begin(&cx, role, token.name.clone(), by);
            token.stage.play(cx, &script, life, drop)
        };
        (if spec.keep_going { monitor.keep_going() } else { monitor }, probe)
    }

    fn play<T: Send + Sync + 'static, O>(
        &self,
        cx: Cx<T>,
        script: &Arc<Script>,
        mut life: Life,
        output: impl FnOnce(usize) -> O + Send + 'static,
    ) -> Played<O> {
        let role = self.recorder.pad().trace.calls[life.id].role.clone();
        let is_task = matches!(role, Role::Task);
        let starts_at_poll = matches!(role, Role::Attempt { .. });
        let fault = self.strike(&**script, script.fault);
        life.drop_panics = fault == Some(FaultKind::PanicOnDrop);
        if fault == Some(FaultKind::PanicOnCall) && !is_task {
            let _ = life.end(Outcome::Panic);
        }
        let (stage, script, call) = (self.clone(), script.clone(), life.id);
        let body = async move {
            let acts = pin!(stage.perform(&cx, call, &script, fault));
            let cancellation = pin!(async {
                cx.cancelled().await;
                stage.recorder.write(|_, _| ());
                match script.on_cancel {
                    Some(outcome) => outcome,
                    None => future::pending().await,
                }
            });
            futures::future::select(acts, cancellation).await.factor_first().0
        };
        Played { body: Box::pin(body), output: Some(Box::new(output)), life, starts_at_poll }
    }

    async fn perform<T>(
        &self,
        cx: &Cx<T>,
        call: usize,
        script: &Script,
        fault: Option<FaultKind>,
    ) -> Outcome
    where
        T: Send + Sync + 'static,
    {
        let mut keys = Vec::new();
        let set_ready = |is_ready| self.recorder.pad().trace.calls[call].is_ready = is_ready;
        for act in &script.acts {
            set_ready(matches!(act, Act::Yield | Act::Spin));
            match act {
                Act::Sleep(ticks) => tokio::time::sleep(span(*ticks)).await,
                Act::Yield => tokio::task::yield_now().await,
                Act::Spin => {
                    for _ in 0..150 {
                        tokio::task::coop::consume_budget().await;
                    }
                }
                Act::Lock(key) => keys.extend(self.lock(cx, call, *key).await),
                Act::Unlock => keys.drain(..).for_each(|mut key: Key| key.early = true),
                Act::KeepKeys => {
                    for key in keys.drain(..) {
                        self.recorder.pad().trace.asks[key.ask].kept = true;
                        cx.keep(key);
                    }
                }
                Act::Wait(spec) => self.wait(cx, call, *spec).await,
                Act::Spawn(script, handling) => self.spawn(cx, call, script, *handling).await,
                _ => self.act_at_once(cx, call, act),
            }
        }
        set_ready(false);
        match fault {
            Some(FaultKind::End(outcome)) => outcome,
            Some(FaultKind::Hang) => future::pending().await,
            _ => Outcome::Ok,
        }
    }

    async fn wait<T: Send + Sync + 'static>(&self, cx: &Cx<T>, call: usize, spec: WaitSpec) {
        let start = Instant::now();
        let probe = async || {
            let is_ready = start.elapsed() >= span(spec.ready_after);
            if spec.probe > 0 {
                tokio::time::sleep(span(spec.probe)).await;
            }
            Ok(is_ready)
        };
        let result = cx.wait("luck", span(spec.limit)).every(span(spec.every)).until(probe).await;
        let (passed, timed_out) = (result.is_ok(), result.is_err_and(|error| error.is_timeout()));
        self.recorder.write(|trace, ended| {
            trace.waits.push(Waited { call, spec, took: start.elapsed(), ended, passed, timed_out })
        });
    }

    /// Boxed, since a script's future holds those of the scripts that it spawns.
    fn spawn<'a, T: Send + Sync + 'static>(
        &'a self,
        cx: &Cx<T>,
        call: usize,
        script: &Arc<Script>,
        handling: Handling,
    ) -> BoxFuture<'a, ()> {
        let life = self.begin(cx, Role::Task, "task".to_owned(), Some(call));
        let task = life.id;
        let handle = cx.spawn(format!("task{task}"), self.play(cx.clone(), script, life, drop));
        self.recorder.pad().trace.calls[task].stopped =
            matches!(handling, Handling::Stop | Handling::Finish);
        Box::pin(async move {
            match handling {
                Handling::Leave => {}
                Handling::Stop => handle.stop(),
                Handling::Finish => handle.finish().await,
                Handling::Join => {
                    let passed = handle.join().await.is_ok();
                    self.recorder.write(|trace, at| trace.joins.push(Joined { task, at, passed }));
                }
            }
        })
    }

    fn act_at_once<T: Send + Sync + 'static>(&self, cx: &Cx<T>, call: usize, act: &Act) {
        let by = Some(call);
        match act {
            Act::Defer(script) => {
                let (token, script) = (self.token(ItemKind::Cleanup, by, false), script.clone());
                cx.defer(token.name.clone(), move |cx| {
                    let role = Role::Cleanup { item: token.id };
                    let life = token.stage.begin(&cx, role, token.name.clone(), by);
                    token.stage.play(cx, &script, life, drop)
                });
            }
            Act::Keep { drop_panics } => {
                drop(cx.keep(self.token(ItemKind::Kept, by, *drop_panics)))
            }
            Act::Hook(script) => {
                let (token, script) =
                    (Arc::new(self.token(ItemKind::Hook, by, false)), script.clone());
                cx.snapshot(token.name.clone(), move |cx, failure| {
                    token.stage.hook(cx, &token.name, &script, failure)
                });
            }
            Act::Monitor(spec) => {
                let (monitor, probe) = self.monitor(spec, by);
                cx.monitor(monitor, probe);
            }
            &Act::Get(step) => {
                if let Some(Some(handle)) = self.handles.get().and_then(|all| all.get(step)) {
                    let got = cx.get(*handle).ok().map(|output| output.call);
                    self.recorder.write(|trace, at| trace.reads.push(Read { at, call, step, got }));
                }
            }
            Act::Record => {
                cx.note("a <note>");
                cx.mark("mark");
                cx.attach("../Data.bin", [0xff, call as u8]);
            }
            _ => unreachable!("{act:?} takes time"),
        }
    }

    async fn lock<T: Send + Sync + 'static>(
        &self,
        cx: &Cx<T>,
        call: usize,
        key: u8,
    ) -> Option<Key> {
        let ask = self.recorder.write(|trace, asked| {
            let (granted, refused, released) = (NEVER, NEVER, NEVER);
            trace.asks.push(Ask {
                call,
                key,
                asked,
                granted,
                refused,
                released,
                released_early: false,
                kept: false,
            });
            trace.asks.len() - 1
        });
        let guard = cx.exclusive(key.to_string()).await.ok();
        self.recorder.write(|trace, now| match guard {
            Some(_) => trace.asks[ask].granted = now,
            None => trace.asks[ask].refused = now,
        });
        Some(Key { _guard: guard?, recorder: self.recorder.clone(), ask, early: false })
    }
}

/// The future of a call. It is written by hand, so that its drop is apart from its last poll.
pub struct Played<O = ()> {
    body: BoxFuture<'static, Outcome>,
    output: Option<Box<dyn FnOnce(usize) -> O + Send>>,
    life: Life,
    starts_at_poll: bool,
}

impl<O> Future for Played<O> {
    type Output = StepResult<O>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<StepResult<O>> {
        // The body of an `async` closure starts here, and not at the call.
        if std::mem::take(&mut self.starts_at_poll) {
            self.life.recorder.write(|trace, now| trace.calls[self.life.id].began = now);
        }
        let outcome = std::task::ready!(self.body.as_mut().poll(task));
        let output = self.output.take().expect("a finished future was polled");
        Poll::Ready(self.life.end(outcome).map(|()| output(self.life.id)))
    }
}

/// Records the end and the drop of a call.
struct Life {
    recorder: Arc<Recorder>,
    id: usize,
    drop_panics: bool,
}

impl Life {
    fn end(&self, outcome: Outcome) -> StepResult {
        self.recorder.write(|trace, now| {
            let call = &mut trace.calls[self.id];
            (call.outcome, call.returned) = (Some(outcome), now);
        });
        conclude(self.id, outcome)
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        let panics = self.drop_panics && !thread::panicking();
        self.recorder.write(|trace, now| {
            let call = &mut trace.calls[self.id];
            (call.dropped, call.drop_panicked) = (now, panics);
        });
        // The context may be the last owner of the target, whose drop takes the recorder's lock.
        let watch = self.recorder.pad().watched.extract_if(.., |(id, _)| *id == self.id).next();
        drop(watch);
        if panics {
            raise(format!("drop#{}", self.id));
        }
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        let panics = self.drop_panics && !thread::panicking();
        let recorded = self.stage.recorder.write(|trace, now| {
            let item = trace.items.get_mut(self.id)?;
            (item.dropped, item.drop_panicked) = (now, panics);
            Some(())
        });
        // Once the trace is closed, the checker has the value down as leaked.
        if panics && recorded.is_some() {
            raise(format!("item#{}", self.id));
        }
    }
}

struct Key {
    _guard: KeyGuard,
    recorder: Arc<Recorder>,
    ask: usize,
    early: bool,
}

impl Drop for Key {
    fn drop(&mut self) {
        self.recorder.write(|trace, now| {
            let ask = &mut trace.asks[self.ask];
            (ask.released, ask.released_early) = (now, self.early);
        });
    }
}
