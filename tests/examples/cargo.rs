//! Calling cargo from a test.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

/// The programs that cargo builds in this package, given these arguments.
pub fn build<'a>(args: impl IntoIterator<Item = &'a str>) -> Vec<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    // Cargo has set these for this test. A dependency that watches them would be built again.
    let is_of_package =
        |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for name in std::env::vars().map(|(name, _)| name).filter(is_of_package) {
        cargo.env_remove(name);
    }
    cargo.args(args).args(["--quiet", "--message-format=json-render-diagnostics"]);
    let build =
        cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit()).output().unwrap();
    assert!(build.status.success(), "{cargo:?} failed");
    serde_json::Deserializer::from_slice(&build.stdout)
        .into_iter::<Value>()
        .filter_map(|message| Some(message.unwrap()["executable"].as_str()?.into()))
        .collect()
}
