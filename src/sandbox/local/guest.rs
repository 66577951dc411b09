//! The process that lives inside a local sandbox and runs its commands.
//!
//! It is this same binary. It reads a shell prelude and then one command a line, as JSON, and
//! answers each with a line. When its input ends, be it by a crash of the harness, it kills all
//! that it started and exits.

mod events;
pub(super) mod processes;

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;

use self::events::{Events, Tap};
use super::reaper::Reaper;
use crate::sandbox::command::READ_AND_RUN;
use crate::sandbox::output::Ends;
use crate::sandbox::resources::GUEST_LIMITS_VARIABLE;
use crate::sandbox::{Command, Exit, Output};

pub const GUEST_ARGUMENT: &str = "__guest";

/// How long output may still arrive after the shell has exited.
const DRAIN: Duration = Duration::from_millis(200);

struct Guest {
    /// By its full path, which lets it be spawned without a fork.
    bash: PathBuf,
    prelude: String,
    reaper: Reaper,
    events: Events,
}

pub fn serve() -> Result<()> {
    let reaper = Reaper::take_charge()?;
    let bash = which::which("bash").context("cannot find bash")?;
    let mut guest = Guest { bash, prelude: String::new(), reaper, events: Events::new()? };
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

    /// The harness sends one line and then waits, so none is ever left in the buffer, where `poll` would miss it.
    fn next_request(&mut self) -> Result<Option<String>> {
        loop {
            let ready = self.events.wait(None, None)?;
            if ready.has_request {
                return Ok(io::stdin().lines().next().and_then(Result::ok));
            }
            if ready.has_signal {
                Reaper::has_living_children();
            }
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
        let mut tap = Tap { pipe: Some(output), ends: Ends::new(command.max_output_bytes) };
        let exit = self.wait(shell, &mut tap, Instant::now() + command.timeout).inspect_err(|_| Reaper::kill(shell))?;
        self.drain(&mut tap)?;
        if command.keeps_leftovers && exit != Exit::TimedOut {
            self.reaper.spare_leftovers(shell, &command.script);
        } else {
            self.reaper.end_leftovers(shell);
            self.drain(&mut tap)?;
        }
        if let Some(pipe) = tap.pipe {
            self.events.discard(pipe);
        }
        Ok(Output { exit, text: tap.ends.text(), exceeded: None, services: self.reaper.services() })
    }

    fn wait(&mut self, shell: Pid, tap: &mut Tap, deadline: Instant) -> Result<Exit> {
        loop {
            let ready = self.events.wait(Some(tap), Some(deadline))?;
            // It sends nothing while it waits for an answer, so this is the end of its pipe.
            ensure!(!ready.has_request, "the harness has gone");
            let is_late = Instant::now() >= deadline;
            if let Some(code) = (ready.has_signal || is_late).then(|| Reaper::exit_code_of(shell)).flatten() {
                return Ok(Exit::Code(code));
            }
            if is_late {
                Reaper::kill(shell);
                return Ok(Exit::TimedOut);
            }
        }
    }

    /// For a moment only, since a leftover process may hold the pipe open for ever.
    fn drain(&mut self, tap: &mut Tap) -> Result<()> {
        let deadline = Instant::now() + DRAIN;
        while tap.pipe.is_some() && Instant::now() < deadline {
            ensure!(!self.events.wait(Some(tap), Some(deadline))?.has_request, "the harness has gone");
        }
        Ok(())
    }
}
