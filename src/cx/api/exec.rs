//! Running a command to its end.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use tokio::process::Command;

use super::context::Cx;
use crate::cx::raw::RawCx;
use crate::cx::running_command::{ExecOptions, run_command};
use crate::error::{StepError, StepResult};
use crate::process::Executed;

impl<T: Send + Sync + 'static> Cx<T> {
    /// Runs a command to its end, and gives its whole output. That output is not recorded.
    ///
    /// The command gets a process group of its own, and whatever it leaves there is stopped. Its
    /// standard input is empty, and a stream that `command` sends elsewhere is left as it is.
    ///
    /// At a failure in its lane, such as its step's timeout, the command is still alive for the
    /// hooks, and its output so far is in the snapshot. Then it gets SIGTERM, and 5 s later SIGKILL.
    ///
    /// ```no_run
    /// use tokio::process::Command;
    ///
    /// # let mut plan = laneway::Plan::<String>::builder("cluster");
    /// plan.step("has nodes", async |cx| {
    ///     let nodes = cx.exec(Command::new("kubectl").args(["get", "nodes", "-o", "name"])).await?;
    ///     laneway::ensure_eq!(nodes.stdout_text().lines().count(), 3);
    ///     Ok(())
    /// });
    /// ```
    ///
    /// # Errors
    ///
    /// If it cannot be started, writes [too much](Exec::max_output), or ends with a signal or a code
    /// that is neither 0 nor [accepted](Exec::accept). The error has the command, its status and
    /// the end of its output.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future kills the group.
    #[track_caller]
    pub fn exec<'a>(&'a self, command: &'a mut Command) -> Exec<'a> {
        let options = ExecOptions::new(Location::caller());
        Exec { cx: self.raw(), unstarted: Some((command, options)), running: None }
    }
}

/// The future of [`Cx::exec`]. The command starts at its first poll, with the options set by then.
#[must_use = "a command does not run until it is awaited"]
pub struct Exec<'a> {
    cx: &'a RawCx,
    unstarted: Option<(&'a mut Command, ExecOptions)>,
    running: Option<BoxFuture<'a, StepResult<Executed>>>,
}

impl Exec<'_> {
    /// Accepts these exit codes as well as 0, such as `[1]` for `grep` or `1..` for any. It adds.
    pub fn accept(self, codes: impl IntoIterator<Item = i32>) -> Self {
        // A code is one byte, and an open range would go on for long.
        self.with(|options| options.accepted.extend(codes.into_iter().take(256)))
    }

    /// Gives it these bytes as its standard input.
    pub fn input(self, bytes: impl Into<Vec<u8>>) -> Self {
        self.with(|options| options.input = Some(bytes.into()))
    }

    /// Caps its standard output and error together. Past that it is killed, and gives an error. The
    /// default is 64 MiB.
    pub fn max_output(self, bytes: usize) -> Self {
        self.with(|options| options.max_output = bytes)
    }

    fn with(mut self, set: impl FnOnce(&mut ExecOptions)) -> Self {
        match &mut self.unstarted {
            Some((_, options)) => set(options),
            None => {
                let error = StepError::new(
                    "an option was set after the command had started",
                    <_>::default(),
                );
                self.running = Some(Box::pin(std::future::ready(Err(error))));
            }
        }
        self
    }
}

impl Future for Exec<'_> {
    type Output = StepResult<Executed>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some((command, options)) = self.unstarted.take() {
            self.running = Some(Box::pin(run_command(self.cx, command.as_std_mut(), options)));
        }
        self.running.as_mut().map_or(Poll::Pending, |running| running.as_mut().poll(task))
    }
}

impl fmt::Debug for Exec<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exec").field("started", &self.running.is_some()).finish_non_exhaustive()
    }
}
