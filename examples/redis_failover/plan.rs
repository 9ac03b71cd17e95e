//! The test: when the primary dies, a replica takes over, writes go on, and every other server
//! follows the new primary.

use std::time::Duration;

use anyhow::Context;
use laneway::{Cx, Monitor, Plan, PlanError, StepResult, ensure, ensure_eq};

use crate::node::Node;
use crate::site::{SERVICE, Site};

const FAILOVER: Duration = Duration::from_secs(60);
const CATCH_UP: Duration = Duration::from_secs(15);

pub fn failover() -> Result<Plan<Site>, PlanError> {
    let mut plan = Plan::<Site>::builder("failover");

    let first = plan
        .step("start a primary and two replicas", async |cx| {
            let primary = cx.target().start(&cx, "redis-1", None).await?;
            for name in ["redis-2", "redis-3"] {
                cx.target().start(&cx, name, Some(&primary)).await?;
            }
            primary.ask(&cx, &["SET", "order", "paid"]).await?;
            Ok(primary)
        })
        .handle();

    plan.step("replicas before", async move |cx| check_replicas(&cx, &*cx.get(first)?).await);

    let sentinel = plan
        .step("start a sentinel", async move |cx| {
            let sentinel = cx.target().start_sentinel(&cx, &*cx.get(first)?).await?;
            let knows_both = async || {
                let replicas = sentinel.ask(&cx, &["SENTINEL", "REPLICAS", SERVICE]).await?;
                Ok(replicas.matches("master-link-status\nok").count() == 2)
            };
            cx.wait("the sentinel to know both replicas", FAILOVER).until(knows_both).await?;
            Ok(sentinel)
        })
        .handle();

    plan.step("keep writing", async move |cx| {
        let writes = Monitor::new("writes").every(Duration::from_millis(250));
        cx.monitor(writes.outage_budget(Duration::from_secs(30)), async move |cx| {
            let primary = primary(&cx, &*cx.get(sentinel)?).await?;
            primary.ask(&cx, &["INCR", "writes"]).await.map(drop)
        });
        Ok(())
    });

    plan.step("kill the primary", async move |cx| cx.target().kill(&*cx.get(first)?).await);

    let second = plan
        .step("see a replica promoted", async move |cx| {
            let sentinel = cx.get(sentinel)?;
            let wait = cx.wait("a new primary", FAILOVER);
            let promoted = wait.eventually(async || primary(&cx, &sentinel).await).await?;
            ensure_eq!(promoted.info(&cx, "role").await?, "master");
            ensure_eq!(promoted.ask(&cx, &["GET", "order"]).await?, "paid");
            cx.note(format!("{promoted} took over"));
            Ok(promoted)
        })
        .handle();

    plan.step("restart the old primary", async move |cx| {
        cx.target().restart(&cx, &*cx.get(first)?, &*cx.get(second)?).await
    });

    plan.step("replicas after", async move |cx| check_replicas(&cx, &*cx.get(second)?).await);

    // The lane adds the end of each server's log by itself.
    plan.snapshot("settings", async |cx, failure| {
        // A child lane's name ends in that of its replica.
        let lane = failure.lane().map_or("", |lane| lane.name());
        if let Some(node) = cx.target().nodes().iter().find(|node| lane.ends_with(&node.name)) {
            cx.highlight(format!("{node}.log"));
        }
        cx.attach_dir("settings", cx.target().settings()?).await
    });

    plan.build()
}

/// The running server that the sentinel calls the primary.
async fn primary(cx: &Cx<Site>, sentinel: &Node) -> StepResult<Node> {
    let address = sentinel.ask(cx, &["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE]).await?;
    let port: u16 = address.lines().last().unwrap_or_default().parse()?;
    let node = cx.target().nodes().into_iter().find(|node| node.port == port);
    Ok(node.context("the sentinel still names the dead primary")?)
}

/// Checks each server but `primary` in a child lane of its own.
async fn check_replicas(cx: &Cx<Site>, primary: &Node) -> StepResult {
    let port = primary.port;
    let mut plan = Plan::<Node>::builder("replica");
    plan.step("follows the primary", async move |cx| {
        let follows = async || {
            ensure_eq!(cx.target().info(&cx, "master_port").await?, port.to_string());
            let link = cx.target().info(&cx, "master_link_status").await?;
            ensure!(link == "up", "its link is {link}");
            Ok(())
        };
        Ok(cx.wait("its link to the primary", CATCH_UP).eventually(follows).await?)
    });
    plan.step("has the data", async |cx| {
        let has_it = async || Ok(cx.target().ask(&cx, &["GET", "order"]).await? == "paid");
        Ok(cx.wait("the order", CATCH_UP).until(has_it).await?)
    });
    let replicas = cx.target().nodes().into_iter().filter(|node| node.port != port);
    cx.run(plan.build()?.run(replicas)).await
}
