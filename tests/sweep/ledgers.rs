//! Ledgers as a crash, a copy or an editor leaves them.

use std::fs;

use serde_json::Value;

use crate::cloud::*;
use crate::support::*;

/// A run that left `a`, `b` and `c`, with its ledger edited.
fn edited<B: AsRef<[u8]>>(edit: impl FnOnce(String) -> B) -> TempDir {
    let dir = temp();
    leave(&["a", "b", "c"], dir.path());
    fs::write(dir.path().join(LEDGER), edit(ledger(dir.path()))).unwrap();
    dir
}

#[test]
fn the_documented_ledger_is_what_a_run_writes_and_a_sweep_reads() {
    let page = include_str!("../../docs/report-format.md").replace("\r\n", "\n");
    let section = page.split_once("## resources.jsonl").unwrap().1;
    let lines = section.split_once("```json\n").unwrap().1.split_once("```").unwrap().0;
    let dir = temp();
    drop(creating(&["locked", "logs"]).lanes(1).report_dir(dir.path()).go());
    let timeless = |ledger: &str| {
        let mut lines: Vec<Value> = ledger.lines().map(|line| line.parse().unwrap()).collect();
        for line in &mut lines {
            for varying in ["at", "machine", "folder", "private"] {
                line.get_mut(varying).map(Value::take);
            }
        }
        lines
    };
    assert_eq!(timeless(&ledger(dir.path())), timeless(lines));
    fs::write(dir.path().join(LEDGER), lines).unwrap();
    assert_eq!(sweep(dir.path()).go().cleanups(), "remove bucket \"locked\" failed");
}

#[test]
fn a_ledger_that_is_cut_anywhere_gives_its_whole_lines() {
    let dir = edited(|text| text);
    let text = ledger(dir.path());
    for length in 0..text.len() {
        fs::write(dir.path().join(LEDGER), &text[..length]).unwrap();
        let whole = text[..length].matches('}').count().saturating_sub(1);
        assert_eq!(swept(dir.path()), ["", "1 a", "1 b, 2 a", "1 c, 2 b, 3 a"][whole]);
        assert_eq!(swept(dir.path()), "");
    }
}

#[test]
fn a_ledger_reads_the_same_however_it_was_saved() {
    let pretty = |line: &str| format!("{:#}\n", line.parse::<Value>().unwrap());
    let forms: [&dyn Fn(String) -> Vec<u8>; 6] = [
        &|text| text.replace('\n', "\r\n").into(),
        &|text| format!("\u{feff}\n{text}\n\n").into(),
        &|text| format!("{text}\0\0\0\0").into(),
        &|text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        &|text| text.lines().map(pretty).collect::<String>().into(),
        &|text| format!("{text}{{\"event\":\"of a later version\",\"id\":0}}\n").into(),
    ];
    for form in forms {
        let dir = edited(form);
        assert_eq!([swept(dir.path()), swept(dir.path())], ["1 c, 2 b, 3 a", ""]);
    }
}

#[test]
fn a_damaged_line_fails_every_sweep_and_costs_no_other_resource() {
    let dir = edited(|text| text.replace("\"b\"}", "\"b"));
    for expected in ["1 c, 2 a", ""] {
        let ran = sweep(dir.path()).go();
        assert_says(ran.message(), &["resources.jsonl:3: "]);
        assert_eq!(ran.trace, expected);
    }
    assert_says(Report::load(dir.path()).unwrap(), &["perhaps more", "resources.jsonl:3"]);
}

#[test]
fn a_damaged_line_stays_when_a_cut_one_after_it_is_dropped() {
    let dir = edited(|text| text + "{\"desc:5}\n{\"event\":");
    for expected in ["1 c, 2 b, 3 a", ""] {
        let ran = sweep(dir.path()).go();
        assert_says(ran.message(), &["resources.jsonl:5: "]);
        assert_eq!(ran.trace, expected);
    }
}

#[test]
fn a_ledger_of_a_newer_format_is_refused_and_left_as_it_is() {
    let dir = edited(|text| text.replace("\"format\":1", "\"format\":2"));
    let (before, ran) = (ledger(dir.path()), sweep(dir.path()).go());
    assert_says(ran.message(), &["resources.jsonl:1: format 2 is newer"]);
    assert_eq!((ran.trace, ledger(dir.path())), (String::new(), before));
}

#[test]
fn a_damaged_report_costs_no_resource() {
    let dir = edited(|text| text);
    fs::write(dir.path().join("report.json"), "damaged").unwrap();
    let ran = sweep(dir.path()).go();
    assert_eq!((ran.passed(), &*ran.trace), (true, "1 c, 2 b, 3 a"));
    assert_says(list(ran.warnings()), &["other cleanups are not known", "report.json:1"]);
}
