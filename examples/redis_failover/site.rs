//! The servers' settings, and starting them.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result};
use laneway::{Cx, StepResult};
use tokio::process::Command;

use crate::node::Node;

/// The name under which the sentinel knows the primary.
pub const SERVICE: &str = "shop";

pub struct Site {
    settings: OnceLock<PathBuf>,
    password: String,
    forgets_masterauth: bool,
    nodes: Mutex<Vec<Node>>,
}

impl Site {
    pub fn new(password: &str, forgets_masterauth: bool) -> Self {
        let (password, settings, nodes) = (password.to_owned(), OnceLock::new(), Mutex::default());
        Self { settings, password, forgets_masterauth, nodes }
    }

    /// The folder of the servers' settings, each of which has the password in it.
    pub fn settings(&self) -> Result<&Path> {
        Ok(self.settings.get().context("no server has been started")?)
    }

    /// The data servers that are running.
    pub fn nodes(&self) -> Vec<Node> {
        self.nodes.lock().unwrap().clone()
    }

    /// Starts a data server, as the replica of `primary` if there is one.
    pub async fn start(
        &self,
        cx: &Cx<Self>,
        name: &str,
        primary: Option<&Node>,
    ) -> StepResult<Node> {
        let port = cx.free_port()?;
        let mut settings = "save \"\"\nrepl-diskless-sync-delay 0\n".to_owned();
        if let Some(primary) = primary {
            settings += &format!("replicaof 127.0.0.1 {}\n", primary.port);
        }
        // A primary does not need it until it has become a replica, so it is easily forgotten.
        if primary.is_some() || !self.forgets_masterauth {
            settings += &format!("masterauth {:?}\n", self.password);
        }
        self.write_settings(cx, name, port, &settings).await?;
        let node = self.launch(cx, name, name, port, &[]).await?;
        self.nodes.lock().unwrap().push(node.clone());
        Ok(node)
    }

    pub async fn start_sentinel(&self, cx: &Cx<Self>, primary: &Node) -> StepResult<Node> {
        let port = cx.free_port()?;
        let settings = [
            format!("sentinel monitor {SERVICE} 127.0.0.1 {} 1\n", primary.port),
            format!("sentinel auth-pass {SERVICE} {:?}\n", self.password),
            format!("sentinel down-after-milliseconds {SERVICE} 2000\n"),
            format!("sentinel failover-timeout {SERVICE} 10000\n"),
        ];
        self.write_settings(cx, "sentinel", port, &settings.concat()).await?;
        self.launch(cx, "sentinel", "sentinel", port, &["--sentinel"]).await
    }

    /// Ends a data server without warning.
    pub async fn kill(&self, node: &Node) -> StepResult {
        self.nodes.lock().unwrap().retain(|other| other.port != node.port);
        node.process.kill().await.map(drop)
    }

    /// Starts a killed server again with its old settings, as the replica of `primary`.
    pub async fn restart(&self, cx: &Cx<Self>, node: &Node, primary: &Node) -> StepResult {
        let name = format!("{node}-again");
        let flags = ["--replicaof", "127.0.0.1", &primary.port.to_string()];
        let node = self.launch(cx, &name, &node.name, node.port, &flags).await?;
        self.nodes.lock().unwrap().push(node);
        Ok(())
    }

    async fn write_settings(&self, cx: &Cx<Self>, name: &str, port: u16, own: &str) -> StepResult {
        if self.settings.get().is_none() {
            self.settings.set(cx.temp_dir().await?).expect("servers start one at a time");
        }
        let data = cx.temp_dir().await?;
        let common = format!(
            "bind 127.0.0.1\nport {port}\ndir {data:?}\nrequirepass {:?}\nset-proc-title no\n",
            self.password
        );
        Ok(fs::write(self.settings()?.join(format!("{name}.conf")), common + own)?)
    }

    /// Starts a server, which the lane stops among its cleanups, and waits until it answers.
    async fn launch(
        &self,
        cx: &Cx<Self>,
        name: &str,
        settings: &str,
        port: u16,
        flags: &[&str],
    ) -> StepResult<Node> {
        let mut command = Command::new("redis-server");
        command.arg(self.settings()?.join(format!("{settings}.conf"))).args(flags);
        let process = cx.process(name, &mut command).await?;
        let node = Node { name: name.to_owned(), port, password: self.password.clone(), process };
        let wait = cx.wait(format!("{name} to answer"), Duration::from_secs(30));
        wait.eventually(async || node.ask(cx, &["PING"]).await).await?;
        Ok(node)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(SERVICE)
    }
}
