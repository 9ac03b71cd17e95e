//! The harness, the `laneway` program, failure risk and progress, mostly through real processes.
//!
//! This binary is its own child process: with `FIXTURE` set, it is one of the suites in `fixtures`.

mod fixtures;
mod support;

/// Lists a module's tests. One that is left out is reported as dead code.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: &[(&str, fn())] =
            &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*];
    };
}

mod harness;
mod program;
mod progress;
mod rerun;
mod risk;
mod settings;
#[cfg(unix)]
mod signals;

use libtest_mimic::{Arguments, Trial};

fn main() {
    if let Ok(fixture) = std::env::var("FIXTURE") {
        return fixtures::main(&fixture);
    }
    let modules = [
        harness::TESTS,
        program::TESTS,
        progress::TESTS,
        rerun::TESTS,
        risk::TESTS,
        settings::TESTS,
        #[cfg(unix)]
        signals::TESTS,
    ];
    let trials = modules.into_iter().flatten().map(|&(name, test)| {
        Trial::test(name.trim_start_matches("ci::"), move || {
            test();
            Ok(())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit()
}
