//! PostgreSQL's programs, and the user who runs them.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

/// The id of the user `nobody`. PostgreSQL refuses to run as root, which many CI containers are.
#[cfg(unix)]
const NOBODY: u32 = 65_534;

#[derive(Clone, Serialize, Deserialize)]
pub struct Installation {
    programs: PathBuf,
    #[cfg(unix)]
    user: Option<u32>,
}

impl Installation {
    /// Looks on the PATH, and then where Debian puts each version.
    pub fn find() -> Result<Self> {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let path = env::var_os("PATH").unwrap_or_default();
        let mut folders = env::split_paths(&path).chain(versions.map(|it| it.path().join("bin")));
        let initdb = folders.find_map(|folder| folder.join("initdb").canonicalize().ok()).context(
            "`initdb` is not on the PATH. Install PostgreSQL with one of:
    sudo apt-get install postgresql
    brew install postgresql",
        )?;
        let programs = initdb.with_file_name("");
        Ok(Self {
            programs,
            #[cfg(unix)]
            user: rustix::process::geteuid().is_root().then_some(NOBODY),
        })
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        // Its user may be unable to enter this one's folders, and the test reads English messages.
        command.current_dir("/").env_remove("HOME").env("LC_ALL", "C");
        #[cfg(unix)]
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// Hands a file or folder to the user who runs the programs.
    #[cfg(unix)]
    pub fn give(&self, path: &Path) -> io::Result<()> {
        std::os::unix::fs::chown(path, self.user, self.user)
    }

    #[cfg(not(unix))]
    pub fn give(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }
}
