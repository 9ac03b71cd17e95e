//! Keeping apart the tests that have a key in common, in this process or any other.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::time::Duration;
use std::{io, thread};

use super::signals::SignalCount;
use super::stderr::say;
use crate::file::cannot;
use crate::hash;
use crate::text::Plain;

const LOOK: Duration = Duration::from_millis(20);

/// A test's keys, until this is dropped.
pub(super) struct TestKeys(Vec<File>);

impl TestKeys {
    /// Gives a test that is waiting for a key the time to notice that it is free.
    pub(super) fn let_others_in() {
        thread::sleep(2 * LOOK);
    }

    /// Waits for each in sorted order, which rules out a deadlock, or until a signal comes.
    ///
    /// A watcher and its worker each take their own, as that `holder`, since either may outlive the other.
    pub(super) fn take(
        root: &Path,
        holder: &str,
        run: &str,
        keys: &BTreeSet<String>,
        signals: &SignalCount,
    ) -> io::Result<Self> {
        let (mut held, folder) = (Self(Vec::new()), root.join(".locks"));
        for key in keys {
            let path = folder.join(format!("{:016x}.{holder}", hash::stable(0, &[key])));
            let file = fs::create_dir_all(&folder)
                .and_then(|()| File::create(&path))
                .map_err(|error| cannot("lock", &path, &error))?;
            let mut notice =
                Some(format!("'{run}' waits for another test that has the key '{}'.", Plain(key)));
            while signals.get() == 0 {
                match file.try_lock() {
                    Ok(()) => break,
                    Err(TryLockError::WouldBlock) => {
                        notice.take().into_iter().for_each(|it| say(&it))
                    }
                    Err(TryLockError::Error(error)) => return Err(cannot("lock", &path, &error)),
                }
                thread::sleep(LOOK);
            }
            held.0.push(file);
        }
        Ok(held)
    }
}

impl Drop for TestKeys {
    fn drop(&mut self) {
        // Closing would not do: a child that is just starting shares the lock.
        self.0.iter().for_each(|file| _ = file.unlock());
    }
}
