//! One running server, and talking to it through `psql`.

use std::path::PathBuf;

use laneway::{Cx, Process, StepResult};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::cluster::Cluster;

#[derive(Serialize, Deserialize)]
pub struct Server {
    pub cluster: Cluster,
    pub data: PathBuf,
    pub port: u16,
    pub process: Process,
}

impl Server {
    /// One of PostgreSQL's programs, which connects to this server.
    pub fn client(&self, program: &str) -> Command {
        let mut command = self.cluster.command(program);
        command.args(["--port", &self.port.to_string()]);
        command
    }

    /// Runs a query, and gives its rows as lines.
    pub async fn ask<T: Send + Sync + 'static>(&self, cx: &Cx<T>, sql: &str) -> StepResult<String> {
        let answer = cx.exec(self.client("psql").args(["-XAtc", sql])).await?;
        Ok(answer.stdout_text().trim().to_owned())
    }

    pub async fn orders<T: Send + Sync + 'static>(&self, cx: &Cx<T>) -> StepResult<u32> {
        Ok(self.ask(cx, "SELECT count(*) FROM orders").await?.parse()?)
    }
}
