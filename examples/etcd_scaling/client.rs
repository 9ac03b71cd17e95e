//! A client for one etcd member, through its JSON gateway.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::body::Bytes;
use hyper::{Method, Request};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A request sent during an election can hang.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Deserialize, Serialize)]
pub struct Member {
    #[serde(rename = "ID")]
    pub id: String,
    /// Empty until the member has started.
    #[serde(default)]
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    pub is_learner: bool,
}

#[derive(Clone)]
pub struct Etcd {
    pub url: String,
    http: Client<HttpConnector, String>,
}

impl Etcd {
    pub fn new(url: String) -> Self {
        let http = Client::builder(TokioExecutor::new()).build_http();
        Self { url, http }
    }

    pub async fn members(&self) -> Result<Vec<Member>> {
        let mut answer = self.call("cluster/member/list", json!({})).await?;
        Ok(serde_json::from_value(answer["members"].take())?)
    }

    pub async fn add_learner(&self, peer_url: &str) -> Result<()> {
        let learner = json!({ "peerURLs": [peer_url], "isLearner": true });
        self.call("cluster/member/add", learner).await.map(drop)
    }

    pub async fn promote(&self, member: &Member) -> Result<()> {
        self.call("cluster/member/promote", json!({ "ID": member.id })).await.map(drop)
    }

    pub async fn remove(&self, member: &Member) -> Result<()> {
        self.call("cluster/member/remove", json!({ "ID": member.id })).await.map(drop)
    }

    pub async fn status(&self) -> Result<Value> {
        self.call("maintenance/status", json!({})).await
    }

    pub async fn put(&self, key: &str, value: &str) -> Result<()> {
        let [key, value] = [key, value].map(|text| BASE64_STANDARD.encode(text));
        self.call("kv/put", json!({ "key": key, "value": value })).await.map(drop)
    }

    /// The value of a Prometheus counter that has no labels.
    pub async fn counter(&self, name: &str) -> Result<u64> {
        let metrics = self.send(Method::GET, "metrics", String::new()).await?;
        let value = str::from_utf8(&metrics)?
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))
            .with_context(|| format!("etcd has no metric {name}"))?;
        Ok(value.parse()?)
    }

    async fn call(&self, method: &str, request: Value) -> Result<Value> {
        let answer = self.send(Method::POST, &format!("v3/{method}"), request.to_string()).await?;
        Ok(serde_json::from_slice(&answer)?)
    }

    async fn send(&self, method: Method, path: &str, body: String) -> Result<Bytes> {
        let url = format!("{}/{path}", self.url);
        let request = Request::builder().method(method).uri(&url).body(body)?;
        let exchange = async {
            let (head, body) = self.http.request(request).await?.into_parts();
            anyhow::Ok((head.status, body.collect().await?.to_bytes()))
        };
        let (status, body) = tokio::time::timeout(TIMEOUT, exchange)
            .await
            .with_context(|| format!("no answer from {url} in {TIMEOUT:?}"))?
            .with_context(|| format!("no answer from {url}"))?;
        if status.is_success() {
            return Ok(body);
        }
        // The reason for a refusal is in the body: its HTTP status differs between etcd's builds.
        let refusal: Value = serde_json::from_slice(&body).unwrap_or_default();
        match refusal["message"].as_str() {
            Some(message) => bail!("{message}"),
            None => bail!("{url} answered {status}: {}", String::from_utf8_lossy(&body)),
        }
    }
}
