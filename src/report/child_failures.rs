//! The failures that a child lane must answer if it runs again, after a retry of an ancestor, a rerun or a resume.
//!
//! A later pass of its parent's step answers for a child that is gone, since each try may have other children. But
//! one that is there again must not pass by skipping what had failed. And if a setup skips the lanes of a plan, nothing
//! shows which of them are gone, so none counts as gone.
//!
//! Any child that has passed may have caused a failure of its run's setup or monitor, so it must answer that too.

use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use super::actor::{Actor, LaneId, Origin, Parent};
use super::checksum::Checksum;
use super::children::families;
use super::failure::Failure;
use super::lane::LaneReport;
use super::run::Report;
use super::selection::OpenFailure;
use crate::hash;
use crate::shape::Outline;

impl OpenFailure {
    fn new(by: &Actor, step: SmolStr) -> Self {
        let by = Actor { attempt: 1, lane_attempt: 1, ..by.clone() };
        Self { by, step, of_child: false, beside: false, group: None, listing: None }
    }

    /// `None` if it needs no answer.
    pub(crate) fn of(failure: &Failure) -> Option<Self> {
        let own = (failure.origin() == Origin::Step).then(|| failure.by().name.clone());
        let step = own.or_else(|| failure.facts.started_by.clone()).unwrap_or_default();
        let (by, of_child) = (failure.by(), failure.facts.of_child);
        failure.needs_answer().then_some(Self { of_child, ..Self::new(by, step) })
    }

    /// That of the children of a step.
    pub(crate) fn of_children(by: &Actor) -> Self {
        Self { of_child: true, ..Self::new(by, by.name.clone()) }
    }

    /// Whether a lane of that plan could answer it. Changing the failed step is what a resume is for.
    pub(crate) fn concerns(&self, plan: &Outline) -> bool {
        self.step.is_empty() || plan.position(&self.step).is_some()
    }

    /// Adds those of `more` that `list` lacks.
    pub(super) fn add_new(list: &mut Vec<Self>, more: impl IntoIterator<Item = Self>) {
        more.into_iter().for_each(|it| _ = (!list.contains(&it)).then(|| list.push(it)));
    }
}

impl LaneReport {
    /// Those of `earlier` that it has not answered, and those of its own that nothing has.
    pub(crate) fn open_after<'a>(
        &self,
        earlier: impl IntoIterator<Item = &'a OpenFailure>,
    ) -> Vec<OpenFailure> {
        let records = self.records();
        let mut all: Vec<_> =
            earlier.into_iter().filter(|it| !records.answer_earlier(it)).cloned().collect();
        OpenFailure::add_new(&mut all, self.unanswered_failures().filter_map(OpenFailure::of));
        all
    }
}

/// The open failures of child lanes, by their keys.
pub(crate) type FailuresByChild = HashMap<u64, Vec<OpenFailure>>;

/// What a child is known by in every try, though its name gets a number. These digests are stored, so they must
/// never change.
#[derive(Clone, Copy, Debug)]
struct Keys {
    /// Of its parent's key and step, and its own plan.
    group: u64,
    /// Of those, its own name, and its place among those of that name in its parent's attempt.
    own: u64,
}

impl Keys {
    /// Those of the namesake that comes so many places later.
    fn after(self, places: u32) -> Self {
        Self { own: self.own.wrapping_add(places.into()), ..self }
    }

    fn claim(self, parent: &Parent, failure: OpenFailure) -> OpenFailure {
        OpenFailure { group: Some(as_text(self.group)), listing: parent.listing.clone(), ..failure }
    }
}

/// The children of one run.
#[derive(Debug, Default)]
struct Siblings {
    ended: HashSet<u64>,
    /// Those that have passed, and have nothing to answer so far.
    passed: Vec<Keys>,
    /// The first thing that has failed in a setup or monitor beside them.
    failed_beside: Option<Actor>,
}

impl Siblings {
    /// Notes one that has ended.
    fn add(&mut self, child: &LaneReport, keys: Keys, is_auxiliary: bool) {
        // A report that is joined to its rerun has the same run twice.
        if self.ended.contains(&keys.own) {
            *self = Self::default();
        }
        self.ended.insert(keys.own);
        if is_auxiliary {
            child.unanswered_failures().for_each(|failure| self.note_beside(failure));
        } else if child.has_passed() {
            self.passed.push(keys);
        }
    }

    fn note_beside(&mut self, failure: &Failure) {
        // The steps of a setup come before any lane.
        if failure.origin() != Origin::Step {
            self.failed_beside.get_or_insert_with(|| failure.by().clone());
        }
    }
}

/// The keys of children, each with its new list.
type ChangedLists = Vec<(u64, Vec<OpenFailure>)>;

#[derive(Debug, Default)]
pub(crate) struct ChildFailures {
    pub(crate) open: FailuresByChild,
    /// What [`note`](Self::note) last gave for each child that has yet to end.
    unsettled: FailuresByChild,
    keys: HashMap<LaneId, Keys>,
    /// How many children of one name each attempt has had.
    namesakes: HashMap<(u64, u32, u32), u32>,
    /// The runs that each attempt of a parent has started, with the names of those that list their lanes.
    runs: HashMap<(LaneId, Actor), Vec<Option<SmolStr>>>,
    /// How many children of one plan and name each attempt of a parent has left out.
    left_out: HashMap<(LaneId, Actor, LaneId), u32>,
    /// By their parent, its attempt and its call.
    siblings: HashMap<(LaneId, Actor, u32), Siblings>,
}

impl ChildFailures {
    pub(crate) fn new(open: FailuresByChild) -> Self {
        Self { open, ..Self::default() }
    }

    /// Those that still stand at the end of a run.
    pub(crate) fn in_report(report: &Report) -> FailuresByChild {
        let rows = || report.superseded.iter().chain(report.rows());
        let mut children: Vec<_> = rows().filter(|row| row.parent.is_some()).collect();
        // A name is longer than its parent's, and than the one that it was first given.
        children.sort_by_key(|child| child.id.name().len());
        let taken_over = report.header.selection.child_failures.iter();
        let taken_over = taken_over.filter_map(|(key, it)| Some((key.parse().ok()?, it.clone())));
        let mut all = Self::new(taken_over.collect());
        children.into_iter().for_each(|child| all.add_child(child));
        // Each shard has run the setup, and a pass in one answers nothing in another.
        let is_merged = rows().any(|row| row.is_setup() && row.id.name().starts_with("setup ("));
        for row in report.superseded.iter().chain(&report.lanes) {
            // A superseded row does not say which shard it is from.
            let may_be_foreign = is_merged && row.id.name().starts_with("setup/");
            let earlier = all.of(&row.id).to_vec();
            all.update(row);
            if let Some(keys) = all.keys.get(&row.id).filter(|_| may_be_foreign) {
                OpenFailure::add_new(all.open.entry(keys.own).or_default(), earlier);
            }
        }
        let setups: Vec<_> = families(&report.setups).filter(|it| it[0].attempts > 0).collect();
        if setups.is_empty() {
            return all.open;
        }
        let (before, mut in_any) = (all.open.clone(), FailuresByChild::default());
        for family in setups {
            family.iter().for_each(|row| _ = all.update(row));
            for (key, open) in std::mem::replace(&mut all.open, before.clone()) {
                OpenFailure::add_new(in_any.entry(key).or_default(), open);
            }
        }
        in_any
    }

    /// Gives a child its key. That must come after its parent's, and those of its earlier namesakes.
    pub(crate) fn add_child(&mut self, LaneReport { id, parent, .. }: &LaneReport) {
        let Some(parent) = parent.as_deref().filter(|_| !self.keys.contains_key(id)) else {
            return;
        };
        let added = (Parent::stems(id.name()).count() - 1).saturating_sub(parent.own_numbers);
        let is_taken =
            |name: &&str| self.keys.contains_key(&LaneId { name: (*name).into(), ..id.clone() });
        let stems = Parent::stems(id.name()).skip(1).take(added);
        let name = stems.take_while(is_taken).last().unwrap_or(id.name());
        let (first, namesakes) = self.first_keys(parent, id.plan(), name);
        *namesakes += 1;
        let keys = first.after(namesakes.saturating_add(parent.left_out) - 1);
        self.keys.insert(id.clone(), keys);
    }

    /// Notes a child that does not run, since it has passed in an earlier process. It has only its own name.
    pub(crate) fn add_left_out(&mut self, parent: &Parent, child: &LaneId) {
        let left_out = self.left_out_namesakes(parent, child);
        let name = parent.prefix() + child.name();
        let (first, &mut namesakes) = self.first_keys(parent, child.plan(), &name);
        self.siblings(parent).passed.push(first.after(namesakes + left_out));
        self.left_out.insert((parent.lane.clone(), parent.by.clone(), child.clone()), left_out + 1);
    }

    /// How many of those an attempt has had under that plan and own name.
    pub(crate) fn left_out_namesakes(
        &self,
        Parent { lane, by, .. }: &Parent,
        child: &LaneId,
    ) -> u32 {
        self.left_out.get(&(lane.clone(), by.clone(), child.clone())).copied().unwrap_or(0)
    }

    /// Those of an attempt's first child of that plan and name, and how many of that name have run.
    fn first_keys(&mut self, parent: &Parent, plan: &str, name: &str) -> (Keys, &mut u32) {
        let Parent { lane, by, .. } = parent;
        // A merge adds to the name of a setup, but not to those of its children.
        let is_merged_setup = lane.name().starts_with("setup (") && name.starts_with("setup/");
        let parent_name = if is_merged_setup { "setup" } else { lane.name() };
        let own_name = name.strip_prefix(parent_name).unwrap_or(name);
        let of_id = hash::stable(0, &[lane.plan(), parent_name]);
        let within = |parent| hash::stable(parent, &[by.name(), plan, own_name]);
        let count = self.namesakes.entry((within(of_id), by.lane_attempt, by.attempt)).or_default();
        let of_parent = self.keys.get(lane).map_or(of_id, |keys| keys.own);
        (Keys { group: group(of_parent, by, plan), own: within(of_parent).wrapping_add(1) }, count)
    }

    fn siblings(&mut self, Parent { lane, by, call, .. }: &Parent) -> &mut Siblings {
        self.siblings.entry((lane.clone(), by.clone(), *call)).or_default()
    }

    /// As it is for the next run that its attempt starts. `listing` is the name of that run, if it lists its lanes.
    pub(crate) fn number_run(&mut self, parent: Parent, listing: Option<&str>) -> Parent {
        let Parent { lane, by, .. } = &parent;
        let earlier = self.runs.entry((lane.clone(), by.clone())).or_default();
        let call = earlier.len() as u32;
        earlier.push(listing.map(SmolStr::from));
        let digest = |run| {
            let place = earlier.iter().filter(|it| it.as_deref() == listing).count();
            as_text(hash::stable(place as u64, &[run]))
        };
        Parent { listing: listing.map(digest), call, ..parent }
    }

    /// What has failed in a child of `plan` under that step of `parent`, and has no answer.
    pub(crate) fn open_in_group(&self, parent: &Parent, plan: &Outline) -> Option<Actor> {
        let Parent { lane, by, listing, .. } = parent;
        let of_id = || hash::stable(0, &[lane.plan(), lane.name()]);
        let of_parent = self.keys.get(lane).map_or_else(of_id, |keys| keys.own);
        let group = group(of_parent, by, &plan.plan);
        let (whole, narrowed) = (Some(as_text(group)), Some(narrowed(group)));
        let is_among = |it: &&OpenFailure| {
            it.group == whole || (it.group == narrowed && it.listing == *listing)
        };
        let open = self.open.values().flatten().filter(is_among).filter(|it| it.concerns(plan));
        Some(open.min_by_key(|it| (plan.position(&it.step), it.by.name()))?.by.clone())
    }

    pub(crate) fn of(&self, child: &LaneId) -> &[OpenFailure] {
        let key = (!self.open.is_empty()).then(|| self.keys.get(child)).flatten();
        key.and_then(|key| self.open.get(&key.own)).map_or(&[], Vec::as_slice)
    }

    /// For a failure in a child that goes on, the lists that would stand if the process were killed.
    pub(crate) fn note(
        &mut self,
        child: &LaneId,
        parent: &Parent,
        failure: &Failure,
    ) -> ChangedLists {
        let Some((&keys, open)) = self.keys.get(child).zip(OpenFailure::of(failure)) else {
            return ChangedLists::new();
        };
        let (open, earlier) = (keys.claim(parent, open), self.of(child).to_vec());
        let list = self.unsettled.entry(keys.own).or_insert(earlier);
        let own = (!list.contains(&open)).then(|| {
            list.push(open);
            (keys.own, list.clone())
        });
        if parent.auxiliary && failure.is_final() {
            self.siblings(parent).note_beside(failure);
        }
        own.into_iter().chain(self.suspect(parent)).collect()
    }

    /// Strikes off what a child that has ended has answered, and adds what it has left open.
    pub(crate) fn update(&mut self, child: &LaneReport) -> ChangedLists {
        let Some((&keys, parent)) = self.keys.get(&child.id).zip(child.parent.as_deref()) else {
            return ChangedLists::new();
        };
        let own = self.update_own(child, keys, parent);
        self.siblings(parent).add(child, keys, parent.auxiliary);
        own.into_iter().chain(self.suspect(parent)).collect()
    }

    /// Has the children that have passed answer for what has failed beside them, if anything has.
    fn suspect(&mut self, parent: &Parent) -> ChangedLists {
        let Siblings { passed, failed_beside: Some(by), .. } = self.siblings(parent) else {
            return ChangedLists::new();
        };
        let failure = OpenFailure { beside: true, ..OpenFailure::new(by, SmolStr::default()) };
        let passed = std::mem::take(passed);
        let suspect = |keys: Keys| {
            let open = self.open.entry(keys.own).or_default();
            OpenFailure::add_new(open, [keys.claim(parent, failure.clone())]);
            (keys.own, open.clone())
        };
        passed.into_iter().map(suspect).collect()
    }

    /// Gives the child's key and its new list, if that has changed.
    fn update_own(
        &mut self,
        child: &LaneReport,
        keys: Keys,
        parent: &Parent,
    ) -> Option<(u64, Vec<OpenFailure>)> {
        let (earlier, records) = (self.of(&child.id), child.records());
        let what_stays = |it: &OpenFailure| match records.answer_earlier(it) {
            false => Some(it.clone()),
            // The child may only have moved up into the place of a namesake, whose run was skipped before it
            // listed any. So the failure still counts against a skip of that one run.
            true => (it.listing.is_some() && it.listing != parent.listing)
                .then(|| OpenFailure { group: Some(narrowed(keys.group)), ..it.clone() }),
        };
        let mut all: Vec<_> = earlier.iter().filter_map(what_stays).collect();
        OpenFailure::add_new(
            &mut all,
            child
                .unanswered_failures()
                .filter_map(OpenFailure::of)
                .map(|it| keys.claim(parent, it)),
        );
        let has_changed = all != earlier;
        (self.unsettled.remove(&keys.own).is_some() || has_changed).then(|| {
            self.open.insert(keys.own, all.clone());
            (keys.own, all)
        })
    }
}

fn group(of_parent: u64, by: &Actor, plan: &str) -> u64 {
    hash::stable(of_parent, &[by.name(), plan])
}

/// The group of a failure that a child of another listing has answered.
fn narrowed(group: u64) -> Checksum {
    as_text(!group)
}

fn as_text(digest: u64) -> Checksum {
    Checksum::of_hashes(std::iter::once(digest))
}
