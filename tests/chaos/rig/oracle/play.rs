//! Builds a campaign's runs through the public API, with code that does what its scripts say.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use laneway::{
    Cx, Failure, FailureKind, Monitor, Plan, PlanBuilder, Report, Retry, Run, StepError, StepResult,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::spec::{Campaign, PlanSpec, RunSpec, Script, StepSpec, Tries, Wait};
use super::trace::{Call, Claim, Job, Outcome, Role, Row};
use crate::rig::play::raise;
use crate::rig::run::{flag, set};
use crate::rig::scenario::span;

/// The target of the bystander's lane. Those of the other plan are lower.
const BYSTANDER: usize = 9;
/// That of the sound child in a call of its own.
const FORERUNNER: usize = 8;

type Trace = Arc<Mutex<Vec<Call>>>;

/// Spends that long in a wait on some context, unless that is cancelled.
type Waiter = Arc<dyn Fn(Duration) -> BoxFuture<'static, ()> + Send + Sync>;

pub async fn drive(campaign: &Campaign) -> Result<(Vec<Call>, Vec<Claim>), String> {
    if campaign.resumes { resume(campaign).await } else { rerun(campaign).await }
}

/// Plays each round on one saved state, until one passes.
async fn resume(campaign: &Campaign) -> Result<(Vec<Call>, Vec<Claim>), String> {
    let (trace, mut claims, mut state) = (Trace::default(), Vec::new(), TempDir::new().unwrap());
    for (round, spec) in campaign.rounds.iter().enumerate() {
        let job = Job { round, shard: None };
        let mut run = Site::new(&trace, job).run(&campaign.run, spec.lost).seed(0);
        run = flag(run, campaign.allow_empty, Run::allow_empty).resume(state.path());
        let (tell, mut at_kill) = tokio::sync::oneshot::channel();
        let (steps, calls) = (state.path().join("steps.jsonl"), trace.clone());
        run = set(run, spec.cancel_at, |it, at| {
            it.cancel_on(async move {
                sleep(span(at)).await;
                let _ = tell.send((std::fs::read(steps), calls.lock().unwrap().clone()));
            })
        });
        let passed = finish(run, campaign.loaded_from).await?.passed();
        if let Some((Ok(steps), calls)) = at_kill.try_recv().ok().filter(|_| spec.is_killed) {
            (state, *trace.lock().unwrap()) = (TempDir::new().unwrap(), calls);
            std::fs::write(state.path().join("steps.jsonl"), steps).unwrap();
            continue;
        }
        claims.push(Claim { source: "the run", job, passed: Ok(passed) });
        if passed {
            break;
        }
    }
    let calls = std::mem::take(&mut *trace.lock().unwrap());
    Ok((calls, claims))
}

/// Plays each round, and joins the reports in every way, until one of those is refused.
async fn rerun(campaign: &Campaign) -> Result<(Vec<Call>, Vec<Claim>), String> {
    let (trace, mut claims, mut all) = (Trace::default(), Vec::new(), Vec::new());
    let (mut last, mut joined) = (None::<Report>, None::<Report>);
    for (round, spec) in campaign.rounds.iter().enumerate() {
        let mut claim = |source, shard, report: Result<Report, laneway::MergeError>| {
            let passed = report.as_ref().map(Report::passed).map_err(ToString::to_string);
            claims.push(Claim { source, job: Job { round, shard }, passed });
            report.ok()
        };
        let earlier = if spec.follows_last { &last } else { &joined };
        let mut reports = Vec::new();
        for &shard in if spec.is_sharded { &[Some(1), Some(2)][..] } else { &[None] } {
            let site = Site::new(&trace, Job { round, shard });
            let mut run = site.run(&campaign.run, spec.lost).seed(0);
            run = flag(run, campaign.allow_empty, Run::allow_empty);
            run = set(run, shard, |it, shard| it.shard(shard, 2).split_by_count());
            run = set(run, spec.filtered, |it, lane| {
                it.filter(move |id| id.name() != lane.to_string())
            });
            run = set(run, spec.cancel_at, |it, at| it.cancel_on(sleep(span(at))));
            run = set(run, earlier.as_ref(), Run::rerun);
            reports.extend(claim("the run", shard, Ok(finish(run, campaign.loaded_from).await?)));
        }
        all.extend(reports.iter().cloned());
        last = if spec.is_sharded {
            claim("merge", None, Report::merge(reports))
        } else {
            reports.pop()
        };
        let Some(own) = last.clone() else { break };
        joined = match joined {
            None => Some(own),
            Some(joined) => {
                claim("merge_with_reruns", None, Report::merge_with_reruns(all.clone()));
                claim("with_rerun", None, joined.with_rerun(own))
            }
        };
        if joined.is_none() {
            break;
        }
    }
    let calls = std::mem::take(&mut *trace.lock().unwrap());
    Ok((calls, claims))
}

async fn finish(run: Run, loaded_from: Option<&str>) -> Result<Report, String> {
    let folder = loaded_from.map(|_| TempDir::new().unwrap());
    let run = set(run, folder.as_ref(), |it, folder| it.report_dir(folder.path()));
    let mut report = timeout(Duration::from_secs(120), run).await.map_err(|_| "the run hangs")?;
    let Some(folder) = folder else { return Ok(report) };
    let verdict = report.verdict();
    for file in ["report.json", "events.jsonl"] {
        let loaded =
            Report::load(folder.path().join(file)).map_err(|it| format!("{file}: {it}"))?;
        if loaded.verdict() != verdict {
            return Err(format!("the run says {verdict}, and {file} {}", loaded.verdict()));
        }
        if loaded_from == Some(file) {
            report = loaded;
        }
        // The journal must do without it.
        let _ = std::fs::remove_file(folder.path().join("report.json"));
    }
    Ok(report)
}

/// Where some planted code is: in which run, and under which step.
#[derive(Clone)]
struct Site {
    trace: Trace,
    job: Job,
    parent: Option<Arc<Call>>,
    parents_waiter: Option<Waiter>,
}

/// A step of a plan at a site.
#[derive(Clone)]
struct Planted<T> {
    site: Site,
    row: fn(&T) -> Row,
    at: usize,
    step: Arc<StepSpec>,
    steps_in_plan: usize,
}

trait Target: Clone + Send + Sync + 'static {}
impl Target for () {}
impl Target for usize {}

impl Site {
    fn new(trace: &Trace, job: Job) -> Self {
        Self { trace: trace.clone(), job, parent: None, parents_waiter: None }
    }

    fn run(&self, spec: &RunSpec, lost: Option<usize>) -> Run {
        let lanes: Vec<_> = (0..spec.lanes).filter(|&lane| Some(lane) != lost).collect();
        let plan = self.plan("lanes", &spec.plan, |&lane| Row::Lane(lane));
        let list = self.planted(|()| Row::List);
        let listed = if lanes.is_empty() { Outcome::Empty } else { Outcome::Pass };
        let mut run = match spec.lanes_from.clone() {
            None => {
                list.begin(Role::Step, Row::List, 1, 1).end(listed, true);
                let name = |lane: usize| match lane {
                    1 if spec.has_like_names => "0 #2".to_owned(),
                    lane => lane.to_string(),
                };
                let mut lanes: Vec<_> = lanes.into_iter().map(|lane| (name(lane), lane)).collect();
                let is_later = self.parent.as_ref().is_some_and(|it| !it.is_first);
                (spec.has_like_names && is_later).then(|| lanes.reverse());
                Run::new("campaign").named_lanes(&plan, lanes)
            }
            Some(script) => Run::new("campaign").lanes_from(&plan, async move |cx| {
                let mut open = list.open(&cx, Role::Step);
                let outcome = open.act(&script).await;
                let outcome = if outcome == Outcome::Pass { listed } else { outcome };
                open.conclude(&cx, outcome)?;
                Ok(if outcome == Outcome::Empty { Vec::new() } else { lanes })
            }),
        };
        run = set(run, spec.bystander.as_ref(), |it, spec| {
            it.lanes(&self.plan("bystander", spec, |&lane| Row::Lane(lane)), [BYSTANDER])
        });
        run = set(run, spec.setup.as_ref(), |it, spec| {
            it.setup(&self.plan("setup", spec, |()| Row::Setup))
        });
        set(run, spec.monitor.clone(), |it, script| {
            let planted = self.planted(|()| Row::Monitor);
            it.monitor(monitor(), async move |cx| {
                planted.open(&cx, Role::Step).play(cx, script).await
            })
        })
    }

    fn planted<T>(&self, row: fn(&T) -> Row) -> Planted<T> {
        Planted { site: self.clone(), row, at: 0, step: Arc::default(), steps_in_plan: 1 }
    }

    fn plan<T: Target>(&self, name: &str, spec: &PlanSpec, row: fn(&T) -> Row) -> Plan<T> {
        // Shards do not merge if child plans of one name differ, so each is named for its place.
        let path = self.parent.iter().flat_map(|parent| &parent.path);
        let place: String = path
            .map(|&(row, at)| format!(" {}{at}", if row == Row::Setup { 's' } else { 'l' }))
            .collect();
        let mut plan = Plan::<T>::builder(format!("{name}{place}"));
        if let Some(attempts) = spec.attempts {
            plan.retry_lane(Retry::attempts(attempts).fixed(span(1)));
        }
        if let Some(script) = spec.hook.clone() {
            let planted = self.planted(row);
            plan.snapshot("hook", async move |cx, _| {
                planted.open(&cx, Role::Hook).play(cx, script).await
            });
        }
        let (mut units, mut bools) = (Vec::new(), Vec::new());
        for (at, step) in spec.steps.iter().cloned().enumerate() {
            let planted =
                Planted { at, step, steps_in_plan: spec.steps.len(), ..self.planted(row) };
            if planted.step.work.has(Outcome::False) {
                bools.push((at, planted.declare(&mut plan, &units, &bools, |is_true| is_true)));
            } else {
                units.push((at, planted.declare(&mut plan, &units, &bools, drop)));
            }
        }
        plan.build().unwrap()
    }
}

fn monitor() -> Monitor {
    Monitor::new("monitor").every(span(4))
}

fn waiter<T: Target>(cx: Cx<T>) -> Waiter {
    Arc::new(move |time| {
        let (cx, probe) = (cx.clone(), move || sleep(time).map(Ok));
        async move { drop(cx.wait("it", Duration::from_secs(30)).eventually(probe).await) }.boxed()
    })
}

/// The handles of some of a plan's steps, with their places in it.
type Handles<O> = [(usize, laneway::Handle<O>)];

impl<T: Target> Planted<T> {
    fn declare<O: Serialize + DeserializeOwned + Send + Sync + 'static>(
        self,
        plan: &mut PlanBuilder<T>,
        units: &Handles<()>,
        bools: &Handles<bool>,
        output: fn(bool) -> O,
    ) -> laneway::Handle<O> {
        let (spec, planted) = (self.step.clone(), self.clone());
        let mut step =
            plan.step(format!("s{}", self.at), move |cx| planted.attempt(cx).map_ok(output));
        if let Some(needs) = &spec.needs {
            step = step.needs_nothing();
            step = units
                .iter()
                .filter(|it| needs.contains(&it.0))
                .fold(step, |it, need| it.needs(need.1));
            step = bools
                .iter()
                .filter(|it| needs.contains(&it.0))
                .fold(step, |it, need| it.needs(need.1));
        }
        step = set(step, spec.retry, |it, (n, gap)| it.retry(Retry::attempts(n).fixed(span(gap))));
        step = set(step, spec.timeout, |it, limit| it.timeout(span(limit)));
        let leaves_code = spec.monitor.is_some() || spec.task.is_some() || spec.cleanup.is_some();
        step = if leaves_code { step.rerun_on_resume() } else { step.saved() };
        step = flag(step, spec.keep_going, |it| it.keep_going());
        step = set(step, spec.when.clone().zip(Some(self.clone())), |it, (script, planted)| {
            it.when(move |cx| {
                let mut open = planted.open(cx, Role::When);
                match open.scripted(&script) {
                    Outcome::SkipStep => Ok(open.conclude(cx, Outcome::SkipStep).is_ok()),
                    outcome => open.conclude(cx, outcome).map(|()| true),
                }
            })
        });
        flag(step, spec.has_known, |it| it.known_failure("known", move |it| self.accepts(it)))
            .handle()
    }

    fn accepts(&self, failure: &Failure) -> bool {
        let accepts = failure.kind() == FailureKind::Timeout || failure.message() == "KnownError";
        if accepts {
            // A lane's own name is one digit, and a child's follows those of its ancestors.
            let name = failure.lane().unwrap().name().rsplit('/').next().unwrap();
            let (row, by) = (Row::Lane(name[..1].parse().unwrap()), failure.by());
            self.begin(Role::Known, row, by.lane_attempt(), by.attempt()).end(Outcome::Pass, true);
        }
        accepts
    }

    /// Gives `false` for [`Outcome::False`].
    fn attempt(self, cx: Cx<T>) -> BoxFuture<'static, StepResult<bool>> {
        let mut open = self.open(&cx, Role::Step);
        let (planted, call) = (self.clone(), open.call.clone());
        let beside = move |role| planted.begin(role, call.row(), call.lane_attempt, call.attempt);
        if let Some((script, beside)) = self.step.cleanup.clone().zip(Some(beside.clone())) {
            cx.defer("cleanup", move |cx| beside(Role::Cleanup).play(cx, script));
        }
        if let Some(script) = self.step.task.clone() {
            let of_parent = self.site.parents_waiter.clone();
            cx.spawn("task", beside(Role::Task).play_task(cx.clone(), script, of_parent));
        }
        if let Some((script, keeps_going)) = self.step.monitor.clone() {
            let monitor = flag(monitor(), keeps_going, Monitor::keep_going);
            cx.monitor(monitor, move |cx| beside(Role::Monitor).play(cx, script));
        }
        async move {
            let (work, children) = (&self.step.work, self.step.children.as_ref());
            let mut outcome = open.scripted(work);
            let gets_there = matches!(outcome, Outcome::Pass | Outcome::False | Outcome::Abandon);
            if let Some(children) = children.filter(|it| it.come_first || gets_there) {
                let site = Site {
                    parent: Some(Arc::new(open.call.clone())),
                    parents_waiter: Some(waiter(cx.clone())),
                    ..self.site.clone()
                };
                if children.follow_a_pass {
                    let sound = PlanSpec { steps: vec![Arc::default()], ..PlanSpec::default() };
                    let plan = site.plan("forerunner", &sound, |&lane| Row::Lane(lane));
                    cx.run(plan.run([FORERUNNER])).await?;
                }
                let ended = cx.run(site.run(&children.run, None));
                if outcome == Outcome::Abandon {
                    // The harm is done even if the step is then cut short.
                    open.end(outcome, false);
                } else if let Err(error) = ended.await
                    && !children.result_is_ignored
                {
                    open.end(Outcome::ChildError, !cx.is_cancelled());
                    return Err(error);
                }
            }
            outcome = open.act(work).await;
            open.conclude(&cx, outcome).map(|()| outcome != Outcome::False)
        }
        .boxed()
    }

    fn open(&self, cx: &Cx<T>, role: Role) -> OpenCall {
        self.begin(role, (self.row)(cx.target()), cx.lane_attempt(), cx.attempt())
    }

    fn begin(&self, role: Role, row: Row, lane_attempt: u32, attempt: u32) -> OpenCall {
        let (Site { trace, job, parent, .. }, mut calls) =
            (&self.site, self.site.trace.lock().unwrap());
        let parent = parent.as_deref();
        let call = Call {
            number: calls.len(),
            job: *job,
            path: parent.iter().flat_map(|it| it.path.clone()).chain([(row, self.at)]).collect(),
            ancestors: parent.map_or(Vec::new(), |it| [&it.ancestors[..], &[it.number]].concat()),
            lane_attempt,
            attempt,
            is_first: parent.map_or(job.round == 0, |it| it.is_first)
                && lane_attempt.max(attempt) <= 1,
            role,
            step: self.step.clone(),
            steps_in_plan: self.steps_in_plan,
            outcome: Outcome::Hang,
            is_heard: false,
            overran: false,
        };
        calls.push(call.clone());
        OpenCall { trace: trace.clone(), call, start: Instant::now() }
    }
}

/// Writes its call to the trace when it is dropped.
struct OpenCall {
    trace: Trace,
    call: Call,
    start: Instant,
}

impl OpenCall {
    fn scripted(&self, script: &Script) -> Outcome {
        let call = &self.call;
        let lane =
            if let Row::Lane(lane) = call.row() { lane } else { call.job.shard.unwrap_or(1) - 1 };
        let applies = |tries| match tries {
            Tries::All => true,
            Tries::First => call.is_first,
            Tries::Later => !call.is_first,
            Tries::Round(round) => call.job.round == round,
            Tries::Reruns => call.job.round > 0,
            Tries::LaneAttempt(attempt) => call.lane_attempt == attempt,
            Tries::Attempt(attempt) => call.attempt == attempt,
        };
        let rule = script.rules.iter().find(|it| applies(it.1) && it.2.is_none_or(|it| it == lane));
        rule.map_or(Outcome::Pass, |rule| rule.0)
    }

    /// Takes the script's time, and tells how to end.
    async fn act(&self, script: &Script) -> Outcome {
        if script.takes > 0 {
            sleep(span(script.takes)).await;
        }
        match self.scripted(script) {
            Outcome::Hang => pending().await,
            outcome => outcome,
        }
    }

    async fn play<T: Target>(mut self, cx: Cx<T>, script: Script) -> StepResult {
        let outcome = self.act(&script).await;
        self.conclude(&cx, outcome)
    }

    async fn play_task<T: Target>(
        mut self,
        cx: Cx<T>,
        script: Script,
        of_parent: Option<Waiter>,
    ) -> StepResult {
        let (own, time) = (waiter(cx.clone()), span(script.takes));
        match self.call.step.task_wait {
            None => return self.play(cx, script).await,
            Some(Wait::OnItsStep) => own(time).await,
            Some(Wait::OnItsParent) => of_parent.unwrap_or(own)(time).await,
            Some(Wait::InTokioTask) => drop(JoinSet::from_iter([own(time)]).join_all().await),
            Some(Wait::WithItsError) => {
                let _error = cx.wait("it", Duration::ZERO).until(async || Ok(false)).await;
                sleep(time).await;
            }
        }
        self.conclude(&cx, self.scripted(&script))
    }

    fn end(&mut self, outcome: Outcome, is_heard: bool) {
        (self.call.outcome, self.call.is_heard) = (outcome, is_heard);
    }

    fn conclude<T: Target>(&mut self, cx: &Cx<T>, outcome: Outcome) -> StepResult {
        self.end(outcome, !cx.is_cancelled());
        let message = || format!("{outcome:?}");
        match outcome {
            Outcome::Error | Outcome::KnownError => Err(message().into()),
            Outcome::Fatal => Err(StepError::fatal(message())),
            Outcome::Panic => raise(message()),
            Outcome::SkipStep => Err(StepError::skip_step(message())),
            Outcome::SkipLane => Err(StepError::skip_lane(message())),
            _ => Ok(()),
        }
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let limit = self.call.step.timeout.filter(|_| self.call.role == Role::Step);
        self.call.overran = limit.is_some_and(|limit| self.start.elapsed() >= span(limit));
        if let Some(call) = self.trace.lock().unwrap().get_mut(self.call.number) {
            *call = self.call.clone();
        }
    }
}
