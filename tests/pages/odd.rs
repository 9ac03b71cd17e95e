//! Reports that load, but that no run would write.

use std::sync::LazyLock;

use laneway::{Report, Run};
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use crate::{junit, page, runs, suites};

static PLAIN: LazyLock<Value> = LazyLock::new(|| stored(runs::pools));
static SUITE: LazyLock<Value> = LazyLock::new(|| stored(suites::upgrade));

fn stored(run: fn() -> Run) -> Value {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    serde_json::to_value(runtime.block_on(async { run().await })).unwrap()
}

/// The JSON pointer of every value.
fn pointers(value: &Value, here: String, all: &mut Vec<String>) {
    let mut descend = |key: &str, inner| pointers(inner, format!("{here}/{key}"), all);
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, inner)| descend(key, inner)),
        Value::Array(items) => {
            items.iter().zip(0..).for_each(|(inner, at)| descend(&at.to_string(), inner))
        }
        _ => {}
    }
    all.push(here);
}

pub fn reports() -> impl Strategy<Value = Report> {
    prop_oneof![variants(&PLAIN), variants(&SUITE)]
}

/// The report with some values replaced by others of their type, where it still loads with them.
fn variants(original: &'static Value) -> impl Strategy<Value = Report> {
    let mut all = Vec::new();
    pointers(original, String::new(), &mut all);
    prop::collection::vec(any::<(Index, Index)>(), 1..60).prop_map(move |edits| {
        let mut stored = original.clone();
        for (place, pick) in edits {
            let place = place.get(&all);
            let Some(value) = stored.pointer_mut(place) else { continue };
            let words = ["", "passed", "failed", "cancelled", "step", "monitor", runs::HOSTILE];
            let odd = match value {
                Value::Number(_) => json!(pick.get(&[0, 1, u32::MAX.into(), u64::MAX])),
                Value::String(_) => json!(pick.get(&words)),
                Value::Bool(flag) => json!(!*flag),
                Value::Array(_) => json!([]),
                _ => continue,
            };
            let before = std::mem::replace(value, odd);
            if <Report as serde::Deserialize>::deserialize(&stored).is_err() {
                *stored.pointer_mut(place).unwrap() = before;
            }
        }
        serde_json::from_value(stored).unwrap()
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn any_report_renders_and_is_green_only_if_it_passed(report in reports()) {
        let html = runs::html(&report);
        prop_assert_eq!(page::is_green(&html), report.passed());
        let rows = page::data(&html)["lanes"].as_array().unwrap().len();
        let lists = [report.setups(), report.monitors(), report.lanes(), report.superseded()];
        prop_assert_eq!(rows, lists.iter().map(|list| list.len()).sum::<usize>());
        prop_assert!(junit::is_red(&runs::junit(&report)) || report.passed());
    }
}

#[test]
fn steps_at_the_end_of_time_are_compared() {
    let mut stored = stored(|| {
        let mut plan = laneway::Plan::<u32>::builder("p");
        plan.step("a", async |_| Ok(()));
        plan.step("b", async |cx| {
            laneway::ensure!(cx.target() % 2 == 0);
            Ok(())
        });
        plan.build().unwrap().run(0..20)
    });
    for lane in stored["lanes"].as_array_mut().unwrap() {
        lane["steps"][1]["start_ns"] = u64::MAX.into();
    }
    let report: Report = serde_json::from_value(stored).unwrap();
    assert!(report.to_string().contains("10 failed, 10 passed"));
}
