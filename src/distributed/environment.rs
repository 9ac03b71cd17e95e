//! Reading a distributed run's options from laneway's variables, and from Temporal's own and its profiles.

use std::fs;

use temporalio_client::ConnectionOptions;
use temporalio_common::envconfig::{
    ClientConfigProfile, ConfigError, LoadClientConfigProfileOptions, load_client_config_profile,
};

use super::options::Temporal;
use crate::error::BoxError;
use crate::variables::{self, RUN_ID, TEMPORAL, duration, positive, text};

impl Temporal {
    /// Reads `LANEWAY_TEMPORAL`, `LANEWAY_RUN_ID` and the other variables in the crate's
    /// `docs/temporal.md`. It gives `None` if neither of those two is set. What they leave open comes
    /// from Temporal's own `TEMPORAL_*` variables and profiles. The harness does this by itself.
    ///
    /// ```
    /// # fn example(mut run: laneway::Run) -> Result<laneway::Run, laneway::BoxError> {
    /// if let Some(temporal) = laneway::Temporal::from_env()? {
    ///     run = run.distribute(temporal);
    /// }
    /// # Ok(run) }
    /// ```
    ///
    /// # Errors
    ///
    /// If it finds an id and no address or the reverse, or a variable cannot be used. The error names it.
    pub fn from_env() -> Result<Option<Self>, BoxError> {
        let (address, run_id) = match (text(TEMPORAL)?, text(RUN_ID)?) {
            (address, Some(run_id)) => (address, run_id),
            (None, None) => return Ok(None),
            (Some(_), None) => Err(format!("{TEMPORAL} is set, but {RUN_ID} is not"))?,
        };
        let mut temporal = match (address, profile()?) {
            // Its credentials are for another server, such as the one under test.
            (Some(address), ClientConfigProfile { address: Some(other), .. })
                if other != address =>
            {
                Self::new(address, run_id)
            }
            (address, profile) => {
                let missing = || {
                    format!(
                        "{RUN_ID} is set, but {TEMPORAL} is not, and Temporal's own settings have no address"
                    )
                };
                Self::new(address.or(profile.address.clone()).ok_or_else(missing)?, run_id)
                    .with_profile(profile)?
            }
        };
        temporal = with(temporal, text(variables::TEMPORAL_SERVER_NAME)?, Self::tls_server_name);
        temporal = with(temporal, text(variables::TEMPORAL_PROXY)?, Self::proxy);
        temporal = with(temporal, positive(variables::SLOTS)?, Self::slots);
        temporal = with(temporal, text(variables::PROCESS_NAME)?, Self::process_name);
        temporal = with(temporal, positive(variables::PROCESSES)?, Self::processes);
        temporal = with(temporal, duration(variables::JOIN_TIMEOUT)?, Self::join_timeout);
        temporal = with(temporal, duration(variables::LOST_AFTER)?, Self::lost_after);
        temporal = with(temporal, text(variables::TEMPORAL_NAMESPACE)?, Self::namespace);
        temporal = with(temporal, text(variables::TEMPORAL_API_KEY)?, Self::api_key);
        temporal = with(temporal, file(variables::TEMPORAL_CA)?, Self::ca_certificate);
        let names @ [certificate, key] = [variables::TEMPORAL_CERT, variables::TEMPORAL_KEY];
        match (file(certificate)?, file(key)?) {
            (Some(certificate), Some(key)) => {
                Ok(Some(temporal.client_certificate(certificate, key)))
            }
            (None, None) => Ok(Some(temporal)),
            _ => Err(format!("set both of {}, or neither", names.join(" and ")).into()),
        }
    }

    fn with_profile(mut self, profile: ClientConfigProfile) -> Result<Self, String> {
        if profile.tls.as_ref().is_some_and(|tls| tls.disable_host_verification) {
            return Err("Temporal's settings turn off the check of its host, which its client cannot do: give a server name instead".to_owned());
        }
        self = with(self, profile.namespace.clone(), Self::namespace);
        let options = ConnectionOptions::try_from(profile).map_err(unusable)?;
        (self.api_key, self.headers) = (options.api_key, options.headers.unwrap_or_default());
        // With neither a key nor TLS there, a key from laneway's own variable still turns it on.
        self.tls = (options.tls_options.is_some() || self.api_key.is_some())
            .then_some(options.tls_options.is_some());
        let Some(tls) = options.tls_options else { return Ok(self) };
        self = with(self, tls.server_root_ca_cert, Self::ca_certificate);
        self = with(self, tls.domain, Self::tls_server_name);
        Ok(with(self, tls.client_tls_options, |it, own| {
            it.client_certificate(own.client_cert, own.client_private_key)
        }))
    }
}

/// CI systems give an empty value for a variable that is not set.
fn profile() -> Result<ClientConfigProfile, String> {
    let texts = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let variables = texts.filter(|(_, value)| !value.is_empty()).collect();
    load_client_config_profile(LoadClientConfigProfileOptions::default(), Some(&variables))
        .map_err(unusable)
}

/// The later lines of an error quote the file, which may have a key.
fn unusable(error: ConfigError) -> String {
    format!(
        "Temporal's own settings cannot be used: {}",
        error.to_string().lines().next().unwrap_or_default()
    )
}

fn with<V>(temporal: Temporal, value: Option<V>, set: fn(Temporal, V) -> Temporal) -> Temporal {
    value.into_iter().fold(temporal, set)
}

fn file(name: &str) -> Result<Option<Vec<u8>>, String> {
    let Some(path) = text(name)? else { return Ok(None) };
    // The value is not quoted, since it may be the key itself, given by mistake.
    fs::read(path).map(Some).map_err(|error| format!("{name} must name a PEM file: {error}"))
}
