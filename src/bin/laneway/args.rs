//! The command line. The doc comments are its help.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};
use jiff::{Span, SpanRelativeTo};
use laneway::risk::Level;

const AFTER_HELP: &str = "\
A REPORT is a report folder, its report.json or events.jsonl, or any folder above report folders.

Exit codes:
  0  every run passed; for risk, every level is allowed
  1  a run did not pass; for risk, a level is not allowed
  2  the command is wrong, or a file could not be read, merged or written";

/// Reads, merges, converts and rates laneway's reports.
#[derive(Debug, Parser)]
#[command(version, after_help = AFTER_HELP)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Print each run's summary, first failure first
    #[command(after_help = AFTER_HELP)]
    Show(Show),
    /// Join a run's shards, processes and reruns into one report folder, with its artifacts, page and JUnit file
    #[command(after_help = AFTER_HELP)]
    Merge(Merge),
    /// Write each report's page, even of a run that was killed
    #[command(after_help = AFTER_HELP)]
    Html(Html),
    /// Write each report's JUnit file, even of a run that was killed
    #[command(after_help = AFTER_HELP)]
    Junit(Convert),
    /// Rate each run's failures against earlier runs: your change, or a known flake?
    #[command(after_help = AFTER_HELP)]
    Risk(RiskArgs),
}

#[derive(Debug, clap::Args)]
pub struct Inputs {
    /// The reports to read
    #[arg(value_name = "REPORT", required = true)]
    pub paths: Vec<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct Baseline {
    /// Reports of runs that passed, at any depth, to compare a failed lane with if no lane passed
    #[arg(long, value_name = "FOLDER")]
    pub baseline: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
#[group(multiple = false)]
pub struct FormatArgs {
    /// Print a line of JSON for each run
    #[arg(long)]
    pub json: bool,
    /// Print Markdown, for a comment on a pull request
    #[arg(long)]
    pub markdown: bool,
}

#[derive(Debug, clap::Args)]
pub struct Show {
    #[command(flatten)]
    pub inputs: Inputs,
    #[command(flatten)]
    pub baseline: Baseline,
    #[command(flatten)]
    pub format: FormatArgs,
}

#[derive(Debug, clap::Args)]
pub struct Merge {
    #[command(flatten)]
    pub inputs: Inputs,
    #[command(flatten)]
    pub baseline: Baseline,
    /// The folder to write
    #[arg(short, long, value_name = "FOLDER")]
    pub output: PathBuf,
    /// Merge the shards of several runs, each into a folder of its name inside the output
    #[arg(long)]
    pub by_run: bool,
    #[command(flatten)]
    pub format: FormatArgs,
}

#[derive(Debug, clap::Args)]
pub struct Convert {
    #[command(flatten)]
    pub inputs: Inputs,
    #[command(flatten)]
    pub baseline: Baseline,
    /// The file to write, if there is one report [default: beside the report]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct Html {
    #[command(flatten)]
    pub convert: Convert,
    /// Keep the pages up to date until no run is going
    #[arg(long)]
    pub watch: bool,
}

#[derive(Debug, clap::Args)]
pub struct RiskArgs {
    #[command(flatten)]
    pub inputs: Inputs,
    /// A folder of earlier reports, at any depth
    #[arg(long, value_name = "FOLDER")]
    pub history: PathBuf,
    /// How far back from each run its history counts, such as 36h, 30d, 8w or all [default: 14d]
    #[arg(long, value_name = "TIME", value_parser = window)]
    pub window: Option<Duration>,
    /// The highest level that exits with 0
    #[arg(long, value_name = "LEVEL", default_value = "none")]
    pub allow: Allow,
    #[command(flatten)]
    pub format: FormatArgs,
}

fn window(text: &str) -> Result<Duration, &'static str> {
    if text == "all" {
        return Ok(Duration::MAX);
    }
    let days = SpanRelativeTo::days_are_24_hours();
    let time = text.parse().and_then(|span: Span| span.to_duration(days)).ok();
    time.filter(|time| time.is_positive()).map(|time| time.unsigned_abs()).ok_or(
        "give a time above zero in hours, days or weeks, such as 36h, 30d or 8w, or give all",
    )
}

/// The levels that can be allowed, which an incomplete run cannot.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Allow {
    None,
    Low,
    Unknown,
    Medium,
    High,
}

impl From<Allow> for Level {
    fn from(allow: Allow) -> Self {
        match allow {
            Allow::None => Self::None,
            Allow::Low => Self::Low,
            Allow::Unknown => Self::Unknown,
            Allow::Medium => Self::Medium,
            Allow::High => Self::High,
        }
    }
}
