//! What `cx.exec` and `cx.process` do on every system. The programs are this binary, in the role that `ROLE` names.
#![cfg(feature = "process")]

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::time::Duration;
use std::{env, process, thread};

use laneway::{Cx, Plan, Process, Run, StepResult, Sweep, bail, ensure};
use tokio::process::Command;

fn program(role: &str, port: u16) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "plays_a_role", "--ignored", "--nocapture"]);
    command.env("ROLE", role).env("PORT", port.to_string());
    command
}

#[test]
#[ignore = "the other tests start it"]
#[expect(clippy::zombie_processes, reason = "they are laneway's to stop")]
fn plays_a_role() {
    let (Ok(role), Ok(port)) = (env::var("ROLE"), env::var("PORT")) else { return };
    let port = port.parse().unwrap();
    match &*role {
        "echoes" => {
            let mut input = String::new();
            io::stdin().read_to_string(&mut input).unwrap();
            println!("out: {input}");
            eprintln!("err: {input}");
            process::exit(if input == "fail" { 3 } else { 0 });
        }
        "listens" => {
            let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
            let _ = writeln!(io::stdout(), "listening");
            // A test that fails must not leave it for ever.
            thread::spawn(move || listener.incoming().count());
            thread::sleep(Duration::from_secs(120));
        }
        "has a child" => _ = program("listens", port).as_std_mut().status(),
        "leaves a daemon" => {
            let mut daemon = program("listens", port);
            #[cfg(unix)]
            daemon.process_group(0);
            daemon.stdout(Stdio::null()).stderr(Stdio::null()).as_std_mut().spawn().unwrap();
        }
        "is a test" | "is a test that would keep it" => {
            let run = run(port, async |cx| serve(&cx).await.map(|_| process::exit(9)));
            let run = if role == "is a test" { run } else { run.keep_on_failure() };
            tokio::runtime::Runtime::new().unwrap().block_on(async { drop(run.await) });
        }
        "keeps a server" => {
            let run = run(port, async |cx| serve(&cx).await.and_then(|_| bail!("look at it")));
            let run = run.keep_on_failure().report_dir(env::var("REPORTS").unwrap());
            assert!(!tokio::runtime::Runtime::new().unwrap().block_on(run.into_future()).passed());
        }
        _ => panic!("there is no role {role}"),
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn listens(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

fn run<F: Future<Output = StepResult> + Send + 'static>(
    port: u16,
    step: impl FnOnce(Cx<u16>) -> F + Clone + Send + Sync + 'static,
) -> Run {
    let mut plan = Plan::<u16>::builder("programs");
    plan.step("step", step);
    plan.build().unwrap().run([port])
}

async fn until_it_listens(cx: &Cx<u16>) -> StepResult {
    Ok(cx
        .wait("the port", Duration::from_secs(60))
        .until(async || Ok(listens(*cx.target())))
        .await?)
}

/// A server whose child has the port.
async fn serve(cx: &Cx<u16>) -> StepResult<Process> {
    let server = cx.process("server", &mut program("has a child", *cx.target())).await?;
    until_it_listens(cx).await.map(|()| server)
}

#[tokio::test]
async fn a_command_gets_its_input_and_gives_its_output_or_its_failure() {
    let report = run(0, async |cx| {
        let done = cx.exec(&mut program("echoes", 0)).input("hello").await?;
        ensure!(
            done.stdout_text().contains("out: hello") && done.stderr_text().contains("err: hello")
        );
        cx.exec(&mut program("echoes", 0)).input("fail").await.map(drop)
    });
    let failure = report.await.failure().unwrap().to_string();
    assert!(failure.contains("exited with code 3") && failure.contains("err: fail"), "{failure}");
}

#[tokio::test]
async fn a_server_is_in_the_snapshot_and_is_stopped_with_its_child() {
    let port = free_port();
    let report = run(port, async |cx| {
        let server = serve(&cx).await?;
        let has_spoken = async || Ok(server.recent_output().contains("listening"));
        cx.wait("its output", Duration::from_secs(60)).until(has_spoken).await?;
        bail!("enough")
    })
    .await;
    let log = report.failure().unwrap().artifact("server.log").unwrap().read().unwrap();
    assert!(String::from_utf8_lossy(&log).contains("listening"));
    assert!(report.lanes()[0].failures().len() == 1 && !listens(port), "{report}");
}

#[tokio::test]
async fn a_server_that_ends_unasked_fails_its_lane_and_one_that_is_killed_does_not() {
    let killed = run(free_port(), async |cx| {
        serve(&cx).await?.kill().await?;
        ensure!(!listens(*cx.target()));
        Ok(())
    });
    killed.await.assert_passed();
    let ended = run(0, async |cx| {
        cx.process("server", &mut program("unknown", 0)).await?;
        std::future::pending().await
    });
    assert!(ended.await.failure().unwrap().message().contains("exited with code 101, unasked"));
}

#[tokio::test]
async fn the_daemon_of_a_command_lasts_until_the_run_ends() {
    let port = free_port();
    let report = run(port, async |cx| {
        cx.exec(&mut program("leaves a daemon", *cx.target())).await?;
        until_it_listens(&cx).await
    });
    report.await.assert_passed();
    assert!(!listens(port));
}

#[tokio::test]
async fn a_server_ends_when_its_test_dies() {
    for role in ["is a test", "is a test that would keep it"] {
        let port = free_port();
        let status = program(role, port).stdout(Stdio::null()).status().await.unwrap();
        assert_eq!(status.code(), Some(9));
        let has_ended = (0..600).any(|_| {
            thread::sleep(Duration::from_millis(50));
            !listens(port)
        });
        assert!(has_ended, "{role}");
    }
}

#[tokio::test]
async fn a_kept_server_outlives_its_test_until_a_sweep() {
    let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
    let mut test = program("keeps a server", port);
    test.env("REPORTS", folder.path()).stdout(Stdio::null()).stderr(Stdio::null());
    assert!(test.status().await.unwrap().success());
    assert!(listens(port));
    Sweep::new(folder.path()).run().await.assert_passed();
    assert!(!listens(port));
}
