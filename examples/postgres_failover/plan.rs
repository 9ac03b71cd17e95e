//! The test: no order is lost to a restart or a failover, and a backup brings back its day's orders.

use std::time::Duration;

use laneway::{Cx, Plan, PlanError, StepResult, ensure, ensure_eq};
use serde_json::Value;

use crate::cluster::{Cluster, Fault};
use crate::server::Server;

const PATIENCE: Duration = Duration::from_secs(15);
const REPLICATION: &str = "SELECT json_build_object(
    'receiver', (SELECT status FROM pg_stat_wal_receiver),
    'received', pg_last_wal_receive_lsn(),
    'replayed', pg_last_wal_replay_lsn(),
    'settings', (SELECT json_object_agg(name, current_setting(name)) FROM pg_settings WHERE category LIKE 'Replication%'))";

pub fn failover() -> Result<Plan<Cluster>, PlanError> {
    let mut plan = Plan::<Cluster>::builder("failover");

    let first = plan
        .step("start a primary", async |cx| {
            let data = cx.target().create(&cx).await?;
            let primary = cx.target().start(&cx, "primary", &data, cx.free_port()?).await?;
            primary.ask(&cx, "CREATE TABLE orders (id serial PRIMARY KEY)").await?;
            Ok(primary)
        })
        .handle();

    let standby = plan
        .step("start a standby", async move |cx| {
            let data = cx.target().standby_of(&cx, &*cx.get(first)?).await?;
            cx.target().start(&cx, "standby", &data, cx.free_port()?).await
        })
        .handle();

    plan.step("take orders", async move |cx| take_orders(&cx, &*cx.get(first)?).await)
        .timeout(PATIENCE);

    plan.step("see them replicated", async move |cx| catch_up(&cx, &*cx.get(standby)?, 100).await);

    let backup = plan
        .step("back up", async move |cx| cx.target().back_up(&cx, &*cx.get(first)?).await)
        .handle();

    let primary = plan
        .step("restart the primary", async move |cx| {
            let first = cx.get(first)?;
            ensure!(first.process.stop().await?.success());
            let again = cx.target().start(&cx, "primary", &first.data, first.port).await?;
            let log = again.process.recent_output();
            ensure!(log.contains("database system was shut down at"), "it needed a recovery");
            Ok(again)
        })
        .handle();

    plan.step("take more orders", async move |cx| {
        take_orders(&cx, &*cx.get(primary)?).await?;
        catch_up(&cx, &*cx.get(standby)?, 200).await
    });

    plan.step("fail over", async move |cx| {
        cx.get(primary)?.process.kill().await?;
        let standby = cx.get(standby)?;
        ensure_eq!(standby.ask(&cx, "SELECT pg_promote()").await?, "t");
        take_orders(&cx, &standby).await?;
        ensure_eq!(standby.orders(&cx).await?, 300);
        Ok(())
    });

    plan.step("restore the backup", async move |cx| {
        let restored =
            cx.target().start(&cx, "restored", &cx.get(backup)?, cx.free_port()?).await?;
        ensure_eq!(restored.orders(&cx).await?, 100);
        Ok(())
    });

    plan.state("replication", async move |cx| {
        // Before the standby has started there is nothing to tell, which is no fault.
        let Ok(standby) = cx.get(standby) else { return Ok(Value::Null) };
        Ok(serde_json::from_str(&standby.ask(&cx, REPLICATION).await?)?)
    });

    plan.build()
}

async fn take_orders(cx: &Cx<Cluster>, server: &Server) -> StepResult {
    let sql = match cx.target().fault {
        Some(Fault::StuckQuery) => {
            "SELECT count(*) FROM generate_series(1, 1e6) a, generate_series(1, 1e6) b"
        }
        Some(Fault::Crash) => "COPY orders FROM PROGRAM 'kill -s KILL $PPID'",
        _ => "INSERT INTO orders SELECT nextval('orders_id_seq') FROM generate_series(1, 100)",
    };
    server.ask(cx, sql).await.map(drop)
}

async fn catch_up(cx: &Cx<Cluster>, standby: &Server, orders: u32) -> StepResult {
    let has_them = async || {
        ensure_eq!(standby.orders(cx).await?, orders);
        Ok(())
    };
    Ok(cx.wait("the standby to catch up", PATIENCE).eventually(has_them).await?)
}
