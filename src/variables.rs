//! Reading settings from the environment. Each error names its variable.

use std::env::{self, VarError};

use jiff::SignedDuration;

pub(crate) const TEMPORAL: &str = "LANEWAY_TEMPORAL";

/// A variable's value. CI systems set a variable to nothing where they mean to leave it out.
pub(crate) fn text(name: &str) -> Result<Option<String>, String> {
    match env::var(name) {
        Ok(value) => Ok(Some(value.trim().to_owned()).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(value)) => Err(format!("{name} is {value:?}, which is not UTF-8")),
    }
}

pub(crate) fn parsed<V>(
    name: &str,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<V>,
) -> Result<Option<V>, String> {
    let Some(value) = text(name)? else { return Ok(None) };
    parse(&value).map(Some).ok_or_else(|| format!("{name} is {value:?}, but must be {expected}"))
}

pub(crate) fn positive(name: &str) -> Result<Option<usize>, String> {
    parsed(name, "a whole number from 1", count)
}

pub(crate) fn count(text: &str) -> Option<usize> {
    text.parse().ok().filter(|&count| count > 0)
}

pub(crate) fn duration(name: &str) -> Result<Option<std::time::Duration>, String> {
    parsed(name, "a time such as 30s or 10m", |text| {
        text.parse::<SignedDuration>().ok()?.try_into().ok()
    })
}
