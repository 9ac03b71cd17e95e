//! A resource whose removal shows in the trace, and runs that leave some behind.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};
pub use tempfile::TempDir;

use crate::support::*;

pub const LEDGER: &str = "resources.jsonl";

/// Its removal takes a second and then logs its name, unless the name says otherwise.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bucket(pub String);

impl Resource for Bucket {
    const KIND: &'static str = "bucket";

    async fn remove(self, cx: laneway::Cx<()>) -> StepResult {
        let () = cx.target();
        match self.0.as_str() {
            "locked" => fail(1).await,
            "cursed" => explode(1).await,
            "clingy" => Ok(std::mem::forget(cx)),
            "endless" => std::future::pending().await,
            name => pass(1).await.map(|()| log(name)),
        }
    }
}

pub fn bucket(name: impl ToString) -> Bucket {
    Bucket(name.to_string())
}

pub fn temp() -> TempDir {
    tempfile::tempdir().unwrap()
}

/// A plan that registers these buckets. `#` in a name is the lane's number.
pub fn creating(names: &'static [&str]) -> PlanBuilder<u64> {
    let mut plan = plan();
    plan.step("create", async move |cx| {
        for name in names {
            cx.defer_removal(bucket(name.replace('#', &cx.target().to_string()))).await?;
        }
        Ok(())
    });
    plan
}

/// A run whose lanes fail, and keep these buckets.
pub fn keeping(names: &'static [&str], lanes: u64, folder: impl AsRef<Path>) -> Run {
    let mut plan = creating(names);
    plan.step("check", |_| fail(0));
    plan.lanes(lanes).keep_on_failure().report_dir(folder.as_ref())
}

pub fn leave(names: &'static [&str], folder: impl AsRef<Path>) {
    assert_eq!(keeping(names, 1, folder).go().trace, "");
}

pub fn sweep(folder: impl AsRef<Path>) -> Run {
    Sweep::new(folder.as_ref()).kind::<Bucket>().run()
}

/// Sweeps, and gives the trace of a sweep that passed with no warning.
#[track_caller]
pub fn swept(folder: impl AsRef<Path>) -> String {
    let ran = sweep(folder).fail_on_warnings().go();
    ran.assert_passed();
    ran.trace
}

pub fn ledger(folder: impl AsRef<Path>) -> String {
    fs::read_to_string(folder.as_ref().join(LEDGER)).unwrap()
}
