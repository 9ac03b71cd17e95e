//! The harness, the `laneway` program, failure risk and progress, mostly through real processes.
//!
//! This binary is its own child process: with `FIXTURE` set, it is one of the suites in `fixtures`.
//! Some tests need cargo-nextest, actionlint, gdb, unshare or PostgreSQL, and are ignored unless asked for.
#![allow(clippy::unit_arg, reason = "`Ok(trace(..))` keeps a step to one line")]

#[cfg(target_os = "linux")]
#[path = "../examples/cargo.rs"]
mod cargo;
mod fixtures;
#[cfg(unix)]
mod package;
mod support;

/// Lists a module's tests. One that is left out is reported as dead code. One whose name starts
/// with `with_` needs what it names, and is ignored.
macro_rules! tests {
    ($($(#[$only:meta])* $test:ident),* $(,)?) => {
        pub const TESTS: &[(&str, fn())] =
            &[$($(#[$only])* (concat!(module_path!(), "::", stringify!($test)), $test)),*];
    };
}

mod arguments;
#[cfg(target_os = "linux")]
mod blocked;
mod comment;
#[cfg(target_os = "linux")]
mod crashes;
#[cfg(target_os = "linux")]
mod editors;
mod harness;
mod inner_runs;
#[cfg(unix)]
mod jobs;
#[cfg(target_os = "linux")]
mod kills;
#[cfg(target_os = "linux")]
mod live;
#[cfg(target_os = "linux")]
mod output;
mod panics;
mod program;
mod progress;
#[cfg(target_os = "linux")]
mod random_suites;
#[cfg(unix)]
mod repeats;
mod rerun;
#[cfg(target_os = "linux")]
mod resume;
mod risk;
mod selecting;
mod settings;
#[cfg(target_os = "linux")]
mod shared_resumes;
#[cfg(target_os = "linux")]
mod shared_setups;
#[cfg(unix)]
mod signals;
#[cfg(unix)]
mod sweeps;
#[cfg(unix)]
mod target_folder;
#[cfg(unix)]
mod terminal;

use libtest_mimic::{Arguments, Trial};

fn main() {
    if let Ok(fixture) = std::env::var("FIXTURE") {
        return fixtures::main(&fixture);
    }
    let modules = [
        arguments::TESTS,
        #[cfg(target_os = "linux")]
        blocked::TESTS,
        comment::TESTS,
        #[cfg(target_os = "linux")]
        crashes::TESTS,
        #[cfg(target_os = "linux")]
        editors::TESTS,
        harness::TESTS,
        inner_runs::TESTS,
        #[cfg(unix)]
        jobs::TESTS,
        #[cfg(target_os = "linux")]
        kills::TESTS,
        #[cfg(target_os = "linux")]
        live::TESTS,
        #[cfg(target_os = "linux")]
        output::TESTS,
        panics::TESTS,
        program::TESTS,
        progress::TESTS,
        #[cfg(target_os = "linux")]
        random_suites::TESTS,
        #[cfg(unix)]
        repeats::TESTS,
        rerun::TESTS,
        #[cfg(target_os = "linux")]
        resume::TESTS,
        risk::TESTS,
        selecting::TESTS,
        settings::TESTS,
        #[cfg(target_os = "linux")]
        shared_resumes::TESTS,
        #[cfg(target_os = "linux")]
        shared_setups::TESTS,
        #[cfg(unix)]
        signals::TESTS,
        #[cfg(unix)]
        sweeps::TESTS,
        #[cfg(unix)]
        target_folder::TESTS,
        #[cfg(unix)]
        terminal::TESTS,
    ];
    let trials = modules.into_iter().flatten().map(|&(name, test)| {
        Trial::test(name.trim_start_matches("ci::"), move || {
            test();
            Ok(())
        })
        .with_ignored_flag(name.contains("::with_"))
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit()
}
