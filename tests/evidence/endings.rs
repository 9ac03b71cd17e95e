//! Signals for a server, and what its lane makes of each way in which it can end.

use std::fs;

use crate::scratch::{Cx, plan, *};
use crate::support::*;

async fn start(cx: &Cx, script: &str) -> StepResult<Process> {
    drop(fs::remove_file(cx.target().join("id")));
    let script = format!("{script}; echo $$ >id; while :; do sleep 0.02; done");
    let process = cx.process("server", &mut sh(cx, &script)).await?;
    appears(cx, "id").await?;
    Ok(process)
}

#[test]
fn the_stop_signal_is_used_by_stop_and_by_the_cleanup() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        for stops in [true, false] {
            let server = start(&cx, "trap '' TERM; trap 'echo usr1 >>got; exit 7' USR1").await?;
            server.set_stop_signal(Signal::User1);
            if stops {
                ensure_eq!(server.stop().await?.code(), Some(7));
            }
        }
        Ok(())
    });
    let dir = Scratch::new();
    let report = real(dir.run(plan));
    report.assert_passed();
    // Only the step has seen the first status.
    assert_eq!(report.warnings().count(), 1);
    assert_says(&report, &["exited with code 7", "an error as it was stopped"]);
    assert_eq!(dir.read("got"), "usr1\nusr1\n");
    let lane = &report.lanes()[0];
    assert_eq!(list(lane.artifacts().iter().map(Artifact::name)), "server.log, server #2.log");
    assert_eq!(serde_json::to_string(lane).unwrap().matches("it exited with code 7").count(), 2);
}

#[test]
fn a_signal_reaches_it_until_it_has_ended() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let server = start(&cx, "trap 'echo >reloaded' HUP").await?;
        server.signal(Signal::Hangup)?;
        appears(&cx, "reloaded").await?;
        server.signal(Signal::Stop)?;
        // A frozen one must wake to stop.
        server.stop().await?;
        server.signal(Signal::Continue)
    });
    let report = real(Scratch::new().run(plan));
    assert_says(report.failure().unwrap(), &["cannot send SIGCONT to process", "it has ended"]);
}

#[test]
fn a_stop_that_takes_sigkill_is_an_error_in_a_step_and_a_warning_in_the_cleanup() {
    for stops in [true, false] {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let server = start(&cx, "trap '' TERM").await?;
            server.set_grace(Duration::from_millis(50));
            if stops { server.stop().await.map(drop) } else { Ok(()) }
        });
        let report = real(Scratch::new().run(plan));
        assert_eq!((report.passed(), report.warnings().count()), (!stops, usize::from(!stops)));
        assert_says(
            report,
            &[if stops { "after SIGTERM, so it was killed" } else { "needed SIGKILL" }],
        );
    }
}

#[test]
fn a_crash_fails_the_lane_though_the_end_was_asked_for() {
    for asks in ["in the cleanup", "by stop", "by expect_exit"] {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let server = start(&cx, "ulimit -c 0; trap 'kill -s SEGV $$' TERM").await?;
            match asks {
                "by stop" => server.stop().await.map(drop),
                "by expect_exit" => {
                    let exit = server.expect_exit();
                    server.signal(Signal::Terminate)?;
                    exit.await.map(drop)
                }
                _ => Ok(()),
            }
        });
        let report = real(Scratch::new().run(plan));
        assert_says(report.failure().expect(asks), &["SIGSEGV"]);
        assert_eq!(report.lanes()[0].failures().len(), 1, "{report}");
    }
}

#[test]
fn a_death_is_the_first_failure_though_its_client_noticed_first() {
    // A server that works on its way out is like one that waits for a processor.
    let (sleeps, works) = ("sleep 0.03", "timeout 0.9 sh -c 'while :; do :; done'");
    let on_linux =
        [(false, works), (true, works)].into_iter().filter(|_| cfg!(target_os = "linux"));
    for (is_in_setup, at_last) in [(false, sleeps), (true, sleeps)].into_iter().chain(on_linux) {
        let dir = Scratch::new();
        let (mut setup, mut plan) = (Plan::<()>::builder("setup"), plan());
        let dying = move || {
            let mut server = tokio::process::Command::new("sh");
            let script = format!(
                r#"trap "{at_last}; exit 1" USR1; echo ready; while :; do sleep 0.01; done"#
            );
            server.args(["-c", &script]);
            server
        };
        let in_setup = setup
            .step("start", async move |cx| match is_in_setup {
                true => cx.process("server", &mut dying()).await.map(Some),
                false => Ok(None),
            })
            .handle();
        plan.step("query", async move |cx| {
            let server = match &*cx.get(in_setup)? {
                Some(server) => server.clone(),
                None => cx.process("server", &mut dying()).await?,
            };
            cx.wait("it", secs(60))
                .until(async || Ok(server.recent_output().contains("ready")))
                .await?;
            server.signal(Signal::User1)?;
            fail(0).await
        });
        let report = real(dir.recorded(plan).setup(&setup.build().unwrap()));
        for report in [report, Report::load(dir.path("out/events.jsonl")).unwrap()] {
            assert_says(report.failure().unwrap(), &["exited with code 1, unasked"]);
            assert_says(report, &["boom"]);
        }
    }
}

#[test]
fn a_server_that_stays_busy_holds_a_snapshot_only_so_long_and_times_out_no_hook() {
    let mut plan = plan();
    plan.snapshot_timeout(secs(2));
    plan.step("query", async |cx| {
        cx.process("server", &mut sh(&cx, "while :; do :; done")).await?;
        fail(0).await
    });
    let report = real(Scratch::new().run(plan));
    assert_says(report.failure().unwrap(), &["boom"]);
    assert_eq!(report.lanes()[0].failures().len(), 1, "{report}");
}

#[test]
fn one_that_ends_of_the_signal_that_cancels_the_run_is_no_failure() {
    let (cancel, cancelled) = tokio::sync::mpsc::unbounded_channel();
    let mut plan = plan();
    plan.step("a", async move |cx| {
        let server = start(&cx, ":").await?;
        server.signal(Signal::Terminate)?;
        assert_soon(|| !is_running(&server.id().to_string()));
        cancel.send(())?;
        pass(999).await
    });
    let cancelled = async move { { cancelled }.recv().await };
    let report = real(Scratch::new().run(plan).cancel_on(cancelled));
    assert_eq!(
        (report.verdict(), report.failure().is_some()),
        (Verdict::Cancelled, false),
        "{report}"
    );
}

#[test]
fn a_kept_one_is_listed_with_its_command_line_and_its_log_goes_on() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        start(&cx, "trap 'echo later $(cat token); echo >said' USR1; echo first").await?;
        fail(0).await
    });
    let dir = Scratch::new();
    dir.write("token", "sesame-1234");
    let report = real(dir.recorded(plan).redact("sesame-1234").keep_on_failure());
    assert_says(&report, &["Left behind\n  process ", "(`sh -c ", "whose output goes to "]);
    let summary = report.to_string();
    let raw = summary.split_once("output goes to ").unwrap().1.split_once(" of plan/").unwrap().0;

    let id = rustix::process::Pid::from_raw(dir.read("id").trim().parse().unwrap()).unwrap();
    rustix::process::kill_process(id, rustix::process::Signal::USR1).unwrap();
    assert_soon(|| fs::read_to_string(raw).is_ok_and(|raw| raw.contains("later sesame-1234")));
    if cfg!(target_os = "linux") {
        real(Sweep::new(dir.path("out")).run()).assert_passed();
        assert!(!dir.runs("id") && !fs::exists(raw).unwrap());
        let log = text(&Report::load(dir.path("out")).unwrap().lanes()[0].artifacts()[0]);
        assert!(log.starts_with("first\nlater ***\n"), "{log}");
    } else {
        rustix::process::kill_process(id, rustix::process::Signal::KILL).unwrap();
    }
}

#[test]
fn a_crash_behind_a_shell_or_a_panic_fails_the_lane_at_its_stop() {
    for (code, passes, warnings) in
        [(139, false, 0), (101, false, 0), (143, true, 0), (66, true, 1)]
    {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            start(&cx, &format!("trap 'exit {code}' TERM")).await.map(drop)
        });
        let report = real(Scratch::new().run(plan));
        assert_eq!((report.passed(), report.warnings().count()), (passes, warnings), "{report}");
    }
}

#[test]
fn an_error_during_the_cleanups_is_a_warning_and_a_panic_a_failure() {
    for (code, outcome) in [(0, (true, 0)), (1, (true, 1)), (101, (false, 0))] {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            // Its child keeps the group from being gone.
            let server = start(&cx, &format!("sleep 600 & trap 'exit {code}' USR1")).await?;
            cx.defer("delete", async move |cx| {
                cx.exec(&mut sh(&cx, "kill -s USR1 $(cat id)")).await?;
                let has_ended = async || Ok(server.signal(Signal::Continue).is_err());
                Ok(cx.wait("its end", secs(60)).until(has_ended).await?)
            });
            Ok(())
        });
        let report = real(Scratch::new().run(plan));
        assert_eq!((report.passed(), report.warnings().count()), outcome, "{report}");
    }
}

#[test]
fn a_task_finishes_its_command_before_it_is_dropped() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let (own, script) = (cx.clone(), "echo >id; sleep 0.3; echo rows differ; exit 1");
        cx.spawn("checker", async move { own.exec(&mut sh(&own, script)).await.map(drop) });
        appears(&cx, "id").await.map(drop)
    });
    let report = real(Scratch::new().run(plan));
    assert_says(report.failure().unwrap(), &["task 'checker'", "exited with code 1"]);
}

#[test]
fn and_has_time_to_return_its_error() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let own = cx.clone();
        cx.spawn("checker", async move {
            let result = own.exec(&mut sh(&own, "exit 1")).await;
            tokio::time::sleep(Duration::from_millis(500)).await;
            result.map(drop)
        });
        Ok(())
    });
    let report = real(Scratch::new().run(plan));
    assert_says(report.failure().unwrap(), &["task 'checker'", "exited with code 1"]);
}

#[test]
fn an_error_at_its_stop_fails_the_lane_if_its_output_reports_a_fault() {
    for (output, code, passes) in [
        ("Found 1 data race(s)", 66, false),
        (r"panic: send on closed channel\n\ngoroutine 7 [running]:", 2, false),
        ("SUMMARY: AddressSanitizer: 8 byte(s) leaked", 1, false),
        (r"panic: nil map\n\ngoroutine 7 [running]:\nexit status 2", 1, false),
        (r"created by main.serve\n\ngoroutine 900 [select]:", 2, false),
        (r"SIGSEGV: segmentation violation\n\ngoroutine 0 [idle]:\nexit status 2\n", 1, false),
        ("ub.c:7:29: runtime error: signed integer overflow", 1, false),
        ("http: panic serving 127.0.0.1:80: runtime error: index out of range", 1, true),
        ("handler.go:42: runtime error: index out of range", 1, true),
        ("worker-3: runtime error: index out of range", 1, true),
        (r"recovered\ngoroutine 7 [running]:", 0, true),
        (r"http: panic serving a client\ngoroutine 7 [running]:", 1, true),
        ("caught a signal", 1, true),
    ] {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            start(&cx, &format!(r#"trap 'printf "{output}"; exit {code}' TERM"#)).await.map(drop)
        });
        let report = real(Scratch::new().run(plan));
        assert_eq!(report.passed(), passes, "{report}");
    }
}

#[test]
fn a_fault_at_its_stop_is_quoted_from_above_its_stack() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let trap = r#"trap 'printf "%s: nil map\n\ngoroutine 7\n" panic; seq 9; exit 2' TERM"#;
        start(&cx, trap).await.map(drop)
    });
    let report = real(Scratch::new().run(plan));
    let parts = ["exited with code 2, a fault at its stop", "it reported `panic: nil map`"];
    assert_says(report.failure().unwrap(), &parts);
}

#[test]
fn gos_answer_to_sigquit_is_no_fault() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let trap = r#"trap 'printf "SIGQUIT: quit\n\ngoroutine 0 [idle]:"; exit 2' QUIT"#;
        Ok(start(&cx, trap).await?.set_stop_signal(Signal::Quit))
    });
    real(Scratch::new().run(plan)).assert_passed();
}

#[test]
fn a_task_that_is_only_starting_its_command_finishes_it() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let own = cx.clone();
        cx.spawn("checker", async move { own.exec(&mut sh(&own, "exit 1")).await.map(drop) });
        Ok(())
    });
    let report = real(Scratch::new().run(plan));
    assert_says(report.failure().unwrap(), &["task 'checker'", "exited with code 1"]);
}

#[tokio::test]
async fn a_task_hears_of_a_command_in_a_tokio_task_that_fails_or_does_not_end() {
    for (end, says) in [("exit 1", "exited with code 1"), ("exec sleep 600", "a minute after")] {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let (own, script) = (cx.clone(), format!("echo $$ >id; sleep 0.2; {end}"));
            let command = tokio::spawn(async move {
                let result = own.exec(&mut sh(&own, &script)).await;
                tokio::time::sleep(Duration::from_millis(300)).await;
                result.map(drop)
            });
            appears(&cx, "id").await?;
            cx.spawn("checker", async move {
                if end != "exit 1" {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    tokio::time::pause();
                    tokio::time::advance(Duration::from_secs(60)).await;
                    tokio::time::resume();
                }
                command.await?
            });
            Ok(())
        });
        let dir = Scratch::new();
        assert_says(dir.run(plan).await.failure().unwrap(), &["task 'checker'", says]);
        assert!(!dir.runs("id"));
    }
}

#[test]
fn a_server_is_watched_while_the_tasks_finish() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let (own, server) = (cx.clone(), start(&cx, "true").await?);
        let script = format!("sleep 0.2; kill -9 {}; sleep 0.2", server.id());
        cx.spawn("load", async move { own.exec(&mut sh(&own, &script)).await.map(drop) });
        Ok(())
    });
    assert_says(real(Scratch::new().run(plan)).failure().unwrap(), &["SIGKILL", "unasked"]);
}

#[test]
fn a_stop_whose_status_nobody_has_read_excuses_no_panic() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let server = start(&cx, "trap 'exit 101' TERM").await?;
        drop(server.stop());
        Ok(cx.defer("wait", async move |_| server.expect_exit().await.map(drop)))
    });
    assert_says(real(Scratch::new().run(plan)).failure().unwrap(), &["101, a fault at its stop"]);
}
