//! Reading a child's output without ever waiting for its end, which a grandchild could put off.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek};
#[cfg(unix)]
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

#[cfg(unix)]
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Where a child's output goes. It is called on the child's own thread.
pub(crate) trait OutputSink: Send + 'static {
    /// Takes bytes of the first or the second pipe.
    fn write(&mut self, pipe: usize, bytes: &[u8]);

    /// Whether it wants no more, so that the child should be killed.
    fn is_full(&self) -> bool {
        false
    }

    /// Nothing more will come.
    fn close(&mut self) {}
}

/// Where a child's first and second stream are read from: a pipe, or a file from its offset on.
pub(crate) struct ChildStreams {
    pub(crate) pipes: [Option<PipeReader>; 2],
    pub(crate) files: [Option<File>; 2],
}

pub(crate) struct Pipes<S> {
    /// One that has ended is `None`.
    readers: [Option<PipeReader>; 2],
    followed: [Option<File>; 2],
    sink: S,
    buffer: Vec<u8>,
}

impl<S: OutputSink> Pipes<S> {
    pub(crate) fn new(ChildStreams { pipes, files }: ChildStreams, sink: S) -> Self {
        Self { readers: pipes, followed: files, sink, buffer: vec![0; 64 << 10] }
    }

    /// Says whether there was anything new.
    fn read_followed(&mut self, stream: usize) -> bool {
        let count =
            self.followed[stream].as_mut().and_then(|file| file.read(&mut self.buffer).ok());
        count
            .filter(|&count| count > 0)
            .map(|count| self.sink.write(stream, &self.buffer[..count]))
            .is_some()
    }

    pub(crate) fn have_ended(&self) -> bool {
        self.readers.iter().all(Option::is_none)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.sink.is_full()
    }

    #[cfg(all(unix, feature = "harness"))]
    pub(crate) fn sink(&mut self) -> &mut S {
        &mut self.sink
    }

    /// Waits up to `patience` for a stream to have bytes or to end, and says whether one did. Where the
    /// system can tell, the wait also ends when that process exits.
    #[cfg_attr(windows, expect(unused_variables))]
    pub(super) fn pump_until_exit(&mut self, patience: Duration, process: Option<u32>) -> bool {
        if self.read_followed(0) | self.read_followed(1) {
            return true;
        }
        #[cfg(unix)]
        return self.pump(
            patience,
            process.and_then(super::system::exit_notice).as_ref().map(AsFd::as_fd),
        );
        #[cfg(windows)]
        {
            std::thread::sleep(patience);
            false
        }
    }

    /// The same for the pipes alone. The wait also ends if `other` can be read.
    #[cfg(unix)]
    pub(crate) fn pump(&mut self, patience: Duration, other: Option<BorrowedFd<'_>>) -> bool {
        let open =
            self.readers.iter().enumerate().filter_map(|(at, one)| Some((at, one.as_ref()?)));
        let (open, mut polled): (Vec<_>, Vec<_>) =
            open.map(|(at, reader)| (at, PollFd::new(reader, PollFlags::IN))).unzip();
        polled.extend(other.map(|other| PollFd::from_borrowed_fd(other, PollFlags::IN)));
        // A signal may cut the wait short, which does no harm.
        let _ = poll(&mut polled, Some(&Timespec::try_from(patience).unwrap_or_default()));
        let ready = open.into_iter().zip(polled).filter(|(_, one)| !one.revents().is_empty());
        let ready: Vec<_> = ready.map(|(at, _)| at).collect();
        for &pipe in &ready {
            self.read(pipe);
        }
        !ready.is_empty()
    }

    /// Reads all that has been written up to now.
    pub(crate) fn catch_up(&mut self) {
        for stream in 0..self.followed.len() {
            let end = self.followed[stream]
                .as_ref()
                .and_then(|file| file.metadata().ok())
                .map(|it| it.len());
            while self.followed[stream].as_mut().and_then(|file| file.stream_position().ok()) < end
                && self.read_followed(stream)
            {}
        }
        #[cfg(unix)]
        for pipe in 0..self.readers.len() {
            let waiting = self.readers[pipe].as_ref().map(rustix::io::ioctl_fionread);
            let mut left = waiting.and_then(Result::ok).unwrap_or(0);
            while left > 0 && self.readers[pipe].is_some() {
                left = left.saturating_sub(self.read(pipe) as u64);
            }
        }
    }

    /// Catches up, closes the sink, and gives the pipes that something still holds open.
    pub(crate) fn close(mut self) -> impl Iterator<Item = PipeReader> {
        self.catch_up();
        self.pump_until_exit(Duration::ZERO, None);
        self.sink.close();
        self.readers.into_iter().flatten()
    }

    #[cfg(unix)]
    fn read(&mut self, pipe: usize) -> usize {
        let Some(reader) = &mut self.readers[pipe] else { return 0 };
        match reader.read(&mut self.buffer) {
            Ok(count @ 1..) => {
                self.sink.write(pipe, &self.buffer[..count]);
                return count;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => self.readers[pipe] = None,
        }
        0
    }
}

/// Starts a process that reads a pipe to its end, into `log` or nowhere.
///
/// What writes there outlives this program, so no thread can do that. With no reader it would die of
/// SIGPIPE, and with an idle one it would block once the pipe is full.
pub(crate) fn drain(pipe: PipeReader, log: Option<File>) -> io::Result<Child> {
    let mut cat = Command::new("cat");
    cat.stdin(pipe).stdout(log.map_or_else(Stdio::null, Stdio::from)).stderr(Stdio::null());
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut cat, 0);
    cat.current_dir("/").spawn()
}
