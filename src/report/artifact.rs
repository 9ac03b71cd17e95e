//! Attached files, in memory or in a report folder, and the snapshots that group them.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use smol_str::SmolStr;
use tempfile::TempPath;

use super::actor::Actor;
use super::nanos::Nanos;
use crate::file::cannot;
use crate::guard::lock;
use crate::text::{SNIFFED, is_text};

/// The endings of texts that are read from the top. Any other text is taken for a log.
const DOCUMENTS: [&str; 12] =
    ["csv", "diff", "htm", "html", "json", "md", "patch", "svg", "toml", "xml", "yaml", "yml"];

/// A file attached by [`Cx::attach`](crate::Cx::attach) or its like, or the output of a process.
#[derive(Clone, Debug)]
pub struct Artifact {
    pub(crate) name: SmolStr,
    pub(crate) by: Actor,
    pub(crate) at: Nanos,
    pub(crate) size: u64,
    pub(crate) cut_from: Option<u64>,
    /// Its snapshot's position among the lane's.
    pub(crate) snapshot: Option<u32>,
    /// Its file, relative to `folder`, with `/` between the parts.
    pub(crate) path: Option<Arc<str>>,
    pub(crate) folder: Option<Arc<Path>>,
    pub(crate) content: Content,
    pub(crate) source: ArtifactSource,
}

/// Where an artifact comes from, which tells what it can be compared with.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ArtifactSource {
    /// For a server's whole log, the file name of its program.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) program: Option<SmolStr>,
    /// For the end of that log in a snapshot, how many bytes the server had printed by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) printed: Option<u64>,
    /// For a state that was read as a reference, the step that had just passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) after: Option<SmolStr>,
    /// For a server's whole log, how the server ended: `exited with code 0`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ended: Option<SmolStr>,
}

impl Artifact {
    /// The name it was attached under.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Who attached it.
    pub fn by(&self) -> &Actor {
        &self.by
    }

    /// When it was attached, since the run began.
    pub fn at(&self) -> Duration {
        self.at.duration()
    }

    /// How many bytes were kept.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Its size as it was attached, if it was cut to fit the [`Limits`](crate::Limits).
    pub fn cut_from(&self) -> Option<u64> {
        self.cut_from
    }

    /// Its file, if it is in a report folder.
    pub fn path(&self) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(&**self.path.as_ref()?))
    }

    /// Its content, from memory or from its file.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, or is a link that leads out of the report folder.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        self.read_start(u64::MAX)
    }

    /// At most the first `cap` bytes.
    pub(crate) fn read_start(&self, cap: u64) -> io::Result<Vec<u8>> {
        let mut start = Vec::new();
        self.reader()?.take(cap).read_to_end(&mut start)?;
        Ok(start)
    }

    /// At most the last `cap` bytes.
    pub(crate) fn read_end(&self, cap: u64) -> io::Result<Vec<u8>> {
        if let Some(bytes) = self.content.get() {
            return Ok(bytes[(bytes.len() as u64).saturating_sub(cap) as usize..].to_vec());
        }
        let (mut file, mut end) = (self.open()?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(cap)))?;
        file.take(cap).read_to_end(&mut end)?;
        Ok(end)
    }

    pub(crate) fn is_text(&self) -> io::Result<bool> {
        Ok(is_text(&self.read_start(SNIFFED as u64)?))
    }

    /// Whether its end is what matters most, if it is text.
    pub(crate) fn is_log(&self) -> bool {
        let ending = self.name.rsplit_once('.').map_or("", |(_, ending)| ending);
        !DOCUMENTS.iter().any(|known| ending.eq_ignore_ascii_case(known))
    }

    pub(crate) fn is_json(&self) -> bool {
        self.name.rsplit_once('.').is_some_and(|(_, ending)| ending.eq_ignore_ascii_case("json"))
    }

    /// Whether it is the end of a server's log, as that was at a failure. The server's hook has its name.
    pub(crate) fn is_end_of_log(&self) -> bool {
        self.snapshot.is_some() && self.name.strip_suffix(".log") == Some(self.by.name())
    }

    pub(crate) fn reader(&self) -> io::Result<Box<dyn Read>> {
        Ok(match self.content.get() {
            Some(bytes) => Box::new(io::Cursor::new(SharedBytes(bytes))),
            None => Box::new(self.open()?),
        })
    }

    /// Opens its file, once that is known to be a plain file inside the folder.
    pub(crate) fn open(&self) -> io::Result<File> {
        if let Content::Temporary(path) = &self.content {
            return File::open(&**path).map_err(|error| cannot("read", path, &error));
        }
        let (Some(folder), Some(path)) = (&self.folder, self.path()) else {
            let advice = "the artifact is in a report folder: open the report with `Report::load`";
            return Err(io::Error::new(io::ErrorKind::NotFound, advice));
        };
        let checked = || {
            // A link alone can lead out, and it is much quicker to look for one than to resolve.
            let mut parts = path.ancestors().take_while(|part| *part != &**folder);
            let is_inside = !parts.any(Path::is_symlink)
                || path.canonicalize()?.starts_with(folder.canonicalize()?);
            if !is_inside || !fs::metadata(&path)?.is_file() {
                return Err(io::Error::other("it is not a file inside the report folder"));
            }
            File::open(&path)
        };
        checked().map_err(|error| cannot("read", &path, &error))
    }
}

/// Where an artifact's bytes are.
#[derive(Clone, Default)]
pub(crate) enum Content {
    #[default]
    OnDisk,
    Kept(Arc<Vec<u8>>),
    /// In a file outside any report folder, which goes with the last clone.
    Temporary(Arc<TempPath>),
    /// Due to be written, which frees them for every clone.
    Unwritten(Arc<Mutex<Option<Arc<Vec<u8>>>>>),
}

impl Content {
    pub(crate) fn new(mut bytes: Vec<u8>) -> Self {
        // What was cut to fit the limits must not hold on to its whole buffer.
        bytes.shrink_to_fit();
        Self::Kept(Arc::new(bytes))
    }

    pub(crate) fn unwritten(bytes: Vec<u8>) -> Self {
        Self::Unwritten(Arc::new(Mutex::new(Self::new(bytes).get())))
    }

    pub(crate) fn get(&self) -> Option<Arc<Vec<u8>>> {
        match self {
            Self::OnDisk | Self::Temporary(_) => None,
            Self::Kept(bytes) => Some(bytes.clone()),
            Self::Unwritten(bytes) => lock(bytes).clone(),
        }
    }

    pub(crate) fn mark_written(&self) {
        if let Self::Unwritten(bytes) = self {
            lock(bytes).take();
        }
    }
}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.get().is_some() { "in memory" } else { "on disk" })
    }
}

/// Lets a `Cursor` read bytes that are shared.
struct SharedBytes(Arc<Vec<u8>>);

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The stored form, which has a `path`, or else the content as `text` or `base64`.
#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    name: Cow<'a, str>,
    by: Cow<'a, Actor>,
    at_ns: Nanos,
    size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cut_from: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    snapshot: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    path: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    text: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
    #[serde(flatten)]
    source: Cow<'a, ArtifactSource>,
}

impl Serialize for Artifact {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let inline = match self.content {
            _ if self.path.is_some() => None,
            Content::Temporary(_) => Some(self.read().map_err(ser::Error::custom)?.into()),
            _ => self.content.get(),
        };
        let text = inline.as_ref().and_then(|bytes| str::from_utf8(bytes).ok());
        let binary = inline.as_ref().filter(|_| text.is_none());
        let stored = Stored {
            name: self.name().into(),
            by: Cow::Borrowed(&self.by),
            at_ns: self.at,
            size: self.size,
            cut_from: self.cut_from,
            snapshot: self.snapshot,
            path: self.path.as_deref().map(Cow::from),
            text: text.map(Cow::from),
            base64: binary.map(|bytes| BASE64_STANDARD.encode(&**bytes)),
            source: Cow::Borrowed(&self.source),
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Artifact {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = Stored::deserialize(deserializer)?;
        let refuse = |why: &dyn fmt::Display| {
            D::Error::custom(format_args!("artifact {:?} {why}", stored.name))
        };
        let content = match (&stored.path, stored.text, stored.base64) {
            (Some(path), ..) if stays_inside(path) => Content::default(),
            (Some(path), ..) => {
                return Err(refuse(&format_args!("has the path {path:?}, outside its folder")));
            }
            (None, Some(text), _) => Content::new(text.into_owned().into_bytes()),
            (None, None, Some(encoded)) => match BASE64_STANDARD.decode(encoded) {
                Ok(bytes) => Content::new(bytes),
                Err(error) => return Err(refuse(&format_args!("is not base64: {error}"))),
            },
            (None, None, None) => return Err(refuse(&"has neither a path nor content")),
        };
        Ok(Self {
            name: stored.name.into(),
            by: stored.by.into_owned(),
            at: stored.at_ns,
            size: stored.size,
            cut_from: stored.cut_from,
            snapshot: stored.snapshot,
            path: stored.path.map(Arc::from),
            folder: None,
            content,
            source: stored.source.into_owned(),
        })
    }
}

/// Whether a stored path is relative and descends, on every platform.
fn stays_inside(path: &str) -> bool {
    !path.contains(['\\', ':', '\0'])
        && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// The evidence that a lane's hooks took at a failure. Failures that overlap share one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    #[serde(rename = "start_ns")]
    pub(crate) start: Nanos,
    #[serde(rename = "end_ns", default, skip_serializing_if = "Option::is_none")]
    pub(crate) end: Option<Nanos>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) left_out: bool,
    /// The names of the artifacts that matter most.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) highlights: Vec<SmolStr>,
    /// Stored with the lane's other artifacts, and gathered here for its event and when the lane ends
    /// or loads.
    #[serde(skip)]
    pub(crate) artifacts: Option<Arc<[Artifact]>>,
}

impl Snapshot {
    /// When the hooks started, since the run began.
    pub fn start(&self) -> Duration {
        self.start.duration()
    }

    /// When the last hook ended, or `None` while one is under way.
    pub fn end(&self) -> Option<Duration> {
        self.end.map(Nanos::duration)
    }

    /// Whether no hook ran, because [`Run::max_snapshots`](crate::Run::max_snapshots) was used up.
    pub fn is_left_out(&self) -> bool {
        self.left_out
    }

    /// Whether a hook gave this artifact's name to [`Cx::highlight`](crate::Cx::highlight).
    pub fn is_highlighted(&self, artifact: &Artifact) -> bool {
        self.highlights.contains(&artifact.name)
    }

    /// What the hooks attached, in order.
    pub fn artifacts(&self) -> &[Artifact] {
        self.artifacts.as_deref().unwrap_or_default()
    }
}
