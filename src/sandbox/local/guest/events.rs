//! The one place where the guest waits. It uses `poll` on one thread, since a thread for each
//! command would cost half as much again as its shell.

use std::collections::VecDeque;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Resource, getpid, getrlimit};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use crate::sandbox::output::OutputBuffer;

/// What the guest needs for itself and for the next command.
const SPARE_DESCRIPTORS: u64 = 64;

pub struct Events {
    /// Gets a byte for each signal.
    signals: UnixStream,
    is_terminated: Arc<AtomicBool>,
    /// The outputs of earlier commands. A service that goes on writing must neither block nor get SIGPIPE.
    discarded: VecDeque<PipeReader>,
}

/// A command's output, as it comes.
pub struct OutputPipe {
    /// `None` once it has ended.
    pub pipe: Option<PipeReader>,
    pub buffer: OutputBuffer,
}

#[derive(Default)]
pub struct Ready {
    /// Also true at the end of the input.
    pub has_request: bool,
    pub has_signal: bool,
}

impl Events {
    pub fn new() -> Result<Self> {
        let (signals, signal_writer) = UnixStream::pair()?;
        let is_terminated = Arc::new(AtomicBool::new(false));
        // A namespace's first process cannot be signalled while it has no handlers. Its exit kills the others, so it
        // needs none.
        if !getpid().is_init() {
            for signal in [SIGHUP, SIGINT, SIGTERM] {
                signal_hook::flag::register(signal, is_terminated.clone())?;
                signal_hook::low_level::pipe::register(signal, signal_writer.try_clone()?)?;
            }
        }
        signal_hook::low_level::pipe::register(SIGCHLD, signal_writer)?;
        Ok(Self { signals, is_terminated, discarded: VecDeque::new() })
    }

    /// Reads and drops all that still comes through the pipe.
    pub fn discard(&mut self, pipe: PipeReader) {
        self.discarded.push_back(pipe);
        let most = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(SPARE_DESCRIPTORS);
        if self.discarded.len() as u64 > most {
            self.discarded.pop_front();
        }
    }

    /// Returns after any event, or at the deadline. A command's output is added to `output_pipe`.
    pub fn wait(&mut self, output_pipe: Option<&mut OutputPipe>, deadline: Option<Instant>) -> Result<Ready> {
        let harness = io::stdin();
        let output = output_pipe.as_ref().and_then(|output_pipe| output_pipe.pipe.as_ref());
        let pipes = self.discarded.iter().chain(output).map(AsFd::as_fd);
        let sources = [harness.as_fd(), self.signals.as_fd()].into_iter().chain(pipes);
        let mut polled: Vec<_> = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)).collect();
        // macOS takes no wait of over 24 days.
        let wait = deadline.map(|time| time.saturating_duration_since(Instant::now()).min(Duration::from_secs(86_400)));
        match poll(&mut polled, wait.map(TryInto::try_into).transpose()?.as_ref()) {
            Err(Errno::INTR) => return Ok(Ready::default()),
            waited => waited?,
        };
        ensure!(!self.is_terminated.load(Ordering::SeqCst), "the sandbox was ended by a signal");
        let are_ready: Vec<_> = polled.iter().map(|source| !source.revents().is_empty()).collect();
        let mut are_ready = are_ready.into_iter();
        let mut next_is_ready = || are_ready.next() == Some(true);
        let mut buffer = [0; 1 << 15];
        let has_request = next_is_ready();
        let has_signal = next_is_ready() && self.signals.read(&mut buffer)? > 0;
        self.discarded.retain_mut(|pipe| !next_is_ready() || pipe.read(&mut buffer).is_ok_and(|length| length > 0));
        if let Some(output_pipe) = output_pipe.filter(|_| next_is_ready()) {
            match output_pipe.pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut buffer))? {
                0 => output_pipe.pipe = None,
                length => output_pipe.buffer.push(&buffer[..length]),
            }
        }
        Ok(Ready { has_request, has_signal })
    }
}
