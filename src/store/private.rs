//! A run's folder for what must not be published: its secrets, for a later sweep, and the output of
//! programs that it has kept. It is among the temporary files, and goes once nothing is left.

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;
use walkdir::WalkDir;

use super::folder::ARTIFACTS;
use super::record::json_line;
use crate::file::{append_privately, cannot, create_private_folder};
use crate::hash;
use crate::redact::Secrets;

const PREFIX: &str = "laneway-private-";
const SECRETS: &str = "secrets.jsonl";
/// The descriptions in which the ledger has a secret masked, each with its id.
const DESCRIPTIONS: &str = "descriptions.jsonl";

/// It is created when something is first written to it.
#[derive(Clone, Debug)]
pub(crate) struct PrivateFolder(PathBuf);

impl PrivateFolder {
    pub(crate) fn new() -> Self {
        let path = env::temp_dir().join(format!("{PREFIX}{}", hash::random()));
        Self(path::absolute(&path).unwrap_or(path))
    }

    pub(super) fn at(path: PathBuf) -> Self {
        Self(path)
    }

    /// `None` unless a run has created one there. A ledger is data, and may name any path.
    pub(super) fn open(path: PathBuf) -> Option<Self> {
        let is_named_so = path.file_name()?.to_str()?.starts_with(PREFIX);
        let found = path.symlink_metadata().ok()?;
        #[cfg(unix)]
        let is_named_so = is_named_so && std::os::unix::fs::MetadataExt::mode(&found) & 0o077 == 0;
        (is_named_so && found.is_dir()).then_some(Self(path))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// Opens one of its files, and gives that with its path.
    pub(crate) fn append_to(&self, name: &str) -> io::Result<(PathBuf, File)> {
        let path = self.0.join(name);
        let open = || {
            // Its name is in the ledger, so somebody else may have taken it first.
            match create_private_folder(&self.0) {
                Err(error) if Self::open(self.0.clone()).is_none() => return Err(error),
                _ => fs::create_dir_all(path.parent().unwrap_or(&self.0))?,
            }
            append_privately(&path)
        };
        open().map_err(|error| cannot("write", &path, &error)).map(|file| (path, file))
    }

    pub(super) fn add_secrets<'a>(
        &self,
        secrets: impl Iterator<Item = &'a Arc<str>>,
    ) -> io::Result<()> {
        self.add_lines(SECRETS, secrets.flat_map(json_line).collect())
    }

    pub(crate) fn secrets(&self) -> Vec<String> {
        self.lines(SECRETS)
    }

    pub(super) fn add_descriptions(&self, all: &[(u64, Value)]) -> io::Result<()> {
        self.add_lines(DESCRIPTIONS, all.iter().flat_map(json_line).collect())
    }

    pub(super) fn descriptions(&self) -> BTreeMap<u64, Value> {
        self.lines(DESCRIPTIONS).into_iter().collect()
    }

    /// Adds the output of kept programs to their logs in the report folder, masked, and deletes all.
    pub(super) fn remove(self, folder: &Path) -> io::Result<()> {
        let secrets = Secrets::of(self.secrets());
        for raw in WalkDir::new(self.0.join(ARTIFACTS))
            .into_iter()
            .flatten()
            .filter(|it| it.file_type().is_file())
        {
            let log = folder.join(raw.path().strip_prefix(&self.0).unwrap_or(raw.path()));
            if log.symlink_metadata().is_ok_and(|it| it.is_file()) {
                append_masked(raw.path(), &log, &secrets)
                    .map_err(|error| cannot("write", &log, &error))?;
            }
        }
        match fs::remove_dir_all(&self.0) {
            Err(error) if self.0.exists() => Err(cannot("remove", &self.0, &error)),
            _ => Ok(()),
        }
    }

    fn add_lines(&self, name: &str, lines: Vec<u8>) -> io::Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let (path, mut file) = self.append_to(name)?;
        file.write_all(&lines).map_err(|error| cannot("write", &path, &error))
    }

    fn lines<V: DeserializeOwned>(&self, name: &str) -> Vec<V> {
        let text = fs::read(self.0.join(name)).unwrap_or_default();
        serde_json::Deserializer::from_slice(&text).into_iter().map_while(Result::ok).collect()
    }
}

fn append_masked(raw: &Path, log: &Path, secrets: &Secrets) -> io::Result<()> {
    let (mut raw, mut log) = (File::open(raw)?, File::options().append(true).open(log)?);
    let (mut masker, mut buffer) = (secrets.masker(), vec![0; 256 << 10]);
    loop {
        match raw.read(&mut buffer)? {
            0 => return log.write_all(masker.finish()),
            count => log.write_all(masker.push(&buffer[..count]))?,
        }
    }
}
