//! Three tests that share one real PostgreSQL. `docs/resume.md` follows this file through a fix.
//!
//! ```sh
//! cargo test --features harness --test postgres
//! ```
//!
//! With `BREAK=1`, the last step of `backup` expects an order too many.

#[path = "../examples/postgres_failover/cluster.rs"]
mod cluster;
#[path = "../examples/postgres_failover/installation.rs"]
mod installation;
#[path = "../examples/postgres_failover/server.rs"]
mod server;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use laneway::harness::{self, Test};
use laneway::{Handle, Plan, Run, StepResult, ensure, ensure_eq};

use cluster::Cluster;
use installation::Installation;
use server::Server;

const TAKE_ORDERS: &str =
    "INSERT INTO orders SELECT nextval('orders_id_seq') FROM generate_series(1, 100)";

fn main() {
    harness::main([
        // Each counts the orders, and so the other must not take any meanwhile.
        Test::new("replication", replication).exclusive("orders"),
        Test::new("backup", backup).exclusive("orders"),
        Test::new("permissions", permissions),
    ])
}

/// The setup that all share, and its server.
fn database() -> StepResult<(Plan<()>, Handle<Server>)> {
    let mut plan = Plan::<()>::builder("database");
    let start = plan.step("start a primary", async |cx| {
        let password = format!("{:016x}", RandomState::new().hash_one(()));
        cx.redact(&password);
        let installation = Installation::find()?;
        let shop = Cluster { name: "shop".to_owned(), installation, password, fault: None };
        shop.start(&cx, "primary", &shop.create(&cx).await?, cx.free_port()?).await
    });
    let primary = start.saved().handle();
    plan.step("take the first orders", async move |cx| {
        let primary = cx.get(primary)?;
        primary.ask(&cx, "CREATE TABLE orders (id serial PRIMARY KEY)").await?;
        primary.ask(&cx, TAKE_ORDERS).await.map(drop)
    });
    Ok((plan.build()?, primary))
}

async fn replication() -> StepResult<Run> {
    let ((database, primary), mut plan) = (database()?, Plan::<&str>::builder("replication"));
    let start = plan.step("start a standby", async move |cx| {
        let primary = cx.get(primary)?;
        let data = primary.cluster.standby_of(&cx, &primary).await?;
        primary.cluster.start(&cx, "standby", &data, cx.free_port()?).await
    });
    let standby = start.saved().handle();
    plan.step("see orders replicated", async move |cx| {
        let (primary, standby) = (cx.get(primary)?, cx.get(standby)?);
        primary.ask(&cx, TAKE_ORDERS).await?;
        let orders = primary.orders(&cx).await?;
        let wait = cx.wait("the standby to catch up", Duration::from_secs(15));
        Ok(wait.until(async || Ok(standby.orders(&cx).await? == orders)).await?)
    });
    Ok(plan.build()?.run(["streaming"]).shared_setup(&database))
}

async fn backup() -> StepResult<Run> {
    let ((database, primary), mut plan) = (database()?, Plan::<&str>::builder("backup"));
    let back_up = plan.step("back up", async move |cx| {
        let primary = cx.get(primary)?;
        Ok((primary.cluster.back_up(&cx, &primary).await?, primary.orders(&cx).await?))
    });
    let backup = back_up.saved().handle();
    let restore = plan.step("restore", async move |cx| {
        let (primary, backup) = (cx.get(primary)?, cx.get(backup)?);
        primary.cluster.start(&cx, "restored", &backup.0, cx.free_port()?).await
    });
    let restored = restore.saved().handle();
    plan.step("count the orders", async move |cx| {
        let expected = cx.get(backup)?.1 + u32::from(std::env::var_os("BREAK").is_some());
        ensure_eq!(cx.get(restored)?.orders(&cx).await?, expected);
        Ok(())
    });
    Ok(plan.build()?.run(["base"]).shared_setup(&database))
}

async fn permissions() -> StepResult<Run> {
    let ((database, primary), mut plan) = (database()?, Plan::<&str>::builder("permissions"));
    plan.step("refuse a stranger", async move |cx| {
        // The failure rolls the role back.
        let sql = format!("CREATE ROLE {0}; SET ROLE {0}; SELECT * FROM orders", cx.target());
        let answer = cx.get(primary)?.ask(&cx, &sql).await;
        ensure!(answer.is_err_and(|error| format!("{error:#}").contains("permission denied")));
        Ok(())
    });
    Ok(plan.build()?.run(["guest", "intern"]).shared_setup(&database))
}
