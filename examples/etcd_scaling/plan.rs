//! The test: when a dead member's machine is deleted, the member goes before its replacement comes.

use std::time::Duration;

use laneway::{Monitor, Plan, PlanError};

use crate::checks::{few_leader_changes, machines, members, voters, watch_membership};
use crate::cluster::Cluster;

const LIMIT: Duration = Duration::from_secs(15);
const STEADY: Duration = Duration::from_secs(2);

pub fn replace_member() -> Result<Plan<Cluster>, PlanError> {
    let mut plan = Plan::<Cluster>::builder("replace an etcd member");

    plan.step("start cluster", async |cx| {
        cx.target().start(&cx).await?;
        cx.wait("a write to succeed", LIMIT)
            .eventually(async || Ok(cx.target().write().await?))
            .await?;
        Ok(())
    });

    // These go on beside every later step, and fail the lane the moment that they see damage.
    plan.step("start monitors", async |cx| {
        let writes = Monitor::new("writes succeed")
            .every(Duration::from_millis(100))
            .outage_budget(Duration::from_secs(8));
        cx.monitor(writes, async |cx| Ok(cx.target().write().await?));
        cx.monitor(Monitor::new("few leader changes"), few_leader_changes);

        let members = cx.target().members().await?;
        cx.spawn("membership watch", watch_membership(cx.clone(), members));
        Ok(())
    });

    plan.step("pause automatic replacement", async |cx| {
        cx.defer("resume automatic replacement", async |cx| {
            cx.target().set_auto_replace(true);
            Ok(())
        });
        cx.target().set_auto_replace(false);
        Ok(())
    })
    .when(|cx| Ok(cx.target().auto_replace()));

    let victim = plan
        .step("kill the leader", async |cx| {
            let cluster = cx.target();
            let leader =
                cx.wait("a leader", LIMIT).eventually(async || Ok(cluster.leader().await?)).await?;
            cluster.machines().kill(&leader).await?;
            cx.note(format!("killed {leader}"));
            Ok(leader)
        })
        .handle();

    plan.step("delete its machine", async move |cx| {
        cx.mark("machine deleted");
        cx.target().machines().delete(&cx.get(victim)?).await
    });

    plan.step("see its member removed", async |cx| {
        let wait = cx.wait("two voters", LIMIT);
        Ok(wait.eventually(|| voters(cx.target(), 2)).await?)
    });

    plan.step("see two voters hold steady", async |cx| {
        let wait = cx.wait("two voters", STEADY);
        Ok(wait.consistently(|| voters(cx.target(), 2)).await?)
    });

    plan.step("add a machine", async |cx| cx.target().machines().add(&cx));

    plan.step("see a learner join and be promoted", async |cx| {
        // etcd takes no new member until all have been connected for five seconds.
        let wait = cx.wait("three voters", 2 * LIMIT);
        Ok(wait.eventually(|| voters(cx.target(), 3)).await?)
    });

    plan.step("check the order", async |cx| {
        let order = ["machine deleted", "member removed", "learner added", "learner promoted"];
        // The watch polls, so its last mark may trail the step before.
        let wait = cx.wait("the changes, in order", LIMIT);
        Ok(wait.eventually(async || Ok(cx.expect_order(&order)?)).await?)
    });

    plan.state("members", members).state("machines", machines);
    plan.build()
}
