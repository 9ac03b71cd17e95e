//! A run that fills every stored field. The committed folder came from one like it.

use crate::support::*;

/// Six pools, one at a time, that end in each of the six statuses.
pub fn sample() -> Run {
    let mut plan = plan_of_pools();
    plan.retry_lane(retry(2, 1).only_if(|failure| failure.name() == "read size"));
    let lanes = (1..=7).map(|number| (format!("pool-{number}"), number));
    let api = Monitor::new("api").outage_budget(secs(9));
    Run::new("nightly")
        .named_lanes(&plan.build().unwrap(), lanes)
        .shard(1, 1)
        .filter(|lane| lane.name() != "pool-7")
        .rerun(&Run::new("nightly").go())
        .concurrency(1)
        .seed(7)
        .max_snapshots(1)
        .fail_on_flaky()
        .limits(Limits::new().artifact_bytes(32))
        .monitor(api, async |_| Ok(ensure!(now() != 1.0, "connection refused")))
        .redact("")
        .cancel_on(after(30))
}

fn plan_of_pools() -> PlanBuilder<u64> {
    let mut plan = Plan::builder("pools");
    plan.snapshot("pool", async |cx, _| {
        cx.attach_json("pool.json", &2)?;
        cx.attach("core.bin", [0xff; 100]);
        pass(1).await
    });
    plan.step("read size", read_size);
    plan.step("label", |_| pass(1)).needs_nothing().exclusive(|_| "cluster");
    plan.step("scale up", scale_up).needs_nothing().exclusive(|_| "cluster");
    plan.step("scale to zero", |_| end_with(0, StepError::skip_step("a system pool")));
    plan
}

async fn read_size(cx: Cx) -> StepResult {
    match (cx.target(), cx.lane_attempt()) {
        (1, _) => {
            cx.note("größe: 3 🚀");
            cx.mark("sized");
            cx.attach("size.txt", "3");
            cx.spawn("watch", pass(1));
            let health = Monitor::new("health").outage_budget(secs(9));
            cx.monitor(health, async |_| Ok(ensure!(now() >= 2.0, "no quorum")));
        }
        (2, 1) => panic!("no size yet"),
        (4, _) => return Err(StepError::skip_lane("no quota")),
        _ => {}
    }
    cx.defer("restore size", async |cx| match cx.target() {
        3 => end_with(1, StepError::from("the pool is locked").context("scaling to 3")).await,
        _ => Ok(()),
    });
    Ok(())
}

async fn scale_up(cx: Cx) -> StepResult {
    let ready_at = now() + 2.0;
    let ready = async || match cx.target() {
        3 | 5 => bail!("2 of 3 ready"),
        _ => Ok(ensure!(now() >= ready_at, "1 of 3 ready")),
    };
    tracing::info!(nodes = 3, "scaling");
    let limit = secs(if *cx.target() == 3 { 5 } else { 99 });
    Ok(cx.wait("nodes to be ready", limit).every(secs(2)).eventually(ready).await?)
}
