//! Runs the example programs as a user would, and checks what they print, store and leave behind.
#![cfg(all(unix, feature = "html", feature = "junit", feature = "progress"))]

#[cfg(feature = "process")]
mod etcd_scaling;
mod machine_pools;
mod program;
#[cfg(feature = "process")]
mod redis_failover;
mod rolling_upgrade;
mod swallowed_update;

use std::process::{Command, Stdio};

use serde_json::Value;

use program::Program;

/// Builds the example called `name`, since `cargo test --test examples` alone would run a stale one.
fn example(name: &str) -> Program {
    // With this test's own features, cargo has nothing else to rebuild.
    let features = [
        ("capture", cfg!(feature = "capture")),
        ("cli", cfg!(feature = "cli")),
        ("harness", cfg!(feature = "harness")),
    ];
    let features = features.iter().filter(|(_, on)| *on);
    let build = Command::new(env!("CARGO"))
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["build", "--quiet", "--message-format=json-render-diagnostics", "--example", name])
        .args(features.map(|(feature, _)| format!("--features={feature}")))
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(build.status.success(), "{name} does not build");

    let path = serde_json::Deserializer::from_slice(&build.stdout)
        .into_iter::<Value>()
        .find_map(|message| Some(message.unwrap()["executable"].as_str()?.to_owned()));
    Program::new(&path.expect("cargo names the program that it built"))
}
