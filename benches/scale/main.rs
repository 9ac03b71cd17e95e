//! How laneway's time and memory grow, and how quickly it reacts under load.
//!
//! ```text
//! cargo bench --features capture --bench scale                    # every measure
//! cargo bench --features capture --bench scale -- memory growth
//! cargo bench --features capture --bench scale -- ratios yield diamond/sleep
//! cargo bench --features capture --bench scale -- once laneway yield 1000
//! ```

mod attaching;
mod children;
#[path = "../common/mod.rs"]
mod common;
mod differences;
mod growth;
mod latency;
mod live;
mod memory;
mod outputs;
#[path = "../common/realistic.rs"]
mod realistic;
mod removals;
mod shapes;

use std::time::Duration;

use anyhow::{Context, Result};

use common::child::Limits;
use common::contender::{BARE, CAREFUL, Contender, LANEWAY};
use common::{ratios, workload};

const USAGE: &str = "\
scale [MEASURE]...              take these measures, or all of them
scale ratios [WORKLOAD]...      print a part of the table of ratios
scale once CONTENDER WORKLOAD   run one workload one time, for a profiler

The measures are recorded, realistic, ratios, memory, growth, meetings, shapes, children, cancel,
hook, outputs, million, attach, removals, differences and live.
The contenders are bare, careful, laneway, laneway-key and laneway-barrier.
BENCH_ROUNDS sets the number of rounds. Measures of memory need Linux.";

type Measure = fn() -> Result<()>;

const MEASURES: [(&str, Measure); 16] = [
    ("recorded", outputs::recorded),
    ("realistic", outputs::realistic),
    ("ratios", || ratios::print(&[CAREFUL], &[])),
    ("memory", memory::per_lane),
    ("growth", growth::plans),
    ("meetings", growth::meetings),
    ("shapes", shapes::growth),
    ("children", children::growth),
    ("cancel", latency::cancel),
    ("hook", latency::hook),
    ("outputs", outputs::growth),
    ("million", outputs::million),
    ("attach", attaching::large_log),
    ("removals", removals::many_lanes),
    ("differences", differences::measure),
    ("live", live::measure),
];

const CONTENDERS: [Contender; 5] = [BARE, CAREFUL, LANEWAY, growth::ONE_KEY, growth::BARRIER];

const LIMITS: Limits = Limits { turn: Duration::from_millis(700), cap: Duration::from_secs(60) };

const ONE_TURN: Limits = Limits { turn: Duration::ZERO, ..LIMITS };

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let (flags, words): (Vec<_>, Vec<_>) =
        args.iter().map(String::as_str).partition(|arg| arg.starts_with('-'));
    match words.as_slice() {
        // `cargo bench` passes this flag. `cargo test` does not, and should not wait for minutes.
        [] if flags == ["--bench"] => MEASURES.iter().try_for_each(|(_, measure)| measure()),
        [] => {
            eprintln!("{USAGE}\n\n{}", workload::HELP);
            Ok(())
        }
        ["once", words @ ..] => ratios::once(&CONTENDERS, words),
        ["ratios", filter @ ..] if filter.iter().all(|word| measure(word).is_err()) => {
            ratios::print(&[CAREFUL], filter)
        }

        // The turns that measures give to copies of this program.
        ["sample", words @ ..] => ratios::sample(&CONTENDERS, words),
        ["sample-memory", words @ ..] => memory::sample(words),
        ["sample-cancel", words @ ..] => latency::sample_cancel(words),
        ["sample-hook", words @ ..] => latency::sample_hook(words),
        ["sample-output", output, dir, workload, lanes] => {
            outputs::sample(output, dir.as_ref(), workload, lanes)
        }
        ["sample-attach", log, count, length] => attaching::sample(log.as_ref(), count, length),
        ["sample-logs", folder] => differences::sample_logs(folder.as_ref()),
        ["sample-failures"] => differences::sample_failures(),
        ["sample-removals", row] => removals::sample(row),
        ["sample-children", place, steps, size] => children::sample(place, steps, size),
        ["sample-shape", name, size] => shapes::sample(name, size),

        names => {
            let measures: Result<Vec<_>> = names.iter().copied().map(measure).collect();
            measures?.iter().try_for_each(|measure| measure())
        }
    }
}

fn measure(name: &str) -> Result<Measure> {
    let found = MEASURES.iter().find(|(known, _)| *known == name);
    Ok(found.with_context(|| format!("no measure is called '{name}'\n{USAGE}"))?.1)
}
