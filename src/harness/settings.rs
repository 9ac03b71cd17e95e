//! What the environment asks of every run. Each error names its variable.

use std::env;
use std::path::{self, PathBuf};

use super::pattern;
use crate::report::{Distribution, Shard};
use crate::run::Run;
use crate::variables::{count, duration, parsed, positive, text};

pub(super) const RERUN: &str = "LANEWAY_RERUN";
const SHARD: &str = "LANEWAY_SHARD";
pub(super) const SPLIT: &str = "LANEWAY_SPLIT";

/// How the lanes are split between shards.
pub(super) enum SplitBy {
    Hash,
    Count,
    /// With the folder of the earlier reports.
    Duration(PathBuf),
}

#[derive(Default)]
pub(super) struct EnvSettings {
    filter: Option<String>,
    concurrency: Option<usize>,
    seed: Option<u64>,
    keep_on_failure: Option<bool>,
    fail_on_warnings: Option<bool>,
    keep_earlier: Option<usize>,
    pub(super) sweep_timeout: Option<std::time::Duration>,
    pub(super) shard: Option<Shard>,
    pub(super) split: Option<SplitBy>,
    #[cfg(feature = "temporal")]
    temporal: Option<crate::distributed::Temporal>,
    pub(super) rerun: Option<PathBuf>,
    pub(super) report_dir: Option<PathBuf>,
    /// The attempt of the test under nextest, from 1.
    pub(super) attempt: u32,
    /// The iteration of nextest's stress run, from 1.
    pub(super) iteration: u32,
    /// Every bad value. The good ones are still read, since they tell where the refusal goes.
    pub(super) problems: Vec<String>,
}

impl EnvSettings {
    pub(super) fn from_env() -> Self {
        let mut settings = Self::default();
        settings.filter = settings.or_note(text("LANEWAY_FILTER"));
        settings.concurrency = settings.or_note(positive("LANEWAY_CONCURRENCY"));
        let seed = parsed("LANEWAY_SEED", "a whole number under 2^64", |text| text.parse().ok());
        settings.seed = settings.or_note(seed);
        let keep = parsed("LANEWAY_KEEP_ON_FAILURE", "1, true, 0 or false", switch);
        settings.keep_on_failure = settings.or_note(keep);
        let strict = parsed("LANEWAY_FAIL_ON_WARNINGS", "1, true, 0 or false", switch);
        settings.fail_on_warnings = settings.or_note(strict);
        let earlier = parsed("LANEWAY_KEEP_EARLIER", "a whole number", |text| text.parse().ok());
        settings.keep_earlier = settings.or_note(earlier);
        settings.sweep_timeout = settings.or_note(duration("LANEWAY_SWEEP_TIMEOUT"));
        settings.shard = settings.or_note(shard());
        settings.split = settings.or_note(parsed(SPLIT, "hash, count or duration:FOLDER", split));
        settings.rerun = settings.or_note(folder(RERUN));
        settings.report_dir = settings.or_note(folder("LANEWAY_REPORT_DIR"));
        let attempt = parsed("NEXTEST_ATTEMPT", "a whole number", |text| text.parse().ok());
        settings.attempt = settings.or_note(attempt).unwrap_or(1);
        let iteration = parsed("NEXTEST_STRESS_CURRENT", "a whole number or none", |text| {
            if text == "none" { Some(1) } else { text.parse::<u32>().ok()?.checked_add(1) }
        });
        settings.iteration = settings.or_note(iteration).unwrap_or(1);
        settings.read_temporal();
        settings
    }

    #[cfg(feature = "temporal")]
    fn read_temporal(&mut self) {
        self.temporal = self
            .or_note(crate::distributed::Temporal::from_env().map_err(|error| error.to_string()));
        let Some(temporal) = &mut self.temporal else { return };
        // Each iteration of a stress run is a run of its own.
        if self.iteration > 1 {
            temporal.run_id += &format!(".{}", self.iteration);
        }
        // The id and the name are written down before the run could refuse them.
        let secrets = crate::redact::Secrets::default();
        secrets.add_from_environment();
        self.problems.extend(temporal.check(&secrets).err());
    }

    #[cfg(not(feature = "temporal"))]
    fn read_temporal(&mut self) {
        use crate::variables::TEMPORAL;

        if self.or_note(text(TEMPORAL)).is_some() {
            self.problems.push(format!(
                "{TEMPORAL} is set, but laneway was built without its `temporal` feature"
            ));
        }
    }

    /// What a report says of this process, if the runs are distributed.
    pub(super) fn distribution(&self) -> Option<Distribution> {
        #[cfg(feature = "temporal")]
        return self.temporal.as_ref().map(crate::distributed::Temporal::distribution);
        #[cfg(not(feature = "temporal"))]
        None
    }

    /// Takes the name that its watcher has for this process in a distributed run.
    #[cfg(unix)]
    #[cfg_attr(not(feature = "temporal"), allow(unused_variables))]
    pub(super) fn set_process_name(&mut self, name: Option<String>) {
        #[cfg(feature = "temporal")]
        if let Some((temporal, name)) = self.temporal.take().zip(name) {
            self.temporal = Some(temporal.process_name(name));
        }
    }

    /// Overrides what the test itself chose, except that its own filters hold too.
    pub(super) fn apply(&self, mut run: Run) -> Run {
        if let Some(list) = self.filter.clone() {
            run = run.filter(move |lane| pattern::selects(&list, lane));
        }
        if let Some(lanes) = self.concurrency {
            run = run.concurrency(lanes);
        }
        if let Some(seed) = self.seed {
            run = run.seed(seed);
        }
        if let Some(Shard { index, of }) = self.shard {
            run = run.shard(index, of);
        }
        run = match self.split {
            Some(SplitBy::Hash) => run.split_by_hash(),
            // The durations follow, if the test has an earlier report.
            Some(SplitBy::Count | SplitBy::Duration(_)) => run.split_by_count(),
            None => run,
        };
        #[cfg(feature = "temporal")]
        if let Some(temporal) = self.temporal.clone() {
            run = run.distribute(temporal);
        }
        if let Some(keep) = self.keep_on_failure {
            run = run.keeping_on_failure(keep);
        }
        if let Some(runs) = self.keep_earlier {
            run = run.keep_earlier(runs);
        }
        if let Some(fail) = self.fail_on_warnings {
            run = run.failing_on_warnings(fail);
        }
        run
    }

    /// A sweep takes all that is left, so what picks a test's lanes does not apply to it.
    pub(super) fn apply_to_sweep(&self, mut run: Run) -> Run {
        if let Some(lanes) = self.concurrency {
            run = run.concurrency(lanes);
        }
        run.failing_on_warnings(self.fail_on_warnings == Some(true))
    }

    fn or_note<V>(&mut self, value: Result<Option<V>, String>) -> Option<V> {
        value.map_err(|problem| self.problems.push(problem)).ok().flatten()
    }
}

/// The folder to sweep in place of running the tests.
pub(super) fn folder_to_sweep() -> Result<Option<PathBuf>, String> {
    folder("LANEWAY_SWEEP")
}

fn switch(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" => Some(true),
        "0" | "false" => Some(false),
        _ => None,
    }
}

fn split(text: &str) -> Option<SplitBy> {
    match text {
        "hash" => Some(SplitBy::Hash),
        "count" => Some(SplitBy::Count),
        _ => path::absolute(text.strip_prefix("duration:")?).ok().map(SplitBy::Duration),
    }
}

/// Made absolute at once, in case a test changes the working folder.
fn folder(name: &str) -> Result<Option<PathBuf>, String> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    let absolute = value.map(path::absolute).transpose();
    absolute.map_err(|error| format!("{name} is not a usable path: {error}"))
}

fn shard() -> Result<Option<Shard>, String> {
    let Some(value) = text(SHARD)? else { return Ok(None) };
    let refuse = |why: &str| format!("{SHARD} is {value:?}, but {why}");
    let malformed = || refuse("must be INDEX/COUNT (from 1), gitlab or kubernetes/COUNT");
    let from_ci = |name| -> Result<usize, String> {
        let number = parsed(name, "a whole number", |text| text.parse().ok())?;
        number.ok_or_else(|| refuse(&format!("{name} is not set")))
    };
    let is_unset = |name| text(name) == Ok(None);
    let (index, of) = match value.split_once('/') {
        // Without `parallel:`, GitLab sets a total of 1 and no index.
        None if value == "gitlab"
            && from_ci("CI_NODE_TOTAL") == Ok(1)
            && is_unset("CI_NODE_INDEX") =>
        {
            return Ok(None);
        }
        None if value == "gitlab" => (from_ci("CI_NODE_INDEX")?, from_ci("CI_NODE_TOTAL")?),
        Some(("kubernetes", of)) => {
            let of = count(of).ok_or_else(malformed)?;
            (from_ci("JOB_COMPLETION_INDEX")?.saturating_add(1), of)
        }
        Some((index, of)) => index.parse().ok().zip(count(of)).ok_or_else(malformed)?,
        None => return Err(malformed()),
    };
    if !(1..=of).contains(&index) {
        return Err(refuse(&format!("there is no shard {index} of {of}, counting from 1")));
    }
    Ok(Some(Shard { index, of }))
}
