//! One running server, and talking to it through `psql`.

use std::path::PathBuf;

use laneway::{Cx, Process, StepResult};
use tokio::process::Command;

use crate::cluster::Cluster;

pub struct Server {
    pub data: PathBuf,
    pub port: u16,
    pub process: Process,
}

impl Server {
    /// One of PostgreSQL's programs, which connects to this server.
    pub fn client(&self, cx: &Cx<Cluster>, program: &str) -> Command {
        let mut command = cx.target().command(program);
        command.args(["--port", &self.port.to_string()]);
        command
    }

    /// Runs a query, and gives its rows as lines.
    pub async fn ask(&self, cx: &Cx<Cluster>, sql: &str) -> StepResult<String> {
        let answer = cx.exec(self.client(cx, "psql").args(["-XAtc", sql])).await?;
        Ok(answer.stdout_text().trim().to_owned())
    }

    pub async fn orders(&self, cx: &Cx<Cluster>) -> StepResult<u32> {
        Ok(self.ask(cx, "SELECT count(*) FROM orders").await?.parse()?)
    }
}
