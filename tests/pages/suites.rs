//! Runs with a setup, child lanes, groups, soft and known failures, waves and reruns.

use laneway::{Cx, Monitor, Plan, PlanBuilder, Report, Retry, Run, StepResult, Wave, bail, ensure};
use tokio::time::sleep;

use crate::runs::secs;

async fn pause(seconds: u64) -> StepResult {
    sleep(secs(seconds)).await;
    Ok(())
}

/// Adds a hook that attaches `<name>.log`, with the text `<name> of <lane>.`
fn add_hook<T: Send + Sync + 'static>(plan: &mut PlanBuilder<T>, name: &'static str) {
    plan.snapshot(name, async move |cx, _| {
        sleep(secs(5)).await;
        cx.attach(format!("{name}.log"), format!("{name} of {}.", cx.lane().name()));
        Ok(())
    });
}

/// A pool's lane fails with its target, unless that is empty.
fn pool() -> Plan<&'static str> {
    let mut plan = Plan::<&str>::builder("pool");
    add_hook(&mut plan, "machines");
    plan.step("scale", async |cx| {
        sleep(secs(30)).await;
        ensure!(cx.target().is_empty(), "{}", cx.target());
        Ok(())
    });
    plan.build().unwrap()
}

/// The setup, whose one child lane passes.
pub fn hub() -> Plan<()> {
    let mut plan = Plan::builder("hub");
    add_hook(&mut plan, "controllers");
    plan.step("create", async |cx| {
        cx.defer("delete", |_| pause(20));
        pause(40).await
    });
    plan.step("nodes", |cx| cx.run(Run::new("nodes").named_lanes(&pool(), [("control", "")])));
    plan.build().unwrap()
}

fn checks(plan: &mut PlanBuilder<&'static str>) {
    plan.step("reads", |_| pause(10));
    plan.group("storage", |plan| _ = plan.step("writes", |_| pause(10)));
}

/// Five clusters in three waves. In `canary` a pool needs its parent's retry, and in `east` a
/// failure is known. The pool `spot` of `west` fails first, and then two soft checks of `north`.
/// So `south` is not run.
pub fn upgrade() -> Run {
    let mut plan = Plan::<&str>::builder("cluster");
    add_hook(&mut plan, "events");
    plan.group("before", checks);
    let pools = |cx: Cx<&'static str>| {
        let spot = match (*cx.target(), cx.attempt()) {
            ("canary", 1) => "throttled",
            ("west", _) => "no capacity",
            _ => "",
        };
        cx.run(Run::new("pools").named_lanes(&pool(), [("system", ""), ("spot", spot)]))
    };
    plan.step("warm up", move |cx| async move {
        if *cx.target() == "canary" { pools(cx).await } else { Ok(()) }
    })
    .retry(Retry::attempts(2).fixed(secs(10)));
    plan.step("pools", move |cx| async move {
        if *cx.target() == "canary" { Ok(()) } else { pools(cx).await }
    });
    plan.group("after", |plan| {
        checks(plan);
        plan.step("tags", async |cx| {
            ensure!(*cx.target() != "east", "the tags are gone");
            Ok(())
        })
        .known_failure("the provider drops tags", |_| true)
        .keep_going();
        for check in ["dns", "quota"] {
            plan.step(check, async move |cx| {
                ensure!(*cx.target() != "north", "{check} is off");
                Ok(())
            })
            .keep_going();
        }
    });
    let clusters = ["canary", "east", "west", "north", "south"];
    Run::new("nightly")
        .setup(&hub())
        .lanes_from(&plan.build().unwrap(), async move |_| Ok(clusters))
        .waves([Wave::Lanes(1), Wave::Lanes(3)])
}

/// Parents of as many children each, of which every `nth` of them all fails.
pub fn families(parents: u64, children: u64, nth: u64) -> Run {
    let mut node = Plan::<u64>::builder("node");
    node.step("drain", async move |cx| {
        sleep(secs(1 + cx.target() % 7)).await;
        ensure!(cx.target() % nth != 0, "node {} is stuck", cx.target());
        Ok(())
    });
    let node = node.build().unwrap();
    let mut rack = Plan::<u64>::builder("rack");
    rack.step("nodes", async move |cx| {
        let last = cx.target() * children;
        cx.run(node.run(last - children + 1..=last)).await
    });
    rack.build().unwrap().run(1..=parents)
}

/// A run in which a child lane, a monitor and the run itself failed, joined with a rerun that passed.
pub async fn mended() -> Report {
    let night = |fault: &'static str| {
        let mut plan = Plan::<&str>::builder("cluster");
        plan.step("pools", move |cx| {
            cx.run(Run::new("pools").named_lanes(&pool(), [("spot", fault)]))
        });
        plan.step("rest", |_| pause(100));
        let api = Monitor::new("api").every(secs(10)).keep_going();
        let start = tokio::time::Instant::now();
        (Run::new("nightly").setup(&hub()).lanes(&plan.build().unwrap(), ["west"])).monitor(
            api,
            async move |cx| {
                if !fault.is_empty() && start.elapsed() > secs(75) {
                    cx.attach("probe.txt", "GET /healthz");
                    bail!("502 from the gateway");
                }
                Ok(())
            },
        )
    };
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("file"), "").unwrap();
    let first = night("no capacity").junit(dir.path().join("file/junit.xml")).await;
    let second = night("").rerun(&first).await;
    first.with_rerun(second).unwrap()
}

/// A parent that times out while the second of its three children is under way.
pub fn overdue() -> Run {
    let mut plan = Plan::<u8>::builder("cluster");
    plan.step("pools", |cx| {
        let pools = Run::new("pools").named_lanes(&pool(), [("a", ""), ("b", ""), ("c", "")]);
        cx.run(pools.concurrency(1))
    })
    .timeout(secs(45));
    plan.build().unwrap().run([1])
}

/// A run whose setup has no steps, and cannot list the lanes.
pub fn unlisted() -> Run {
    Run::new("nightly")
        .lanes_from(&pool(), async |_| -> StepResult<[&str; 0]> { bail!("the API is down") })
}
