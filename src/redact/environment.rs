//! The secrets that the environment names.

use std::env::{self, VarError};

use super::secrets::Secrets;

const VARIABLE: &str = "LANEWAY_REDACT";

impl Secrets {
    /// Adds the values of the variables that `LANEWAY_REDACT` lists, and gives the warnings.
    pub(crate) fn add_from_environment(&self) -> Vec<String> {
        let Some(names) = env::var_os(VARIABLE) else { return Vec::new() };
        let names = names.to_string_lossy();
        let names = names.split(|c: char| c == ',' || c.is_whitespace());
        let add = |(name, number): (&str, usize)| {
            let problem = match env::var(name) {
                Ok(value) => self.add(&value).err()?,
                Err(VarError::NotUnicode(_)) => "the secret is not UTF-8, so it is not masked",
                // It is not shown, since it may be a value that was given in place of a name.
                Err(VarError::NotPresent) => {
                    return Some(format!(
                        "entry {number} of {VARIABLE} names no variable that is set"
                    ));
                }
            };
            Some(format!("{name}, which {VARIABLE} names: {problem}"))
        };
        names.filter(|name| !name.is_empty()).zip(1..).filter_map(add).collect()
    }
}
