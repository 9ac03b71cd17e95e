//! Helpers for looking at and tampering with report files.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
pub use tempfile::TempDir;

use crate::support::*;

pub const FILES: [&str; 2] = ["report.json", "events.jsonl"];

pub fn temp() -> TempDir {
    tempfile::tempdir().unwrap()
}

/// The committed folder of format 1.
pub fn committed() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/format-1")
}

pub fn committed_text(file: &str) -> String {
    fs::read_to_string(committed().join(file)).unwrap()
}

/// Everything that a report stores.
pub fn json(report: &Report) -> Value {
    serde_json::to_value(report).unwrap()
}

/// Loads a file of that name and content.
pub fn load_as(file: &str, content: impl AsRef<[u8]>) -> Result<Report, LoadError> {
    let dir = temp();
    fs::write(dir.path().join(file), content).unwrap();
    Report::load(dir.path().join(file))
}

/// The JSON values in a report or a journal.
pub fn values(text: &str) -> Vec<Value> {
    serde_json::Deserializer::from_str(text).into_iter().map(Result::unwrap).collect()
}

/// A committed file with each of its objects edited, innermost first, one value a line.
pub fn edited(file: &str, edit: impl Fn(&mut serde_json::Map<String, Value>)) -> String {
    fn walk(value: &mut Value, edit: &dyn Fn(&mut serde_json::Map<String, Value>)) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| walk(item, edit)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| walk(field, edit));
                edit(fields);
            }
            _ => {}
        }
    }
    let mut values = values(&committed_text(file));
    values.iter_mut().for_each(|value| walk(value, &edit));
    values.iter().map(|value| format!("{value}\n")).collect()
}

/// A committed file with a new value for each field of that name.
pub fn with_field(file: &str, name: &str, value: impl Into<Value>) -> String {
    let value = value.into();
    edited(file, |fields| fields.get_mut(name).into_iter().for_each(|old| *old = value.clone()))
}

/// Every file under `dir`, relative to it, sorted.
pub fn tree(dir: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.file_type().unwrap().is_dir() {
            files.extend(tree(&entry.path()).iter().map(|inner| format!("{name}/{inner}")));
        } else if !(cfg!(windows) && name == "run.lock") {
            files.push(name);
        }
    }
    files.sort();
    files
}

/// A lane that fails after a second, with a cleanup, and a snapshot whose `state` is `text`.
pub fn failing(text: &'static str) -> PlanBuilder<u64> {
    let mut plan = with_cleanup(plan());
    plan.snapshot("h", async move |cx, _| Ok(cx.attach("state", text))).step("a", |_| fail(1));
    plan
}
