//! Turns any bytes into a scenario that must end. Zeros, and too few bytes, give plain ones.

use std::sync::Arc;

use laneway::Stop;

use super::dice::Dice;
use super::scenario::*;

/// Enough bytes for nearly every scenario.
pub const BYTES: usize = 500;

impl Scenario {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut dice = Dice::new(bytes);
        dice.graph = dice.pick(&[50, 0, 90]);
        dice.keeps_keys = dice.chance(12);
        let policy = dice.policy();
        let stops = [policy.timeout, policy.cancel_at, policy.abort_at, policy.drop_at];
        let bounded = stops.iter().any(Option::is_some);
        let plans = (0..dice.pick(&[1, 1, 2])).map(|_| dice.plan(bounded)).collect();
        Self { plans, policy }
    }
}

/// Where a script runs, which decides what it may do.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Step,
    Hook,
    Cleanup,
    Task,
    /// A probe, or a script too deep to register more.
    Leaf,
}

impl Dice<'_> {
    fn policy(&mut self) -> Policy {
        let (often, seldom) = (self.options, self.options / 2);
        let drop_at = self.ticks(seldom / 2, 20);
        Policy {
            concurrency: self.maybe(often, |dice| dice.count(1, 3)),
            max_failures: self
                .maybe(often, |dice| (dice.count(1, 2), dice.pick(&[Stop::Drain, Stop::Cancel]))),
            timeout: self.ticks(seldom, 30),
            cancel_at: self.ticks(often, 20),
            abort_at: self.ticks(seldom, 25),
            drop_at,
            freeze_on_failure: self.chance(often),
            snapshot_on_cancel: self.chance(often),
            max_snapshots: self.maybe(seldom, |dice| dice.count(0, 2)),
            keep_on_failure: self.chance(seldom),
            fail_on_flaky: self.chance(often),
            fail_on_warnings: self.chance(often),
            monitor: self.maybe(seldom, Self::monitor),
            filtered: self.chance(seldom),
            // A dropped run gives no report, so its lanes are known by their events.
            observed: self.chance(40) || drop_at.is_some(),
            observer_panics: self.chance(3),
            report_dir: self.chance(5),
            default_timeouts: self.chance(70),
            seed: self.number(0..=255),
        }
    }

    fn plan(&mut self, run_is_bounded: bool) -> PlanSpec {
        let settings = PlanSettings {
            step_timeout: self.ticks(self.options / 2, 10),
            lane_timeout: self.ticks(self.options / 2, 25),
            snapshot_timeout: self.pick(&[12, 8, 4, 2]),
            cleanup_timeout: self.pick(&[12, 8, 4, 2]),
            retry_lane: self.maybe(self.options, Self::retry),
            target_drop_panics: self.chance(self.faults / 15),
        };
        let bounded = run_is_bounded || settings.step_timeout.or(settings.lane_timeout).is_some();
        PlanSpec {
            lanes: self.count(1, 3),
            hooks: (0..self.pick(&[0, 1, 1, 2])).map(|_| self.script(Place::Hook, 0)).collect(),
            steps: (0..self.count(1, 5)).map(|index| self.step(index, bounded)).collect(),
            settings,
        }
    }

    fn step(&mut self, index: usize, bounded: bool) -> StepSpec {
        if self.chance(self.options / 3) && !self.keeps_keys {
            return StepSpec::default();
        }
        let script = self.script(Place::Step, 0);
        let hangs = script.hangs();
        let locks = if self.chance(self.options * 3 / 2) { self.count(1, 3) } else { 0 };
        StepSpec {
            needs: self.maybe(self.graph, |dice| (0..index).filter(|_| dice.chance(30)).collect()),
            script: Some(script),
            when: self.maybe(self.options / 2, |dice| {
                let says =
                    dice.pick(&[Outcome::False, Outcome::False, Outcome::Error, Outcome::Panic]);
                Condition(dice.fault(FaultKind::End(says)))
            }),
            timeout: self.ticks(self.options, 8).or((hangs && !bounded).then_some(6)),
            grace: self.ticks(self.options * 2, 5).unwrap_or(0),
            retry: self.maybe(self.options * 2, Self::retry),
            concurrency: self
                .maybe(self.options / 2, |dice| dice.count(1, 2))
                .filter(|_| !self.keeps_keys),
            locks: (0..locks)
                .map(|_| Lock { key: self.key(), exclusive: self.chance(60) })
                .collect(),
            layered: self.chance(self.options / 2),
            output_drop_panics: self.chance(self.faults / 15),
        }
    }

    fn key(&mut self) -> u8 {
        if self.keeps_keys { 1 } else { self.pick(&[1, 1, 2, 3]) }
    }

    fn retry(&mut self) -> RetrySpec {
        let delay = self.number(0..=3);
        RetrySpec {
            attempts: self.pick(&[2, 3, 3, 1]),
            delay,
            cap: self.ticks(30, 3).map(|more| delay + more),
            jitter: self.chance(15),
            within: self.ticks(15, 20),
            only_errors: self.chance(15),
            only_if_panics: self.chance(4),
        }
    }

    fn monitor(&mut self) -> MonitorSpec {
        MonitorSpec {
            every: self.number(0..=4),
            probe_timeout: self.pick(&[10, 5, 2]),
            budget: self.ticks(40, 6).unwrap_or(0),
            keep_going: self.chance(25),
            probe: self.script(Place::Leaf, 0),
        }
    }

    fn script(&mut self, place: Place, depth: u32) -> Arc<Script> {
        use {FaultKind::*, Outcome::*};
        let place = if depth > 2 { Place::Leaf } else { place };
        let acts = self.count(0, if place == Place::Step { 4 } else { 2 });
        let mut acts: Vec<_> = (0..acts).map(|_| self.act(place, depth + 1)).collect();
        if self.keeps_keys && place == Place::Step && self.chance(40) {
            acts.splice(0..0, [Act::Lock(1), Act::KeepKeys]);
        }
        let rate = if place == Place::Step { self.faults } else { self.faults * 2 / 3 };
        let fault = self.maybe(rate, |dice| {
            let kind = match dice.number(0..=15) {
                0..=4 => End(Error),
                5 | 6 => End(Panic),
                7..=9 => Hang,
                10 => End(Fatal),
                11 => End(SkipStep),
                12 => End(SkipLane),
                13 => End(RetryAfter(dice.number(0..=6))),
                14 => PanicOnCall,
                _ => PanicOnDrop,
            };
            dice.fault(kind)
        });
        let on_cancel = self.maybe(25, |dice| dice.pick(&[Ok, Ok, Error, Error, SkipLane, Panic]));
        Arc::new(Script { acts, fault, on_cancel })
    }

    fn fault(&mut self, kind: FaultKind) -> Fault {
        Fault {
            kind,
            lane: self.maybe(40, |dice| dice.count(0, 2)),
            after: self.pick(&[0, 0, 0, 0, 0, 1, 1, 2]),
            times: self.pick(&[1, 1, 2, 1000]),
        }
    }

    fn spawn(&mut self, depth: u32) -> Act {
        use Handling::*;
        let mut script = self.script(Place::Task, depth);
        if self.chance(30) {
            let backlog = (0..3).map(|_| if self.chance(50) { Act::Spin } else { Act::Yield });
            script = Arc::new(Script { acts: backlog.collect(), ..*script });
        }
        let hangs = script.hangs();
        Act::Spawn(
            script,
            self.pick(&[Leave, Leave, Stop, Finish, if hangs { Leave } else { Join }]),
        )
    }

    fn act(&mut self, place: Place, depth: u32) -> Act {
        let (step, leaf) = (place == Place::Step, place == Place::Leaf);
        // A task that held a key would hold it until the steps end, which may be waiting for it.
        let may_lock = !leaf && place != Place::Task;
        match self.number(0..=31) {
            9 | 10 => Act::Yield,
            11 if self.chance(25) => Act::Spin,
            12 => Act::Record,
            13 | 14 => Act::Get(self.count(0, 4)),
            15 => Act::Wait(WaitSpec {
                limit: self.number(0..=6),
                every: self.number(1..=7),
                probe: self.pick(&[0, 0, 1, 2, 4]),
                ready_after: self.number(0..=7),
            }),
            16 | 17 if may_lock => Act::Lock(self.key()),
            18 if may_lock => Act::Unlock,
            19 | 20 if !leaf => Act::Defer(self.script(Place::Cleanup, depth)),
            21..=24 if step => Act::Defer(self.script(Place::Cleanup, depth)),
            25 if !leaf => Act::Keep { drop_panics: self.chance(self.faults / 3) },
            26 | 27 if step => Act::Hook(self.script(Place::Hook, depth)),
            28 if !leaf => self.spawn(depth),
            29 if step => self.spawn(depth),
            30 | 31 if step => Act::Monitor(self.monitor()),
            _ => Act::Sleep(self.number(1..=4)),
        }
    }
}
