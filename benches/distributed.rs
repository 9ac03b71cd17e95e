//! Distributed runs in real processes, on Temporal's development server.
//!
//! It prints how many lanes a second get through, how near four processes come to the best possible
//! time for uneven lanes beside shards, and how long a stop and a key take to cross.

#[allow(dead_code, reason = "it is shared with the tests")]
#[path = "../tests/temporal/server.rs"]
mod server;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use laneway::{Plan, Report, Run, Status, Stop, Temporal, ensure};
use tokio::time::sleep;

use server::Server;

const PROCESSES: usize = 4;
const SLOTS: usize = 4;
const UNEVEN_LANES: u64 = 400;

fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, workload, address, index] = args.as_slice()
        && flag == "--process"
    {
        let run = share(workload, address, index.parse().unwrap());
        let report = tokio::runtime::Runtime::new().unwrap().block_on(async { run.await });
        return println!("{}", serde_json::to_string(&report).unwrap());
    }
    let server = Server::start();
    let run = |workload: &str| in_processes(workload, &server.address);

    let (took, report) = run("many");
    let lanes = report.count(Status::Passed);
    println!("{lanes} empty lanes: {took:.1?}, {:.0} a second", lanes as f64 / took.as_secs_f64());

    let (took, report) = run("key");
    println!(
        "a key that all want: {:.0?} for each of {} turns",
        took / report.lanes().len() as u32,
        report.lanes().len()
    );

    let (_, report) = run("stop");
    let failed = report.failure().unwrap().at();
    let last = report.lanes().iter().filter_map(|lane| Some(lane.start()? + lane.duration())).max();
    println!("from a failure until every lane is cancelled: {:.0?}", last.unwrap() - failed);

    for seed in 1..=3 {
        let lengths = || (0..UNEVEN_LANES).map(|lane| length(seed, lane));
        let best = (lengths().sum::<Duration>() / (PROCESSES * SLOTS) as u32)
            .max(lengths().max().unwrap());
        let [shared, shards] = ["uneven", "shards"].map(|how| run(&format!("{how}-{seed}")).0);
        let [of_shared, of_shards] = [shared, shards].map(|took| took.div_duration_f64(best));
        println!(
            "uneven lanes, draw {seed}: at best {best:.1?}; distributed {shared:.1?} ({of_shared:.2}); hash shards {shards:.1?} ({of_shards:.2})"
        );
    }
}

/// From the start of the first process to the exit of the last, and their merged report.
fn in_processes(workload: &str, address: &str) -> (Duration, Report) {
    let started = Instant::now();
    let start = |index: usize| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--process", workload, address, &index.to_string()]);
        command.stdout(Stdio::piped()).spawn().unwrap()
    };
    let children: Vec<_> = (1..=PROCESSES).map(start).collect();
    let outputs: Vec<_> = children.into_iter().map(Child::wait_with_output).collect();
    let took = started.elapsed();
    let parse = |output: std::io::Result<std::process::Output>| {
        serde_json::from_slice(&output.unwrap().stdout).unwrap()
    };
    let report = Report::merge(outputs.into_iter().map(parse)).unwrap();
    assert_eq!(report.passed(), workload != "stop", "{report}");
    (took, report)
}

/// From 50 ms to 5 s, with each tenfold range as likely as the other.
fn length(seed: u64, lane: u64) -> Duration {
    let mut hasher = DefaultHasher::new();
    (seed, lane).hash(&mut hasher);
    Duration::from_millis(50).mul_f64(100f64.powf(hasher.finish() as f64 / u64::MAX as f64))
}

/// One process's run.
fn share(workload: &str, address: &str, index: usize) -> Run {
    let temporal = Temporal::new(address, workload).processes(PROCESSES);
    let mut plan = Plan::<u64>::builder("lanes");
    match workload.split_once('-').unwrap_or((workload, "0")) {
        ("many", _) => {
            plan.step("nothing", async |_| Ok(()));
            plan.build().unwrap().run(0..20_000).distribute(temporal)
        }
        ("key", _) => {
            plan.step("nothing", async |_| Ok(())).exclusive(|_| "key");
            plan.build().unwrap().run(0..300).distribute(temporal)
        }
        ("stop", _) => {
            plan.barrier("all are running");
            plan.step("wait", async |cx| {
                ensure!(*cx.target() != 0, "it fails");
                std::future::pending::<laneway::StepResult>().await
            });
            let run = plan.build().unwrap().run(0..PROCESSES as u64).max_failures(1, Stop::Cancel);
            run.distribute(temporal.slots(1))
        }
        (how, seed) => {
            let seed = seed.parse().unwrap();
            plan.step("sleep", async move |cx| {
                sleep(length(seed, *cx.target())).await;
                Ok(())
            });
            let run = plan.build().unwrap().run(0..UNEVEN_LANES);
            match how {
                "shards" => run.shard(index, PROCESSES).concurrency(SLOTS),
                _ => run.distribute(temporal.slots(SLOTS)),
            }
        }
    }
}
