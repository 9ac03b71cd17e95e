//! Runs the example programs as a user would, and checks what they print, store and leave behind.
#![cfg(all(unix, feature = "html", feature = "junit", feature = "progress"))]

mod busy_cluster;
#[cfg(feature = "process")]
mod etcd_scaling;
mod machine_pools;
#[cfg(all(target_os = "linux", feature = "process"))]
mod planted_faults;
#[cfg(all(target_os = "linux", feature = "process"))]
mod postgres_failover;
mod program;
#[cfg(feature = "process")]
mod redis_failover;
mod rolling_upgrade;
mod swallowed_update;

use std::process::Command;

use program::Program;

/// Builds the example called `name`, since `cargo test --test examples` alone would run a stale one.
fn example(name: &str) -> Program {
    // With this test's own features, cargo has nothing else to rebuild.
    let features = [
        ("capture", cfg!(feature = "capture")),
        ("cli", cfg!(feature = "cli")),
        ("harness", cfg!(feature = "harness")),
        ("temporal", cfg!(feature = "temporal")),
    ];
    let features = features.iter().filter(|(_, on)| *on);
    let path = program::build(
        Command::new(env!("CARGO"))
            .args(["build", "--example", name])
            .args(features.map(|(feature, _)| format!("--features={feature}"))),
    );
    Program::new(&path, |command, out| _ = command.arg("--out").arg(out))
}
