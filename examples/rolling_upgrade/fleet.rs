//! The system under test: web servers behind a load balancer, simulated in the process.
//!
//! The new version has one fault everywhere: it has no `/metrics` page.

use std::fmt;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use tokio::time::{Instant, sleep};

pub const OLD: &str = "1.9";
pub const NEW: &str = "2.0";

/// How long a request takes, if all is well.
const LATENCY: Duration = Duration::from_millis(20);
/// How long a server takes to start.
const BOOT: Duration = Duration::from_millis(400);

/// A client for one server.
pub struct Server {
    name: String,
    /// Whether the new version misreads this server's settings.
    broken: bool,
    state: Mutex<State>,
}

#[derive(Clone, Serialize)]
pub struct State {
    pub version: &'static str,
    /// Whether the load balancer sends it requests.
    pub in_service: bool,
    pub log: Vec<String>,
    #[serde(skip)]
    up_at: Instant,
}

impl Server {
    pub fn new(name: String, broken: bool) -> Self {
        let state = State { version: OLD, in_service: true, log: vec![], up_at: Instant::now() };
        Self { name, broken, state: Mutex::new(state) }
    }

    pub async fn state(&self) -> State {
        self.call().await.clone()
    }

    pub async fn set_in_service(&self, in_service: bool) {
        self.call().await.in_service = in_service;
    }

    /// Restarts it on that version, and returns without waiting for it to be up.
    pub async fn install(&self, version: &'static str) -> Result<()> {
        let mut state = self.call().await;
        ensure!(!state.in_service, "{self} is still in service");
        (state.version, state.up_at) = (version, Instant::now() + BOOT);
        state.log.push(format!("starting version {version}"));
        if self.broken && version == NEW {
            state.log.push("settings.toml: unknown key `cache`, so the defaults apply".into());
        }
        Ok(())
    }

    pub async fn get(&self, path: &str) -> Result<&'static str> {
        let state = self.state().await;
        ensure!(state.up_at <= Instant::now(), "GET {path}: connection refused");
        let has_settings = !(self.broken && state.version == NEW);
        match path {
            "/health" => Ok("ok"),
            "/region" => Ok(if has_settings { "eu-west" } else { "default" }),
            "/cache" => Ok(if has_settings { "on" } else { "off" }),
            "/metrics" if state.version == OLD => Ok("requests_total 7"),
            _ => bail!("GET {path}: 404 Not Found"),
        }
    }

    async fn call(&self) -> MutexGuard<'_, State> {
        sleep(LATENCY).await;
        self.state.lock().unwrap()
    }
}

/// The name of the server's lane.
impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
