//! A private kube-apiserver on a private etcd.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use laneway::{Cx, StepResult};
use serde_json::json;
use tokio::process::Command;

use crate::{etcd, server};

const ADVICE: &str = "Install it with:
    micromamba create -p ~/kubernetes -c conda-forge kubernetes-server
    export PATH=~/kubernetes/bin:$PATH";

/// Starts the servers, which last until the lane's cleanups, and waits until the API answers.
///
/// It gives a kubeconfig file with full rights.
pub async fn start(cx: Cx<()>) -> StepResult<PathBuf> {
    etcd::require()?;
    server::require("kube-apiserver", ADVICE)?;
    let dir = cx.temp_dir().await?;
    let etcd_url = start_etcd(&cx, &dir).await?;
    start_api_server(&cx, &dir, &etcd_url).await?;

    let kubeconfig = dir.join("kubeconfig");
    // The server writes its certificate as it starts, so even making a client can fail.
    let answers = async || {
        let namespaces = Api::<Namespace>::all(connect(&kubeconfig, "default").await?);
        Ok(namespaces.get("default").await?)
    };
    let wait = cx.wait("the API to answer", Duration::from_secs(90));
    wait.every(Duration::from_millis(200)).eventually(answers).await?;
    Ok(kubeconfig)
}

/// A client for the current context of this file. `KUBECONFIG` and `~/.kube` are never consulted.
pub async fn connect(kubeconfig: &Path, default_namespace: &str) -> Result<Client> {
    let file = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.default_namespace = default_namespace.into();
    Ok(Client::try_from(config)?)
}

async fn start_etcd(cx: &Cx<()>, dir: &Path) -> StepResult<String> {
    let url = format!("http://127.0.0.1:{}", cx.free_port()?);
    let peer_url = format!("http://127.0.0.1:{}", cx.free_port()?);
    let mut command = etcd::command("etcd", dir, &url, &peer_url);
    command.arg(format!("--initial-cluster=etcd={peer_url}"));
    cx.process("etcd", &mut command).await?;
    Ok(url)
}

async fn start_api_server(cx: &Cx<()>, dir: &Path, etcd_url: &str) -> StepResult {
    let port = cx.free_port()?;
    let token = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
    cx.redact(&token);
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
                "server": format!("https://127.0.0.1:{port}"),
                "certificate-authority": "certs/apiserver.crt",
            },
        }],
    });
    fs::write(dir.join("kubeconfig"), kubeconfig.to_string())?;

    let mut command = Command::new("kube-apiserver");
    command
        .current_dir(dir)
        .arg(format!("--etcd-servers={etcd_url}"))
        .arg(format!("--secure-port={port}"))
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
    cx.process("kube-apiserver", &mut command).await?;
    Ok(())
}
