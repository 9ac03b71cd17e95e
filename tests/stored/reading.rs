//! Loading files that were cut, saved again, written by a later version, or damaged.

use std::fs;

use serde_json::json;

use crate::files::*;
use crate::support::*;

fn whole() -> serde_json::Value {
    json(&Report::load(committed()).unwrap())
}

#[test]
fn a_journal_cut_at_any_byte_loads_as_far_as_its_last_whole_line() {
    let dir = temp();
    let mut plan = plan();
    plan.step("é🚀", |_| pass(1));
    plan.lanes(2).report_dir(dir.path()).go().assert_passed();
    let path = dir.path().join("events.jsonl");
    let journal = fs::read(&path).unwrap();
    let file = fs::File::options().write(true).open(&path).unwrap();
    let load = |length: usize| {
        file.set_len(length as u64).unwrap();
        Report::load(&path).ok().map(|report| (report.passed(), json(&report)))
    };
    let mut end = journal.len();
    for line in journal.split_inclusive(|&byte| byte == b'\n').rev() {
        // A line is whole without its line break.
        let with_line = load(end);
        assert_eq!(load(end - 1), with_line);
        assert_eq!(with_line.unwrap().0, end == journal.len());
        let start = end - line.len();
        let cuts: Vec<_> = (start..end - 1).rev().map(load).collect();
        assert!(cuts.iter().all(|cut| cut == cuts.last().unwrap()), "in the line at {start}");
        end = start;
    }
}

#[test]
fn each_line_of_a_journal_only_adds_to_what_is_known() {
    let journal = committed_text("events.jsonl");
    let (mut known, mut length) = ([0; 8], 0);
    for line in journal.split_inclusive('\n') {
        length += line.len();
        let report = load_as("events.jsonl", &journal[..length]).unwrap();
        assert_eq!(report.verdict() == Verdict::Incomplete, length < journal.len());
        assert!(report.to_string().contains("'nightly'"));
        let sum = |count: fn(&LaneReport) -> usize| report.lanes().iter().map(count).sum::<usize>();
        let now = [
            report.lanes().len(),
            sum(|lane| lane.failures().len()),
            sum(|lane| lane.artifacts().len()),
            sum(|lane| lane.snapshots().len()),
            sum(|lane| lane.cleanups().len()),
            sum(|lane| lane.outages().len()),
            sum(|lane| lane.notes().len() + lane.marks().len()),
            sum(|lane| lane.status().is_success().into()),
        ];
        assert!(now.iter().zip(known).all(|(&now, before)| now >= before), "{line}");
        known = now;
    }
}

#[test]
fn a_journal_that_a_crash_padded_with_zeros_loads() {
    let journal = committed_text("events.jsonl");
    let kept = &journal.as_bytes()[..journal.len() / 2];
    let padded = load_as("events.jsonl", [kept, &[0; 4096]].concat()).unwrap();
    assert_eq!(json(&padded), json(&load_as("events.jsonl", kept).unwrap()));
}

#[test]
fn a_file_that_was_saved_again_loads_the_same() {
    for file in FILES {
        let text = committed_text(file);
        let pretty =
            list(values(&text).iter().map(|value| format!("{value:#}"))).replace("}, {", "}\n{");
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 =
            |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
        let forms: [(&str, Vec<u8>); 11] = [
            ("byte-order mark", format!("\u{feff}{text}").into()),
            ("CRLF", text.replace('\n', "\r\n").into()),
            ("no last line break", text.trim_end().into()),
            ("blank lines", format!("\n{}", text.replace('\n', "\n\n")).into()),
            ("UTF-16 LE", utf16(&marked, u16::to_le_bytes)),
            ("UTF-16 BE", utf16(&marked, u16::to_be_bytes)),
            ("UTF-16 LE, unmarked", utf16(&text, u16::to_le_bytes)),
            ("UTF-16 BE, unmarked", utf16(&text, u16::to_be_bytes)),
            ("sorted keys", edited(file, |fields| fields.sort_keys()).into()),
            ("tabs", pretty.replace("  ", "\t").into()),
            ("escapes", text.replace('🚀', "\\ud83d\\ude80").replace('/', "\\/").into()),
        ];
        for (form, bytes) in forms {
            let loaded = load_as(file, bytes).unwrap_or_else(|error| panic!("{form}: {error}"));
            assert_eq!(json(&loaded), whole(), "{file} with {form}");
        }
    }
}

#[test]
fn a_file_is_known_by_its_content_and_not_its_name() {
    for file in FILES {
        assert_eq!(json(&load_as("download (1).txt", committed_text(file)).unwrap()), whole());
    }
}

#[test]
fn unknown_fields_are_ignored() {
    for file in FILES {
        let text = edited(file, |fields| _ = fields.insert("added".into(), json!([{ "a": null }])));
        assert_eq!(json(&load_as(file, text).unwrap()), whole());
    }
}

#[test]
fn unknown_events_are_ignored() {
    let later = "\n{\"event\":\"from_the_future\",\"at_ns\":0,\"lane\":0,\"what\":[1]}\n";
    let journal = committed_text("events.jsonl").replacen('\n', later, 20);
    assert_eq!(json(&load_as("events.jsonl", journal).unwrap()), whole());
}

#[test]
fn unknown_cases_read_as_unknown_and_never_as_a_pass() {
    for file in FILES {
        let with = |field| load_as(file, with_field(file, field, "from_the_future")).unwrap();
        assert_eq!(
            (with("verdict").verdict(), with("verdict").passed()),
            (Verdict::Unknown, false)
        );
        assert_eq!(with("stopped").stop_cause(), Some(StopCause::Unknown));
        assert_eq!(with("origin").failure().unwrap().origin(), Origin::Unknown);
        assert_eq!(with("kind").failure().unwrap().kind(), FailureKind::Unknown);
        assert_eq!(with("kind").lanes()[0].activities()[0].kind(), ActivityKind::Unknown);

        let report = with("status");
        let lane = &report.lanes()[0];
        assert_eq!(
            (lane.status(), lane.steps().next().unwrap().status()),
            (Status::Unknown, Status::Unknown)
        );
        assert_eq!(lane.cleanups()[0].status(), CleanupStatus::Unknown);
        let mut pools = Plan::builder("pools");
        pools.step("a", |_| pass(0));
        let rerun = pools.build().unwrap().run(["pool-1"]).rerun(&report);
        assert_eq!(rerun.go().statuses(), "passed");
    }
}

#[test]
fn the_verdict_is_read_and_not_worked_out_again() {
    for file in FILES {
        let report = load_as(file, with_field(file, "verdict", "cancelled")).unwrap();
        assert_eq!((report.verdict(), report.count(Status::Failed)), (Verdict::Cancelled, 1));
    }
}

#[test]
fn a_newer_format_is_refused_by_its_number_whatever_else_has_changed() {
    for file in FILES {
        let changed = json!({ "duration_ns": "long", "event": 7, "format": 2, "run": [] });
        for text in [with_field(file, "format", 2), format!("{changed}\n")] {
            assert_says(load_as(file, text).unwrap_err(), &[file, "format 2 is newer"]);
        }
    }
}

#[test]
fn damage_is_refused_with_the_file_the_line_and_the_cause() {
    for file in FILES {
        let text = committed_text(file);
        let (good, bad) = ("\"status\":", "\"status\":7,\"was\":");
        let line = text[..text.find(good).unwrap()].matches('\n').count() + 1;
        for (bad, cause) in [(bad, "expected"), ("\"status\"?", "expected `:`")] {
            let error = load_as(file, text.replacen(good, bad, 1)).unwrap_err();
            assert_says(error, &[&format!("{file}:{line}: "), cause]);
        }
    }
}

#[test]
fn a_report_that_was_cut_or_has_more_after_it_is_refused() {
    let text = committed_text("report.json");
    for damaged in [&text.as_bytes()[..text.len() / 2], text.repeat(2).as_bytes()] {
        assert_says(load_as("report.json", damaged).unwrap_err(), &["report.json:"]);
    }
}

#[test]
fn two_journals_in_one_file_are_refused() {
    let error = load_as("events.jsonl", committed_text("events.jsonl").repeat(2)).unwrap_err();
    assert_eq!(error.line(), Some(committed_text("events.jsonl").lines().count() + 1));
    assert_says(error, &["events.jsonl", "a second run"]);
}

#[test]
fn what_is_no_report_is_refused_by_name() {
    let nested = "[".repeat(100_000);
    let nested_field = format!("{{\"format\":1,\"added\":{nested}");
    let texts = ["", "\n", "{}", "[]", "null", "<html>", "{\"format\":0}", &nested, &nested_field];
    for file in FILES {
        for content in
            texts.map(str::as_bytes).into_iter().chain([&b"\xff\xfe{"[..], b"\x1f\x8b\x08"])
        {
            assert_says(load_as(file, content).unwrap_err(), &[file]);
        }
    }
    let dir = temp();
    assert_says(Report::load(dir.path()).unwrap_err(), &FILES);
    assert_says(Report::load(dir.path().join("absent")).unwrap_err(), &["absent"]);
}

#[test]
fn extreme_numbers_load_and_display_or_are_refused() {
    let numbers =
        ["at_ns", "start_ns", "end_ns", "attempts", "snapshot", "size", "lane", "index", "step"];
    for file in FILES {
        for (field, number) in
            numbers.into_iter().flat_map(|field| [(field, u64::MAX), (field, u32::MAX.into())])
        {
            match load_as(file, with_field(file, field, number)) {
                Ok(report) => {
                    assert_says(Report::merge([report.clone()]).unwrap_or(report), &["FAILED"])
                }
                Err(error) => assert_says(error, &[file]),
            }
        }
    }
}

#[test]
fn a_missing_artifact_spoils_only_its_own_read() {
    let report = load_as("report.json", committed_text("report.json")).unwrap();
    let error = report.failure().unwrap().artifact("pool.json").unwrap().read().unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::NotFound);
    assert_says(error, &["pool.json"]);
}
