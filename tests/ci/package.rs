//! A user's package for real cargo and nextest to run, whose test `e2e` is the fixture.

use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use crate::support::{Ended, Job, Running, Vars};

const MANIFEST: &str = r#"
[workspace]

[package]
name = "user"
edition = "2024"

[[test]]
name = "e2e"
harness = false
"#;

pub struct Package {
    pub job: Job,
}

impl Package {
    pub fn new() -> Self {
        let package = Self { job: Job::new() };
        package.write("Cargo.toml", MANIFEST);
        package.write("tests/e2e.rs", "fn main() { std::process::exit(1) }");
        package
    }

    pub fn write(&self, file: &str, text: &str) {
        let file = self.job.path(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }

    /// Builds the test with these flags, and puts this binary in its place to spare building laneway.
    pub fn build(&self, flags: &str) {
        let line = format!("cargo test --test e2e --no-run --message-format json {flags}");
        let out = self.run(&line, &[]).exits(0).out;
        let mut messages = out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let binary = messages.find_map(|message| Some(message["executable"].as_str()?.to_owned()));
        fs::copy(env::current_exe().unwrap(), binary.unwrap()).unwrap();
    }

    /// Runs a script from a file, as CI runners do. With `-c`, a shell would `exec` it unasked.
    pub fn script(&self, text: &str, vars: Vars<'_>) -> Command {
        self.write("script.sh", text);
        let mut shell = self.job.command("bash", "named", &[("NAMES", "a")]);
        for name in ["LANEWAY_REPORT_DIR", "CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"] {
            shell.env_remove(name);
        }
        // For the layout that is not yet stable.
        shell.env("RUSTC_BOOTSTRAP", "1");
        shell.args(["-e", "script.sh"]).envs(vars.iter().copied());
        shell
    }

    pub fn run(&self, text: &str, vars: Vars<'_>) -> Ended {
        Running::start(&mut self.script(text, vars)).end()
    }

    /// The files that a shell's pattern names, from the package's folder.
    pub fn glob(&self, pattern: &str) -> Vec<String> {
        let out = self.run(&format!("printf '%s\\n' {pattern}"), &[]).exits(0).out;
        out.lines().filter(|file| self.job.path(file).exists()).map(Into::into).collect()
    }
}
