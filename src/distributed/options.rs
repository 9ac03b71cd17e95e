//! Where the processes of a run meet, and on what terms.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use temporalio_client::{ClientTlsOptions, HttpConnectProxyOptions, TlsOptions, Url};

use super::coordinator::MAX_PROCESSES;
use crate::redact::Secrets;
use crate::report::Distribution;
use crate::text::{Brief, Time, slug};

/// The most bytes in a run's id or a process's name. Servers limit the length of a workflow's id.
const MAX_ID: usize = 100;
/// The least is longer than a process can hold up the workflow by dying.
const LOST_AFTER: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(3)..=Duration::from_secs(600);

/// A [Temporal](https://temporal.io) server, through which several processes share one run.
///
/// Give it to [`Run::distribute`](crate::Run::distribute) in each of them. A value that cannot be
/// used gives a failed report that names it.
///
/// ```no_run
/// # async fn example(run: laneway::Run, ci_run_id: &str) {
/// use laneway::Temporal;
///
/// let temporal = Temporal::new("127.0.0.1:7233", ci_run_id).slots(8);
/// run.distribute(temporal).await.assert_passed();
/// # }
/// ```
#[derive(Clone)]
#[must_use = "it does nothing until it is given to `Run::distribute`"]
pub struct Temporal {
    address: String,
    pub(crate) run_id: String,
    pub(super) namespace: String,
    pub(super) api_key: Option<String>,
    ca_certificate: Option<Vec<u8>>,
    client_certificate: Option<(Vec<u8>, Vec<u8>)>,
    server_name: Option<String>,
    /// Whether to use TLS, if a profile says so and the address does not.
    pub(super) tls: Option<bool>,
    proxy: Option<String>,
    pub(super) headers: HashMap<String, String>,
    pub(crate) process_name: String,
    pub(super) slots: usize,
    pub(crate) processes: Option<usize>,
    pub(crate) join_timeout: Duration,
    pub(super) lost_after: Duration,
}

impl Temporal {
    /// The processes that give the same `run_id` to a run of the same name share that run.
    ///
    /// `address` is `host:port`, or `https://host:port` for TLS. The id has at most 100 bytes, and
    /// must be new each time. Within the namespace's retention period, a process that joins a finished
    /// run starts nothing, and fails.
    pub fn new(address: impl Into<String>, run_id: impl Into<String>) -> Self {
        // CI machines are often clones, with one name and the same process ids.
        let host = slug(&gethostname::gethostname().to_string_lossy());
        let process_name = format!("{host:.40}-{:06x}", RandomState::new().hash_one(()) >> 40);
        Self {
            address: address.into(),
            run_id: run_id.into(),
            namespace: "default".to_owned(),
            api_key: None,
            ca_certificate: None,
            client_certificate: None,
            server_name: None,
            tls: None,
            proxy: None,
            headers: HashMap::new(),
            process_name,
            slots: 16,
            processes: None,
            join_timeout: Duration::from_secs(60),
            lost_after: Duration::from_secs(30),
        }
    }

    /// How many of the run's lanes this process runs at once. The default is 16, and child lanes do not count.
    pub fn slots(self, slots: usize) -> Self {
        Self { slots, ..self }
    }

    /// What reports call this process. No two of a run may have the same name.
    ///
    /// The default is the host's name with a random ending.
    pub fn process_name(self, name: impl Into<String>) -> Self {
        Self { process_name: name.into(), ..self }
    }

    /// How many processes are expected, up to 64. Every process must give the same number.
    ///
    /// Lanes do not wait for them, but the run does not finish until they have joined or the
    /// [`join_timeout`](Self::join_timeout) has passed. So a slow machine does not fail for being late.
    pub fn processes(self, processes: usize) -> Self {
        Self { processes: Some(processes), ..self }
    }

    /// How long the run waits for more processes. The default is a minute.
    ///
    /// It waits for [expected](Self::processes) ones until this long after its start. It also waits
    /// this long before it fails a barrier that needs more slots than there are.
    pub fn join_timeout(self, join_timeout: Duration) -> Self {
        Self { join_timeout, ..self }
    }

    /// How long this process may be out of touch with the server, from 3 seconds to 10 minutes. The
    /// default is 30 seconds.
    ///
    /// After that it cancels its lanes, the others take it for lost, and the run fails.
    pub fn lost_after(self, lost_after: Duration) -> Self {
        Self { lost_after, ..self }
    }

    /// The server's namespace. The default is `default`.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// The key to send with each call. It turns TLS on, unless the address begins with `http://`,
    /// and it is masked like any [secret](crate::Run::redact).
    pub fn api_key(self, key: impl Into<String>) -> Self {
        Self { api_key: Some(key.into()), ..self }
    }

    /// Turns TLS on, and trusts this authority, in PEM, in place of the system's.
    pub fn ca_certificate(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { ca_certificate: Some(pem.into()), ..self }
    }

    /// Turns TLS on, and shows the server this certificate. Both it and its key are in PEM.
    pub fn client_certificate(self, pem: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        Self { client_certificate: Some((pem.into(), key.into())), ..self }
    }

    /// Turns TLS on, and expects this name in the server's certificate in place of the address's host. A
    /// private link needs that.
    pub fn tls_server_name(self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }

    /// Connects through an HTTP proxy, given as `host:port` or `http://user:password@host:port`. The
    /// password is masked like any [secret](crate::Run::redact).
    pub fn proxy(self, address: impl Into<String>) -> Self {
        Self { proxy: Some(address.into()), ..self }
    }

    pub(super) fn proxy_options(&self) -> Result<Option<HttpConnectProxyOptions>, String> {
        let Some(proxy) = &self.proxy else { return Ok(None) };
        let scheme = if proxy.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{proxy}"))
            .ok()
            .filter(|it| it.scheme() == "http" && it.path() == "/");
        // It is not quoted, since it may have a password.
        let url = url
            .ok_or("the proxy for Temporal must be host:port or http://user:password@host:port")?;
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = url.password().map(|password| (decoded(url.username()), decoded(password)));
        let target = format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80));
        Ok(Some(HttpConnectProxyOptions::new(target).maybe_basic_auth(login).build()))
    }

    /// Adds its credentials to `secrets`, and says what is wrong with the options.
    pub(crate) fn check(&mut self, secrets: &Secrets) -> Result<(), String> {
        // One that is too short to be masked is no real key.
        let password = self.proxy_options()?.and_then(|proxy| Some(proxy.basic_auth?.1));
        let credentials =
            self.api_key.iter().chain(&password).chain(self.headers.get("authorization"));
        credentials.for_each(|secret| _ = secrets.add(secret));
        let mut problem = None;
        for (what, name) in [("run id", &mut self.run_id), ("process name", &mut self.process_name)]
        {
            if secrets.are_in(name) {
                problem = Some(format!("the {what} holds a secret, and is not masked: change it"));
            } else if name.trim().is_empty()
                || name.len() > MAX_ID
                || name.contains(char::is_control)
            {
                let name = Brief(name, 2 * MAX_ID);
                problem =
                    Some(format!("the {what} '{name}' must be one line of 1 to {MAX_ID} bytes"));
            }
            // The report of the refusal has both.
            *name = secrets.bounded(name, MAX_ID);
        }
        problem.map_or(Ok(()), Err)?;
        if self.slots == 0 {
            Err("a process needs at least one slot".to_owned())
        } else if self.processes.is_some_and(|count| !(1..=MAX_PROCESSES).contains(&count)) {
            Err(format!("the number of processes must be from 1 to {MAX_PROCESSES}"))
        } else if !LOST_AFTER.contains(&self.lost_after) {
            let [given, least, most] =
                [self.lost_after, *LOST_AFTER.start(), *LOST_AFTER.end()].map(Time);
            Err(format!("lost_after is {given}, but must be from {least} to {most}"))
        } else {
            self.endpoint().map(drop)
        }
    }

    /// What a report says of this process before it has joined.
    pub(crate) fn distribution(&self) -> Distribution {
        Distribution::new(&self.run_id, &self.process_name)
    }

    pub(super) fn address(&self) -> &str {
        &self.address
    }

    pub(super) fn endpoint(&self) -> Result<(Url, Option<TlsOptions>), String> {
        let has_certificate = self.ca_certificate.is_some()
            || self.client_certificate.is_some()
            || self.server_name.is_some();
        let scheme = match self.address.contains("://") {
            true => "",
            false if has_certificate || self.tls.unwrap_or(self.api_key.is_some()) => "https://",
            false => "http://",
        };
        let is_usable = |url: &Url| {
            ["http", "https"].contains(&url.scheme())
                && url.path() == "/"
                && !url.authority().contains('@')
        };
        let Some(url) = Url::parse(&format!("{scheme}{}", self.address)).ok().filter(is_usable)
        else {
            // What comes before an `@` may be a password.
            let address = Brief(self.address.rsplit('@').next().unwrap_or_default(), 200);
            return Err(format!(
                "Temporal's address, at '{address}', must be host:port or https://host:port"
            ));
        };
        if url.scheme() == "http" {
            let problem = "a certificate needs TLS, as does a server name, but Temporal's address begins with http://";
            return if has_certificate { Err(problem.to_owned()) } else { Ok((url, None)) };
        }
        let client = self.client_certificate.clone().map(|(certificate, key)| {
            ClientTlsOptions::builder().client_cert(certificate).client_private_key(key).build()
        });
        let tls = TlsOptions::builder().maybe_server_root_ca_cert(self.ca_certificate.clone());
        Ok((
            url,
            Some(
                tls.maybe_domain(self.server_name.clone()).maybe_client_tls_options(client).build(),
            ),
        ))
    }
}

impl fmt::Debug for Temporal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Temporal")
            .field("address", &self.address)
            .field("run_id", &self.run_id)
            .field("process_name", &self.process_name)
            .field("slots", &self.slots)
            .finish_non_exhaustive()
    }
}
