//! Masking what was recorded before a secret was named: in a report, and in the files of its folder.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use walkdir::WalkDir;

use super::folder::{ARTIFACTS, JOURNAL, LEDGER, OUTPUT, PAGE};
use super::ledger::LedgerContents;
use super::private::PrivateFolder;
use crate::file::cannot;
use crate::redact::Secrets;
use crate::report::{Artifact, Content, Failure, Report};

/// The fields that hold a user's text. The others have names that must not change, or the format's own words.
const TEXTS: [&str; 14] = [
    "causes",
    "description",
    "detail",
    "highlights",
    "incidental",
    "known",
    "label",
    "message",
    "program",
    "reason",
    "skip_reason",
    "target",
    "text",
    "warnings",
];

/// Masks the folder's files and the report. This blocks.
pub(crate) fn mask_again(
    secrets: &Secrets,
    folder: Option<&Path>,
    report: Option<&mut Report>,
) -> io::Result<()> {
    let mut masking = LateMasking { secrets, files: HashMap::new() };
    let stored = folder.map_or(Ok(()), |folder| masking.folder(folder));
    stored.and(report.map_or(Ok(()), |report| masking.report(report)))
}

struct LateMasking<'a> {
    secrets: &'a Secrets,
    /// The path and size that each artifact's file has now, by the path that it had.
    files: HashMap<String, (String, u64)>,
}

impl LateMasking<'_> {
    fn folder(&mut self, folder: &Path) -> io::Result<()> {
        let files: Vec<_> = WalkDir::new(folder.join(ARTIFACTS))
            .follow_root_links(false)
            .into_iter()
            .flatten()
            .collect();
        let relative = |path: &Path| {
            path.strip_prefix(folder).unwrap_or(path).to_string_lossy().replace('\\', "/")
        };
        let to_change = self.paths_to_change(folder);
        for file in files.iter().filter(|it| it.file_type().is_file()) {
            let (path, size) = (file.path(), self.file(file.path())?);
            let name = file.file_name().to_string_lossy();
            let moved = match name.split_once('-').filter(|_| to_change.contains(&relative(path))) {
                Some((number, _)) => path.with_file_name(number),
                None => path.to_owned(),
            };
            if moved != path {
                fs::rename(path, &moved).map_err(|error| cannot("rename", path, &error))?;
            }
            self.files.insert(relative(path), (relative(&moved), size));
        }
        // A run that was killed may have left the page that followed it.
        for path in [OUTPUT, PAGE].map(|name| folder.join(name)).iter().filter(|it| it.is_file()) {
            self.file(path)?;
        }
        // A sweep still needs the descriptions as they were.
        if let Some(ledger) = LedgerContents::read(folder) {
            let pending = ledger
                .pending
                .iter()
                .filter(|(_, it)| !it.is_local())
                .map(|(&id, it)| (id, it.description.clone()));
            let hidden: Vec<_> =
                pending.filter(|(_, it)| self.secrets.are_in(&it.to_string())).collect();
            ledger
                .private()
                .map_or(Ok(()), |private: PrivateFolder| private.add_descriptions(&hidden))?;
        }
        [JOURNAL, LEDGER]
            .map(|name| folder.join(name))
            .iter()
            .filter(|it| it.is_file())
            .try_for_each(|path| self.lines(path).map_err(|error| cannot("mask", path, &error)))
    }

    /// Gives its new size.
    fn file(&self, path: &Path) -> io::Result<u64> {
        let file = File::options().read(true).write(true).open(path);
        file.and_then(|file| self.secrets.mask_file(&file))
            .map_err(|error| cannot("mask", path, &error))
    }

    /// The paths of the artifacts whose names have a secret. A file's name is made from its artifact's.
    fn paths_to_change(&self, folder: &Path) -> HashSet<String> {
        let journal = fs::read(folder.join(JOURNAL)).unwrap_or_default();
        let lines = serde_json::Deserializer::from_slice(&journal).into_iter::<Value>();
        let path = |line: Value| {
            let (name, path) =
                (line["artifact"]["name"].as_str()?, line["artifact"]["path"].as_str()?);
            self.secrets.are_in(name).then(|| path.to_owned())
        };
        lines.map_while(Result::ok).filter_map(path).collect()
    }

    /// Overwrites each line that changes, and pads it to its old length. So the file is whole at any
    /// moment, and whoever has it open can go on.
    fn lines(&self, path: &Path) -> io::Result<()> {
        let (text, mut file, mut at) =
            (fs::read(path)?, File::options().write(true).open(path)?, 0);
        for line in text.split(|&byte| byte == b'\n') {
            if let Ok(mut value) = serde_json::from_slice(line)
                && self.value(&mut value, false)
            {
                let mut masked = serde_json::to_vec(&value)?;
                if masked.len() <= line.len() {
                    masked.resize(line.len(), b' ');
                    file.seek(SeekFrom::Start(at))?;
                    file.write_all(&masked)?;
                }
            }
            at += line.len() as u64 + 1;
        }
        Ok(())
    }

    /// Says whether anything changed.
    fn value(&self, value: &mut Value, is_text: bool) -> bool {
        match value {
            Value::String(text) if is_text && self.secrets.are_in(text) => {
                *text = self.secrets.mask(text).into_owned();
                true
            }
            Value::Array(items) => {
                items.iter_mut().fold(false, |any, item| self.value(item, is_text) | any)
            }
            Value::Object(fields) => {
                // The name of a run, plan, lane or step is refused instead.
                let is_fixed =
                    ["plan", "seed", "steps", "started"].iter().any(|it| fields.contains_key(*it))
                        || fields
                            .get("origin")
                            .is_some_and(|origin| origin == "step" || origin == "run");
                let is_local = fields
                    .get("kind")
                    .and_then(Value::as_str)
                    .is_some_and(|it| it.starts_with("laneway::"));
                let mut has_changed = false;
                if let Some((path, size)) =
                    fields.get("path").and_then(|it| self.files.get(it.as_str()?))
                {
                    // A log's size is not known until its program has ended.
                    let size = fields.get("size").and_then(Value::as_u64).map(|old| old.min(*size));
                    for (key, new) in [("path", Value::from(&**path)), ("size", size.into())] {
                        has_changed |= fields.insert(key.to_owned(), new.clone()) != Some(new);
                    }
                }
                for (key, field) in fields {
                    let holds_text = TEXTS.contains(&&**key) || (key == "name" && !is_fixed);
                    has_changed |= self.value(
                        field,
                        is_text || (holds_text && !(is_local && key == "description")),
                    );
                }
                has_changed
            }
            _ => false,
        }
    }

    fn report(&self, report: &mut Report) -> io::Result<()> {
        let mask = |text: &mut Arc<str>| *text = self.secrets.mask(text).into();
        report.warnings.iter_mut().for_each(|text| *text = self.secrets.mask(text).into_owned());
        report.failures.iter_mut().for_each(|failure| self.failure(failure));
        report.header.selection.unanswered.iter_mut().for_each(|it| self.replace(it));
        report.header.selection.child_failures.values_mut().for_each(|it| self.replace(it));
        for lane in report.tries_mut() {
            let Some(detail) = &mut lane.detail else { continue };
            detail.skip_reason.iter_mut().chain(detail.step_skips.values_mut()).for_each(mask);
            detail.failures.iter_mut().for_each(|failure| self.failure(failure));
            detail.artifacts.iter_mut().try_for_each(|artifact| self.artifact(artifact))?;
            detail.snapshots.iter_mut().for_each(|it| self.replace(it));
            detail.cleanups.iter_mut().for_each(|it| self.replace(it));
            detail.activities.iter_mut().for_each(|it| self.replace(it));
            detail.outages.iter_mut().for_each(|it| self.replace(it));
            detail.notes.iter_mut().for_each(|it| self.replace(it));
            detail.marks.iter_mut().for_each(|it| self.replace(it));
            detail.logs.iter_mut().for_each(|it| self.replace(it));
            lane.link();
        }
        Ok(())
    }

    /// An entry is masked by way of its stored form, so that it stays the same as its line.
    fn masked<E: Serialize + DeserializeOwned>(&self, entry: &E) -> Option<E> {
        let mut value = serde_json::to_value(entry).ok()?;
        self.value(&mut value, false).then(|| E::deserialize(value).ok())?
    }

    fn replace<E: Serialize + DeserializeOwned>(&self, entry: &mut E) {
        self.masked(entry).into_iter().for_each(|masked| *entry = masked);
    }

    fn failure(&self, failure: &mut Failure) {
        if let Some(mut masked) = self.masked(failure) {
            masked.facts_mut().error = failure.facts.error.clone();
            *failure = masked;
        }
    }

    fn artifact(&self, artifact: &mut Artifact) -> io::Result<()> {
        if let Some(Artifact { name, by, size, path, source, .. }) = self.masked(artifact) {
            artifact.source = source;
            (artifact.name, artifact.by, artifact.size, artifact.path) = (name, by, size, path);
        }
        if let Some(bytes) = artifact.content.get() {
            let mut masker = self.secrets.masker();
            let masked = [masker.push(&bytes).to_vec(), masker.finish().to_vec()].concat();
            (artifact.size, artifact.content) = (masked.len() as u64, Content::new(masked));
        } else if let Content::Temporary(path) = &artifact.content {
            artifact.size = self.file(path)?;
        }
        Ok(())
    }
}
