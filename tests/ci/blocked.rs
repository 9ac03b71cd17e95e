//! Code that blocks its thread for good.

use std::time::Duration;
use std::{fs, thread};

use laneway::harness::{self, Test};
use laneway::{Cx, FailureKind, Monitor, Plan, Report, Run, Status, StepResult};
use tokio::time::sleep;

use crate::fixtures::trace;
use crate::support::{Job, assert_has};
use crate::sweeps::Disk;

tests![
    its_worker_is_ended_once_the_other_lanes_have_gone_as_far_as_they_can,
    with_patience_a_worker_that_is_alone_ends_itself
];

const LIMIT: Duration = Duration::from_millis(200);
/// Longer than the harness bears with a lane that is overdue.
const LONG: Duration = Duration::from_secs(9);

fn block() -> StepResult {
    loop {
        thread::park();
    }
}

async fn create(cx: &Cx<&'static str>, name: &str) -> StepResult {
    cx.defer_removal(Disk(name.into())).await?;
    Ok(fs::write(name, "")?)
}

pub fn fixture() {
    let step = async || {
        let mut plan = Plan::<&str>::builder("p");
        plan.step("create", async |cx| create(&cx, cx.target()).await);
        plan.barrier("meet");
        plan.step(
            "work",
            async |cx| if cx.target().starts_with("blocks") { block() } else { Ok(()) },
        )
        .timeout(LIMIT);
        plan.step("go on", async |_| {
            sleep(LONG).await;
            Ok(())
        });
        let lanes = ["blocks 1", "slow 1", "blocks 2", "slow 2", "blocks 3"];
        Ok(plan.build()?.run(lanes).monitor(Monitor::new("api"), async |_| Ok(())))
    };
    let queued = async || {
        let mut plan = Plan::<&str>::builder("p");
        plan.step("work", async |_| block()).timeout(LIMIT).exclusive(|_| "key");
        let mut setup = Plan::<()>::builder("hub");
        setup.step("start", async |_| Ok(()));
        Ok(plan.build()?.run(["one", "two", "three"]).concurrency(2).setup(&setup.build()?))
    };
    let child = async || {
        let (mut plan, mut inner) = (Plan::<&str>::builder("p"), Plan::<&str>::builder("inner"));
        inner.step("work", async |_| block());
        let inner = inner.build()?;
        plan.step("children", move |cx| cx.run(inner.run(["child"]))).timeout(LIMIT);
        Ok(plan.build()?.run(["parent"]))
    };
    let cleanup = async || {
        let mut plan = Plan::<&str>::builder("p");
        plan.cleanup_timeout(LIMIT).step("create", async |cx| {
            create(&cx, "under the cleanup").await?;
            cx.defer("drain", async |_| block());
            Ok(())
        });
        Ok(plan.build()?.run(["one"]))
    };
    let in_time = async || {
        let mut plan = Plan::<&str>::builder("p");
        plan.step("work", async |cx| {
            cx.defer("undo", async |_| {
                trace("undone");
                Ok(())
            });
            thread::sleep(LONG);
            Ok(())
        })
        .timeout(LIMIT)
        .grace(LONG);
        Ok(plan.build()?.run(["one"]))
    };
    harness::main([
        Test::new("step", step).sweeps::<Disk>(),
        Test::new("queued", queued),
        Test::new("child", child),
        Test::new("cleanup", cleanup),
        Test::new("builder", async || block().map(|()| Run::new("never"))).build_timeout(LIMIT),
        Test::new("in_grace", in_time),
    ])
}

/// One test for all the cases, since each takes many seconds of waiting.
fn its_worker_is_ended_once_the_other_lanes_have_gone_as_far_as_they_can() {
    let job = Job::new();
    job.start("blocked", &["--test-threads=6"], &[]).end().exits(101).says("0 passed; 6 failed");
    let report = |test| Report::load(job.path("reports/ci-blocked").join(test)).unwrap();
    for (test, who) in [
        ("step", "step 'work' of p/blocks 2"),
        ("queued", "step 'work' of p/"),
        ("child", "step 'work' of inner/parent/children/child"),
        ("cleanup", "a cleanup of p/one"),
        ("builder", "the test's builder"),
    ] {
        let report = report(test);
        let failure = &report.run_failures()[0];
        assert_eq!(failure.kind(), FailureKind::Timeout);
        assert_has(
            failure.message().split_once(" blocked its thread past its limit").unwrap().0,
            who,
        );
    }
    assert_eq!(
        (report("step").count(Status::Passed), report("step").count(Status::Unknown)),
        (2, 3)
    );
    assert_eq!((report("in_grace").run_failures().len(), job.traced("undone")), (0, 1));
    let left: Vec<_> =
        fs::read_dir(job.path("")).unwrap().map(|it| it.unwrap().file_name()).collect();
    assert_eq!(left.len(), 2, "{left:?} has more than the reports and the trace");
}

/// It takes most of a minute, so it runs only where ignored tests do.
fn with_patience_a_worker_that_is_alone_ends_itself() {
    let job = Job::new();
    let mut running = job.start_pools(&[("HANG", "pool-1"), ("TROUBLE", "step blocks")]);
    job.await_trace("hanging");
    running.signal("KILL");
    running.end().says("step 'grow' of scale/pool-1 blocked its thread");
    assert_eq!(job.report("pools").failure().unwrap().kind(), FailureKind::Timeout);
}
