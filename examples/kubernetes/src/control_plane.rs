//! A private kube-apiserver on a private etcd.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Namespace;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::json;
use tempfile::TempDir;
use tokio::time::{Instant, sleep, timeout};

use crate::server::{self, Server};

const ADVICE: &str = "Install it with:
    micromamba create -p ~/kubernetes -c conda-forge kubernetes-server
    export PATH=~/kubernetes/bin:$PATH";

/// Dropping it ends both servers and removes their folder, in the order of these fields.
pub struct ControlPlane {
    api_server: Server,
    etcd: Server,
    dir: TempDir,
}

impl ControlPlane {
    /// Starts the servers and waits until the API answers.
    pub async fn start() -> Result<Self> {
        server::require_etcd()?;
        server::require("kube-apiserver", ADVICE)?;
        let dir = tempfile::Builder::new()
            .prefix("laneway-kubernetes-")
            .permissions(Permissions::from_mode(0o700)) // It holds the administrator's token.
            .tempdir()
            .context("creating a folder for the servers")?;
        let (etcd, etcd_url) = start_etcd(dir.path())?;
        let api_server = start_api_server(dir.path(), &etcd_url)?;
        let mut servers = Self { api_server, etcd, dir };
        servers.ready().await?;
        Ok(servers)
    }

    /// A kubeconfig file with full rights on this API server.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("kubeconfig")
    }

    async fn ready(&mut self) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(90);
        let kubeconfig = self.kubeconfig();
        loop {
            self.etcd.check().context("etcd did not start")?;
            self.api_server.check().context("kube-apiserver did not start")?;
            // The server writes its certificate as it starts, so even making a client can fail.
            let probe = timeout(Duration::from_secs(5), async {
                let namespaces = Api::<Namespace>::all(connect(&kubeconfig).await?);
                anyhow::Ok(namespaces.get("default").await?)
            });
            match probe.await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(_) => return Ok(()),
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(200)).await,
                Err(error) => return Err(error.context("kube-apiserver did not become ready")),
            }
        }
    }
}

/// A client for the current context of this file. `KUBECONFIG` and `~/.kube` are never consulted.
pub async fn connect(kubeconfig: &Path) -> Result<Client> {
    let file = Kubeconfig::read_from(kubeconfig)?;
    let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    Ok(Client::try_from(config)?)
}

fn start_etcd(dir: &Path) -> Result<(Server, String)> {
    let url = format!("http://{}", server::free_address()?);
    let peer_url = format!("http://{}", server::free_address()?);
    let mut command = server::etcd_command("etcd", dir, &url, &peer_url);
    command.arg(format!("--initial-cluster=etcd={peer_url}"));
    Ok((Server::start(&mut command, dir.join("etcd.log"))?, url))
}

fn start_api_server(dir: &Path, etcd_url: &str) -> Result<Server> {
    let address = server::free_address()?;
    let token = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
    fs::write(dir.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "local",
        "contexts": [{ "name": "local", "context": { "cluster": "local", "user": "admin" } }],
        "users": [{ "name": "admin", "user": { "token": token } }],
        "clusters": [{
            "name": "local",
            "cluster": {
                "server": format!("https://{address}"),
                "certificate-authority": "certs/apiserver.crt",
            },
        }],
    });
    fs::write(dir.join("kubeconfig"), kubeconfig.to_string())?;

    let mut command = Command::new("kube-apiserver");
    command
        .current_dir(dir)
        .arg(format!("--etcd-servers={etcd_url}"))
        .arg(format!("--secure-port={}", address.port()))
        .arg("--cert-dir")
        .arg(dir.join("certs"))
        .args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            // No service account is used, but it insists on a key: the one it makes for TLS will do.
            "--service-account-issuer=https://laneway.example",
            "--service-account-key-file=certs/apiserver.key",
            "--service-account-signing-key-file=certs/apiserver.key",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--disable-admission-plugins=ServiceAccount",
        ]);
    Server::start(&mut command, dir.join("kube-apiserver.log"))
}
