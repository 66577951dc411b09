//! The process that lives inside a local sandbox and runs its commands.
//!
//! It is this same binary. It reads a shell prelude and then one request a line, as JSON, and
//! answers each with a line. When its input ends, be it by a crash of the harness, it kills all
//! that it started and exits.

mod events;
mod limits;
mod memory;
pub(super) mod processes;
mod reaper;
mod schedule;
mod storage;

use std::borrow::Cow;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;

use self::events::{Events, OutputPipe};
use self::limits::GuestLimits;
use self::processes::Subtree;
use self::reaper::Reaper;
use crate::sandbox::command::READ_AND_RUN;
use crate::sandbox::output::OutputBuffer;
use crate::sandbox::resources::GUEST_LIMITS_VARIABLE;
use crate::sandbox::{Command, Exceeded, Exit, Output};

pub const GUEST_ARGUMENT: &str = "__guest";

/// How long output may still arrive after the shell has exited.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);
/// The status of a shell that SIGKILL ended.
const KILLED: Exit = Exit::Code(137);

#[derive(Serialize, Deserialize)]
pub(super) enum Request<'a> {
    Run(Cow<'a, Command>),
    ListServices,
}

struct Guest {
    /// The full path of bash, with which it can be spawned without a fork.
    bash: PathBuf,
    prelude: String,
    reaper: Reaper,
    events: Events,
    limits: GuestLimits,
    /// A limit that was passed, until the next reply reports it.
    exceeded: Option<Exceeded>,
}

pub fn serve() -> Result<()> {
    let reaper = Reaper::new()?;
    let bash = which::which("bash").context("cannot find bash; install it")?;
    let events = Events::new()?;
    let limits = GuestLimits::from_environment()?;
    let mut guest = Guest { bash, prelude: String::new(), reaper, events, limits, exceeded: None };
    let served = guest.serve();
    guest.reaper.end_all();
    served
}

impl Guest {
    fn serve(&mut self) -> Result<()> {
        let Some(prelude) = self.next_request()? else { return Ok(()) };
        self.prelude = serde_json::from_str(&prelude)?;
        writeln!(io::stdout(), "ready")?;
        while let Some(line) = self.next_request()? {
            let answer = match serde_json::from_str(&line)? {
                Request::Run(command) => self.run(&command).and_then(|output| Ok(to_raw_value(&output)?)),
                Request::ListServices => Ok(to_raw_value(&self.reaper.services())?),
            };
            let is_broken = answer.is_err();
            let answer = answer.map_err(|error| format!("{error:#}"));
            io::stdout().write_all((serde_json::to_string(&answer)? + "\n").as_bytes())?;
            if is_broken {
                break;
            }
        }
        Ok(())
    }

    /// The harness sends one line and then waits, so none is ever left in the buffer, where `poll` would miss it.
    fn next_request(&mut self) -> Result<Option<String>> {
        loop {
            let has_services = Reaper::has_living_children();
            if self.events.wait(None, self.limits.next_check().filter(|_| has_services))?.has_request {
                if !has_services {
                    self.limits.resume();
                }
                return Ok(io::stdin().lines().next().and_then(Result::ok));
            }
            self.enforce_limits(None);
        }
    }

    fn run(&mut self, command: &Command) -> Result<Output> {
        let (output, output_end) = io::pipe()?;
        self.reaper.begin_command();
        let mut shell = std::process::Command::new(&self.bash)
            .arg0("bash")
            .args(["--norc", "-c", &format!("{}{READ_AND_RUN}", self.prelude)])
            .envs(&command.env)
            .env_remove(GUEST_LIMITS_VARIABLE)
            .stdin(Stdio::piped())
            .stdout(output_end.try_clone()?)
            .stderr(output_end)
            .process_group(0)
            .spawn()
            .context("cannot start bash")?;
        let script = format!("exec </dev/null; {}\0", command.script);
        // A shell that has already exited reads nothing, and its status says why.
        shell.stdin.take().map(|mut input| input.write_all(script.as_bytes()));
        let shell = Pid::from_child(&shell);
        let mut output_pipe = OutputPipe { pipe: Some(output), buffer: OutputBuffer::new(command.max_output_bytes) };
        let exit = self
            .wait(shell, &mut output_pipe, Instant::now() + command.timeout)
            .inspect_err(|_| Reaper::kill(shell))?;
        // A quick command can pass the limit between two checks.
        self.enforce_storage(Some(shell));
        self.drain(&mut output_pipe, shell)?;
        if command.keeps_leftovers && exit != Exit::TimedOut {
            self.reaper.keep_leftovers(shell, &command.script);
        } else {
            self.reaper.end_leftovers(shell);
            self.drain(&mut output_pipe, shell)?;
        }
        if let Some(pipe) = output_pipe.pipe {
            self.events.discard(pipe);
        }
        Ok(Output {
            exit,
            text: output_pipe.buffer.text(),
            exceeded: self.exceeded.take(),
            services: self.reaper.services(),
        })
    }

    fn wait(&mut self, shell: Pid, output_pipe: &mut OutputPipe, deadline: Instant) -> Result<Exit> {
        loop {
            let ready = self.events.wait(Some(output_pipe), Some(self.next_check_before(deadline)))?;
            // The harness sends nothing while it waits for a reply, so input now means that it has exited.
            ensure!(!ready.has_request, "looparena has exited");
            let is_late = Instant::now() >= deadline;
            if let Some(code) = (ready.has_signal || is_late).then(|| Reaper::exit_code_of(shell)).flatten() {
                return Ok(Exit::Code(code));
            }
            if is_late {
                Reaper::kill(shell);
                return Ok(Exit::TimedOut);
            }
            if self.enforce_limits(Some(shell)) {
                return Ok(KILLED);
            }
        }
    }

    /// Reads the remaining output, but only briefly, since a background process may hold the pipe open for ever.
    fn drain(&mut self, output_pipe: &mut OutputPipe, shell: Pid) -> Result<()> {
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        while output_pipe.pipe.is_some() && Instant::now() < deadline {
            let ready = self.events.wait(Some(output_pipe), Some(self.next_check_before(deadline)))?;
            ensure!(!ready.has_request, "looparena has exited");
            self.enforce_limits(Some(shell));
        }
        Ok(())
    }

    fn next_check_before(&self, deadline: Instant) -> Instant {
        self.limits.next_check().map_or(deadline, |check| check.min(deadline))
    }

    /// Makes the checks that are due. True if they ended the command of this shell.
    fn enforce_limits(&mut self, shell: Option<Pid>) -> bool {
        let now = Instant::now();
        if let Some(memory) = self.limits.memory.as_mut().filter(|memory| memory.next_check <= now)
            && let Some(largest) = memory.check()
        {
            self.exceeded = Some(memory.exceeded());
            return end(&self.reaper, &[largest], shell);
        }
        self.limits.storage.as_ref().is_some_and(|storage| storage.next_check <= now) && self.enforce_storage(shell)
    }

    fn enforce_storage(&mut self, shell: Option<Pid>) -> bool {
        let Some(storage) = &mut self.limits.storage else { return false };
        let Some(overrun) = storage.check() else { return false };
        self.exceeded = Some(storage.exceeded());
        let is_ended = end(&self.reaper, &overrun.writers, shell);
        storage.truncate_excess(overrun);
        is_ended
    }
}

/// Kills the offenders that are services. Also kills the running command, unless only services are to blame, and then
/// returns true.
fn end(reaper: &Reaper, offenders: &[Subtree], shell: Option<Pid>) -> bool {
    let services: Vec<_> = offenders.iter().filter(|offender| shell.is_none() || reaper.is_service(offender)).collect();
    let offending_shell = shell.filter(|_| services.is_empty() || services.len() < offenders.len());
    services.into_iter().for_each(Reaper::end_service);
    offending_shell.inspect(|shell| reaper.end_leftovers(*shell)).is_some()
}
