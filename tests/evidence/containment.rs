//! Nothing that a program has started outlives its run, however that ends.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{self, Pid};

use crate::scratch::{plan, *};
use crate::support::*;

/// Each leaves its group, and writes its id. The last two have neither their parent nor their environment.
const ESCAPES: [&str; 4] = [
    "timeout 999 sh -c 'echo $$ >id; exec sleep 999' & wait",
    r#"setsid sh -c 'trap "" TERM; echo $$ >id; exec sleep 999' & wait"#,
    "sleep 0.1; (setsid env -i sh -c 'echo $$ >id; exec sleep 999' &); sleep 999",
    "(setsid env -i sh -c 'echo $$ >id; exec sleep 999' &); sleep 999",
];

#[test]
fn a_servers_whole_tree_is_stopped() {
    for (script, kills) in ESCAPES.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let server = cx.process("server", &mut sh(&cx, script)).await?;
            server.set_grace(Duration::from_millis(200));
            appears(&cx, "id").await?;
            if kills {
                server.kill().await?;
                ensure!(!is_running(fs::read_to_string(cx.target().join("id"))?.trim()));
            }
            Ok(())
        });
        let dir = Scratch::new();
        real(dir.run(plan)).assert_passed();
        assert!(!dir.runs("id"), "{script}");
    }
}

#[test]
fn a_command_that_is_cut_short_takes_its_whole_tree_with_it() {
    let mut plan = plan();
    plan.step("a", async |cx| cx.exec(&mut sh(&cx, ESCAPES[2])).await.map(drop));
    plan.step("b", async |cx| appears(&cx, "id").await.and(fail(0).await)).needs_nothing();
    let dir = Scratch::new();
    assert_says(real(dir.run(plan)), &["boom"]);
    assert!(!dir.runs("id"));
}

#[test]
fn a_commands_daemon_lives_until_the_run_ends_unless_it_is_left() {
    const DAEMON: &str = "setsid sh -c 'echo $$ >id; exec sleep 999' >/dev/null 2>&1 &";
    for is_left in [false, true] {
        let mut plan = plan();
        plan.step("start", async move |cx| {
            let mut command = sh(&cx, DAEMON);
            let exec = cx.exec(&mut command);
            if is_left { exec.leave_daemons() } else { exec }.await?;
            appears(&cx, "id").await
        });
        plan.step("use", async |cx| {
            Ok(ensure!(is_running(fs::read_to_string(cx.target().join("id"))?.trim())))
        });
        let dir = Scratch::new();
        let report = real(dir.recorded(plan));
        assert!(report.passed() && !report.to_string().contains("Left behind"), "{report}");
        assert_eq!(dir.runs("id"), is_left);
        if is_left {
            let id = Pid::from_raw(dir.read("id").trim().parse().unwrap()).unwrap();
            process::kill_process(id, process::Signal::KILL).unwrap();
        }
    }
}

#[test]
fn programs_and_folders_go_when_a_plain_program_is_interrupted_or_killed() {
    if let Some(folder) = in_child() {
        let mut plan = plan();
        plan.step("a", async |cx| {
            fs::write(cx.target().join("folder"), cx.temp_dir().await?.to_str().unwrap())?;
            let script = format!("exec 2>&-; trap 'echo >told; exit' USR1; {}", ESCAPES[2]);
            cx.process("server", &mut sh(&cx, &script)).await?.set_stop_signal(Signal::User1);
            appears(&cx, "id").await?;
            cx.exec(&mut sh(&cx, "echo $$ >command; exec sleep 999")).await
        });
        return drop(real(Run::new("run").named_lanes(&plan.build().unwrap(), [("lane", folder)])));
    }
    for signal in [process::Signal::INT, process::Signal::KILL] {
        let dir = Scratch::new();
        let mut command = this_test("exec env --default-signal", &dir.path(""));
        let mut child = command.stdout(Stdio::null()).process_group(0).spawn().unwrap();
        assert_soon(|| dir.read("command").ends_with('\n'));
        process::kill_process_group(Pid::from_child(&child), signal).unwrap();
        assert!(!child.wait().unwrap().success());
        assert_soon(|| !PathBuf::from(dir.read("folder")).exists());
        assert!(!dir.runs("id") && !dir.runs("command") && dir.path("told").exists());
    }
}

#[test]
fn the_shared_memory_of_a_killed_server_goes_with_the_run() {
    const SERVER: &str = r#"perl -e 'shmget(0, 64, 0600); $| = 1; print $$; sleep 999'"#;
    for wrapper in ["exec", "timeout 999"] {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let server = cx.process("server", &mut sh(&cx, &format!("{wrapper} {SERVER}"))).await?;
            cx.wait("it", secs(60)).until(async || Ok(!server.recent_output().is_empty())).await?;
            let id = server.recent_output();
            server.kill().await?;
            ensure!(has_shared_memory(&id));
            Ok(fs::write(cx.target().join("id"), id)?)
        });
        let dir = Scratch::new();
        real(dir.run(plan)).assert_passed();
        assert!(!has_shared_memory(&dir.read("id")), "{wrapper}");
    }
}

/// Maps the files that it is given, creating them if need be, and then writes its id.
const MAPS: &str = r#"exec python3 -c 'import mmap, os, sys, time
def mapped(name):
    file = os.open(name, os.O_RDWR | os.O_CREAT)
    os.ftruncate(file, 64)
    return mmap.mmap(file, 64)
all = [mapped(name) for name in sys.argv[1:]]
open("id", "w").write(f"{os.getpid()}\n")
time.sleep(999)' $FILES"#;

#[test]
fn the_files_that_a_killed_server_made_in_dev_shm_go_and_older_ones_stay() {
    for is_killed_by_another in [false, true] {
        let older = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
        let own = older.path().with_extension("own");
        let files = format!("{} {}", older.path().display(), own.display());
        let (mut plan, made) = (plan(), own.clone());
        plan.step("a", async move |cx| {
            let server = cx.process("server", sh(&cx, MAPS).env("FILES", files)).await?;
            appears(&cx, "id").await?;
            if is_killed_by_another {
                let name = made.file_name().unwrap().to_str().unwrap();
                let is_known = async || {
                    Ok(fs::read_to_string(cx.target().join("out/resources.jsonl"))?.contains(name))
                };
                cx.wait("the ledger", secs(60)).until(is_known).await?;
                let exit = server.expect_exit();
                process::kill_process(
                    Pid::from_raw(server.id().cast_signed()).unwrap(),
                    process::Signal::KILL,
                )?;
                exit.await?;
            } else {
                server.kill().await?;
            }
            Ok(ensure!(made.exists()))
        });
        let dir = Scratch::new();
        real(dir.recorded(plan)).assert_passed();
        assert_eq!((own.exists(), older.path().exists()), (false, true));
    }
}

#[test]
fn a_daemon_is_stopped_before_the_folder_that_it_writes_to_goes() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let data = cx.temp_dir().await?;
        let daemon = r#"setsid sh -c 'trap "mkdir -p $DATA; exit" TERM; echo $DATA >id
            while :; do mkdir -p $DATA/$((i += 1)); done' >/dev/null 2>&1 &"#;
        cx.exec(sh(&cx, daemon).env("DATA", data)).await?;
        appears(&cx, "id").await
    });
    let dir = Scratch::new();
    real(dir.run(plan)).assert_passed();
    assert!(!PathBuf::from(dir.read("id").trim()).exists());
}

/// In a container, even root may be unable to read the environment and limits of another user's process.
#[test]
fn a_daemon_of_another_user_is_stopped() {
    let user = if process::geteuid().is_root() { 65_534 } else { process::geteuid().as_raw() };
    let mut plan = plan();
    plan.step("a", async move |cx| {
        let mut start =
            sh(&cx, "setsid sh -c 'echo $$; exec sleep 999 >/dev/null 2>&1' & sleep 0.2");
        let id = cx.exec(start.current_dir("/").uid(user)).await?.stdout_text().into_owned();
        ensure!(is_running(id.trim()));
        Ok(fs::write(cx.target().join("id"), id)?)
    });
    let dir = Scratch::new();
    real(dir.run(plan)).assert_passed();
    assert!(!dir.runs("id"));
}

fn has_shared_memory(creator: &str) -> bool {
    let all = fs::read_to_string("/proc/sysvipc/shm").unwrap();
    all.lines().any(|line| line.split_whitespace().nth(4) == Some(creator))
}

#[test]
fn lanes_take_turns_when_descriptors_are_short_and_every_cleanup_runs() {
    const LANES: usize = 600;
    let Some(folder) = in_child() else {
        return drop(again("ulimit -n 1024; exec", &Scratch::new().path("")));
    };
    let mut plan = plan();
    plan.step("serve", async |cx| {
        let file = cx.target().join(cx.lane().name());
        cx.exec(sh(&cx, "touch $0").arg(&file)).await?;
        cx.defer("remove", async |cx| cx.exec(sh(&cx, "rm $0").arg(file)).await.map(drop));
        cx.process("server", &mut sh(&cx, "exec sleep 999")).await?;
        pass(1).await
    });
    let lanes = (0..LANES).map(|lane| (lane.to_string(), folder.clone()));
    let run = Run::new("run").named_lanes(&plan.build().unwrap(), lanes);
    real(run.report_dir(folder.join("out"))).assert_passed();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    assert_eq!(Report::load(folder.join("out")).unwrap().count(Status::Passed), LANES);
}

#[test]
fn the_soft_limit_on_descriptors_is_raised() {
    let Some(folder) = in_child() else {
        return drop(again("ulimit -n 900; ulimit -S -n 200; exec", &Scratch::new().path("")));
    };
    let mut plan = plan();
    plan.step("a", async |cx| cx.exec(&mut sh(&cx, ":")).await.map(drop));
    real(Run::new("run").named_lanes(&plan.build().unwrap(), [("lane", folder)])).assert_passed();
    assert_eq!(process::getrlimit(process::Resource::Nofile).current, Some(900));
}
