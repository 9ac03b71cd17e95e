//! Temporal's development server, on a database file.

use std::fs::{self, File};
use std::iter::repeat_with;
use std::net::TcpListener;
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub struct Server {
    pub folder: TempDir,
    pub address: String,
    metrics: String,
    settings: Vec<String>,
    child: Option<Child>,
}

/// An address on this machine at which nothing listens. Its port is below those that the system hands
/// out, so it stays free while a server is down.
pub fn free_address() -> String {
    const PORTS: Range<u32> = 30_000..32_768;
    static GIVEN: AtomicU32 = AtomicU32::new(0);
    let next = || {
        let count = std::process::id().wrapping_mul(101).wrapping_add(GIVEN.fetch_add(1, Relaxed));
        format!("127.0.0.1:{}", PORTS.start + count % (PORTS.end - PORTS.start))
    };
    repeat_with(next).take(PORTS.len()).find(|it| TcpListener::bind(it).is_ok()).unwrap()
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
        let started = Instant::now();
        // It may answer before all its parts have their ports, and it prints its addresses only after.
        while !(self.log().contains("/metrics") && self.has_answered()) {
            assert!(started.elapsed() < Duration::from_secs(120), "the server did not start");
            // It picks ports for its parts long before it takes them, and exits if one is gone by then.
            if self.child.as_mut().is_none_or(|it| it.try_wait().unwrap().is_some()) {
                self.spawn();
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn spawn(&mut self) {
        let (ip, port) = self.address.split_once(':').unwrap();
        let mut command = self.command();
        command.args(["server", "start-dev", "--headless", "--ip", ip, "--port", port]);
        command.args(["--namespace", "e2e", "--db-filename"]).arg(self.database());
        command.args(["--metrics-port", self.metrics.split_once(':').unwrap().1]);
        command.args(self.settings.iter().flat_map(|it| ["--dynamic-config-value", it]));
        let log = File::create(self.folder.path().join("log")).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        self.child = Some(command.spawn().expect("`temporal` must be on the path"));
    }

    fn has_answered(&self) -> bool {
        self.child.is_some() && self.ask(&["workflow", "list"]).status.success()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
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
        if std::thread::panicking() {
            let status = self.child.as_mut().map(Child::try_wait);
            eprintln!("the server's status is {status:?}, and its log:\n{}", self.log());
        }
        self.kill();
    }
}
