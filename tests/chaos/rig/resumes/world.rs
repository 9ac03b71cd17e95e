//! What the steps of a series have made and done, and the rules that this must keep at every moment.

use std::cell::RefCell;
use std::collections::BTreeMap;

use laneway::{Cx, Resource, StepResult};
use serde::{Deserialize, Serialize};

use super::spec::{Level, StepSpec};
use crate::rig::scenario::span;

thread_local! {
    pub static WORLD: RefCell<World> = RefCell::default();
}

/// A step in a lane. A child's lane has its parent's, and its own number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub lane: u64,
    pub child: Option<(usize, u64)>,
    pub step: usize,
}

#[derive(Default)]
pub struct World {
    pub steps: Vec<StepSpec>,
    pub trace: Vec<String>,
    pub violations: Vec<String>,
    /// Each attempt, and whether it has passed.
    pub attempts: Vec<(Place, bool)>,
    /// The resources that exist, each with its attempt.
    pub alive: BTreeMap<usize, usize>,
    /// For each resource, its attempt and whether its removal has ended.
    registered: Vec<(usize, bool)>,
}

#[derive(Serialize, Deserialize)]
pub struct Thing(pub usize);

impl Resource for Thing {
    const KIND: &'static str = "thing";

    async fn remove(self, _: Cx<()>) -> StepResult {
        tokio::time::sleep(span(1)).await;
        WORLD.with_borrow_mut(|world| world.remove(self.0));
        Ok(())
    }
}

impl World {
    pub fn require(&mut self, holds: bool, otherwise: impl FnOnce() -> String) {
        self.violations.extend((!holds).then(otherwise));
    }

    pub fn latest(&self, place: Place) -> Option<usize> {
        self.attempts.iter().rposition(|it| it.0 == place)
    }

    /// Whether a step at `user` relies on what the one at `base` has made.
    pub fn builds_on(&self, user: Place, base: Place) -> bool {
        let follows = |step: usize| self.steps[step].needs.contains(&base.step);
        match (self.steps[base.step].level, user.child) {
            (Level::Setup, _) => self.steps[user.step].level != Level::Setup || follows(user.step),
            _ if user.lane != base.lane || self.steps[user.step].level == Level::Setup => false,
            (Level::Lane, Some((parent, _))) => parent == base.step || follows(parent),
            _ => user.child == base.child && follows(user.step),
        }
    }

    /// `inputs` are the outputs that it has read, which are numbers of attempts.
    pub fn begin(&mut self, place: Place, inputs: &[usize]) -> usize {
        self.trace.push(format!("attempt {} at {place:?}", self.attempts.len()));
        let is_own = |attempt: &usize| self.attempts[*attempt].0 == place;
        let stale = self.alive.values().any(is_own);
        self.require(!stale, || format!("{place:?} runs again, and has not been undone"));
        for &input in inputs {
            let (base, has_passed) = self.attempts[input];
            let is_whole = !self.registered.contains(&(input, true));
            let is_good = has_passed && is_whole && self.latest(base) == Some(input);
            self.require(is_good, || {
                format!("{place:?} goes on from attempt {input}, which is gone")
            });
        }
        self.attempts.push((place, false));
        self.attempts.len() - 1
    }

    pub fn register(&mut self, attempt: usize) -> usize {
        self.registered.push((attempt, false));
        self.registered.len() - 1
    }

    pub fn make(&mut self, thing: usize) {
        self.trace.push(format!("made {thing} in attempt {}", self.registered[thing].0));
        self.alive.insert(thing, self.registered[thing].0);
    }

    fn remove(&mut self, thing: usize) {
        self.trace.push(format!("removed {thing}"));
        let (attempt, was_removed) = self.registered[thing];
        self.require(!was_removed, || format!("{thing} is removed twice"));
        self.registered[thing].1 = true;
        let (place, existed) = (self.attempts[attempt].0, self.alive.remove(&thing).is_some());
        let reruns = |it: Place| {
            self.steps[it.step].reruns || it.child.is_some_and(|(it, _)| self.steps[it].reruns)
        };
        let comes_first = |(&other, &its): (&usize, &usize)| {
            let is_on_top = !reruns(place) && self.builds_on(self.attempts[its].0, place);
            (is_on_top || (its == attempt && other > thing)).then_some(other)
        };
        let other = self.alive.iter().find_map(comes_first).filter(|_| existed);
        self.require(other.is_none(), || format!("{thing} is removed before {other:?}"));
    }
}
