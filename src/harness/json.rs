//! The events of libtest's `--format json`, which editors read.
//!
//! libtest-mimic has them too, but tells of a test's start only when the test has ended.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Instant;

use libtest_mimic::{Arguments, Conclusion};
use serde_json::Value;

use crate::guard::lock;

pub(super) struct JsonEvents {
    out: Mutex<Box<dyn Write + Send>>,
    started: Instant,
}

impl JsonEvents {
    pub(super) fn open(arguments: &Arguments) -> io::Result<Self> {
        let out: Box<dyn Write + Send> = match &arguments.logfile {
            Some(path) => Box::new(File::create(path)?),
            None => Box::new(io::stdout()),
        };
        Ok(Self { out: Mutex::new(out), started: Instant::now() })
    }

    pub(super) fn suite_started(&self, tests: usize) {
        self.print("suite", "started", [("test_count", tests.into())]);
    }

    pub(super) fn test_started(&self, name: &str) {
        self.print("test", "started", [("name", name.into())]);
    }

    /// `event` is `ok`, `failed` or `ignored`.
    pub(super) fn test_ended(&self, name: &str, event: &str, since: Instant, stdout: &str) {
        let time =
            (event != "ignored").then(|| ("exec_time", since.elapsed().as_secs_f64().into()));
        let stdout = (!stdout.is_empty()).then(|| ("stdout", stdout.into()));
        self.print("test", event, [("name", name.into())].into_iter().chain(time).chain(stdout));
    }

    pub(super) fn suite_ended(&self, all: &Conclusion) {
        let fields = [
            ("passed", all.num_passed.into()),
            ("failed", all.num_failed.into()),
            ("ignored", all.num_ignored.into()),
            ("measured", all.num_measured.into()),
            ("filtered_out", all.num_filtered_out.into()),
            ("exec_time", self.started.elapsed().as_secs_f64().into()),
        ];
        self.print("suite", if all.has_failed() { "failed" } else { "ok" }, fields);
    }

    /// In libtest's own order and spacing, since some readers match on the start of a line.
    fn print(
        &self,
        kind: &str,
        event: &str,
        fields: impl IntoIterator<Item = (&'static str, Value)>,
    ) {
        let mut line = format!(r#"{{ "type": "{kind}", "event": "{event}""#);
        line.extend(fields.into_iter().map(|(name, value)| format!(r#", "{name}": {value}"#)));
        // A closed stream is no test's fault.
        let _ = lock(&self.out).write_all(format!("{line} }}\n").as_bytes());
    }
}
