//! The process that lives inside a local sandbox and runs its commands.
//!
//! It is this same binary. It reads a shell prelude and then one command a line, as JSON, and
//! answers each with a line. When its input ends, be it by a crash of the harness, it kills all
//! that it started and exits.
//!
//! It waits with `poll` on one thread, since a thread for each command would cost half as much again as its shell.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::Pid;

use super::reaper::Reaper;
use crate::sandbox::command::READ_AND_RUN;
use crate::sandbox::output::Ends;
use crate::sandbox::{Command, Exit, Output};

pub const GUEST_ARGUMENT: &str = "__guest";

/// How long output may still arrive after the shell has exited.
const DRAIN: Duration = Duration::from_millis(200);

struct Guest {
    /// By its full path, which lets it be spawned without a fork.
    bash: PathBuf,
    prelude: String,
    reaper: Reaper,
    /// Gets a byte whenever a child ends.
    deaths: UnixStream,
}

/// A command's output, as it comes.
struct Tap {
    /// `None` once it has ended.
    pipe: Option<PipeReader>,
    ends: Ends,
}

pub fn serve() -> Result<()> {
    let (reaper, (deaths, alarm)) = (Reaper::take_charge()?, UnixStream::pair()?);
    signal_hook::low_level::pipe::register(signal_hook::consts::SIGCHLD, alarm)?;
    let bash = which::which("bash").context("cannot find bash")?;
    let mut guest = Guest { bash, prelude: String::new(), reaper, deaths };
    let served = guest.serve();
    guest.reaper.end_all();
    served
}

/// Which of them can be read. None can, if a signal or the deadline came first.
fn readable<const N: usize>(sources: [Option<BorrowedFd<'_>>; N], deadline: Instant) -> Result<[bool; N]> {
    let mut polled: Vec<_> = sources.iter().flatten().map(|source| PollFd::new(source, PollFlags::IN)).collect();
    // macOS takes no wait of over 24 days.
    let wait = deadline.saturating_duration_since(Instant::now()).min(Duration::from_secs(86_400));
    match poll(&mut polled, Some(&wait.try_into()?)) {
        Err(Errno::INTR) => return Ok([false; N]),
        waited => waited?,
    };
    let mut events = polled.iter().map(|source| !source.revents().is_empty());
    Ok(sources.map(|source| source.is_some() && events.next() == Some(true)))
}

impl Guest {
    fn serve(&mut self) -> Result<()> {
        let mut requests = io::stdin().lines().map_while(Result::ok);
        let Some(prelude) = requests.next() else { return Ok(()) };
        self.prelude = serde_json::from_str(&prelude)?;
        writeln!(io::stdout(), "ready")?;
        for line in requests {
            let answer = self.run(&serde_json::from_str(&line)?);
            let is_broken = answer.is_err();
            let answer = answer.map_err(|error| format!("{error:#}"));
            io::stdout().write_all((serde_json::to_string(&answer)? + "\n").as_bytes())?;
            if is_broken {
                break;
            }
        }
        Ok(())
    }

    fn run(&mut self, command: &Command) -> Result<Output> {
        let (output, output_end) = io::pipe()?;
        let mut shell = std::process::Command::new(&self.bash)
            .arg0("bash")
            .args(["--norc", "-c", &format!("{}{READ_AND_RUN}", self.prelude)])
            .envs(&command.env)
            .stdin(Stdio::piped())
            .stdout(output_end.try_clone()?)
            .stderr(output_end)
            .process_group(0)
            .spawn()
            .context("cannot start bash")?;
        let script = format!("exec </dev/null; {}\0", command.script);
        // A shell that has already exited reads nothing, and its status says why.
        shell.stdin.take().map(|mut input| input.write_all(script.as_bytes()));
        let (shell, mut tap) =
            (Pid::from_child(&shell), Tap { pipe: Some(output), ends: Ends::new(command.max_output_bytes) });
        let exit = self.wait(shell, &mut tap, Instant::now() + command.timeout)?;
        tap.drain()?;
        if command.keeps_leftovers && exit != Exit::TimedOut {
            self.reaper.spare_leftovers();
        } else {
            self.reaper.end_leftovers(shell);
            tap.drain()?;
        }
        if let Some(mut pipe) = tap.pipe {
            // A service that goes on writing must neither block nor get SIGPIPE.
            std::thread::Builder::new().spawn(move || io::copy(&mut pipe, &mut io::sink()))?;
        }
        Ok(Output { exit, text: tap.ends.text(), exceeded: None, services: <_>::default() })
    }

    fn wait(&mut self, shell: Pid, tap: &mut Tap, deadline: Instant) -> Result<Exit> {
        let harness = io::stdin();
        loop {
            let sources = [tap.source(), Some(self.deaths.as_fd()), Some(harness.as_fd())];
            let [has_output, has_death, has_request] = readable(sources, deadline)?;
            // It sends nothing while it waits for an answer, so this is the end of its pipe.
            ensure!(!has_request, "the harness has gone");
            if has_output {
                tap.read()?;
            }
            let is_late = Instant::now() >= deadline;
            let is_news = has_death && self.deaths.read(&mut [0; 256])? > 0;
            if let Some(code) = (is_news || is_late).then(|| Reaper::exit_code_of(shell)).flatten() {
                return Ok(Exit::Code(code));
            }
            if is_late {
                Reaper::kill(shell);
                return Ok(Exit::TimedOut);
            }
        }
    }
}

impl Tap {
    fn source(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    fn read(&mut self) -> io::Result<()> {
        let mut buffer = [0; 1 << 15];
        match self.pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut buffer))? {
            0 => self.pipe = None,
            length => self.ends.push(&buffer[..length]),
        }
        Ok(())
    }

    /// For a moment only, since a leftover process may hold the pipe open for ever.
    fn drain(&mut self) -> Result<()> {
        let deadline = Instant::now() + DRAIN;
        while self.pipe.is_some() && Instant::now() < deadline {
            if readable([self.source()], deadline)? == [true] {
                self.read()?;
            }
        }
        Ok(())
    }
}
