//! Which processes a sweep stops, and which it spares.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::cloud::*;
use crate::support::*;

/// A script that a failed lane has left running. It has written the id of a process to `id`.
struct Kept(TempDir);

impl Kept {
    fn new(script: &'static str) -> Self {
        let dir = temp();
        let (mut plan, folder) = (plan(), dir.path().to_owned());
        plan.step("start", async move |cx| {
            let mut sh = Command::new("sh");
            sh.args(["-c", script])
                .current_dir(&folder)
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            drop(cx.process("script", &mut sh).await?.expect_exit());
            let written = async || Ok(fs::metadata(folder.join("id"))?.len() > 0);
            cx.wait("the id", secs(60)).every(Duration::from_millis(5)).until(written).await?;
            fail(0).await
        });
        let run = plan.lanes(1).keep_on_failure().report_dir(dir.path());
        assert_says(threaded(async || run.await), &["boom", "Left behind\n  process ", "(`sh -c "]);
        Self(dir)
    }

    fn id(&self) -> String {
        fs::read_to_string(self.0.path().join("id")).unwrap().trim().to_owned()
    }

    /// Waits until the process with that id has become `sleep`, and the script has ended or done so.
    fn settled(self) -> Self {
        let leader = lines(self.0.path()).last().unwrap()["description"]["id"].to_string();
        let name = |id: &str| fs::read_to_string(format!("/proc/{id}/comm")).unwrap_or_default();
        while name(&self.id()) != "sleep\n" || name(&leader) == "sh\n" {
            std::thread::sleep(Duration::from_millis(10));
        }
        self
    }

    fn edit(&self, edit: impl Fn(&mut Value)) {
        let mut lines = lines(self.0.path());
        lines.iter_mut().filter_map(|line| line.get_mut("description")).for_each(edit);
        let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
        fs::write(self.0.path().join(LEDGER), text).unwrap();
    }

    /// Sweeps, and gives the warnings and whether the process still runs.
    fn sweep(&self) -> (String, bool) {
        assert!(runs(&self.id()));
        let ran = Sweep::new(self.0.path()).run().go();
        ran.assert_passed();
        (list(ran.warnings()), runs(&self.id()))
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        if runs(&self.id()) {
            let kill = format!("kill -s KILL {}", self.id());
            drop(std::process::Command::new("sh").args(["-c", &kill]).status());
        }
    }
}

fn lines(folder: &Path) -> Vec<Value> {
    ledger(folder).lines().map(|line| line.parse().unwrap()).collect()
}

fn runs(id: &str) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

const SERVER: &str = "echo $$ > id; exec sleep 600";
const STOPPED: (String, bool) = (String::new(), false);

#[test]
fn a_kept_group_is_stopped_whole_and_only_once() {
    let kept = Kept::new("sleep 600 & echo $! > id; wait");
    assert_eq!(kept.sweep(), STOPPED);
    assert_eq!(sweep(kept.0.path()).go().lanes().len(), 0);
}

#[test]
fn a_group_gets_sigterm_first_and_sigkill_if_it_stays() {
    let kept = Kept::new("trap 'echo > told' TERM; echo $$ > id; while :; do sleep 0.1; done");
    assert_eq!(kept.sweep(), STOPPED);
    assert!(kept.0.path().join("told").exists());
}

#[test]
fn a_process_is_known_without_its_leader_its_environment_or_its_group() {
    for script in [
        "sleep 600 & echo $! > id",
        "echo $$ > id; exec env -i sleep 600",
        "sleep 0.1; env -i sleep 600 & echo $! > id",
        "sleep 0.1; setsid env -i sleep 600 & echo $! > id",
    ] {
        assert_eq!(Kept::new(script).settled().sweep(), STOPPED);
    }
}

#[test]
fn a_group_that_nothing_proves_the_same_is_left_alone_and_fails_the_sweep() {
    let kept = Kept::new("sleep 600 & echo $! > id").settled();
    kept.edit(|group| group["token"] = json!("0123456789abcdef0123456789abcdef"));
    assert_says(Sweep::new(kept.0.path()).run().go().message(), &["nothing proves it the same"]);
    assert!(runs(&kept.id()));
}

#[test]
fn a_group_is_found_though_its_run_died_before_it_could_write_the_id() {
    let kept = Kept::new(SERVER).settled();
    let text = ledger(kept.0.path());
    fs::write(kept.0.path().join(LEDGER), text.split_inclusive('\n').take(2).collect::<String>())
        .unwrap();
    assert_eq!(kept.sweep(), STOPPED);
}

#[test]
fn a_later_process_with_the_same_id_is_spared() {
    let kept = Kept::new(SERVER);
    let mut stranger = std::process::Command::new("sleep");
    let mut stranger = stranger.arg("600").process_group(0).spawn().unwrap();
    kept.edit(|group| (group["id"], group["started"]) = (json!(stranger.id()), json!(1)));
    let swept = kept.sweep();
    let has_ended = stranger.try_wait().unwrap().is_some();
    stranger.kill().and_then(|()| stranger.wait()).unwrap();
    assert_eq!((swept, has_ended), (STOPPED, false));
}

#[test]
fn a_process_of_another_machine_or_container_stays_for_a_sweep_there() {
    for fields in [&["boot", "host"][..], &["namespace"]] {
        let kept = Kept::new(SERVER);
        let here = ledger(kept.0.path());
        kept.edit(|group| fields.iter().for_each(|field| group[field] = json!("other")));
        let ran = Sweep::new(kept.0.path()).run().go();
        assert_says(ran.message(), &["is left alone", "another machine"]);
        assert!(runs(&kept.id()) && !ledger(kept.0.path()).contains("removed"));
        fs::write(kept.0.path().join(LEDGER), here).unwrap();
        assert_eq!(kept.sweep(), STOPPED);
    }
}

#[test]
fn a_process_of_an_earlier_boot_is_not_signalled() {
    let kept = Kept::new(SERVER);
    kept.edit(|group| group["boot"] = json!("earlier"));
    assert!(kept.sweep().1);
}

#[test]
fn groups_that_have_ended_or_never_started_leave_nothing() {
    let dir = temp();
    let mut plan = plan();
    plan.step("run", async |cx| {
        let token = cx.exec(Command::new("printenv").arg("LANEWAY_PROCESS")).await?;
        ensure!(token.stdout().len() > 16);
        ensure!(cx.exec(&mut Command::new("/no/such/program")).await.is_err());
        cx.process("stopped", Command::new("sleep").arg("600")).await?;
        cx.process("killed", Command::new("sleep").arg("600")).await?.kill().await?;
        Ok(())
    });
    plan.lanes(1).report_dir(dir.path()).go().assert_passed();
    assert_eq!(ledger(dir.path()).matches("\"removed\"").count(), 4);
    assert_eq!(sweep(dir.path()).go().lanes().len(), 0);
}

#[test]
fn a_process_that_the_ledger_could_not_take_is_left_to_the_user() {
    let dir = temp();
    let (mut plan, file) = (creating(&["a"]), dir.path().join(LEDGER));
    plan.step("start", async move |cx| {
        fs::remove_file(&file)?;
        cx.process("server", &mut Command::new("true")).await?.expect_exit().await?;
        fail(0).await
    });
    let report = threaded({
        let run = plan.lanes(1).keep_on_failure().report_dir(dir.path());
        async || run.await
    });
    let stop = report.lanes()[0].cleanups().iter().find(|one| one.name() == "stop server");
    assert_eq!(serde_json::to_value(stop.unwrap()).unwrap().get("sweepable"), None);
}

#[test]
fn a_secret_in_a_programs_name_stays_out_of_the_ledger() {
    let dir = temp();
    let mut plan = plan();
    plan.step("run", async |cx| cx.exec(&mut Command::new("printenv")).await);
    plan.lanes(1).redact("printenv").report_dir(dir.path()).go().assert_passed();
    assert!(!ledger(dir.path()).contains("printenv"));
}
