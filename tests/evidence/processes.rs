//! `cx.process`.

use std::fs;

use crate::scratch::{Cx, plan, *};
use crate::support::*;

/// Has a child of its own, and says when it is asked to end. A child that is forked after the `trap`
/// would lose a signal that comes before it has reset its handlers.
const SERVER: &str = "sleep 999 & trap 'echo term >>order; echo bye; exit' TERM; echo one; \
                      echo two >&2; echo three; echo $! >id; wait";
const STUBBORN: &str = "trap '' TERM; sleep 999 & echo $! >id; wait";

async fn start(cx: &Cx, script: &str) -> StepResult<Process> {
    let process = cx.process("server", &mut sh(cx, script)).await?;
    appears(cx, "id").await?;
    Ok(process)
}

async fn append(cx: Cx, word: &str) -> StepResult {
    cx.exec(&mut sh(&cx, &format!("echo {word} >>order"))).await.map(drop)
}

#[test]
fn it_has_a_group_of_its_own_that_is_stopped_in_its_place_among_the_cleanups() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.defer("older", |cx| append(cx, "older"));
        let id = start(&cx, SERVER).await?.id().to_string();
        cx.defer("newer", |cx| append(cx, "newer"));
        let group = cx.exec(&mut sh(&cx, &format!("ps -o pgid= -p {id}"))).await?;
        assert_eq!(group.stdout_text().trim(), id);
        Ok(fs::write(cx.target().join("leader"), id)?)
    });
    let dir = Scratch::new();
    let report = real(dir.recorded(plan));
    assert!(report.passed() && report.warnings().next().is_none(), "{report}");
    assert_eq!(dir.read("order"), "newer\nterm\nolder\n");
    assert!(!dir.runs("id"));
    let probe = std::process::Command::new("ps").args(["-p", &dir.read("leader")]).output();
    assert!(!probe.unwrap().status.success(), "the leader is reaped");

    for report in [report, Report::load(dir.path("out/events.jsonl")).unwrap()] {
        let [log] = report.lanes()[0].artifacts() else { panic!("{report:#?}") };
        assert_eq!((log.name(), &*text(log)), ("server.log", "one\ntwo\nthree\nbye\n"));
        assert_eq!((log.size(), log.cut_from()), (18, None));
    }
}

#[test]
fn the_end_of_its_output_is_in_every_snapshot() {
    let mut plan = plan();
    plan.step("start", async |cx| {
        start(&cx, "seq 99999; printf FATAL; echo $$ >id; sleep 999").await.map(drop)
    });
    plan.step("a", |_| fail(0)).retry(Retry::attempts(2));
    let report = real(Scratch::new().run(plan));
    let lane = &report.lanes()[0];
    assert_eq!(lane.failures().len(), 2, "{report}");
    for failure in lane.failures() {
        assert!(evidence(failure, "server.log").ends_with("\n99999\nFATAL"));
    }
    assert_says(&report, &["| 99999\n      | FATAL"]);
    assert!(text(&lane.artifacts()[0]).starts_with("1\n2\n"));
}

#[test]
fn the_summary_quotes_its_log_at_the_failure_and_not_its_shutdown() {
    let mut plan = plan();
    plan.step("a", async |cx| start(&cx, SERVER).await.and(fail(0).await));
    let summary = real(Scratch::new().run(plan)).to_string();
    assert!(summary.matches("| three").count() == 1 && !summary.contains("| bye"), "{summary}");
}

#[test]
fn an_unasked_exit_fails_the_lane_then_and_there() {
    for (code, said) in [(0, "exited with code 0"), (3, "exited with code 3")] {
        let mut plan = plan();
        plan.step("start", async move |cx| {
            let script =
                format!("sleep 999 & echo $! >id; echo OUT OF MEMORY | tr A-Z a-z; exit {code}");
            cx.process("server", &mut sh(&cx, &script)).await.map(drop)
        });
        plan.step("hangs", |_| pass(999));
        let dir = Scratch::new();
        let report = real(dir.run(plan));
        let failure = report.failure().unwrap();
        assert_eq!((failure.name(), failure.location().unwrap().0), ("server", file!()));
        assert!(failure.message().starts_with(&format!("the process {said}, unasked: `sh ")));
        assert_says(failure.message(), &["out of memory"]);
        assert_says(evidence(failure, "server.log"), &[said, "out of memory"]);
        assert_eq!(report.lanes()[0].failures().len(), 1, "{report}");
        assert!(!dir.runs("id"));
    }
}

#[test]
fn an_exit_just_before_the_steps_end_or_a_stop_is_no_pass() {
    for then_stop in [false, true] {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let process = cx.process("server", &mut sh(&cx, "exit 1")).await?;
            // Blocking leaves the lane no turn in which to notice.
            assert_soon(|| !is_running(&process.id().to_string()));
            if then_stop {
                process.stop().await?;
            }
            Ok(())
        });
        assert_says(Scratch::new().run(plan).go().message(), &["exited with code 1"]);
    }
}

#[test]
fn an_exit_that_was_asked_for_fails_nothing() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let server = start(&cx, SERVER).await?;
        server.stop().await?;
        assert_eq!(server.recent_output(), "one\ntwo\nthree\nbye\n");
        fs::remove_file(cx.target().join("id"))?;

        let server = start(&cx, STUBBORN).await?;
        assert_eq!(server.kill().await?.code(), None);
        assert_eq!(server.stop().await?.code(), None, "it can be asked again");
        assert!(!is_running(fs::read_to_string(cx.target().join("id"))?.trim()));

        let job =
            cx.process("job", &mut sh(&cx, "until [ -e go ]; do sleep 0.01; done; exit 4")).await?;
        let exit = job.expect_exit();
        fs::write(cx.target().join("go"), "")?;
        assert_eq!(exit.await?.code(), Some(4));

        let id = cx.process("last", &mut sh(&cx, "exec sleep 999")).await?.id();
        cx.defer("shut down", async move |cx| {
            cx.exec(&mut sh(&cx, &format!("kill {id}"))).await?;
            pass(1).await
        });
        Ok(())
    });
    real(Scratch::new().run(plan)).assert_passed();
}

#[test]
fn one_that_ignores_sigterm_is_killed_after_a_grace_in_real_time() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let server = cx.process("server", &mut sh(&cx, STUBBORN)).await?;
        assert_soon(|| fs::read(cx.target().join("id")).is_ok_and(|id| !id.is_empty()));
        Ok(server.set_grace(Duration::from_millis(300)))
    });
    let (dir, started) = (Scratch::new(), std::time::Instant::now());
    let ran = dir.run(plan).go();
    assert!(ran.passed() && started.elapsed() >= Duration::from_millis(300) && !dir.runs("id"));
    assert_says(ran.notes(), &["SIGKILL", "300ms"]);
}

#[test]
fn a_retry_stops_the_failed_attempts_process_first() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let _ = fs::remove_file(cx.target().join("id"));
        append(cx.clone(), "start").await?;
        start(&cx, SERVER).await?;
        ensure!(cx.attempt() == 2);
        Ok(())
    })
    .retry(Retry::attempts(2));
    let dir = Scratch::new();
    real(dir.run(plan)).assert_passed();
    assert_eq!(dir.read("order"), "start\nterm\nstart\nterm\n");
}

#[test]
fn an_abort_or_the_end_of_the_runtime_kills_the_group() {
    for is_abort in [true, false] {
        let mut plan = plan();
        plan.step("a", async |cx| {
            cx.process("server", &mut sh(&cx, STUBBORN)).await?.set_grace(secs(999));
            cx.exec(&mut sh(&cx, &STUBBORN.replace(">id", ">other"))).await.map(drop)
        });
        let dir = Scratch::new();
        let (run, files) = (dir.run(plan), [dir.path("id"), dir.path("other")]);
        let started = async move {
            while !files.iter().all(|file| fs::read(file).is_ok_and(|id| !id.is_empty())) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        threaded(async move || match is_abort {
            true => drop(run.abort_on(started).await),
            false => tokio::select! { _ = run.into_future() => {}, () = started => {} },
        });
        assert_soon(|| !dir.runs("id") && !dir.runs("other"));
    }
}

#[test]
fn a_withheld_process_outlives_the_test_and_can_still_write() {
    if let Some(folder) = in_child() {
        let mut plan = plan();
        plan.step("a", async |cx| {
            let script = "echo $$ >id; for _ in $(seq 600); do [ -e go ] && break; sleep 0.1; done; \
                          seq 99999 && echo done >done";
            start(&cx, script).await?;
            fail(0).await
        });
        let run = Run::new("run").named_lanes(&plan.build().unwrap(), [("lane", folder)]);
        return assert_says(real(run.keep_on_failure()), &["'stop server' withheld"]);
    }
    let dir = Scratch::new();
    again("", &dir.path(""));
    assert!(dir.runs("id"));
    dir.write("go", "");
    assert_soon(|| dir.read("done") == "done\n");
}

#[test]
fn a_killed_run_has_the_log_so_far() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        start(&cx, SERVER).await?;
        let is_stored = async || {
            let report = Report::load(cx.target().join("out"))?;
            let log = report.lanes()[0].artifacts().first().map(|log| (log.size(), text(log)));
            Ok(log == Some((14, "one\ntwo\nthree\n".to_owned())))
        };
        Ok(cx.wait("the log", secs(60)).until(is_stored).await?)
    });
    real(Scratch::new().recorded(plan)).assert_passed();
}

#[test]
fn a_log_that_cannot_be_written_fails_the_lane_and_its_end_is_kept() {
    let Some(folder) = in_child() else {
        return drop(again("trap '' XFSZ; ulimit -f 400;", &Scratch::new().path("")));
    };
    let mut plan = plan();
    plan.step("a", async |cx| start(&cx, "seq 999999; echo $$ >id; sleep 999").await.map(drop));
    let report = real(Run::new("run").named_lanes(&plan.build().unwrap(), [("lane", folder)]));
    let failure = report.failure().unwrap();
    assert_says(failure.message(), &["cannot write", "too large"]);
    assert_says(evidence(failure, "server.log"), &["999999"]);
}

#[test]
fn a_cancelled_context_starts_nothing() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let stale = cx.clone();
        cx.defer("late", async move |_| start(&stale, SERVER).await.map(drop));
        Ok(())
    });
    let dir = Scratch::new();
    assert_says(dir.run(plan).go().message(), &["cannot start", "is cancelled"]);
    assert_eq!(dir.read("id"), "");
}

#[test]
fn it_is_still_watched_after_the_known_failure_of_the_step_that_started_it() {
    let mut plan = plan();
    let starts = async |cx: Cx| {
        start(&cx, "echo $$ >id; until [ -e go ]; do sleep 0.01; done; exit 3").await?;
        fail(0).await
    };
    plan.step("a", starts).known_failure("known", |_| true).keep_going();
    plan.step("b", async |cx| {
        fs::write(cx.target().join("go"), "")?;
        pass(60).await
    });
    let dir = Scratch::new();
    assert_says(real(dir.recorded(plan)).failure().unwrap(), &["unasked"]);
}
