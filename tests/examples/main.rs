//! Runs the example programs as a user would, and checks what they print, store and leave behind.
#![cfg(all(unix, feature = "html", feature = "junit", feature = "progress"))]

mod busy_cluster;
mod cargo;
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

use std::path::PathBuf;
use std::sync::LazyLock;

use program::Program;

/// The examples are built here, since `cargo test --test examples` alone would run stale ones.
static EXAMPLES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    // With this test's own features, cargo has nothing else to rebuild.
    let features = [
        cfg!(feature = "capture").then_some("--features=capture"),
        cfg!(feature = "cli").then_some("--features=cli"),
        cfg!(feature = "harness").then_some("--features=harness"),
        cfg!(feature = "temporal").then_some("--features=temporal"),
    ];
    cargo::build(["build", "--examples"].into_iter().chain(features.into_iter().flatten()))
});

fn example(name: &str) -> Program {
    let path = EXAMPLES.iter().find(|path| path.ends_with(name)).expect(name);
    Program::new(path, |command, out| _ = command.arg("--out").arg(out))
}
