//! A small process that stops a run's programs, and removes its temporary folders, if this process dies.
//!
//! It is a shell that reads a pipe, since nothing else can be started on any Unix without `unsafe`. Windows
//! has none: a job object ends each program, and the folders are left to a sweep.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use slab::Slab;

use super::identity::GroupIdentity;
use super::shared_memory::SharedMemory;
use super::tree::TreeMark;
use crate::guard::lock;

/// Once this is dropped, the shell stops what is still listed.
pub(crate) struct Lifeline(Mutex<LifelineState>);

struct LifelineState {
    shell: Option<Child>,
    /// With each folder, how this process would remove it.
    keys: Slab<Option<RemoveFolder>>,
}

type RemoveFolder = Box<dyn FnOnce() + Send>;

/// One thing that a lifeline sees to, until it is [dismissed](Self::dismiss).
pub(crate) struct LifelineEntry {
    lifeline: Arc<Lifeline>,
    key: usize,
    /// That of its program.
    #[cfg(windows)]
    token: std::sync::OnceLock<String>,
}

impl Lifeline {
    pub(crate) fn start() -> io::Result<Arc<Self>> {
        let mut shell = Command::new("/bin/sh");
        // The script goes in a variable, so that a list of processes stays readable.
        shell
            .args(["-c", r#"eval "$SCRIPT""#, "laneway-lifeline"])
            .env("SCRIPT", include_str!("lifeline.sh"));
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut shell, 0);
        let shell = cfg!(unix).then(|| shell.current_dir("/").spawn()).transpose()?;
        Ok(Arc::new(Self(Mutex::new(LifelineState { shell, keys: Slab::new() }))))
    }

    pub(crate) fn entry(self: &Arc<Self>) -> LifelineEntry {
        LifelineEntry {
            lifeline: self.clone(),
            key: lock(&self.0).keys.insert(None),
            #[cfg(windows)]
            token: Default::default(),
        }
    }

    /// Leaves the temporary folders to a sweep, whose other removals may need what is in them.
    pub(crate) fn spare_folders(&self) {
        self.send(b"spare");
    }

    /// Removes the folders that are still listed. The shell would do so only after the report is written.
    pub(crate) fn remove_folders(&self) {
        let all: Vec<_> = lock(&self.0).keys.iter_mut().filter_map(|(_, it)| it.take()).collect();
        all.into_iter().for_each(|remove| remove());
    }

    fn send(&self, line: &[u8]) {
        if let Some(pipe) = lock(&self.0).shell.as_mut().and_then(|shell| shell.stdin.as_mut()) {
            let _ = pipe.write_all(&[line, b"\n"].concat());
        }
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        let mut state = lock(&self.0);
        let Some(mut shell) = state.shell.take() else { return };
        if state.keys.is_empty() {
            let _ = (shell.kill(), shell.wait());
        } else {
            // Waiting closes its pipe.
            let _ = thread::Builder::new()
                .name("laneway-lifeline".to_owned())
                .spawn(move || shell.wait());
        }
    }
}

impl LifelineEntry {
    pub(crate) fn set_program(
        &self,
        GroupIdentity { token, id, stop, memory, .. }: &GroupIdentity,
    ) {
        #[cfg(windows)]
        self.token.get_or_init(|| token.clone());
        let group = id.map_or("unknown".to_owned(), |id| id.to_string());
        let (signal, seconds) = (stop.signal.name(), stop.grace.as_secs().clamp(1, 86_400));
        let TreeMark(limit) = TreeMark::of(token).expect("a new token is long enough");
        let memory = memory.iter().filter_map(SharedMemory::word).collect::<Vec<_>>().join(" ");
        let line =
            format!("{} program {group} {signal} {seconds} {limit} {token} {memory}", self.key);
        self.lifeline.send(line.as_bytes());
    }

    pub(crate) fn set_folder(&self, path: &Path, remove: impl FnOnce() + Send + 'static) {
        lock(&self.lifeline.0).keys[self.key] = Some(Box::new(remove));
        let path = path.as_os_str().as_encoded_bytes();
        // The rest of such a path would be taken for another line.
        if !path.contains(&b'\n') {
            self.lifeline.send(&[format!("{} folder ", self.key).as_bytes(), path].concat());
        }
    }

    pub(crate) fn dismiss(self) {
        #[cfg(windows)]
        self.token.get().inspect(|token| super::os::cut_lifeline(token));
        self.lifeline.send(self.key.to_string().as_bytes());
        lock(&self.lifeline.0).keys.remove(self.key);
    }
}
