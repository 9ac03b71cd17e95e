//! The test: each server is checked, upgraded and checked again. One goes first, as a canary.

use std::time::Duration;

use laneway::{Cx, Handle, Plan, PlanBuilder, PlanError, Run, StepResult, Wave, ensure, ensure_eq};

use crate::fleet::{NEW, OLD, Server};

pub fn rolling_upgrade(fleet: impl IntoIterator<Item = Server>) -> Result<Run, PlanError> {
    // The canary, a quarter of the fleet, and the rest. A wave with a failure is the last.
    Ok(upgrade()?.run(fleet).waves([Wave::Lanes(1), Wave::Percent(25)]))
}

pub fn upgrade() -> Result<Plan<Server>, PlanError> {
    let mut plan = Plan::<Server>::builder("upgrade");

    plan.group("before", verify);
    plan.step("take out of service", async |cx| {
        cx.defer("roll back if out of service", roll_back);
        cx.target().set_in_service(false).await;
        Ok(())
    });
    plan.step("install", async |cx| install(&cx, NEW).await);
    // This fault is listed in every report, but holds up no wave.
    plan.step("has metrics", async |cx| {
        ensure!(cx.target().get("/metrics").await?.contains("requests_total"));
        Ok(())
    })
    .known_failure("2.0 has no metrics page", |failure| failure.message().contains("404"))
    .keep_going();
    let [region, cache] = plan.group("after", verify);
    // Without `needs`, a server that has failed a soft check would get here too.
    plan.step("return to service", async |cx| {
        cx.target().set_in_service(true).await;
        Ok(())
    })
    .needs(region)
    .needs(cache);

    plan.snapshot("server", async |cx, _failure| {
        Ok(cx.attach_json("server.json", &cx.target().state().await)?)
    });

    plan.build()
}

/// Soft checks: one that fails does not hide what the other would find.
fn verify(plan: &mut PlanBuilder<Server>) -> [Handle<()>; 2] {
    let region = plan.step("knows its region", async |cx| {
        let region = cx.target().get("/region").await?;
        ensure_eq!(region, "eu-west");
        Ok(())
    });
    let region = region.keep_going().handle();
    let cache = plan.step("has a cache", async |cx| {
        let cache = cx.target().get("/cache").await?;
        ensure_eq!(cache, "on");
        Ok(())
    });
    [region, cache.keep_going().handle()]
}

async fn install(cx: &Cx<Server>, version: &'static str) -> StepResult {
    let server = cx.target();
    server.install(version).await?;
    let is_up = async || Ok(server.get("/health").await?);
    cx.wait("the server to be up", Duration::from_secs(10)).eventually(is_up).await?;
    Ok(())
}

async fn roll_back(cx: Cx<Server>) -> StepResult {
    if !cx.target().state().await.in_service {
        install(&cx, OLD).await?;
        cx.target().set_in_service(true).await;
        cx.note(format!("rolled back to {OLD}"));
    }
    Ok(())
}
