//! Making the data folders of a cluster's servers, and starting them.

use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use laneway::{Cx, Signal, StepResult};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::installation::Installation;
use crate::server::Server;

const SETTINGS: &str = "listen_addresses = '127.0.0.1'
unix_socket_directories = ''
shared_buffers = 16MB
fsync = off
restart_after_crash = off";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Fault {
    /// The standby applies changes an hour late
    LaggingStandby,
    /// The standby cannot log in to the primary
    WrongPassword,
    /// A query never ends
    StuckQuery,
    /// The primary dies in a query, as when the system runs out of memory
    Crash,
    /// The backup lacks a file
    DamagedBackup,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Cluster {
    pub name: String,
    pub installation: Installation,
    pub password: String,
    pub fault: Option<Fault>,
}

impl Cluster {
    /// One of PostgreSQL's programs, which can log in.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.installation.command(program);
        command.env("PGHOST", "127.0.0.1").env("PGUSER", "shop").env("PGDATABASE", "postgres");
        command.env("PGPASSWORD", &self.password);
        command
    }

    /// The data folder of a new, empty database.
    pub async fn create<T: Send + Sync + 'static>(&self, cx: &Cx<T>) -> StepResult<PathBuf> {
        let data = self.new_data_folder(cx).await?;
        let password = data.with_file_name("password");
        fs::write(&password, &self.password)?;
        self.installation.give(&password)?;
        let mut initdb = self.command("initdb");
        initdb.args(["--username=shop", "--auth=scram-sha-256", "--no-sync", "--pwfile"]);
        cx.exec(initdb.arg(password).arg(&data)).await?;
        configure(&data, SETTINGS)?;
        Ok(data)
    }

    /// A data folder from which a server starts with what `source` has now.
    pub async fn back_up<T: Send + Sync + 'static>(
        &self,
        cx: &Cx<T>,
        source: &Server,
    ) -> StepResult<PathBuf> {
        let data = self.copy(cx, source, &[]).await?;
        if self.fault == Some(Fault::DamagedBackup) {
            fs::remove_file(
                data.join(source.ask(cx, "SELECT pg_relation_filepath('orders')").await?),
            )?;
        }
        Ok(data)
    }

    /// A data folder from which a server follows `primary`.
    pub async fn standby_of<T: Send + Sync + 'static>(
        &self,
        cx: &Cx<T>,
        primary: &Server,
    ) -> StepResult<PathBuf> {
        let data = self.copy(cx, primary, &["--write-recovery-conf"]).await?;
        let login = format!("host=127.0.0.1 port={} user=shop password=outdated", primary.port);
        match self.fault {
            Some(Fault::LaggingStandby) => configure(&data, "recovery_min_apply_delay = '1h'")?,
            Some(Fault::WrongPassword) => {
                configure(&data, &format!("primary_conninfo = '{login}'"))?
            }
            _ => {}
        }
        Ok(data)
    }

    /// Starts a server, which the lane stops among its cleanups, and waits until it answers.
    pub async fn start<T: Send + Sync + 'static>(
        &self,
        cx: &Cx<T>,
        name: &str,
        data: &Path,
        port: u16,
    ) -> StepResult<Server> {
        let mut postgres = self.installation.command("postgres");
        postgres.arg("-D").arg(data).args(["-p", &port.to_string()]);
        let process = cx.process(name, &mut postgres).await?;
        // At SIGTERM, PostgreSQL would wait for its clients to leave.
        process.set_stop_signal(Signal::Interrupt);
        let server = Server { cluster: self.clone(), data: data.to_owned(), port, process };
        let wait = cx.wait(format!("the {name} to answer"), Duration::from_secs(60));
        wait.eventually(async || server.ask(cx, "SELECT 1").await).await?;
        Ok(server)
    }

    async fn copy<T: Send + Sync + 'static>(
        &self,
        cx: &Cx<T>,
        source: &Server,
        flags: &[&str],
    ) -> StepResult<PathBuf> {
        let data = self.new_data_folder(cx).await?;
        let mut backup = source.client("pg_basebackup");
        backup.args(["--checkpoint=fast", "--no-sync"]).args(flags);
        cx.exec(backup.arg("--pgdata").arg(&data)).await?;
        Ok(data)
    }

    async fn new_data_folder<T: Send + Sync + 'static>(&self, cx: &Cx<T>) -> StepResult<PathBuf> {
        let folder = cx.temp_dir().await?;
        self.installation.give(&folder)?;
        Ok(folder.join("data"))
    }
}

fn configure(data: &Path, settings: &str) -> std::io::Result<()> {
    writeln!(File::options().append(true).open(data.join("postgresql.auto.conf"))?, "{settings}")
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
