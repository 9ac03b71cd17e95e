//! What every example does around its run: Ctrl-C, progress, stored evidence and the summary.

pub mod signals;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use laneway::{Report, Run};

use signals::interrupted;

/// The flags that the examples have in common.
#[derive(clap::Args)]
pub struct Common {
    /// Fail at each step in turn, to try the hooks and cleanups
    #[arg(long)]
    pub rehearse: bool,
    /// Where to store reports [default: target/laneway]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Common {
    /// Drives the example's one run, which is stored under the example's name.
    #[allow(dead_code, reason = "an example with several runs names each")]
    pub async fn finish(&self, run: Run) -> ExitCode {
        exit_code(self.run(env!("CARGO_CRATE_NAME"), run).await.passed())
    }

    /// Drives `run` to its end, and stores its evidence in the folder called `name`.
    ///
    /// The first Ctrl-C cancels the lanes and lets them clean up; the second gives up waiting.
    pub async fn run(&self, name: &str, run: Run) -> Report {
        let dir = self.out.clone().unwrap_or_else(default_out).join(name);
        let page = dir.join("report.html");
        let report = shared(run)
            .cancel_on(interrupted(1))
            .abort_on(interrupted(2))
            .progress()
            .report_dir(&dir)
            .junit(dir.join("junit.xml"))
            .html(&page)
            .await;
        println!("{report}");
        println!("Page: {}", page.display());
        report
    }
}

/// Shares the run with other processes, if `LANEWAY_TEMPORAL` and `LANEWAY_RUN_ID` say so.
fn shared(run: Run) -> Run {
    #[cfg(feature = "temporal")]
    let problem = match laneway::Temporal::from_env() {
        Ok(Some(temporal)) => return run.distribute(temporal),
        Ok(None) => return run,
        Err(error) => error,
    };
    #[cfg(not(feature = "temporal"))]
    let problem = match std::env::var_os("LANEWAY_TEMPORAL") {
        Some(address) if !address.is_empty() => "LANEWAY_TEMPORAL needs `--features temporal`",
        _ => return run,
    };
    eprintln!("error: {problem}");
    std::process::exit(2)
}

/// `laneway` in the target folder that this program was built in.
fn default_out() -> PathBuf {
    let program = std::env::current_exe().unwrap_or_default();
    let target = program.ancestors().find(|dir| dir.join("CACHEDIR.TAG").exists());
    target.unwrap_or(Path::new("target")).join("laneway")
}

/// The exit code for a verdict. Returning it from `main`, unlike `process::exit`, runs destructors.
pub fn exit_code(passed: bool) -> ExitCode {
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
