//! Distributed runs in real processes, on Temporal's development server.
//!
//! It prints how many lanes a second get through, how near four processes come to the best possible
//! time for uneven lanes beside shards, and how long a stop and a key take to cross. With `traffic`, it
//! counts the calls of many processes instead.

#[path = "../tests/temporal/relay.rs"]
mod relay;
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
    if let [flag, workload, address, index, of] = args.as_slice()
        && flag == "--process"
    {
        let run = share(workload, address, index.parse().unwrap(), of.parse().unwrap());
        let report = tokio::runtime::Runtime::new().unwrap().block_on(async { run.await });
        return println!("{}", serde_json::to_string(&report).unwrap());
    }
    if args.iter().any(|arg| arg == "traffic") {
        return traffic();
    }
    let server = Server::start();
    let run = |workload: &str| in_processes(workload, &server.address, PROCESSES);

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

/// By the server's own counters. The first two are rates in the middle of a run.
fn traffic() {
    let calls = |server: &Server| {
        ["", "SignalWorkflowExecution"].map(|call| server.count("service_requests", call))
    };
    for workload in ["idle", "busy"] {
        let server = Server::start();
        let before = calls(&server)[1];
        std::thread::scope(|scope| {
            scope.spawn(|| in_processes(workload, &server.address, 64));
            while calls(&server)[1] < before + 400.0 {
                std::thread::sleep(Duration::from_secs(1));
            }
            let (first, start) = (calls(&server), Instant::now());
            std::thread::sleep(Duration::from_secs(15));
            let [requests, signals] = calls(&server);
            let rate = |count: f64| count / start.elapsed().as_secs_f64();
            println!(
                "64 {workload} processes: {:.0} requests a second, of which {:.0} are signals",
                rate(requests - first[0]),
                rate(signals - first[1])
            );
        });
    }
    for (limit, delay) in [(2000, 0), (40, 40)] {
        let server = Server::with_settings(&[&format!("frontend.namespaceRPS={limit}")]);
        let (took, _) = in_processes(
            "some",
            &relay::relay(&server.address, Duration::from_millis(delay), None),
            32,
        );
        let ([requests, _], throttled) =
            (calls(&server), server.count("service_errors_resource_exhausted", "").abs());
        println!(
            "10,000 lanes in 32 processes, at {limit} requests a second and {delay} ms each way: {took:.1?}, {requests} requests, {throttled} throttled, {} actions",
            server.count("action", "")
        );
    }
}

/// From the start of the first process to the exit of the last, and their merged report.
fn in_processes(workload: &str, address: &str, processes: usize) -> (Duration, Report) {
    let started = Instant::now();
    let start = |index: usize| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--process", workload, address, &index.to_string(), &processes.to_string()]);
        command.stdout(Stdio::piped()).spawn().unwrap()
    };
    let children: Vec<_> = (1..=processes).map(start).collect();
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
fn share(workload: &str, address: &str, index: usize, processes: usize) -> Run {
    let temporal = Temporal::new(address, workload).processes(processes);
    let mut plan = Plan::<u64>::builder("lanes");
    match workload.split_once('-').unwrap_or((workload, "0")) {
        (size @ ("some" | "many" | "busy"), _) => {
            plan.step("nothing", async |_| Ok(()));
            let (lanes, slots) = match size {
                "some" => (10_000, 16),
                "many" => (20_000, 16),
                _ => (3_000, 1),
            };
            plan.build().unwrap().run(0..lanes).distribute(temporal.slots(slots))
        }
        ("idle", _) => {
            plan.step("sleep", async |_| {
                sleep(Duration::from_secs(45)).await;
                Ok(())
            });
            plan.build().unwrap().run(0..64).distribute(temporal.slots(1))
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
