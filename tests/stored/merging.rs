//! However a run is split, cut or repeated, a merged pass means that every lane passed somewhere.

use std::collections::BTreeSet;
use std::fs;
use std::sync::{Arc, Mutex};

use proptest::prelude::*;

use crate::files::*;
use crate::support::*;

const LANES: u64 = 6;

/// The last step of a lane that passed, and the lane. The steps themselves keep this record.
type Passes = Arc<Mutex<BTreeSet<(&'static str, u64)>>>;

/// What goes wrong in one job.
#[derive(Clone, Copy, Debug)]
enum Mishap {
    None,
    OtherLanes,
    OtherSteps,
    OtherSplit,
    Filtered(u64),
    MonitorFails,
    Refused,
    Cancelled(u64),
    TimedOut(u64),
    Drained,
    Killed(usize),
    Lost,
    Twice,
}

/// One run or rerun, as a job for each shard.
#[derive(Clone, Debug)]
struct Round {
    jobs: Vec<Mishap>,
    is_even: bool,
    broken: BTreeSet<u64>,
}

fn round() -> impl Strategy<Value = Round> {
    let mishap = prop_oneof![
        30 => Just(Mishap::None),
        1 => Just(Mishap::OtherLanes),
        1 => Just(Mishap::OtherSteps),
        1 => Just(Mishap::OtherSplit),
        2 => (1..=LANES).prop_map(Mishap::Filtered),
        1 => Just(Mishap::MonitorFails),
        1 => Just(Mishap::Refused),
        1 => (0..4_u64).prop_map(Mishap::Cancelled),
        1 => (1..4_u64).prop_map(Mishap::TimedOut),
        1 => Just(Mishap::Drained),
        2 => (1..30_usize).prop_map(Mishap::Killed),
        1 => Just(Mishap::Lost),
        1 => Just(Mishap::Twice),
    ];
    let broken = prop::collection::btree_set(1..=LANES, 0..3);
    (prop::collection::vec(mishap, 1..=3), any::<bool>(), broken)
        .prop_map(|(jobs, is_even, broken)| Round { jobs, is_even, broken })
}

fn job(round: &Round, mishap: Mishap, passes: &Passes) -> Run {
    let step = if let Mishap::OtherSteps = mishap { "other" } else { "usual" };
    let is_up = !matches!(mishap, Mishap::MonitorFails);
    let (mut plan, broken, passes) = (plan(), round.broken.clone(), passes.clone());
    plan.step(step, async move |cx| {
        pass(1).await?;
        ensure!(!broken.contains(cx.target()));
        passes.lock().unwrap().extend(is_up.then_some((step, *cx.target())));
        Ok(())
    });
    let first = if let Mishap::OtherLanes = mishap { 2 } else { 1 };
    let mut run = plan.build().unwrap().run(first..first + LANES).concurrency(2);
    run = run.monitor(Monitor::new("api").keep_going(), async move |_| Ok(ensure!(is_up)));
    if round.is_even != matches!(mishap, Mishap::OtherSplit) {
        run = run.split_by_count();
    }
    match mishap {
        Mishap::Filtered(out) => run.filter(move |lane| lane.name() != out.to_string()),
        Mishap::Refused => run.concurrency(0),
        Mishap::Cancelled(at) => run.cancel_on(after(at)),
        Mishap::TimedOut(at) => run.timeout(secs(at)),
        Mishap::Drained => run.max_failures(1, Stop::Drain),
        _ => run,
    }
}

/// The reports that reach the merge.
fn reports(run: Run, mishap: Mishap) -> Vec<Report> {
    if let Mishap::Killed(lines) = mishap {
        let dir = temp();
        run.report_dir(dir.path()).go();
        let journal = fs::read_to_string(dir.path().join("events.jsonl")).unwrap();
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
    fn a_merged_pass_means_that_every_lane_passed(rounds in prop::collection::vec(round(), 1..=4)) {
        let (passes, mut all, mut earlier) = (Passes::default(), Vec::new(), None::<Report>);
        let (mut filtered_out, mut is_smooth) = (BTreeSet::new(), true);
        for round in &rounds {
            for (&mishap, index) in round.jobs.iter().zip(1..) {
                let mut run = job(round, mishap, &passes).shard(index, round.jobs.len());
                if let Some(earlier) = &earlier {
                    run = run.rerun(earlier);
                }
                all.extend(reports(run, mishap));
                filtered_out.extend(if let Mishap::Filtered(out) = mishap { Some(out) } else { None });
                is_smooth &= matches!(mishap, Mishap::None);
            }
            let merged = Report::merge_with_reruns(all.clone());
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
