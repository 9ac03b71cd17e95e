//! What the flags and variables ask of every run.

use std::path::{self, PathBuf};

use super::pattern;

use crate::expression::LabelExpression;
use crate::report::{Distribution, Shard};
use crate::run::Run;
use crate::variables::{
    self, RERUN, SETTINGS, SHARD, SPLIT, TEMPORAL, count, duration, given_as, parsed, positive,
    text,
};

/// How the lanes are split between shards.
#[derive(Clone)]
pub(super) enum SplitBy {
    Hash,
    Count,
    /// With the folder of the earlier reports.
    Duration(PathBuf),
}

#[derive(Clone, Default)]
pub(super) struct ResumeFlags {
    pub(super) resume: bool,
    pub(super) from: Option<String>,
    pub(super) until: Option<String>,
}

impl ResumeFlags {
    pub(super) fn is_on(&self) -> bool {
        self.resume || self.from.is_some() || self.until.is_some()
    }
}

#[derive(Clone, Default)]
pub(super) struct EnvSettings {
    filter: Option<String>,
    select: Option<String>,
    concurrency: Option<usize>,
    longest_first: bool,
    pub(super) resume: ResumeFlags,
    pub(super) pauses: bool,
    pub(super) repeat: Option<u32>,
    pub(super) until_failure: bool,
    jitter: Option<std::time::Duration>,
    pub(super) seed: Option<u64>,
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
    /// The iteration of nextest's stress run or of `--repeat`, from 1.
    pub(super) iteration: u32,
    /// Every bad value. The good ones are still read, since they tell where the refusal goes.
    pub(super) problems: Vec<String>,
}

impl EnvSettings {
    pub(super) fn from_env() -> Self {
        let mut settings = Self::default();
        settings.filter = settings.or_note(text(variables::FILTER));
        settings.concurrency = settings.or_note(positive(variables::CONCURRENCY));
        let seed = parsed(variables::SEED, "a whole number under 2^64", |text| text.parse().ok());
        settings.seed = settings.or_note(seed);
        settings.select = settings.or_note(expression());
        settings.keep_on_failure = settings.or_note(switch(variables::KEEP_ON_FAILURE));
        settings.fail_on_warnings = settings.or_note(switch(variables::FAIL_ON_WARNINGS));
        settings.longest_first = settings.is_on(variables::LONGEST_FIRST);
        settings.resume = ResumeFlags {
            resume: settings.is_on(variables::RESUME),
            from: settings.or_note(text(variables::FROM)),
            until: settings.or_note(text(variables::UNTIL)),
        };
        settings.pauses = settings.is_on(variables::PAUSE);
        let repeat =
            parsed(variables::REPEAT, "a whole number from 1", |it| count(it)?.try_into().ok());
        settings.repeat = settings.or_note(repeat);
        settings.until_failure = settings.is_on(variables::UNTIL_FAILURE);
        settings.jitter = settings.or_note(duration(variables::JITTER));
        let earlier = parsed(variables::KEEP_EARLIER, "a whole number", |text| text.parse().ok());
        settings.keep_earlier = settings.or_note(earlier);
        settings.sweep_timeout = settings.or_note(duration(variables::SWEEP_TIMEOUT));
        settings.shard = settings.or_note(shard());
        settings.split = settings.or_note(parsed(SPLIT, "hash, count or duration:FOLDER", split));
        settings.rerun = settings.or_note(folder(RERUN));
        settings.report_dir = settings.or_note(folder(variables::REPORT_DIR));
        let attempt = parsed("NEXTEST_ATTEMPT", "a whole number", |text| text.parse().ok());
        settings.attempt = settings.or_note(attempt).unwrap_or(1);
        let iteration = parsed("NEXTEST_STRESS_CURRENT", "a whole number or none", |text| {
            if text == "none" { Some(1) } else { text.parse::<u32>().ok()?.checked_add(1) }
        });
        settings.iteration = settings.or_note(iteration).unwrap_or(1);
        settings.read_temporal();
        settings.problems.extend(settings.conflict().into_iter().chain(idle_flag()));
        settings
    }

    pub(super) fn repeats(&self) -> bool {
        self.repeat.is_some() || self.until_failure
    }

    /// Whether a test may have lanes and none that is selected.
    pub(super) fn selects(&self) -> bool {
        self.filter.is_some() || self.select.is_some()
    }

    fn conflict(&self) -> Option<String> {
        let is_stress_run =
            text("NEXTEST_STRESS_CURRENT").is_ok_and(|it| it.is_some_and(|it| it != "none"));
        let others = [
            (self.resume.is_on(), "a resume"),
            (self.rerun.is_some(), "a rerun"),
            (self.distribution().is_some(), "a distributed run"),
            (is_stress_run, "a stress run of nextest"),
        ];
        let (_, other) = others.into_iter().find(|(is_set, _)| *is_set && self.repeats())?;
        Some(format!("{other} cannot be repeated: choose one of the two"))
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
        if let Some(name) =
            [TEMPORAL, variables::RUN_ID].into_iter().find(|it| variables::value(it).is_some())
        {
            self.problems.push(format!(
                "{} is set, but laneway was built without its `temporal` feature",
                given_as(name)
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
        run = self.select.iter().fold(run, Run::select);
        run = self.jitter.into_iter().fold(run, Run::jitter);
        if self.longest_first {
            run = run.longest_first();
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

    fn is_on(&mut self, name: &str) -> bool {
        self.or_note(switch(name)) == Some(true)
    }

    fn or_note<V>(&mut self, value: Result<Option<V>, String>) -> Option<V> {
        value.map_err(|problem| self.problems.push(problem)).ok().flatten()
    }
}

/// The folder to sweep in place of running the tests.
pub(super) fn folder_to_sweep() -> Result<Option<PathBuf>, String> {
    folder(variables::SWEEP)
}

fn switch(name: &str) -> Result<Option<bool>, String> {
    parsed(name, "1, true, 0 or false", |text| match text.to_ascii_lowercase().as_str() {
        "1" | "true" => Some(true),
        "0" | "false" => Some(false),
        _ => None,
    })
}

/// A flag that only a distributed run has a use for. CI systems may set such a variable for every job.
fn idle_flag() -> Option<String> {
    let mut of_temporal = SETTINGS.iter().map(|it| it.0).skip_while(|&name| name != TEMPORAL);
    let given = of_temporal
        .find(|&name| given_as(name) != name)
        .filter(|_| variables::value(TEMPORAL).or(variables::value(variables::RUN_ID)).is_none());
    given.map(|name| format!("{} needs --temporal", given_as(name)))
}

fn expression() -> Result<Option<String>, String> {
    let text = text(variables::SELECT)?;
    let parsed = text.as_deref().map(LabelExpression::parse).transpose();
    parsed.map(|_| text).map_err(|why| format!("in {}, {why}", given_as(variables::SELECT)))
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
    let absolute = variables::value(name).map(path::absolute).transpose();
    absolute.map_err(|error| format!("{} is not a usable path: {error}", given_as(name)))
}

fn shard() -> Result<Option<Shard>, String> {
    let Some(value) = text(SHARD)? else { return Ok(None) };
    let refuse = |why: &str| format!("{} is {value:?}, but {why}", given_as(SHARD));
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
