//! One server, and talking to it through `redis-cli`.

use std::fmt;

use laneway::{Cx, Process, StepResult};
use tokio::process::Command;

#[derive(Clone)]
pub struct Node {
    pub name: String,
    pub port: u16,
    pub password: String,
    pub process: Process,
}

impl Node {
    /// Sends a command, and gives the answer. An error of the server's is an error here too.
    pub async fn ask(
        &self,
        cx: &Cx<impl Send + Sync + 'static>,
        words: &[&str],
    ) -> StepResult<String> {
        let mut cli = Command::new("redis-cli");
        cli.args(["-e", "-p", &self.port.to_string()]).args(words);
        let answer = cx.exec(cli.env("REDISCLI_AUTH", &self.password)).await?;
        Ok(answer.stdout_text().trim().to_owned())
    }

    /// The value of a field of `INFO`, which is empty if there is no such field.
    pub async fn info(
        &self,
        cx: &Cx<impl Send + Sync + 'static>,
        field: &str,
    ) -> StepResult<String> {
        let info = self.ask(cx, &["INFO"]).await?;
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        Ok(value.unwrap_or_default().to_owned())
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
