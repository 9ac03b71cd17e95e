//! Faults planted in real servers. The check that fails never names the cause, and other work comes between the
//! two, so only a log or a state can explain it.

use std::fs;
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use laneway::{Cx, Plan, PlanBuilder, Process, Run, Signal, StepResult, ensure};
use serde_json::{Value, json};
use tokio::process::Command;

#[path = "../../examples/postgres_failover/installation.rs"]
mod installation;

/// The target is the lane's fault, or is empty.
type Fault = &'static str;

/// Runs each fault beside two healthy lanes, and checks that its summary has the cause in its first 25 lines.
async fn assert_explained(plan: PlanBuilder<Fault>, faults: &[(Fault, &str)]) {
    let (plan, mut missed) = (plan.build().unwrap(), Vec::new());
    for &(fault, cause) in faults {
        let lanes = [("east", ""), ("north", fault), ("west", "")];
        // The summary has the run's name, so that must not give the cause away.
        let report = Run::new("shop").named_lanes(&plan, lanes).await;
        let (summary, first) = (report.to_string(), report.failure().expect(fault));
        let line = summary.lines().position(|line| line.contains(cause)).map(|at| at + 1);
        println!(
            "{summary}\n\n{fault}: the cause is at line {line:?} of {}\n",
            summary.lines().count()
        );
        assert_eq!(report.count(laneway::Status::Passed), 2, "{summary}");
        assert!(!first.to_string().contains(cause) && summary.lines().count() <= 70, "{summary}");
        missed.extend(line.is_none_or(|line| line > 25).then_some(fault));
    }
    assert_eq!(missed, [""; 0]);
}

async fn soon<F>(cx: &Cx<Fault>, seconds: u64, holds: impl FnMut() -> F + Send) -> StepResult
where
    F: Future<Output = StepResult<bool>> + Send,
{
    let wait = cx.wait("the data", Duration::from_secs(seconds));
    let mut holds = holds;
    let quietly = || {
        let holds = holds();
        async { Ok(holds.await.unwrap_or(false)) }
    };
    Ok(wait.until(quietly).await?)
}

/// A healthy lane may be slow on a busy machine, and a faulty one need not wait that long.
fn patience(cx: &Cx<Fault>) -> u64 {
    if cx.target().is_empty() { 60 } else { 2 }
}

async fn redis(cx: &Cx<Fault>, port: u16, command: &str) -> StepResult<String> {
    let mut cli = Command::new("redis-cli");
    cli.args(["-p", &port.to_string()]).args(command.split(' ')).env("REDISCLI_AUTH", "sesame");
    Ok(cx.exec(&mut cli).await?.stdout_text().trim().to_owned())
}

async fn start_redis(
    cx: &Cx<Fault>,
    name: &str,
    data: &Path,
    settings: &str,
) -> StepResult<(u16, Process)> {
    let (port, mut server) = (cx.free_port()?, Command::new("redis-server"));
    let usual =
        "--bind 127.0.0.1 --requirepass sesame --loglevel verbose --repl-diskless-sync-delay 0";
    server
        .args(format!("--port {port} {usual} {settings}").split_whitespace())
        .arg("--dir")
        .arg(data);
    let process = cx.process(name, &mut server).await?;
    soon(cx, 60, async || Ok(redis(cx, port, "PING").await? == "PONG")).await?;
    Ok((port, process))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn redis_faults_are_explained() {
    let mut plan = Plan::<Fault>::builder("redis");
    let start = plan.step("start", async |cx| {
        let (data, fault) = (cx.temp_dir().await?, *cx.target());
        let (first, process) = start_redis(&cx, "primary", &data, "--appendonly yes").await?;
        redis(&cx, first, "SET opened yes").await?;
        redis(&cx, first, "SET order paid").await?;
        process.stop().await?;
        if fault == "cut log" {
            let log = fs::File::options()
                .write(true)
                .open(data.join("appendonlydir/appendonly.aof.1.incr.aof"))?;
            log.set_len(log.metadata()?.len() - 3)?;
        }
        let (primary, _) = start_redis(&cx, "primary", &data, "--appendonly yes").await?;
        let (password, copy) =
            (if fault == "old password" { "outdated" } else { "sesame" }, cx.temp_dir().await?);
        let follow = format!("--replicaof 127.0.0.1 {primary} --masterauth {password}");
        let (replica, _) = start_redis(&cx, "replica", &copy, &follow).await?;
        if fault != "old password" {
            soon(&cx, 60, async || Ok(redis(&cx, replica, "GET opened").await? == "yes")).await?;
        }
        match fault {
            "detached" => drop(redis(&cx, replica, "REPLICAOF NO ONE").await?),
            "eviction" => drop(
                redis(&cx, primary, "CONFIG SET maxmemory 1 maxmemory-policy allkeys-lru").await?,
            ),
            "no folder" => fs::remove_dir_all(&copy)?,
            _ => {}
        }
        redis(&cx, replica, "BGSAVE").await?;
        Ok((primary, replica))
    });
    let ports = start.handle();
    plan.step("work", async move |cx| {
        let (primary, replica) = *cx.get(ports)?;
        for n in 0..40 {
            redis(&cx, primary, "INCR visits").await?;
            redis(&cx, replica, &format!("GET item:{n}")).await?;
        }
        Ok(())
    });
    plan.step("check", async move |cx| {
        let (_, replica) = *cx.get(ports)?;
        let is_whole = async || {
            let is_saved =
                redis(&cx, replica, "INFO persistence").await?.contains("bgsave_status:ok");
            Ok(is_saved && redis(&cx, replica, "MGET order visits").await? == "paid\n40")
        };
        soon(&cx, patience(&cx), is_whole).await
    });
    plan.state("primary", async move |cx| {
        let settings = redis(&cx, cx.get(ports)?.0, "CONFIG GET *").await?;
        let lines: Vec<_> = settings.lines().collect();
        Ok(Value::from_iter(lines.chunks_exact(2).map(|it| (it[0], it[1]))))
    });
    let faults = [
        ("old password", "WRONGPASS"),
        ("cut log", "short read while loading the AOF"),
        ("detached", "MASTER MODE enabled"),
        ("eviction", "allkeys-lru"),
        ("no folder", "No such file or directory"),
    ];
    assert_explained(plan, &faults).await;
}

async fn etcd(port: u16, method: &'static str, request: Value) -> StepResult<Value> {
    let call = move || {
        let config =
            ureq::Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(2)));
        let post =
            ureq::Agent::from(config.build()).post(format!("http://127.0.0.1:{port}/v3/{method}"));
        post.send(request.to_string())?.body_mut().read_to_string()
    };
    Ok(serde_json::from_str(&tokio::task::spawn_blocking(call).await??)?)
}

fn entry(key: impl ToString, value: &str) -> Value {
    json!({ "key": BASE64_STANDARD.encode(key.to_string()), "value": BASE64_STANDARD.encode(value) })
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn etcd_faults_are_explained() {
    let mut plan = Plan::<Fault>::builder("etcd");
    let start = plan.step("start", async |cx| {
        let (data, fault, url) = (cx.temp_dir().await?, *cx.target(), |port| format!("http://127.0.0.1:{port}"));
        let (clients, peers) = ([cx.free_port()?, cx.free_port()?, cx.free_port()?], [cx.free_port()?, cx.free_port()?, cx.free_port()?]);
        let all: Vec<_> = (0..3).map(|n| format!("etcd-{n}={}", url(peers[n]))).collect();
        for n in 0..3 {
            let (client, peer, mut etcd) = (url(clients[n]), url(peers[n]), Command::new("etcd"));
                        let token = if (fault, n) == ("other cluster", 2) { "staging" } else { "shop" };
            let quota = if fault == "full" { 100_000 } else { 1 << 30 };
            let flags = format!(
                "--name etcd-{n} --listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls {peer} \
                --initial-advertise-peer-urls {peer} --initial-cluster {} --initial-cluster-token {token} \
                --quota-backend-bytes {quota} --heartbeat-interval 50 --election-timeout 500",
                all.join(",")
            );
            etcd.args(flags.split(' ')).arg("--data-dir").arg(data.join(n.to_string()));
            cx.process(format!("etcd-{n}"), &mut etcd).await?.set_stop_signal(Signal::Kill);
        }
        soon(&cx, 60, async || etcd(clients[0], "kv/put", entry("first", "")).await.map(|_| true)).await?;
        let revision = etcd(clients[0], "kv/put", entry("order", "paid")).await?["header"]["revision"].take();
        let later = etcd(clients[0], "kv/put", entry("order", "sent")).await?["header"]["revision"].take();
        if fault == "compacted" {
            etcd(clients[0], "kv/compaction", json!({ "revision": later, "physical": true })).await?;
        }
        Ok((clients, revision))
    });
    let started = start.handle();
    plan.step("work", async move |cx| {
        let port = cx.get(started)?.0[0];
        for n in 0..60 {
            // As an application that only logs its errors would.
            let _ = etcd(port, "kv/put", entry(n, &"x".repeat(4000))).await;
        }
        Ok(())
    });
    plan.step("check", async move |cx| {
        let (clients, revision) = &*cx.get(started)?;
        let is_whole = async || {
            let old = json!({ "key": BASE64_STANDARD.encode("order"), "revision": revision });
            etcd(clients[2], "kv/put", entry("last", "")).await?;
            Ok(etcd(clients[2], "kv/range", old).await?["count"] == "1")
        };
        soon(&cx, patience(&cx), is_whole).await
    });
    let faults =
        [("full", "NOSPACE"), ("other cluster", "cluster ID mismatch"), ("compacted", "compact")];
    assert_explained(plan, &faults).await;
}

async fn sql(cx: &Cx<Fault>, port: u16, queries: &[&str]) -> StepResult<String> {
    let mut psql = installation::Installation::find()?.command("psql");
    psql.args(["-XAt", "-h", "127.0.0.1", "-U", "shop", "-d", "postgres", "-p", &port.to_string()]);
    // As an application that only logs its errors would, it goes on after all but the last.
    psql.args(queries.iter().flat_map(|query| ["-c", query]));
    Ok(cx.exec(&mut psql).await?.stdout_text().trim().to_owned())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn postgresql_faults_are_explained() {
    let mut plan = Plan::<Fault>::builder("postgres");
    let start = plan.step("start", async |cx| {
        let (postgres, data, fault) = (installation::Installation::find()?, cx.temp_dir().await?, *cx.target());
        let [primary, standby] = [cx.free_port()?, cx.free_port()?];
        let start = async |name: &str, port: u16, own: &str| {
            let mut server = postgres.command("postgres");
            let usual = "listen_addresses=127.0.0.1;unix_socket_directories=;shared_buffers=16MB;fsync=off;log_statement=all;log_connections=on";
            server.arg("-D").arg(data.join(name)).args(["-p", &port.to_string()]);
            server.args(usual.split(';').chain(own.split_terminator(';')).flat_map(|it| ["-c", it]));
            cx.process(name, &mut server).await?.set_stop_signal(Signal::Quit);
            soon(&cx, 60, async || Ok(sql(&cx, port, &["SELECT 1"]).await? == "1")).await
        };
        postgres.give(&data)?;
        cx.exec(postgres.command("initdb").args(["-U", "shop", "--auth=trust", "--no-sync"]).arg(data.join("primary"))).await?;
        let archive = if fault == "archive" { "cp %p /nowhere/%f" } else { "true" };
        start("primary", primary, &format!("archive_mode=on;archive_command={archive}")).await?;
        let check = if fault == "constraint" { 7 } else { 0 };
        sql(&cx, primary, &[&format!("CREATE TABLE orders (id int CHECK (id <> {check}))")]).await?;
        let mut copy = postgres.command("pg_basebackup");
        copy.args(["-h", "127.0.0.1", "-U", "shop", "-p", &primary.to_string(), "-R", "-c", "fast", "-N", "-D"]);
        cx.exec(copy.arg(data.join("standby"))).await?;
        let own = match fault {
            "delay" => "recovery_min_apply_delay=1h",
            "no slot" => "primary_slot_name=standby",
            _ => "",
        };
        start("standby", standby, own).await?;
        if fault == "paused" {
            sql(&cx, standby, &["SELECT pg_wal_replay_pause()"]).await?;
        }
        Ok((primary, standby))
    });
    let ports = start.handle();
    plan.step("work", async move |cx| {
        let inserts = (1..=300).map(|n| format!("INSERT INTO orders VALUES ({n})"));
        let queries: Vec<_> = inserts.chain(["SELECT pg_switch_wal()".to_owned()]).collect();
        sql(&cx, cx.get(ports)?.0, &queries.iter().map(String::as_str).collect::<Vec<_>>())
            .await
            .map(drop)
    });
    plan.step("check", async move |cx| {
        let (primary, standby) = *cx.get(ports)?;
        let is_whole = async || {
            let archived =
                sql(&cx, primary, &["SELECT archived_count > 0 FROM pg_stat_archiver"]).await?;
            ensure!(archived == "t");
            Ok(sql(&cx, standby, &["SELECT count(*) FROM orders"]).await? == "300")
        };
        soon(&cx, patience(&cx), is_whole).await
    });
    plan.state("standby", async move |cx| {
        let settings = sql(
            &cx,
            cx.get(ports)?.1,
            &["SELECT json_agg(s) FROM (SELECT name, setting FROM pg_settings) s"],
        )
        .await?;
        Ok(serde_json::from_str::<Value>(&settings)?)
    });
    let faults = [
        ("archive", "cannot create regular file"),
        ("constraint", "violates check constraint"),
        ("delay", "recovery_min_apply_delay"),
        ("no slot", "replication slot \"standby\" does not exist"),
        ("paused", "recovery has paused"),
    ];
    assert_explained(plan, &faults).await;
}
