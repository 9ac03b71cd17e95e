//! Wherever a kill cuts a suite's files, one sweep removes what is left, in the order of its cleanups.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::Value;

use crate::cloud::*;
use crate::support::*;

/// What a step does next.
#[derive(Clone, Debug)]
enum Act {
    Register,
    Pause(u64),
    FailFirstAttempt,
    FailFirstLaneAttempt,
    Fail,
    Children(u64, Steps),
}

type Steps = Vec<Vec<Act>>;

fn steps(generations: u32) -> BoxedStrategy<Steps> {
    let plain = prop_oneof![
        14 => Just(Act::Register),
        4 => (1..4_u64).prop_map(Act::Pause),
        2 => Just(Act::FailFirstAttempt),
        1 => Just(Act::FailFirstLaneAttempt),
        1 => Just(Act::Fail),
    ];
    let act = match generations.checked_sub(1) {
        None => plain.boxed(),
        Some(below) => {
            let children = (1..=2_u64, steps(below)).prop_map(|(n, its)| Act::Children(n, its));
            prop_oneof![4 => plain, 1 => children].boxed()
        }
    };
    vec(vec(act, 1..=3), 1..=2).boxed()
}

/// A lane's place in the suite, such as `/2/1.1.1/`. It starts with that of each of its hosts.
trait Place: Send + Sync + 'static {
    fn place(&self) -> &str;
}

impl Place for () {
    fn place(&self) -> &str {
        "/"
    }
}

impl Place for String {
    fn place(&self) -> &str {
        self
    }
}

fn plan_of<T: Place>(name: &str, steps: &Steps, folder: &Path) -> Plan<T> {
    let mut plan = Plan::builder(name);
    plan.retry_lane(retry(2, 1));
    for (number, acts) in steps.iter().enumerate() {
        let (acts, folder) = (acts.clone(), folder.to_owned());
        plan.step(number.to_string(), move |cx| perform(cx, acts, folder)).retry(retry(2, 1));
    }
    plan.build().unwrap()
}

async fn perform<T: Place>(cx: laneway::Cx<T>, acts: Vec<Act>, folder: PathBuf) -> StepResult {
    let place = cx.target().place();
    for act in acts {
        match act {
            Act::Register => {
                let name = format!("{place} {}", tally("registering"));
                cx.defer_removal(bucket(&name)).await?;
                // So a cut that comes after the acknowledgement keeps the line.
                if !ledger(&folder).contains(&format!("\"{name}\"")) {
                    log("acknowledged too soon");
                }
            }
            Act::Pause(seconds) => after(seconds).await,
            Act::FailFirstAttempt => ensure!(cx.attempt() > 1),
            Act::FailFirstLaneAttempt => ensure!(cx.lane_attempt() > 1),
            Act::Fail => bail!("boom"),
            Act::Children(count, steps) => {
                let call = tally("calling");
                let lanes =
                    (1..=count).map(|lane| (lane.to_string(), format!("{place}{call}.{lane}/")));
                let plan = plan_of::<String>("child", &steps, &folder);
                cx.run(Run::new("children").named_lanes(&plan, lanes)).await?;
            }
        }
    }
    Ok(())
}

/// Each bucket that these lines register, and whether they mark it removed.
fn buckets(ledger: &str) -> Vec<(String, bool)> {
    let mut buckets = BTreeMap::new();
    for line in ledger.lines().map(|line| line.parse::<Value>().unwrap()) {
        let id = line["id"].as_u64();
        if let Some(name) = line["description"].as_str() {
            assert_eq!(buckets.insert(id, (name.to_owned(), false)), None, "{ledger}");
        } else if line["event"] == "removed" {
            buckets.get_mut(&id).unwrap().1 = true;
        }
    }
    buckets.into_values().collect()
}

/// Whether one bucket is a guest's of the other's lane, or a newer one of that lane.
fn goes_before(one: &str, other: &str) -> bool {
    let [(place, number), (host, its_number)] = [one, other].map(|name| {
        let (place, number) = name.split_once(' ').unwrap();
        (place, number.parse::<u32>().unwrap())
    });
    if place == host { number > its_number } else { place.starts_with(host) }
}

fn cut(file: &Path, at: Index) -> String {
    let text = fs::read_to_string(file).unwrap_or_default();
    text.split_inclusive('\n').take(at.index(text.lines().count() + 1)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_sweep_of_files_cut_at_any_line_removes_what_is_left_in_order_and_once(
        (setup, lane, lanes) in (steps(1), steps(2), 1..=3_u64),
        (keeps, abort_at) in (any::<bool>(), 1..60_u64),
        cuts in vec((any::<Index>(), any::<Index>(), 1..=4_usize), 1..=4),
    ) {
        let dir = temp();
        let lanes = (1..=lanes).map(|lane| (lane.to_string(), format!("/{lane}/")));
        let run = Run::new("suite")
            .setup(&plan_of("setup", &setup, dir.path()))
            .named_lanes(&plan_of("lane", &lane, dir.path()), lanes)
            .abort_on(after(abort_at))
            .report_dir(dir.path());
        let ran = if keeps { run.keep_on_failure() } else { run }.go();
        prop_assert!(ran.times("acknowledged too soon").is_empty());

        // A sweep of a copy would learn from the original what the run went on to remove.
        let whole = dir.path().join("whole");
        drop(fs::rename(dir.path().join(LEDGER), &whole));

        for (ledger_at, journal_at, concurrency) in cuts {
            let (killed, lines) = (temp(), cut(&whole, ledger_at));
            let journal = cut(&dir.path().join("events.jsonl"), journal_at);
            fs::write(killed.path().join(LEDGER), &lines).unwrap();
            fs::write(killed.path().join("events.jsonl"), journal).unwrap();

            let first = sweep(killed.path()).concurrency(concurrency).go();
            prop_assert!(first.passed(), "{}", *first);
            let mut removed = Vec::new();
            for (name, is_marked) in buckets(&lines) {
                let times = first.times(&name);
                prop_assert_eq!(times.len(), usize::from(!is_marked), "{} in\n{}", name, lines);
                prop_assert!(!is_marked || ran.times(&name).len() == 1, "{name} is only marked");
                removed.extend(times.first().map(|&at| (name, at)));
            }
            for (one, at) in &removed {
                for (other, its) in removed.iter().filter(|(other, _)| goes_before(one, other)) {
                    prop_assert!(at < its, "{one} is not removed before {other}: {}", first.trace);
                }
            }

            let before = ledger(killed.path());
            let second = sweep(killed.path()).go();
            prop_assert!(second.passed() && second.lanes().is_empty(), "{}", *second);
            prop_assert_eq!(ledger(killed.path()), before);
        }
    }
}
