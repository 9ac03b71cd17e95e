//! The secrets that the environment names.

use std::env::{self, VarError};

use super::secrets::Secrets;
use crate::variables::{self, REDACT};

impl Secrets {
    /// Adds the values of the variables that `LANEWAY_REDACT` lists. Gives the warnings for those that
    /// are not set, and then why any others cannot be masked.
    pub(crate) fn add_from_environment(&self) -> (Vec<String>, Vec<String>) {
        let (mut warnings, mut errors) = (Vec::new(), Vec::new());
        let (names, setting) =
            (variables::value(REDACT).unwrap_or_default(), variables::given_as(REDACT));
        let names = names.to_string_lossy();
        let names = names.split(|c: char| c == ',' || c.is_whitespace());
        for (name, number) in names.filter(|name| !name.is_empty()).zip(1..) {
            let added = match env::var(name) {
                Ok(value) if !value.trim().is_empty() => self.add(&value),
                Err(VarError::NotUnicode(_)) => {
                    Err("the secret is not UTF-8, so it cannot be masked")
                }
                // CI systems leave a secret empty where a job may not have it. The name is not shown,
                // since it may be a value that was given in place of one.
                Ok(_) | Err(VarError::NotPresent) => {
                    warnings
                        .push(format!("entry {number} of {setting} names no variable that is set"));
                    continue;
                }
            };
            errors.extend(
                added.err().map(|problem| format!("{name}, which {setting} names: {problem}")),
            );
        }
        (warnings, errors)
    }
}
