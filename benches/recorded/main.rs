//! Runs as a test has them, with a report folder, the page and JUnit, under criterion.
//!
//! ```text
//! cargo bench --features capture --bench recorded 2>/dev/null    # progress is on standard error
//! ```

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/realistic.rs"]
mod realistic;

use std::path::Path;
use std::time::{Duration, Instant};

use criterion::{
    BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};
use laneway::{Report, Run};

use common::contender;
use common::engine::{self, Meeting};
use common::workload::Workload;

type Recording = fn(Run, &Path) -> Run;

const RECORDINGS: [(&str, Recording); 3] = [
    ("unrecorded", |run, _| run),
    ("folder", |run, dir| run.report_dir(dir)),
    ("every output", realistic::with_every_output),
];

fn compare(
    criterion: &mut Criterion,
    name: &str,
    lanes: usize,
    prepare: impl Fn() -> Run,
    check: impl Fn(&Report),
) {
    let runtime = contender::runtime();
    let mut group = criterion.benchmark_group(format!("recorded {name}"));
    group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(lanes as u64));
    for (name, record) in RECORDINGS {
        let time = |_| {
            let (dir, started) = (tempfile::tempdir().expect("a temporary folder"), Instant::now());
            let report = contender::drive(&runtime, record(prepare(), dir.path()).into_future());
            let took = started.elapsed();
            check(&report);
            took
        };
        group.bench_function(BenchmarkId::new(name, lanes), |bencher| {
            bencher.iter_custom(|runs| (0..runs).map(time).sum());
        });
    }
    group.finish();
}

fn recorded(criterion: &mut Criterion) {
    let plain = Workload::parse(&["yield"]).expect("a known workload");
    let check = |report: &Report| {
        plain.check(engine::failed(report));
        report.assert_passed();
    };
    compare(criterion, "yield", plain.lanes, || engine::prepare(plain, Meeting::Never), check);
    // These come last, since their subscriber stays.
    for lanes in [1_000, 10_000] {
        let check = |report: &Report| realistic::check(report, lanes);
        compare(criterion, "realistic", lanes, || realistic::prepare(lanes), check);
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(300));
    targets = recorded
}
criterion_main!(benches);
