//! Loads the bytes as a report and as a journal, and renders whatever loads.
#![no_main]

use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::sync::LazyLock;

use laneway::Report;
use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::with_prefix("laneway-fuzz-").unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for name in ["report.json", "events.jsonl"] {
        let path = FOLDER.path().join(name);
        fs::write(&path, bytes).unwrap();
        match Report::load(&path) {
            Ok(report) => render(&report, FOLDER.path()),
            Err(error) => drop(black_box(error.to_string())),
        }
    }
});

fn render(report: &Report, folder: &Path) {
    let summary = report.to_string();
    assert!(!summary.contains('\x1b'), "an escape sequence reaches the terminal: {summary:?}");
    for lane in report.lanes().iter().chain(report.monitors()) {
        black_box(lane.activities());
        lane.failures().for_each(|failure| drop(black_box(failure.to_string())));
    }
    black_box((report.started_at(), report.failure_groups()));

    let json = serde_json::to_string(report).unwrap();
    let again: Report = serde_json::from_str(&json).expect("what was written must load");
    assert_eq!(serde_json::to_string(&again).unwrap(), json);
    drop(black_box(Report::merge([again])));

    report.write_html(folder.join("report.html")).unwrap();
    report.write_junit(folder.join("junit.xml")).unwrap();
}
