//! The process that lives inside a local sandbox and runs its commands.
//!
//! It is this same binary. It reads a shell prelude and then one command a line, as JSON, and
//! answers each with a line. When its input ends, be it by a crash of the harness, it kills all
//! that it started and exits.

use std::io::{self, BufRead, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use rustix::process::Pid;

use super::reaper::Reaper;
use crate::sandbox::command::READ_AND_RUN;
use crate::sandbox::output::Ends;
use crate::sandbox::{Command, Exit, Output};

pub const GUEST_ARGUMENT: &str = "__guest";

/// How long output may still arrive after the shell has exited.
const DRAIN: Duration = Duration::from_millis(200);

enum Happening {
    Request(String),
    InputEnded,
    ShellExited(i32),
}

struct Guest {
    prelude: String,
    reaper: Reaper,
    sender: Sender<Happening>,
    happenings: Receiver<Happening>,
}

pub fn serve() -> Result<()> {
    let reaper = Reaper::take_charge()?;
    let (sender, happenings) = mpsc::channel();
    let requests = sender.clone();
    thread::spawn(move || {
        let lines = io::stdin().lock().lines().map_while(Result::ok);
        lines.map(Happening::Request).chain([Happening::InputEnded]).try_for_each(|line| requests.send(line)).ok();
    });
    let mut guest = Guest { prelude: String::new(), reaper, sender, happenings };
    let served = guest.serve();
    guest.reaper.end_all();
    served
}

impl Guest {
    fn serve(&mut self) -> Result<()> {
        let Happening::Request(prelude) = self.happenings.recv()? else { return Ok(()) };
        self.prelude = serde_json::from_str(&prelude)?;
        writeln!(io::stdout(), "ready")?;
        while let Happening::Request(line) = self.happenings.recv()? {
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
        let mut shell = std::process::Command::new("bash")
            .args(["--norc", "-c", &format!("{}{READ_AND_RUN}", self.prelude)])
            .envs(&command.env)
            .stdin(Stdio::piped())
            .stdout(output_end.try_clone()?)
            .stderr(output_end)
            .process_group(0)
            .spawn()
            .context("cannot start bash")?;
        let (shell_id, input) = (Pid::from_child(&shell), shell.stdin.take());
        let (ends, drained) = collect(output, command.max_output_bytes)?;
        let (sender, script) = (self.sender.clone(), format!("exec </dev/null; {}\0", command.script));
        thread::Builder::new().spawn(move || {
            // A shell that has already exited reads nothing, and its status says why.
            input.map(|mut input| input.write_all(script.as_bytes()));
            sender.send(Happening::ShellExited(Reaper::wait_for(shell_id))).ok();
        })?;
        let exit = self.wait(shell_id, command.timeout)?;
        drained.recv_timeout(DRAIN).ok();
        if command.keeps_leftovers && exit != Exit::TimedOut {
            self.reaper.spare_leftovers();
        } else {
            self.reaper.end_leftovers(shell_id);
            drained.recv_timeout(DRAIN).ok();
        }
        let text = ends.lock().text();
        Ok(Output { exit, text })
    }

    fn wait(&self, shell: Pid, timeout: Duration) -> Result<Exit> {
        let first = self.happenings.recv_timeout(timeout);
        if let Ok(Happening::ShellExited(code)) = first {
            return Ok(Exit::Code(code));
        }
        Reaper::kill(shell);
        match (first, self.happenings.recv()?) {
            (Err(RecvTimeoutError::Timeout), Happening::ShellExited(_)) => Ok(Exit::TimedOut),
            _ => bail!("the harness has gone"),
        }
    }
}

/// Reads on a thread of its own, since a leftover process may hold the pipe open for ever. The
/// receiver disconnects at the end of the output.
fn collect(mut output: io::PipeReader, capacity: usize) -> Result<(Arc<Mutex<Ends>>, Receiver<()>)> {
    let ends = Arc::new(Mutex::new(Ends::new(capacity)));
    let (still_reading, drained) = mpsc::channel();
    let filled = ends.clone();
    thread::Builder::new().spawn(move || {
        let mut buffer = [0; 1 << 15];
        while let Ok(length @ 1..) = output.read(&mut buffer) {
            filled.lock().push(&buffer[..length]);
        }
        drop(still_reading);
    })?;
    Ok((ends, drained))
}
