//! Temporal's development server, on a database file.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub struct Server {
    pub folder: TempDir,
    pub address: String,
    metrics: String,
    settings: Vec<String>,
    child: Option<Child>,
}

/// An address on this machine at which nothing listens just now.
pub fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

impl Server {
    pub fn start() -> Self {
        Self::with_settings(&[])
    }

    /// Each is `key=value` of the server's dynamic configuration.
    pub fn with_settings(settings: &[&str]) -> Self {
        let (folder, settings) =
            (TempDir::new().unwrap(), settings.iter().map(|&it| it.to_owned()).collect());
        let mut server = Self {
            folder,
            address: free_address(),
            metrics: free_address(),
            settings,
            child: None,
        };
        server.resume();
        server
    }

    /// The sum of one of the front end's counters so far, over the series that have `part` among their labels.
    pub fn count(&self, counter: &str, part: &str) -> f64 {
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let mut reply = agent.get(format!("http://{}/metrics", self.metrics)).call().unwrap();
        let text = reply.body_mut().with_config().read_to_string().unwrap();
        let is_meant = |line: &&str| {
            line.starts_with(&format!("{counter}{{"))
                && line.contains(r#"service_name="frontend""#)
                && line.contains(part)
        };
        text.lines()
            .filter(is_meant)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    pub fn database(&self) -> PathBuf {
        self.folder.path().join("temporal.db")
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Starts it on its address and its file, and waits until it answers.
    pub fn resume(&mut self) {
        let (ip, port) = self.address.split_once(':').unwrap();
        let mut command = self.command();
        command.args(["server", "start-dev", "--headless", "--ip", ip, "--port", port]);
        command.args(["--namespace", "e2e", "--db-filename"]).arg(self.database());
        command.args(["--metrics-port", self.metrics.split_once(':').unwrap().1]);
        command.args(self.settings.iter().flat_map(|it| ["--dynamic-config-value", it]));
        command.stdout(Stdio::null()).stderr(Stdio::null());
        self.child = Some(command.spawn().expect("`temporal` must be on the path"));
        let started = Instant::now();
        while !self.ask(&["workflow", "list"]).status.success() {
            assert!(started.elapsed() < Duration::from_secs(120), "the server did not start");
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Runs Temporal's own program against it.
    pub fn ask(&self, args: &[&str]) -> Output {
        self.command().args(args).args(["--address", &self.address]).output().unwrap()
    }

    fn command(&self) -> Command {
        let mut command = Command::new("temporal");
        command.env("TEMPORAL_VERSION_CHECK_DISABLED", "1").env("HOME", self.folder.path());
        command.stdin(Stdio::null());
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
