//! Secrets that are disguised, named late, or met again by a sweep.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::scratch::{plan, *};
use crate::support::*;

const SECRET: &str = "QZXJ'K\"Q<&é$ZXJK\\ZQ";

#[track_caller]
fn assert_no_file_has(folder: &Path, piece: &str) {
    for entry in walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap) {
        let content =
            String::from_utf8_lossy(&fs::read(entry.path()).unwrap_or_default()).into_owned();
        let name = entry.file_name().to_string_lossy().to_uppercase();
        assert!(!content.contains(piece) && !name.contains(piece), "{entry:?} has it:\n{content}");
    }
}

/// What is left of `text` in a note.
fn masked(secret: &str, text: String) -> String {
    let mut plan = crate::support::plan();
    plan.step("a", async move |cx| Ok(cx.note(text)));
    plan.lanes(1).redact(secret).go().notes()
}

#[test]
fn no_quoting_brings_a_secret_back() {
    let printed = |script: &str| {
        let mut bash = std::process::Command::new("bash");
        let output = bash.args(["-c", script, "bash", SECRET]).env("LC_ALL", "C").output().unwrap();
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
    };
    let in_json = |text: String| json!({ "inner": text }).to_string();
    let xml = SECRET
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;");
    for text in [
        printed(r#"set -x; : "$1""#),
        printed(r#"printf %q "$(printf %q "$1")""#),
        printed(r#"X=$1; declare -p X"#),
        printed(r#"echo "$1" | grep --color=always -e ZX -e K"#),
        in_json(in_json(in_json(in_json(SECRET.into())))),
        in_json(xml.replace('&', "&amp;")),
        xml,
        format!("{:?}", SECRET.as_bytes().escape_ascii().to_string()),
    ] {
        let masked = masked(SECRET, text);
        assert!(masked.contains("***") && !masked.contains(['Q', 'Z']), "{masked}");
    }
}

#[test]
fn printed_bytes_and_wrapped_base64_are_masked() {
    let bytes = SECRET.as_bytes();
    for text in [format!("{bytes:?}"), format!("{bytes:#?}"), format!("{bytes:02x?}")] {
        let masked = masked(SECRET, text);
        assert!(!masked.contains(|c: char| c.is_ascii_digit()), "{masked}");
    }
    let encoded = BASE64_STANDARD.encode(SECRET);
    let lines: Vec<_> = encoded.as_bytes().chunks(7).map(String::from_utf8_lossy).collect();
    assert!(masked(SECRET, lines.join("\r\n  ")).len() < 12);
}

#[test]
fn a_long_field_of_a_secret_file_is_a_secret_and_a_short_one_is_not() {
    let json = json!({ "type": "account", "keys": [{ "token": "0a1b2c3d4e5f6a7b8c9d" }] });
    let yaml = "type: account\nusers:\n  - token: \"0a1b2c3d4e5f6a7b8c9d\"\n";
    for file in [&format!("{json:#}"), yaml] {
        assert_eq!(masked(file, "account=0a1b2c3d4e5f6a7b8c9d".into()), "account=***");
    }
}

#[test]
fn what_was_recorded_before_a_secret_was_named_is_masked_in_every_file() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let server = cx.process("server", &mut sh(&cx, "cat token; exec sleep 999")).await?;
        cx.wait("it", secs(60)).until(async || Ok(server.recent_output() == SECRET)).await?;
        cx.note(SECRET);
        cx.attach(SECRET, SECRET);
        cx.attach_file("file", cx.target().join("token")).await?;
        ensure!(cx.attempt() > 1, "{SECRET} is wrong");
        cx.redact(SECRET);
        Ok(ensure_eq!(server.recent_output(), "***"))
    })
    .retry(Retry::attempts(2));
    let dir = Scratch::new();
    dir.write("token", SECRET);
    let report = real(dir.recorded(plan));
    assert!(report.passed() && !format!("{report} {report:?}").contains("ZXJK"), "{report}");
    assert_no_file_has(&dir.path("out"), "ZXJK");
    for report in [report, Report::load(dir.path("out/events.jsonl")).unwrap()] {
        assert!(report.lanes()[0].artifacts().iter().all(|it| text(it).starts_with("***")));
    }
}

#[test]
fn no_file_is_named_for_a_part_of_a_late_secret() {
    let (mut plan, dir) = (plan(), Scratch::new());
    plan.step("a", async |cx| {
        let secret = "ZXJK/+".repeat(40);
        cx.attach(format!("login with {secret}.txt"), "text");
        Ok(cx.redact(secret))
    });
    let report = real(dir.recorded(plan));
    assert_eq!(text(&report.lanes()[0].artifacts()[0]), "text");
    assert_no_file_has(&dir.path("out"), "ZXJK");
}

#[test]
fn the_start_of_a_secret_is_not_held_back_from_recent_output() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let server = cx.process("server", &mut sh(&cx, "printf 'ready Q'; exec sleep 999")).await?;
        Ok(cx.wait("it", secs(60)).until(async || Ok(server.recent_output() == "ready Q")).await?)
    });
    real(Scratch::new().run(plan).redact(SECRET)).assert_passed();
}

/// Its removal quotes this file, and fails, for as long as that is there.
#[derive(Serialize, Deserialize)]
struct Account(PathBuf);

impl Resource for Account {
    const KIND: &'static str = "account";

    async fn remove(self, _: laneway::Cx<()>) -> StepResult {
        fs::read_to_string(self.0).map_or(Ok(()), |token| bail!("{token} is refused"))
    }
}

#[test]
fn a_sweep_masks_what_its_run_did_and_then_deletes_the_secrets() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.redact(SECRET);
        cx.defer_removal(Account(cx.target().join("token"))).await
    });
    let dir = Scratch::new();
    dir.write("token", SECRET);
    assert_says(real(dir.recorded(plan)), &["*** is refused", "Left behind"]);
    let opened: serde_json::Value =
        dir.read("out/resources.jsonl").lines().next().unwrap().parse().unwrap();
    let private = Path::new(opened["private"].as_str().unwrap());
    assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o700);

    let sweep = || real(Sweep::new(dir.path("out")).kind::<Account>().run());
    assert_says(sweep(), &["*** is refused"]);
    assert_no_file_has(&dir.path("out"), "ZXJK");
    fs::remove_file(dir.path("token")).unwrap();
    sweep().assert_passed();
    assert!(!private.exists());
}
