//! Builds a suite's runs through the public API, and drives the outermost to its end.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use laneway::{Cx, EventKind, Failure, Monitor, Plan, Retry, Run, StepError, StepResult};
use tempfile::TempDir;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::resource::{Created, sweep};
use super::spec::{Awaiting, Fault, LONG, PlanSpec, RunSpec, Suite, Work};
use super::trace::{NEVER, Played, Row, RunSeen, Span, Tracer, What};
use crate::rig::play::raise;
use crate::rig::run::{flag, set};
use crate::rig::scenario::span;

pub async fn drive(suite: &Suite, paused: bool) -> Played {
    let patience = Duration::from_secs(120);
    let (tracer, finished) = (Tracer::default(), Arc::new(Notify::new()));
    let folder = suite.report_dir.then(|| TempDir::new().unwrap());
    let mut run = Site::new(&tracer, &suite.run, None).run().seed(0);
    run = flag(run, suite.freeze_on_failure, Run::freeze_on_failure);
    run = flag(run, suite.keep_on_failure, Run::keep_on_failure);
    run = flag(run, suite.snapshot_on_cancel, Run::snapshot_on_cancel);
    run = set(run, suite.max_snapshots, Run::max_snapshots);
    run = set(run, suite.cancel_at, |it, at| it.cancel_on(sleep(span(at))));
    run = set(run, suite.abort_at, |it, at| it.abort_on(sleep(span(at))));
    run = set(run, folder.as_ref(), |it, folder| it.report_dir(folder.path()));
    run = set(run, suite.drop_at.map(|_| finished.clone()), |it, finished| {
        it.observe(move |event| {
            if matches!(event.kind(), EventKind::RunFinished { .. }) {
                finished.notify_one();
            }
        })
    });

    let report = timeout(suite.drop_at.map_or(patience, span), run).await.ok();
    let has_ended = report.is_some()
        || (suite.drop_at.is_some() && timeout(patience, finished.notified()).await.is_ok());
    let trace = tracer.write(|trace, _| std::mem::take(trace));
    sleep(span(1)).await;
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let survivors = if paused { Arc::strong_count(&tracer.0) - 1 + tasks() } else { 0 };
    let mut sweeps = None;
    if let Some(folder) = folder.as_ref().filter(|_| has_ended) {
        sweeps = Some([sweep(folder.path()).await, sweep(folder.path()).await]);
    }
    Played { trace, has_ended, report, folder, sweeps, survivors }
}

/// A target that says which row of its run it is.
trait Target: Send + Sync + 'static {
    fn row(&self) -> Row;
}

impl Target for () {
    fn row(&self) -> Row {
        Row::Setup
    }
}

impl Target for usize {
    fn row(&self) -> Row {
        Row::Lane(*self)
    }
}

/// One run of the suite, as its code knows it.
#[derive(Clone)]
struct Site {
    tracer: Tracer,
    spec: Arc<RunSpec>,
    number: usize,
}

impl Site {
    fn new(tracer: &Tracer, spec: &Arc<RunSpec>, parent: Option<usize>) -> Self {
        let number = tracer.write(|trace, _| {
            trace.runs.push(RunSeen { spec: spec.clone(), parent, passed: None });
            trace.runs.len() - 1
        });
        Self { tracer: tracer.clone(), spec: spec.clone(), number }
    }

    fn run(&self) -> Run {
        let (spec, site) = (&*self.spec, self.clone());
        let (plan, lanes) = (self.plan::<usize>("lanes", &spec.plan), 0..spec.lanes);
        let mut run = match spec.listing {
            None => Run::new("suite").lanes(&plan, lanes),
            Some(work) => Run::new("suite").lanes_from(&plan, async move |cx| {
                site.begin(&cx, Row::Setup, What::Listing).work(&cx, work).await.map(|()| lanes)
            }),
        };
        run = set(run, spec.setup.as_ref(), |it, setup| it.setup(&self.plan("setup", setup)));
        run = set(run, spec.concurrency, Run::concurrency);
        run = set(run, spec.max_failures, |it, (lanes, then)| it.max_failures(lanes, then));
        run = set(run, spec.timeout.map(span), Run::timeout);
        run = flag(run, !spec.waves.is_empty(), |it| it.waves(spec.waves.clone()));
        set(run, spec.monitor, |it, (fails_from, keeps_going)| {
            let monitor =
                flag(Monitor::new("monitor").every(span(3)), keeps_going, Monitor::keep_going);
            let (site, probes) = (self.clone(), Arc::new(AtomicUsize::new(0)));
            it.monitor(monitor, async move |cx| {
                let _open = site.begin(&cx, Row::Monitor, What::Probe);
                laneway::ensure!(probes.fetch_add(1, Ordering::Relaxed) < fails_from, "down");
                Ok(())
            })
        })
    }

    fn plan<T: Target>(&self, name: &str, spec: &PlanSpec) -> Plan<T> {
        let mut plan = Plan::<T>::builder(name);
        let retry = || Retry::attempts(2).fixed(span(1));
        if spec.retry_lane {
            plan.retry_lane(retry());
        }
        if let Some(limit) = spec.lane_timeout {
            plan.lane_timeout(span(limit));
        }
        if let Some(takes) = spec.hook {
            let site = self.clone();
            plan.snapshot("hook", async move |cx, failure: Failure| {
                let _open = site.begin(&cx, cx.target().row(), What::Hook(failure.lane().cloned()));
                sleep(span(takes)).await;
                cx.attach(cx.lane().to_string(), "seen");
                Ok(())
            });
        }
        let mut handles = Vec::new();
        for (at, spec) in spec.steps.iter().enumerate() {
            let site = self.clone();
            let mut step =
                plan.step(format!("s{at}"), move |cx| site.attempt(cx, at)).grace(span(spec.grace));
            step = set(step, spec.needs.as_ref(), |it, needs| {
                needs.iter().fold(it.needs_nothing(), |it, &need| it.needs::<()>(handles[need]))
            });
            step = set(step, spec.timeout, |it, limit| it.timeout(span(limit)));
            step = set(step, spec.retry, |it, allows| it.retry(retry().only_if(move |_| allows)));
            step = flag(step, spec.keep_going, |it| it.keep_going());
            let panics = spec.matcher_panics;
            let matcher = move |_: &Failure| !panics || raise("matcher".to_owned());
            step = flag(step, spec.known_failure, |it| it.known_failure("known", matcher));
            step = set(step, spec.key, |it, (key, is_alone)| match is_alone {
                true => it.exclusive(move |_| key.to_string()),
                false => it.shared(move |_| key.to_string()),
            });
            handles.push(step.handle());
            if spec.then_barrier {
                plan.barrier(format!("after s{at}"));
            }
        }
        plan.build().unwrap()
    }

    fn attempt<T: Target>(self, cx: Cx<T>, at: usize) -> BoxFuture<'static, StepResult> {
        let row = cx.target().row();
        let open = self.begin(&cx, row, What::Attempt(at));
        let (spec, owner) = (self.spec.clone(), open.number);
        let step = &spec.plan_of(row).steps[at];
        let mut registered = None;
        match step.cleanup.map(|work| (self.clone(), work)) {
            Some((site, work)) if step.is_removal => {
                let removal = move |cx| site.clean_up(cx, row, owner, work).boxed();
                let created = Created { attempt: owner, removal: Some(Box::new(removal)) };
                registered = Some(cx.defer_removal(created));
            }
            Some((site, work)) => {
                cx.defer(format!("#{owner}"), move |cx| site.clean_up(cx, row, owner, work));
            }
            None => {}
        }
        if let Some(work) = step.task {
            let (site, watcher) = (self.clone(), cx.clone());
            cx.spawn("task", async move {
                let open = site.begin(&watcher, row, What::Task(owner));
                open.work(&watcher, work).await?;
                pending().await
            });
        }
        let (children, work) = (step.children.clone(), step.work);
        Box::pin(async move {
            if let Some(registered) = registered {
                registered.await?;
            }
            if let Some((spec, awaiting)) = children {
                let site = Self::new(&self.tracer, &spec, Some(owner));
                let children = cx.run(site.run());
                let result = match awaiting {
                    Awaiting::Never => None,
                    Awaiting::AtMost(limit) => timeout(span(limit), children).await.ok(),
                    _ => Some(children.await),
                };
                self.tracer.write(|trace, _| {
                    trace.runs[site.number].passed = result.as_ref().map(Result::is_ok)
                });
                if let (Some(Err(error)), Awaiting::WithQuestionMark) = (result, awaiting) {
                    open.note(|span| span.returned = true);
                    return Err(error);
                }
            }
            open.work(&cx, work).await
        })
    }

    async fn clean_up<T: Target>(
        self,
        cx: Cx<T>,
        row: Row,
        owner: usize,
        work: Work,
    ) -> StepResult {
        self.begin(&cx, row, What::Cleanup(owner)).work(&cx, work).await
    }

    fn begin<T: Target>(&self, cx: &Cx<T>, row: Row, what: What) -> OpenSpan {
        let (lane, attempt) = (cx.lane().clone(), (cx.lane_attempt(), cx.attempt()));
        let number = self.tracer.write(|trace, start| {
            let [returned, raised, was_cancelled] = [false; 3];
            let (run, end) = (self.number, NEVER);
            trace.spans.push(Span {
                what,
                run,
                row,
                lane,
                attempt,
                start,
                end,
                returned,
                fault: None,
                raised,
                was_cancelled,
            });
            trace.spans.len() - 1
        });
        OpenSpan { tracer: self.tracer.clone(), number, row }
    }
}

impl RunSpec {
    pub fn plan_of(&self, row: Row) -> &PlanSpec {
        self.setup.as_ref().filter(|_| row == Row::Setup).unwrap_or(&self.plan)
    }
}

/// Ends its span when it is dropped.
struct OpenSpan {
    tracer: Tracer,
    number: usize,
    row: Row,
}

impl OpenSpan {
    fn note(&self, change: impl FnOnce(&mut Span)) {
        self.tracer.write(|trace, _| trace.spans.get_mut(self.number).map(change));
    }

    async fn work<T: Target>(&self, cx: &Cx<T>, work: Work) -> StepResult {
        let lane = if let Row::Lane(lane) = self.row { lane } else { 0 };
        let bit = lane + if cx.attempt() + cx.lane_attempt() > 2 { 4 } else { 0 };
        let fault = work.fault.filter(|_| work.strikes >> bit & 1 == 1);
        match if fault == Some(Fault::Long) { LONG } else { work.takes } {
            0 => {}
            takes => sleep(span(takes)).await,
        }
        let raised = matches!(fault, Some(Fault::Error | Fault::Panic));
        let was_cancelled = cx.is_cancelled();
        self.note(|span| {
            (span.returned, span.raised, span.was_cancelled) = (true, raised, was_cancelled);
            span.fault = fault;
        });
        let message = format!("span#{}.", self.number);
        match fault {
            None | Some(Fault::Long) => Ok(()),
            Some(Fault::Error) => Err(message.into()),
            Some(Fault::Panic) => raise(message),
            Some(Fault::SkipStep) => Err(StepError::skip_step("skipped")),
            Some(Fault::SkipLane) => Err(StepError::skip_lane("skipped")),
        }
    }
}

impl Drop for OpenSpan {
    fn drop(&mut self) {
        self.tracer.write(|trace, now| trace.spans.get_mut(self.number).map(|span| span.end = now));
    }
}
