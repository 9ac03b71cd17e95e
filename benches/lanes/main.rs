//! laneway beside a bare `JoinSet` and careful hand-written tokio, under criterion.
//!
//! ```text
//! cargo bench --bench lanes
//! cargo bench --bench lanes -- 'yield/.*/10000$'
//! ```

#[path = "../common/mod.rs"]
mod common;

use std::time::Duration;

use criterion::{
    BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};
use tokio::runtime::Runtime;

use common::contender::{self, BARE, CAREFUL, LANEWAY};
use common::workload::Workload;

fn compare(criterion: &mut Criterion, runtime: &Runtime, words: &[&str]) {
    let workload = Workload::parse(words).expect("a known workload");
    let mut group = criterion.benchmark_group(words[0]);
    group.sampling_mode(SamplingMode::Flat);
    group.throughput(Throughput::Elements(workload.lanes as u64));
    for contender in [BARE, CAREFUL, LANEWAY] {
        group.bench_function(BenchmarkId::new(contender.name, workload.lanes), |bencher| {
            bencher.iter_custom(|runs| (0..runs).map(|_| contender.time(runtime, workload)).sum());
        });
    }
    group.finish();
}

fn lanes(criterion: &mut Criterion) {
    let runtime = contender::runtime();
    for kind in ["ready", "yield", "sleep"] {
        for lanes in ["1,000", "10,000", "100,000"] {
            compare(criterion, &runtime, &[kind, lanes]);
        }
    }
    for shape in ["diamond", "fan-out", "long-chain", "failing"] {
        compare(criterion, &runtime, &[shape]);
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_millis(1500));
    targets = lanes
}
criterion_main!(benches);
