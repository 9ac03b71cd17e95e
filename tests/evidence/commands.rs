//! `cx.exec`.

use std::fs::{self, File};

use futures::FutureExt;
use tokio::process::Command;

use crate::scratch::{Cx, plan, *};
use crate::support::*;

#[test]
fn the_output_is_given_whole_and_unmasked_and_is_not_recorded() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let mut command = sh(&cx, "echo hunter2; seq 300000 >/dev/stderr; printf '\\377'");
        // A command can be used again.
        for _ in 0..2 {
            let executed = cx.exec(&mut command).await?;
            assert_eq!((executed.code(), executed.stdout()), (0, &b"hunter2\n\xff"[..]));
            assert_eq!(executed.stdout_text(), "hunter2\n\u{fffd}");
            assert_eq!(executed.stderr_text().lines().count(), 300_000);
        }
        Ok(())
    });
    plan.step("b", |_| fail(0));
    let ran = Scratch::new().run(plan).redact("hunter2").go();
    assert_eq!((&*ran.steps(), &*ran.message()), ("passed, failed", "boom"));
    let lane = ran.first();
    assert!(
        lane.artifacts().is_empty() && lane.snapshots().is_empty() && lane.cleanups().is_empty()
    );
}

#[test]
fn a_failure_has_the_command_its_status_and_the_end_of_its_output() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.exec(&mut sh(&cx, "echo no | tr n N >&2; seq 99999; exit 3")).await.map(drop)
    });
    let ran = Scratch::new().run(plan).go();
    let failure = ran.failure().unwrap();
    let start = "`sh -c 'echo no | tr n N >&2; seq 99999; exit 3'` exited with code 3\n";
    assert!(failure.message().starts_with(start), "{failure}");
    assert!(failure.message().ends_with("99998\n99999\nstderr:\nNo"), "{failure}");
    assert_eq!(failure.location().unwrap().0, file!());
}

#[test]
fn other_codes_can_be_accepted_but_not_a_signal() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        for code in [0, 1, 2] {
            let mut command = sh(&cx, &format!("exit {code}"));
            assert_eq!(cx.exec(&mut command).accept([1]).accept(2..3).await?.code(), code);
        }
        assert!(cx.exec(&mut sh(&cx, "exit 3")).accept([1]).await.is_err());
        cx.exec(&mut sh(&cx, "kill -9 $$")).accept(1..).await.map(drop)
    });
    assert_says(Scratch::new().run(plan).go().message(), &["was ended by signal: 9"]);
}

#[test]
fn a_missing_program_or_folder_is_named() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let error = cx.exec(sh(&cx, "true").current_dir("/no/such")).await.unwrap_err();
        assert_says(format!("{error:#}"), &["there is no folder /no/such"]);
        let error = cx.process("it", &mut Command::new("/no/such")).await.unwrap_err();
        assert_says(format!("{error:#}"), &["cannot start `/no/such`", "No such file"]);
        cx.exec(Command::new("no-such-program").arg("now")).await.map(drop)
    });
    let ran = Scratch::new().recorded(plan).go();
    assert_says(ran.message(), &["cannot start `no-such-program now`", "is not on the PATH"]);
    assert!(ran.first().artifacts().is_empty() && ran.first().cleanups().is_empty());
}

#[test]
fn input_is_empty_unless_it_is_given_and_the_users_streams_are_kept() {
    let Some(folder) = in_child() else {
        return drop(again("echo typed |", &Scratch::new().path("")));
    };
    let mut plan = plan();
    plan.step("a", async |cx| {
        let (mut cat, file) = (Command::new("cat"), cx.target().join("file"));
        assert_eq!(cx.exec(&mut cat).await?.stdout(), b"");
        assert_eq!(cx.exec(&mut cat).input(vec![7; 1 << 20]).await?.stdout(), vec![7; 1 << 20]);
        cx.exec(sh(&cx, "echo saved").stdout(File::create(&file)?)).await?;
        assert_eq!(cx.exec(cat.stdin(File::open(&file)?)).await?.stdout(), b"saved\n");
        assert_says(format!("{:#}", cx.exec(&mut cat).input("x").await.unwrap_err()), &["both"]);
        Ok(())
    });
    Run::new("run").named_lanes(&plan.build().unwrap(), [("lane", folder)]).go().assert_passed();
}

#[test]
fn too_much_output_is_an_error_and_ends_the_command() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.exec(&mut sh(&cx, "printf 12345")).max_output(5).await?;
        assert!(cx.exec(&mut sh(&cx, "printf 123456")).max_output(5).await.is_err());
        cx.exec(&mut Command::new("yes")).await.map(drop)
    });
    assert_says(
        Scratch::new().run(plan).go().message(),
        &["`yes`", "67,108,864 bytes", "max_output"],
    );
}

/// A time limit that only [`run_out_of_time`] reaches.
const LIMIT: Duration = Duration::from_secs(600);

/// Runs a script, and moves the clock past [`LIMIT`] once the script has written the file `id`.
async fn run_out_of_time(cx: &Cx, script: &str, is_paused: bool) -> StepResult {
    let skip = async {
        appears(cx, "id").await?;
        if !is_paused {
            tokio::time::pause();
        }
        // The clock moves at the first poll, and the limit may drop this future before a second.
        let _ = tokio::time::advance(LIMIT).now_or_never();
        if !is_paused {
            tokio::time::resume();
        }
        std::future::pending().await
    };
    let mut command = sh(cx, script);
    tokio::select! {
        executed = cx.exec(&mut command) => executed.map(drop),
        failed = skip => failed,
    }
}

/// Runs on a clock that is not paused, but can be.
fn on_one_thread(run: Run) -> Report {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.unwrap().block_on(async { run.await })
}

#[test]
fn at_a_timeout_it_is_alive_for_the_hooks_and_is_then_stopped_before_the_cleanups() {
    for is_paused in [false, true] {
        let mut plan = plan();
        plan.snapshot("h", async |cx, _| {
            after(1).await;
            Ok(cx.attach(
                "alive",
                is_running(fs::read_to_string(cx.target().join("id"))?.trim()).to_string(),
            ))
        });
        plan.step("a", async move |cx| {
            cx.defer("look", async |cx| Ok(cx.note(fs::read_to_string(cx.target().join("bye"))?)));
            let script = "sleep 999 & trap 'sleep 0.2; echo bye >bye' TERM; echo SO FAR | tr A-Z a-z; echo $! >id; wait";
            run_out_of_time(&cx, script, is_paused).await
        })
        .timeout(LIMIT);
        let dir = Scratch::new();
        let run = dir.run(plan);
        let report = if is_paused { run.go().report } else { on_one_thread(run) };
        let failure = report.failure().unwrap();
        assert_eq!((failure.kind(), &*evidence(failure, "alive")), (FailureKind::Timeout, "true"));
        assert_says(evidence(failure, "sh.log"), &["sh -c", "so far"]);
        assert_eq!(list(report.lanes()[0].notes().iter().map(Note::text)), "bye\n", "{report}");
        assert!(!dir.runs("id"));
    }
}

#[test]
fn it_has_its_whole_grace_though_the_cleanups_are_withheld() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.defer("kept", async |_| Ok(()));
        let script = "sleep 999 & trap 'sleep 2; echo saved >state' TERM; echo $! >id; wait";
        run_out_of_time(&cx, script, true).await
    })
    .timeout(LIMIT);
    let dir = Scratch::new();
    let ran = dir.run(plan).keep_on_failure().go();
    assert_eq!(ran.cleanups(), "kept withheld, wait for sh to stop passed");
    assert_eq!(dir.read("state"), "saved\n");
}

#[test]
#[cfg(target_os = "linux")]
fn one_that_is_stopped_for_using_the_terminal_is_killed_and_a_paused_one_is_not() {
    // The system sends the first two when a background job reads the terminal or turns off echo.
    for signal in ["TTIN", "TTOU"] {
        let mut plan = plan();
        let script = format!("exec env --default-signal sh -c 'kill -{signal} 0'");
        let for_process = script.clone();
        plan.step("command", async move |cx| cx.exec(&mut sh(&cx, &script)).await.map(drop))
            .keep_going();
        plan.step("process", async move |cx| {
            cx.process("server", &mut sh(&cx, &for_process)).await?;
            pass(999).await
        });
        let report = real(Scratch::new().run(plan));
        let is_told = |one: &&Failure| one.message().contains("trying to use the terminal");
        assert_eq!(report.lanes()[0].failures().filter(is_told).count(), 2, "{report}");
    }
    let mut plan = plan();
    // Once it is seen to be paused, it stays so for many of the looks that laneway takes.
    let script = "(until ps -o stat= -p $$ | grep -q T; do :; done; sleep 0.3; kill -CONT $$) & kill -STOP $$";
    plan.step("a", async move |cx| cx.exec(&mut sh(&cx, script)).await.map(drop));
    Scratch::new().run(plan).go().assert_passed();
}

#[test]
fn dropping_it_kills_the_group() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let mut command = sh(&cx, "trap '' TERM; sleep 999 & echo $! >id; wait");
        tokio::select! {
            executed = cx.exec(&mut command) => bail!("it ended: {executed:?}"),
            started = appears(&cx, "id") => started,
        }
    });
    let dir = Scratch::new();
    real(dir.run(plan)).assert_passed();
    assert_soon(|| !dir.runs("id"));
}

#[test]
fn what_it_leaves_in_its_group_is_stopped_and_no_grandchild_hangs_it() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let executed = cx.exec(&mut sh(&cx, "sleep 999 & echo $!")).await?;
        assert!(!is_running(executed.stdout_text().trim()));
        if cfg!(target_os = "linux") {
            let executed = cx.exec(&mut sh(&cx, "setsid sleep 999 & echo $!")).await?;
            cx.exec(&mut sh(&cx, &format!("kill {} || true", executed.stdout_text().trim())))
                .await?;
        }
        Ok(())
    });
    Scratch::new().run(plan).go().assert_passed();
}

#[test]
fn a_paused_clock_does_not_jump_over_it() {
    let mut plan = plan();
    plan.step("a", async |cx| cx.exec(&mut sh(&cx, "sleep 1.2")).await.map(drop)).timeout(secs(60));
    let ran = Scratch::new().run(plan).go();
    assert!(ran.passed() && ran.secs() < 30.0, "{}", *ran);
}

#[test]
fn a_full_blocking_pool_holds_up_nothing() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.process("server", &mut sh(&cx, "sleep 999")).await?;
        cx.exec(&mut sh(&cx, "echo hello >file")).await?;
        cx.attach_file("file", cx.target().join("file")).await
    });
    let dir = Scratch::new();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.max_blocking_threads(1).enable_time().build().unwrap();
    let (release, released) = std::sync::mpsc::channel::<()>();
    runtime.spawn_blocking(move || released.recv());
    let report = runtime.block_on(async { dir.recorded(plan).timeout(secs(60)).await });
    drop(release);
    report.assert_passed();
}

#[test]
fn a_step_with_a_grace_hears_that_it_was_stopped_once_it_is_gone() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let error = cx.exec(&mut sh(&cx, "echo $$ >id; sleep 999")).await.unwrap_err();
        let is_alive = is_running(fs::read_to_string(cx.target().join("id"))?.trim());
        Ok(cx.note(format!("{error}; alive: {is_alive}")))
    })
    .grace(secs(60));
    let dir = Scratch::new();
    let id = dir.path("id");
    let started = async move {
        while !fs::read(&id).is_ok_and(|id| !id.is_empty()) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let report = real(dir.run(plan).cancel_on(started));
    assert_says(report.lanes()[0].notes()[0].text(), &["was stopped", "alive: false"]);
    assert!(report.lanes()[0].cleanups().is_empty());
}

#[test]
fn a_hook_that_it_hangs_tells_of_its_output() {
    let mut plan = plan();
    plan.snapshot_timeout(LIMIT);
    plan.snapshot("h", async |cx, _| {
        run_out_of_time(&cx, "echo SO FAR | tr A-Z a-z; echo $$ >id; sleep 999", false).await
    });
    plan.step("a", |_| fail(0));
    let dir = Scratch::new();
    let report = on_one_thread(dir.run(plan));
    let of_hook = report.lanes()[0].failures().nth(1).unwrap();
    assert_says(of_hook.message(), &["while running `sh -c", "stdout:\nso far"]);
    assert!(!dir.runs("id"));
}

#[test]
fn one_that_succeeds_as_its_lane_fails_is_not_in_the_snapshot() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let (beside, mut command) = (
            cx.clone(),
            sh(&cx, "echo $$ >id; until [ -e go ]; do sleep 0.01; done; echo TOKEN | tr A-Z a-z"),
        );
        cx.spawn("log in", async move { beside.exec(&mut command).await.map(drop) });
        appears(&cx, "id").await?;
        // Blocking leaves the lane no turn in which to see it end.
        fs::write(cx.target().join("go"), "")?;
        let id = fs::read_to_string(cx.target().join("id"))?;
        assert_soon(|| !is_running(id.trim()));
        fail(0).await
    });
    let report = real(Scratch::new().run(plan));
    assert!(report.failure().unwrap().snapshot().unwrap().artifacts().is_empty(), "{report}");
}

#[test]
fn output_that_a_process_left_behind_could_have_added_to_is_noted() {
    let mut plan = plan();
    plan.step("a", async |cx| cx.exec(&mut sh(&cx, "(sleep 99; echo late) &")).await.map(drop));
    plan.step("b", async |cx| cx.exec(&mut sh(&cx, "echo whole")).await.map(drop));
    let dir = Scratch::new();
    let report = real(dir.recorded(plan));
    let [note] = report.lanes()[0].notes() else { panic!("{report:#?}") };
    assert_says(note.text(), &["echo late", "the output may lack its end"]);
}

#[test]
fn a_paused_clock_does_not_jump_while_another_runtime_starts_one() {
    let runtimes = [(); 4].map(|()| {
        std::thread::spawn(|| {
            let mut plan = plan();
            plan.step("a", async |cx| {
                for _ in 0..50 {
                    cx.exec(&mut sh(&cx, "true")).await?;
                }
                Ok(())
            });
            Scratch::new().run(plan).go().assert_passed();
        })
    });
    runtimes.into_iter().for_each(|runtime| runtime.join().unwrap());
}
