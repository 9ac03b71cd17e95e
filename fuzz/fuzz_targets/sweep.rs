//! Sweeps a folder whose ledger is the bytes, twice. The only kind that it knows removes nothing.
#![no_main]

use std::fs;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use laneway::{Cx, Report, Resource, StepResult, Sweep};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::runtime::Builder;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::with_prefix("laneway-fuzz-").unwrap());
static REMOVALS: AtomicUsize = AtomicUsize::new(0);

#[derive(Serialize, Deserialize)]
struct Bucket(serde_json::Value);

impl Resource for Bucket {
    const KIND: &'static str = "bucket";

    async fn remove(self, _: Cx<()>) -> StepResult {
        REMOVALS.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

libfuzzer_sys::fuzz_target!(init: assert_processes_are_unknown(), |bytes: &[u8]| {
    write_ledger(bytes);
    let (first, _) = sweep();
    let (second, removals) = sweep();
    assert_eq!(removals, 0, "the second sweep removes something");
    assert_eq!(first.passed(), second.passed(), "{first}\n{second}");
    let summary = first.to_string();
    assert!(!summary.contains('\x1b'), "an escape sequence reaches the terminal: {summary:?}");
});

/// With laneway's `process` feature, an input could name a real process group. This one names none.
fn assert_processes_are_unknown() {
    write_ledger(
        br#"{"event":"registered","id":0,"lane":"a","stage":0,"kind":"laneway::process","description":null}"#,
    );
    let summary = sweep().0.to_string();
    assert!(summary.contains("was not given the kind"), "build without `process`: {summary}");
}

fn write_ledger(bytes: &[u8]) {
    fs::write(FOLDER.path().join("resources.jsonl"), bytes).unwrap();
}

/// The sweep's report, and how many removals it made.
fn sweep() -> (Report, usize) {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let report = runtime.block_on(async { Sweep::new(FOLDER.path()).kind::<Bucket>().run().await });
    (report, REMOVALS.swap(0, Ordering::Relaxed))
}
