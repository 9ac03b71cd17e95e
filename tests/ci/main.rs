//! The harness, the `laneway` program, failure risk and progress, mostly through real processes.
//!
//! This binary is its own child process: with `FIXTURE` set, it is one of the suites in `fixtures`.
//! Some tests need cargo-nextest and actionlint on the path, and are ignored unless asked for.

mod fixtures;
#[cfg(unix)]
mod package;
mod support;

/// Lists a module's tests. One that is left out is reported as dead code. One whose name starts
/// with `with_` needs that program, and is ignored.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: &[(&str, fn())] =
            &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*];
    };
}

mod arguments;
mod comment;
mod harness;
mod inner_runs;
#[cfg(unix)]
mod jobs;
#[cfg(all(target_os = "linux", feature = "process"))]
mod kills;
mod panics;
mod program;
mod progress;
mod rerun;
mod risk;
mod settings;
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
        comment::TESTS,
        harness::TESTS,
        inner_runs::TESTS,
        #[cfg(unix)]
        jobs::TESTS,
        #[cfg(all(target_os = "linux", feature = "process"))]
        kills::TESTS,
        panics::TESTS,
        program::TESTS,
        progress::TESTS,
        rerun::TESTS,
        risk::TESTS,
        settings::TESTS,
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
