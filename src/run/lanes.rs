//! The lanes that a run is given. Until its turn comes, a lane is no more than a name and a target.

use std::fmt::Display;
use std::sync::Arc;

use foldhash::HashSet;
use smol_str::SmolStr;
use tokio::task::JoinHandle;
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use super::Run;
use crate::error::{StepError, StepResult};
use crate::expression::check_label;
use crate::guard;
use crate::lane::LaneStart;
use crate::limits::MAX_NAME;
use crate::plan::{Compiled, Plan};
use crate::report::{Labels, LaneId, LaneReport, RowKind};
use crate::shape::first_repeat;
use crate::text::{Number, bounded, write_bounded};

impl Run {
    /// Adds a lane of `plan` for each target, named as the target displays.
    ///
    /// Lanes are admitted in the order given. A plan's name and a lane's must together be unique
    /// in the run, and a lane's name at most 1,024 bytes.
    pub fn lanes<T>(self, plan: &Plan<T>, targets: impl IntoIterator<Item = T>) -> Self
    where
        T: Display + Send + Sync + 'static,
    {
        self.add(plan, targets, by_display())
    }

    /// Adds a lane of `plan` for each name and target. See [`lanes`](Self::lanes).
    pub fn named_lanes<T, N>(
        self,
        plan: &Plan<T>,
        targets: impl IntoIterator<Item = (N, T)>,
    ) -> Self
    where
        T: Send + Sync + 'static,
        N: Into<String>,
    {
        self.add(plan, targets, by_name)
    }

    fn add<T: Send + Sync + 'static, I>(
        mut self,
        plan: &Plan<T>,
        items: impl IntoIterator<Item = I>,
        split: impl FnMut(I) -> StepResult<(SmolStr, T)>,
    ) -> Self {
        self.spec.refusals.extend(self.spec.lanes.add(plan, items, split).err());
        self
    }
}

impl<T: Send + Sync + 'static> Plan<T> {
    /// A [`Run`] with this plan's name, and a lane for each target.
    pub fn run(&self, targets: impl IntoIterator<Item = T>) -> Run
    where
        T: Display,
    {
        Run::new(self.name()).lanes(self, targets)
    }
}

pub(super) fn by_display<T: Display>() -> impl FnMut(T) -> StepResult<(SmolStr, T)> {
    let mut name = String::new();
    move |target| {
        name.clear();
        write_bounded(&mut name, &target, MAX_NAME)?;
        Ok((SmolStr::new(&name), target))
    }
}

pub(super) fn by_name<N: Into<String>, T>((name, target): (N, T)) -> StepResult<(SmolStr, T)> {
    Ok((SmolStr::new(name.into()), target))
}

pub(super) fn checked_labels(labels: impl Iterator<Item = String>) -> StepResult<Labels> {
    let checked = labels.map(|label| check_label(&label).map(|()| label.into()));
    checked.collect::<Result<_, _>>().map_err(StepError::without_line)
}

/// The copy of `labels` that earlier lanes have.
fn shared(labels: Labels, known: &mut HashSet<Labels>) -> Labels {
    if labels.is_empty() || (!known.contains(&labels) && known.insert(labels.clone())) {
        return labels;
    }
    known.get(&labels).cloned().unwrap_or(labels)
}

#[derive(Default)]
pub(super) struct LaneList {
    /// Every lane, as not yet run.
    reports: Vec<LaneReport>,
    /// Their targets, in the same order.
    groups: Vec<LaneGroup>,
}

impl LaneList {
    /// Adds a lane for each item, of which `split` makes a name and a target. Both are user code.
    pub(super) fn add<T: Send + Sync + 'static, I>(
        &mut self,
        plan: &Plan<T>,
        items: impl IntoIterator<Item = I>,
        mut split: impl FnMut(I) -> StepResult<(SmolStr, T)>,
    ) -> StepResult {
        let (mut targets, mut known) = (Vec::new(), HashSet::default());
        let labellers = &plan.compiled.settings.labellers;
        let listed = guard::catch(|| {
            let items = items.into_iter();
            // Only a hint, which may be absurd.
            let expected = items.size_hint().0;
            let _ = (targets.try_reserve(expected), self.reports.try_reserve(expected));
            for item in items {
                let (name, target) = split(item)?;
                let id = LaneId { outline: plan.compiled.outline.clone(), name };
                let mut report = LaneReport::not_run(id, RowKind::Lane);
                if !labellers.is_empty() {
                    let labels = labellers.iter().flat_map(|labels| labels(&target));
                    report.labels = shared(checked_labels(labels)?, &mut known);
                }
                self.reports.push(report);
                targets.push(target);
            }
            Ok(())
        });
        self.groups.push(LaneGroup {
            plan: plan.compiled.clone(),
            targets: Box::new(targets.into_iter()),
        });
        let explain = |error: StepError| {
            error.context(format_args!("cannot list the lanes of plan '{}'", plan.name()))
        };
        listed.flatten().map_err(explain)
    }

    /// Puts the lanes of `other` after the first `position` groups.
    pub(super) fn insert(&mut self, position: usize, other: Self) {
        let before: usize = self.groups[..position].iter().map(|group| group.targets.len()).sum();
        self.reports.splice(before..before, other.reports);
        self.groups.splice(position..position, other.groups);
    }

    /// Gives every lane those labels too.
    pub(super) fn label_all(&mut self, labels: &Labels) {
        let mut known = HashSet::default();
        for lane in self.reports.iter_mut().filter(|_| !labels.is_empty()) {
            let all = lane.labels.as_slice().iter().chain(labels.as_slice());
            lane.labels = shared(all.cloned().collect(), &mut known);
        }
    }

    /// `order` has the present position of each lane.
    pub(super) fn reorder(&mut self, order: &[usize]) {
        let each = self.groups.drain(..).flat_map(|LaneGroup { plan, targets }| {
            targets
                .split()
                .into_iter()
                .map(move |targets| LaneGroup { plan: plan.clone(), targets })
        });
        let mut lanes: Vec<_> = self.reports.drain(..).zip(each).map(Some).collect();
        (self.reports, self.groups) = order.iter().filter_map(|&at| lanes[at].take()).unzip();
    }

    pub(super) fn len(&self) -> usize {
        self.reports.len()
    }

    pub(super) fn reports(&self) -> &[LaneReport] {
        &self.reports
    }

    pub(super) fn reports_mut(&mut self) -> &mut [LaneReport] {
        &mut self.reports
    }

    pub(super) fn groups(&self) -> &[LaneGroup] {
        &self.groups
    }

    /// Drops the lanes that `keep` does not list as true, and gives the panics of those drops.
    pub(super) fn retain(&mut self, keep: &[bool]) -> Vec<StepError> {
        let (mut for_lanes, mut for_targets) = (keep.iter(), keep.iter());
        self.reports.retain(|_| for_lanes.next() == Some(&true));
        self.reports.shrink_to_fit();
        let mut keeps = || for_targets.next() == Some(&true);
        self.groups.iter_mut().flat_map(|group| group.targets.retain(&mut keeps)).collect()
    }

    /// Checks that the run has lanes, and that each list of them has.
    pub(super) fn check_not_empty(&self) -> Result<(), String> {
        if self.reports.is_empty() {
            return Err("the run has no lanes; `allow_empty` lets such a run pass".to_owned());
        }
        self.check_each_list()
    }

    pub(super) fn check_each_list(&self) -> Result<(), String> {
        match self.groups.iter().find(|group| group.targets.len() == 0) {
            Some(group) => Err(format!(
                "a list of the lanes of plan '{}' is empty, so nothing there is tested; `allow_empty` lets such a run pass",
                group.plan.outline.plan
            )),
            None => Ok(()),
        }
    }

    /// Checks that no name is too long, or is that of another lane or of a setup.
    pub(super) fn check_names(&self, setups: &[LaneId]) -> Result<(), String> {
        let ids = || self.reports.iter().map(LaneReport::id);
        if let Some(id) = ids().find(|id| id.name().len() > MAX_NAME) {
            let (limit, start) = (Number(MAX_NAME), bounded(id, 100));
            return Err(format!("a lane's name is over the limit of {limit} bytes: {start}"));
        }
        match first_repeat(ids().chain(setups)) {
            Some(id) => Err(format!("lane '{}' of plan '{}' is repeated", id.name(), id.plan())),
            None => Ok(()),
        }
    }

    pub(super) fn into_parts(self) -> (Vec<LaneReport>, Vec<LaneGroup>) {
        (self.reports, self.groups)
    }
}

/// Consecutive lanes of one plan.
pub(super) struct LaneGroup {
    pub(super) plan: Arc<Compiled>,
    pub(super) targets: Box<dyn Targets>,
}

impl LaneGroup {
    /// That of a setup or a monitor, which is one lane with no target.
    pub(super) fn single(plan: Arc<Compiled>) -> Self {
        Self { plan, targets: Box::new(vec![()].into_iter()) }
    }
}

/// A queue of targets, without their type.
pub(super) trait Targets: Send {
    fn len(&self) -> usize;

    /// A queue for each target.
    fn split(self: Box<Self>) -> Vec<Box<dyn Targets>>;

    /// Starts a lane on the next target, under `subscriber` if there is one.
    fn spawn(&mut self, start: LaneStart, subscriber: Option<&Dispatch>) -> JoinHandle<LaneReport>;

    /// Drops the next target. The error is the panic of that drop.
    #[cfg(feature = "temporal")]
    fn drop_next(&mut self) -> Result<(), StepError>;

    /// Drops the targets for which `keep` gives false, and gives the panics of those drops.
    fn retain(&mut self, keep: &mut dyn FnMut() -> bool) -> Vec<StepError>;
}

impl<T: Send + Sync + 'static> Targets for std::vec::IntoIter<T> {
    fn len(&self) -> usize {
        ExactSizeIterator::len(self)
    }

    fn split(self: Box<Self>) -> Vec<Box<dyn Targets>> {
        self.map(|target| Box::new(vec![target].into_iter()) as _).collect()
    }

    fn spawn(&mut self, start: LaneStart, subscriber: Option<&Dispatch>) -> JoinHandle<LaneReport> {
        let task = start.into_task(self.next().expect("every lane has a target"));
        match subscriber {
            Some(subscriber) => tokio::spawn(task.with_subscriber(subscriber.clone())),
            None => tokio::spawn(task),
        }
    }

    #[cfg(feature = "temporal")]
    fn drop_next(&mut self) -> Result<(), StepError> {
        guard::discard(self.next())
    }

    fn retain(&mut self, keep: &mut dyn FnMut() -> bool) -> Vec<StepError> {
        let (mut kept, mut panics) = (Vec::new(), Vec::new());
        for target in std::mem::take(self) {
            if keep() {
                kept.push(target);
            } else {
                panics.extend(guard::discard(target).err());
            }
        }
        *self = kept.into_iter();
        panics
    }
}
