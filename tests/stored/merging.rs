//! However a run is split, cut or repeated, a merged pass means that every lane passed somewhere.

use std::collections::BTreeSet;
use std::fs;
use std::sync::{Arc, LazyLock, Mutex};

use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::files::*;
use crate::support::*;

const LANES: u64 = 6;

/// The last step of a lane that passed, and the lane. The steps themselves keep this record.
type Passes = Arc<Mutex<BTreeSet<(&'static str, u64)>>>;

/// Two reports to split by, whose durations give the lanes to different shards.
static TIMINGS: LazyLock<[Report; 2]> = LazyLock::new(|| {
    [2, 5].map(|slowest| {
        let mut plan = plan();
        plan.step("usual", move |cx| pass(if *cx.target() == slowest { 99 } else { *cx.target() }));
        plan.lanes(LANES).go().report
    })
});

/// The ways to split a run.
const SPLITS: [fn(Run) -> Run; 4] = [
    Run::split_by_hash,
    Run::split_by_count,
    |run| run.split_by_duration(&TIMINGS[0]),
    |run| run.split_by_duration(&TIMINGS[1]),
];

/// Where a lane's check is.
#[derive(Clone, Copy, Debug)]
enum Shape {
    Step,
    SoftStep,
    Child,
    ListedBySetup,
}

/// What goes wrong in one job.
#[derive(Clone, Copy, Debug)]
enum Mishap {
    None,
    OtherLanes,
    OtherSteps,
    OtherSplit(usize),
    /// It reruns one job's report, which may be old or of another shard.
    OtherEarlier(Index),
    Filtered(u64),
    FilteredWithOtherSteps(u64),
    MonitorFails,
    Refused,
    Cancelled(u64),
    TimedOut(u64),
    Drained,
    Killed(Index),
    Lost,
    Twice,
}

impl Mishap {
    fn filtered_out(self) -> Option<u64> {
        match self {
            Self::Filtered(out) | Self::FilteredWithOtherSteps(out) => Some(out),
            _ => None,
        }
    }
}

/// One run or rerun, as a job for each shard.
#[derive(Clone, Debug)]
struct Round {
    jobs: Vec<Mishap>,
    split: usize,
    broken: BTreeSet<u64>,
    /// Shuffles the reports before they are merged.
    swaps: Vec<Index>,
}

fn round() -> impl Strategy<Value = Round> {
    let mishap = prop_oneof![
        30 => Just(Mishap::None),
        1 => Just(Mishap::OtherLanes),
        1 => Just(Mishap::OtherSteps),
        2 => (0..SPLITS.len()).prop_map(Mishap::OtherSplit),
        2 => any::<Index>().prop_map(Mishap::OtherEarlier),
        2 => (1..=LANES).prop_map(Mishap::Filtered),
        3 => (1..=LANES).prop_map(Mishap::FilteredWithOtherSteps),
        1 => Just(Mishap::MonitorFails),
        1 => Just(Mishap::Refused),
        1 => (0..4_u64).prop_map(Mishap::Cancelled),
        1 => (1..4_u64).prop_map(Mishap::TimedOut),
        1 => Just(Mishap::Drained),
        2 => any::<Index>().prop_map(Mishap::Killed),
        4 => Just(Mishap::Lost),
        1 => Just(Mishap::Twice),
    ];
    let broken = prop_oneof![Just(BTreeSet::new()), prop::collection::btree_set(1..=LANES, 1..3)];
    let swaps = prop::collection::vec(any::<Index>(), 12);
    (prop::collection::vec(mishap, 1..=3), 0..SPLITS.len(), broken, swaps)
        .prop_map(|(jobs, split, broken, swaps)| Round { jobs, split, broken, swaps })
}

fn job(shape: Shape, round: &Round, mishap: Mishap, passes: &Passes) -> Run {
    let step = match mishap {
        Mishap::OtherSteps | Mishap::FilteredWithOtherSteps(_) => "other",
        _ => "usual",
    };
    let is_up = !matches!(mishap, Mishap::MonitorFails);
    let (mut plan, broken, passes) = (plan(), round.broken.clone(), passes.clone());
    let check = async move |cx: Cx| {
        pass(1).await?;
        ensure!(!broken.contains(cx.target()));
        passes.lock().unwrap().extend(is_up.then_some((step, *cx.target())));
        Ok(())
    };
    match shape {
        Shape::Step | Shape::ListedBySetup => drop(plan.step(step, check)),
        Shape::SoftStep => {
            plan.step(step, check).keep_going();
            plan.step("last", |_| pass(0)).needs_nothing();
        }
        Shape::Child => {
            let child = child(check).build().unwrap();
            plan.step(step, move |cx| cx.run(child.run([*cx.target()])));
        }
    }
    let first = if let Mishap::OtherLanes = mishap { 2 } else { 1 };
    let (plan, lanes) = (plan.build().unwrap(), first..first + LANES);
    let mut run = match shape {
        Shape::ListedBySetup => Run::new("plan").lanes_from(&plan, async move |_| Ok(lanes)),
        _ => plan.run(lanes),
    };
    run = run.monitor(Monitor::new("api").keep_going(), async move |_| Ok(ensure!(is_up)));
    let split = if let Mishap::OtherSplit(other) = mishap { other } else { round.split };
    run = SPLITS[split](run).concurrency(2);
    if let Some(out) = mishap.filtered_out() {
        run = run.filter(move |lane| lane.name() != out.to_string());
    }
    match mishap {
        Mishap::Refused => run.concurrency(0),
        Mishap::Cancelled(at) => run.cancel_on(after(at)),
        Mishap::TimedOut(at) => run.timeout(secs(at)),
        Mishap::Drained => run.max_failures(1, Stop::Drain),
        _ => run,
    }
}

/// The reports that reach the merge.
fn reports(run: Run, mishap: Mishap) -> Vec<Report> {
    if let Mishap::Killed(at) = mishap {
        let dir = temp();
        run.report_dir(dir.path()).go();
        let journal = fs::read_to_string(dir.path().join("events.jsonl")).unwrap();
        let lines = 1 + at.index(journal.lines().count());
        let kept: String = journal.split_inclusive('\n').take(lines).collect();
        return vec![load_as("events.jsonl", kept).unwrap()];
    }
    let report: Report = serde_json::from_value(json(&run.go())).unwrap();
    match mishap {
        Mishap::Lost => Vec::new(),
        Mishap::Twice => vec![report; 2],
        _ => vec![report],
    }
}

/// Whether every lane of one version of the run has passed the steps of one version.
fn is_proven(passes: &Passes, excused: &BTreeSet<u64>) -> bool {
    let passes = passes.lock().unwrap();
    ["usual", "other"].into_iter().any(|step| {
        let has_passed = |lane| passes.contains(&(step, lane)) || excused.contains(&lane);
        [1, 2].into_iter().any(|first| (first..first + LANES).all(has_passed))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_merged_pass_means_that_every_lane_passed(
        shape in select(&[Shape::Step, Shape::SoftStep, Shape::Child, Shape::ListedBySetup][..]),
        rounds in prop::collection::vec(round(), 1..=4),
    ) {
        let (passes, mut all, mut earlier) = (Passes::default(), Vec::new(), None::<Report>);
        let (mut filtered_out, mut is_smooth) = (BTreeSet::new(), true);
        for round in &rounds {
            for (&mishap, index) in round.jobs.iter().zip(1..) {
                let mut run = job(shape, round, mishap, &passes).shard(index, round.jobs.len());
                run = match (&earlier, mishap) {
                    (Some(_), Mishap::OtherEarlier(which)) => run.rerun(which.get(&all)),
                    (Some(earlier), _) => run.rerun(earlier),
                    (None, _) => run,
                };
                all.extend(reports(run, mishap));
                filtered_out.extend(mishap.filtered_out());
                is_smooth &= matches!(mishap, Mishap::None);
            }
            let mut shuffled = all.clone();
            for (at, other) in (0..all.len()).zip(&round.swaps) {
                shuffled.swap(at, other.index(at + 1));
            }
            let merged = Report::merge_with_reruns(shuffled);
            if let Some(merged) = merged.as_ref().ok().filter(|merged| merged.passed()) {
                // Only a report that says that it was filtered may lack a lane.
                let excused = if merged.is_filtered() { &filtered_out } else { &BTreeSet::new() };
                prop_assert!(is_proven(&passes, excused), "{merged}");
            } else if is_smooth {
                prop_assert!(merged.is_ok() && !is_proven(&passes, &BTreeSet::new()), "{merged:?}");
            }
            earlier = merged.ok().or_else(|| all.last().cloned());
        }
    }
}
