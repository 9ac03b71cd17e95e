//! A run described as plain data: its plans, its policy and its faults.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Milliseconds. Scenarios use few of them, so that ties are common and real time passes quickly.
pub type Ticks = u64;

pub fn span(ticks: Ticks) -> Duration {
    Duration::from_millis(ticks)
}

pub struct Scenario {
    pub plans: Vec<PlanSpec>,
    pub policy: Policy,
}

#[derive(Debug)]
pub struct Policy {
    pub concurrency: Option<usize>,
    pub max_failures: Option<(usize, laneway::Stop)>,
    pub timeout: Option<Ticks>,
    pub cancel_at: Option<Ticks>,
    pub abort_at: Option<Ticks>,
    pub drop_at: Option<Ticks>,
    pub freeze_on_failure: bool,
    pub snapshot_on_cancel: bool,
    pub max_snapshots: Option<usize>,
    pub keep_on_failure: bool,
    pub fail_on_flaky: bool,
    pub fail_on_warnings: bool,
    pub monitor: Option<MonitorSpec>,
    /// Whether each plan is offered one more lane, which a filter leaves out.
    pub filtered: bool,
    pub observed: bool,
    pub observer_panics: bool,
    pub report_dir: bool,
    /// Whether steps that hang are left to the default timeout, where that costs no time.
    pub default_timeouts: bool,
    pub seed: u64,
}

pub struct PlanSpec {
    pub lanes: usize,
    pub steps: Vec<StepSpec>,
    pub hooks: Vec<Arc<Script>>,
    pub settings: PlanSettings,
}

#[derive(Debug)]
pub struct PlanSettings {
    pub step_timeout: Option<Ticks>,
    pub lane_timeout: Option<Ticks>,
    pub snapshot_timeout: Ticks,
    pub cleanup_timeout: Ticks,
    pub retry_lane: Option<RetrySpec>,
    pub target_drop_panics: bool,
}

#[derive(Debug, Default)]
pub struct StepSpec {
    /// `None` waits for every earlier step.
    pub needs: Option<Vec<usize>>,
    /// A barrier has none.
    pub script: Option<Arc<Script>>,
    pub when: Option<Condition>,
    pub timeout: Option<Ticks>,
    pub grace: Ticks,
    pub retry: Option<RetrySpec>,
    pub concurrency: Option<usize>,
    pub locks: Vec<Lock>,
    pub layered: bool,
    pub output_drop_panics: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Lock {
    pub key: u8,
    pub exclusive: bool,
}

/// A `when` that holds, except where its fault strikes.
#[derive(Clone, Copy, Debug)]
pub struct Condition(pub Fault);

#[derive(Clone, Copy, Debug)]
pub struct RetrySpec {
    pub attempts: u32,
    pub delay: Ticks,
    /// With a cap, the delay doubles.
    pub cap: Option<Ticks>,
    pub jitter: bool,
    pub within: Option<Ticks>,
    pub only_errors: bool,
    pub only_if_panics: bool,
}

#[derive(Clone, Debug)]
pub struct MonitorSpec {
    pub every: Ticks,
    pub probe_timeout: Ticks,
    pub budget: Ticks,
    pub keep_going: bool,
    pub probe: Arc<Script>,
}

/// What a step, hook, cleanup, task or probe does: its acts, and then its fault if that strikes.
pub struct Script {
    pub acts: Vec<Act>,
    pub fault: Option<Fault>,
    /// How it ends once its context is cancelled. With `None` it takes no notice.
    pub on_cancel: Option<Outcome>,
}

#[derive(Debug)]
pub enum Act {
    Sleep(Ticks),
    Yield,
    /// Spends more than a whole budget of tokio's.
    Spin,
    Defer(Arc<Script>),
    Keep {
        drop_panics: bool,
    },
    Hook(Arc<Script>),
    Spawn(Arc<Script>, Handling),
    Monitor(MonitorSpec),
    Lock(u8),
    Unlock,
    /// Hands the guards of the keys that it holds to its lane.
    KeepKeys,
    Get(usize),
    Wait(WaitSpec),
    /// A note, a mark and an artifact.
    Record,
}

/// What a script does with the handle of a task that it has just spawned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handling {
    Leave,
    Stop,
    Finish,
    Join,
}

/// A wait whose probes look, take a while, and pass if they looked `ready_after` or more into it.
#[derive(Clone, Copy, Debug)]
pub struct WaitSpec {
    pub limit: Ticks,
    pub every: Ticks,
    pub probe: Ticks,
    pub ready_after: Ticks,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    /// The one lane of the run that it strikes, or else all.
    pub lane: Option<usize>,
    /// In each lane it spares `after` calls and then strikes `times`.
    pub after: u32,
    pub times: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultKind {
    End(Outcome),
    Hang,
    /// The closure panics, and so gives no future.
    PanicOnCall,
    PanicOnDrop,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Ok,
    Error,
    RetryAfter(Ticks),
    Fatal,
    Panic,
    SkipStep,
    SkipLane,
    /// A condition said no.
    False,
}

impl Fault {
    pub fn strikes(&self, lane: Option<usize>, earlier_calls: u32) -> bool {
        (self.lane.is_none() || lane.is_none() || self.lane == lane)
            && (self.after..self.after + self.times).contains(&earlier_calls)
    }
}

impl MonitorSpec {
    /// When a probe is cut off.
    pub fn probe_limit(&self) -> Duration {
        span(if self.budget == 0 {
            self.probe_timeout
        } else {
            self.probe_timeout.min(self.budget)
        })
    }
}

impl Script {
    pub fn hangs(&self) -> bool {
        self.fault.is_some_and(|fault| fault.kind == FaultKind::Hang)
    }
}

impl Scenario {
    /// Whether anything would probe all through an hour. Only steps and the run start monitors.
    pub fn has_monitors(&self) -> bool {
        let steps = self.plans.iter().flat_map(|plan| &plan.steps);
        let mut acts = steps.flat_map(|step| &step.script).flat_map(|script| &script.acts);
        self.policy.monitor.is_some() || acts.any(|act| matches!(act, Act::Monitor(_)))
    }

    /// Carries out [`Policy::default_timeouts`], for a run on the paused clock.
    pub fn leave_hangs_to_the_default(&mut self) {
        if self.policy.default_timeouts && !self.has_monitors() {
            let steps = self.plans.iter_mut().flat_map(|plan| &mut plan.steps);
            steps
                .filter(|step| step.script.as_deref().is_some_and(Script::hangs))
                .for_each(|step| step.timeout = None);
        }
    }

    /// The plan of each lane, in the run's order.
    pub fn lanes(&self) -> impl Iterator<Item = usize> {
        let plans = self.plans.iter().enumerate();
        plans.flat_map(|(index, plan)| std::iter::repeat_n(index, plan.lanes))
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = f.debug_list();
        list.entries(&self.acts).entries(self.fault);
        if let Some(outcome) = self.on_cancel {
            list.entry(&format_args!("OnCancel({outcome:?})"));
        }
        list.finish()
    }
}

impl fmt::Debug for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", terse(&self.policy))?;
        for (index, plan) in self.plans.iter().enumerate() {
            writeln!(f, "p{index}: {} lanes, {}", plan.lanes, terse(&plan.settings))?;
            for (index, hook) in plan.hooks.iter().enumerate() {
                writeln!(f, "  hook{index}: {}", terse(hook))?;
            }
            for (index, step) in plan.steps.iter().enumerate() {
                let barrier = if step.script.is_none() { "barrier " } else { "" };
                writeln!(f, "  s{index}: {barrier}{}", terse(step))?;
            }
        }
        Ok(())
    }
}

/// A value's `Debug`, without the fields that are unset.
fn terse(value: &impl fmt::Debug) -> String {
    let mut text = format!("{value:?}").replace(" }", ", }");
    for unset in [": None,", ": false,", ": [],", ": 0,"] {
        while let Some(at) = text.find(unset) {
            text.replace_range(text[..at].rfind(' ').unwrap_or(0)..at + unset.len(), "");
        }
    }
    text.replace(", }", " }")
}
