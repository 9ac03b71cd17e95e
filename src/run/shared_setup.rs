//! A setup that tests share: a lane with a saved state of its own, which the first test runs and the others
//! restore.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::lanes::LaneList;
use super::restore::{KnownPlans, Restoration};
use super::resume::OpenStates;
use super::{RootOptions, Run, RunSpec};
use crate::analysis::digest::SweepCommand;
use crate::blocking::{on_thread, real_sleep};
use crate::cx::{ResumeOptions, SavedGroup};
use crate::error::{StepError, StepResult};
use crate::hash;
use crate::plan::{Compiled, Plan};
use crate::report::LaneReport;
use crate::runtime::RunState;
use crate::store::{LedgerOrigin, SavedState, SharedPhase, StateLine, StatePlace};
use crate::text::{Plain, slug};

/// How often a test looks whether another has made the setup ready.
const LOOK: Duration = Duration::from_millis(20);

impl Run {
    /// Runs `plan` once for all the tests of a binary that give a plan with the same name. The
    /// manual has [the rules](crate::manual::resume#a-setup-that-tests-share).
    ///
    /// The first test runs its steps, and the others restore them as a [resume](Self::resume) does. It is
    /// cleaned up after the last. The run may have a [`setup`](Self::setup) of its own within it. Without
    /// the harness, nothing is shared, and it is a setup like any other, though a run that has one of its
    /// own too cannot then be resumed.
    ///
    /// ```
    /// # fn main() -> Result<(), laneway::PlanError> {
    /// use laneway::{Plan, ensure};
    ///
    /// let mut registry = Plan::<()>::builder("registry");
    /// let data = registry.step("make a folder", async |cx| cx.temp_dir().await).saved().handle();
    ///
    /// let mut push = Plan::<&str>::builder("push");
    /// push.step("push", async move |cx| Ok(ensure!(cx.get(data)?.is_dir())));
    /// let run = push.build()?.run(["amd64", "arm64"]).shared_setup(&registry.build()?);
    /// # Ok(()) }
    /// ```
    pub fn shared_setup(mut self, plan: &Plan<()>) -> Self {
        if self.spec.setup.shared.replace(plan.compiled.clone()).is_some() {
            self.spec
                .refuse("the run has two shared setups: put their steps in one plan".to_owned());
        }
        self
    }

    #[cfg(feature = "harness")]
    pub(crate) fn sharing(mut self, sharing: Sharing) -> Self {
        self.root.sharing = Some(sharing);
        self
    }
}

/// What the harness tells a run of the tests that it may share a setup with.
#[cfg_attr(not(feature = "harness"), allow(dead_code))]
pub(crate) struct Sharing {
    /// The same for all the tests of one command.
    pub(crate) invocation: String,
    /// Where the setup with that key is saved.
    pub(crate) place: Box<dyn Fn(&str) -> StatePlace + Send>,
    /// Sees to it that the setup is cleaned up, whatever becomes of this test.
    pub(crate) guard: SetupGuard,
}

type SetupGuard = Box<dyn FnOnce(&StatePlace) -> io::Result<()> + Send>;

/// A shared setup that the run has yet to join.
pub(super) struct SharedSetup {
    plan: Arc<Compiled>,
    place: StatePlace,
    sharing: Sharing,
    origin: LedgerOrigin,
    options: Arc<ResumeOptions>,
    opened: OpenStates,
    fail_on_flaky: bool,
}

/// One that it has joined.
pub(super) struct JoinedSetup {
    pub(super) group: SavedGroup,
    invocation: String,
    digest: u64,
    /// Held while its steps are run for all.
    turn: Option<File>,
}

impl SharedSetup {
    /// `None` unless the run has one, and tests to share it with.
    pub(super) fn of(run: &RunSpec, root: &mut RootOptions) -> Option<Self> {
        let (plan, sharing) = run.setup.shared.clone().zip(root.sharing.take())?;
        // The steps are not in the key, so that a resume finds the setup after they have been mended.
        let name = &*plan.outline.plan;
        let key = format!("{}-{:016x}", slug(name).replace('.', "_"), hash::stable(0, &[name]));
        let place = (sharing.place)(&key);
        let origin = LedgerOrigin {
            is_shared: true,
            saved_states: root.outputs.origin.saved_states.clone(),
            program: root.outputs.origin.program.clone(),
            ..LedgerOrigin::default()
        };
        root.outputs.origin.shared_setup = Some(place.ledger.display().to_string());
        let kinds = root.resume.kinds.clone().unwrap_or_default();
        let options = Arc::new(ResumeOptions {
            kinds,
            from: None,
            until: None,
            gone: Default::default(),
            shows_progress: root.shows_progress,
        });
        let (opened, fail_on_flaky) = (root.resume.opened.clone(), run.options.fail_on_flaky);
        Some(Self { plan, place, sharing, origin, options, opened, fail_on_flaky })
    }

    /// Waits until no other test is running its steps, and checks that it can be used. `None` if the run is
    /// stopped first.
    pub(super) async fn join(
        self,
        run: &Arc<RunState>,
    ) -> StepResult<Option<(JoinedSetup, Restoration)>> {
        let Self { plan, place, sharing, origin, options, opened, fail_on_flaky } = self;
        let Sharing { invocation, guard, .. } = sharing;
        let failed = |why: &dyn std::fmt::Display| {
            StepError::without_line(format!(
                "the shared setup '{}' cannot be used: {why}",
                Plain(&plan.outline.plan)
            ))
        };
        let Some((in_use, turn)) = await_turn(&place, run).await.map_err(|it| failed(&it))? else {
            return Ok(None);
        };
        // No command of this test would clear a setup that another has kept.
        let sweep =
            SweepCommand::line(&place.ledger, origin.program.as_deref().unwrap_or_default());
        let way_out = match run.own_state() {
            Some(_) => format!("\nTo start it and its kept tests afresh, run: {sweep}"),
            None => String::new(),
        };
        let name = plan.outline.plan.clone();
        let Some(state) = on_thread(move || SavedState::load(place, in_use, &name, origin)).await
        else {
            return Ok(None);
        };
        let state = Arc::new(state.map_err(|it| failed(&format_args!("{it}{way_out}")))?);
        run.set_shared_state(state.clone());
        state.read(|saved| saved.secrets.iter().for_each(|secret| _ = run.secrets().add(secret)));
        // Its programs may log them, and other tests copy those logs.
        run.store_secrets();
        let group = SavedGroup::new(state.clone(), true, options);
        state.enter(&invocation);
        let digest = digest_of(&plan);
        let phase = usable_phase(&state, digest).map_err(|it| failed(&it))?;
        let mut joined = JoinedSetup { group: group.clone(), invocation, digest, turn: Some(turn) };
        (phase == Some(SharedPhase::Ready)).then(|| joined.share());
        let mut restoration = Restoration::new(group, true);
        let plans = KnownPlans {
            setup: Some(&plan),
            lanes: &LaneList::default(),
            listed: &[],
            fail_on_flaky: fail_on_flaky && !state.is_read_only(),
        };
        restoration.check(&plans).map_err(|it| failed(&(it + &way_out)))?;
        let is_another = |own: &&Arc<SavedState>| {
            own.read(|it| {
                let has_changed = |it: &String| *it != state.version() || restoration.is_reset();
                it.has_anything() && it.uses.as_ref().is_some_and(has_changed)
            })
        };
        if run.own_state().filter(is_another).is_some() {
            return Err(failed(
                &"the saved state builds on one that has been changed or removed since: start afresh",
            ));
        }
        if phase.is_none() {
            state.begin().and_then(|()| guard(&state.place)).map_err(|it| failed(&it))?;
        }
        joined.tell(SharedPhase::Started);
        opened.add(&state);
        Ok(Some((joined, restoration)))
    }
}

/// Gives the locks that say that the setup is in use, and that it is this test's turn, unless the run is stopped first.
async fn await_turn(place: &StatePlace, run: &RunState) -> io::Result<Option<(File, File)>> {
    while run.may_go_on() {
        place.create()?;
        // The turn comes first, since a keeper holds it while it sweeps, and must find the setup unused.
        if let Some(turn) = place.take_turn()? {
            let in_use = place.lock_file()?;
            return in_use.lock_shared().map(|()| Some((in_use, turn)));
        }
        real_sleep(LOOK).await;
    }
    Ok(None)
}

/// How far the other tests of this invocation have got with it, or why a plan with that digest cannot go on from there.
fn usable_phase(state: &SavedState, digest: u64) -> Result<Option<SharedPhase>, String> {
    let Some((_, phase, its)) = state.read(|saved| saved.shared.clone()) else { return Ok(None) };
    Err(match phase {
        _ if its != digest => {
            "another test gives it other steps: give plans that differ different names".to_owned()
        }
        SharedPhase::Failed(why) => format!("it has failed in another test: {why}"),
        SharedPhase::Started => {
            "the process of the test that was running its steps has ended".to_owned()
        }
        SharedPhase::Ready | SharedPhase::Skipped => return Ok(Some(phase)),
    })
}

/// Stands for the plan's steps, and for which of them run in each test.
fn digest_of(plan: &Compiled) -> u64 {
    let steps = plan.outline.steps.iter().zip(&plan.steps);
    let parts =
        steps.flat_map(|(name, def)| [&**name, if def.reruns_on_resume() { "each" } else { "" }]);
    hash::stable(0, &parts.collect::<Vec<_>>())
}

impl JoinedSetup {
    /// Lets the other tests restore it, now that its steps have passed.
    pub(super) fn make_ready(&mut self, run: &RunState) {
        self.group.state.ledger.flush();
        self.tell(SharedPhase::Ready);
        self.share();
        run.own_state().map(|own| own.record(StateLine::Uses(self.group.state.version())));
    }

    /// Tells the other tests how its lane has ended, unless they have been told that it is ready.
    pub(super) fn leave(self, lane: &LaneReport, run: &RunState) {
        self.group.state.ledger.flush();
        self.tell(match lane.failure() {
            Some(failure) => SharedPhase::Failed(failure.to_string()),
            None if lane.status().is_success() => SharedPhase::Skipped,
            None => SharedPhase::Failed("that test was stopped before it was ready".to_owned()),
        });
        // Its programs' logs may have what another test has named meanwhile.
        let latest = self.group.state.place.peek();
        latest.secrets.iter().for_each(|secret| _ = run.secrets().add(secret));
    }

    fn tell(&self, phase: SharedPhase) {
        let (invocation, plan) = (self.invocation.clone(), self.digest);
        self.group.state.record(StateLine::Shared { invocation, phase, plan });
    }

    fn share(&mut self) {
        self.group.state.make_read_only();
        // Closing would not do: a child that is just starting shares the lock.
        self.turn.take().map(|turn| turn.unlock());
    }
}
