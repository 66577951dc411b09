//! Processes in a running container.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use futures_util::{Stream, TryStreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::MutexGuard;
use tokio::time::timeout;

use super::limits::SHOW_MEMORY_EVENTS;
use super::network::WayOut;
use super::processes::{Member, Tag};
use super::records::HOSTS_FILE;
use super::warden::{ContainerInit, blames_files};
use super::{Docker, Unfinished};
use crate::sandbox::command::READ_AND_RUN;
use crate::sandbox::output::OutputBuffer;
use crate::sandbox::{Command, Exit, Output, Process, Variables};

pub type Frames = Pin<Box<dyn Stream<Item = Result<LogOutput, Error>> + Send>>;

/// How long output may still arrive after the shell has exited, and after its leftovers were ended.
const DRAIN: Duration = Duration::from_millis(200);
const LAST_DRAIN: Duration = Duration::from_secs(5);
const HELPER_TIMEOUT: Duration = Duration::from_secs(300);
const PIPE_BYTES: usize = 1 << 20;

/// The status of a process that the engine could not start.
pub const NOT_RUN: i32 = 126;
/// Keeps a service that prints without end from taking the engine's time.
const DRAIN_PAUSE: Duration = Duration::from_millis(1);

/// Runs the shell text `$1` with both its streams on standard output, which leaves standard error to say at once that
/// it has exited. It then waits for a line, since the engine closes the pipe that leftovers write to when it exits.
const SUPERVISE: &str = r#"exec 3>&2 2>/dev/null; trap : HUP INT TERM; bash --norc -c "$1" 2>&1 3>&-
echo "exit $?" >&3; trap '' HUP INT TERM; read -r"#;

struct Started {
    id: String,
    input: Pin<Box<dyn AsyncWrite + Send>>,
    frames: Frames,
}

/// The engine's reason for not starting a process, where it lies in the container's files.
type Refused = String;

/// What one of our own scripts gave.
pub struct Answer {
    pub code: i32,
    pub output: Vec<u8>,
    pub errors: String,
}

impl Docker {
    /// `-p` keeps the image's start-up files out of our own shell.
    async fn launch(
        &self,
        user: &str,
        script: &str,
        arguments: &[&str],
        variables: &Variables,
    ) -> Result<Result<Started, Refused>> {
        let words = ["bash", "--norc", "-p", "-c", script, "bash"];
        let config = ExecConfig {
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            cmd: Some(words.iter().chain(arguments).map(|word| word.to_string()).collect()),
            // Given to each process and not to the container, so that no saved image holds them.
            env: Some(variables.iter().map(|(name, value)| format!("{name}={value}")).collect()),
            user: Some(user.into()),
            working_dir: Some("/".into()),
            ..<_>::default()
        };
        let api = &self.daemon.api;
        let id = match api.create_exec(&self.id, config).await {
            Err(Error::DockerResponseServerError { message, .. }) if blames_files(&message) => return Ok(Err(message)),
            created => created.context("the container is not running")?.id,
        };
        match api.start_exec(&id, None).await? {
            StartExecResults::Attached { output, input } => Ok(Ok(Started { id, input, frames: output })),
            StartExecResults::Detached => bail!("the engine gave no streams"),
        }
    }

    async fn exit_code(&self, exec: &str) -> Result<i32> {
        loop {
            match self.daemon.api.inspect_exec(exec).await? {
                state if state.running == Some(true) => tokio::time::sleep(Duration::from_millis(10)).await,
                state => return Ok(state.exit_code.unwrap_or(-1) as i32),
            }
        }
    }

    fn enter_and_run(&self) -> String {
        format!("cd {} || exit 126; {READ_AND_RUN}", Command::quote(&self.workdir))
    }

    /// Waits until nothing else of ours runs, and ends a command whose caller gave up on it.
    pub(super) async fn take_turn(&self) -> Result<MutexGuard<'_, Unfinished>> {
        let mut turn = self.turn.lock().await;
        if turn.is_frozen {
            self.thaw(&mut turn).await?;
        }
        if let Some(abandoned) = turn.command {
            self.processes.end(|member| member.tag == abandoned).await?;
            turn.command = None;
        }
        Ok(turn)
    }

    pub(super) async fn run(&self, user: &str, command: &Command, tag: Tag) -> Result<Output> {
        let mut turn = self.take_turn().await?;
        self.outdate_copies();
        self.processes.begin(tag);
        self.limits.begin(Some(tag));
        turn.command = Some(tag);
        let hooks = format!("{}; {SUPERVISE}", tag.claim());
        let mut ends = OutputBuffer::new(command.max_output_bytes);
        let variables = self.variables_with(&command.env).await?;
        let (exit, mut members) = match self.launch(user, &hooks, &[&self.enter_and_run()], &variables).await? {
            Ok(started) => self.follow(started, command, tag, &mut ends).await?,
            Err(refused) => {
                ends.push(refused.as_bytes());
                (Exit::Code(NOT_RUN), self.processes.list().await?)
            }
        };
        turn.command = None;
        let memory_events = self.warden.read(&format!("{}; {SHOW_MEMORY_EVENTS}", self.ensure_workdir())).await?;
        self.way_out.as_ref().map_or(Ok(()), WayOut::ensure_open)?;
        let exceeded = self.limits.finish(&memory_events).await?;
        if exceeded.is_some() {
            members = self.processes.list().await?;
        }
        if members.iter().all(|member| member.tag == Tag::HARNESS || (member.tag == tag && member.parent == 0)) {
            self.limits.rest();
        }
        Ok(Output { exit, text: ends.text(), exceeded, services: self.services_among(&members).await? })
    }

    async fn variables_with(&self, env: &Variables) -> Result<Variables> {
        let mut variables = self.variables.clone();
        variables.extend(env.clone());
        if let Some(way_out) = &self.way_out {
            way_out.add_variables(
                &mut variables,
                &self.warden.read(&format!("show {HOSTS_FILE}")).await?,
                self.purpose,
            );
        }
        Ok(variables)
    }

    /// Gives how the command ended, and the processes that are left.
    async fn follow(
        &self,
        started: Started,
        command: &Command,
        tag: Tag,
        ends: &mut OutputBuffer,
    ) -> Result<(Exit, Vec<Member>)> {
        let Started { id, mut input, mut frames } = started;
        let finish = async {
            // A shell that has already exited reads nothing, and its status says why.
            input.write_all(format!("exec </dev/null; {}\0", command.script).as_bytes()).await.ok();
            match collect(&mut frames, ends).await? {
                Some(code) => Ok(code),
                None => self.exit_code(&id).await,
            }
        };
        let exit = timeout(command.timeout, finish).await.map_or(Ok(Exit::TimedOut), |code| code.map(Exit::Code))?;
        // This also tells a command that failed from a container that died under it.
        let mut members = self.processes.list().await?;
        let has_leftovers = |members: &[Member]| members.iter().any(|member| member.tag == tag && member.parent != 0);
        if exit != Exit::TimedOut && has_leftovers(&members) {
            timeout(DRAIN, drain(&mut frames, ends)).await.ok();
            members = self.processes.list().await?;
            if command.keeps_leftovers && has_leftovers(&members) {
                self.processes.keep_draining(tag, async move {
                    let _keeps_the_pipe_open = input;
                    while let Ok(Some(_)) = frames.try_next().await {
                        tokio::time::sleep(DRAIN_PAUSE).await;
                    }
                });
                return Ok((exit, members));
            }
        }
        if exit == Exit::TimedOut || has_leftovers(&members) {
            members = self.processes.end(|member| member.tag == tag).await?;
        }
        input.write_all(b"\n").await.ok();
        timeout(LAST_DRAIN, drain(&mut frames, ends)).await.ok();
        Ok((exit, members))
    }

    /// Runs a script of ours that leaves nothing behind, and keeps its output whole.
    pub(super) async fn call(&self, user: &str, script: &str, arguments: &[&str], input: &[u8]) -> Result<Answer> {
        const MAX_OUTPUT_BYTES: usize = 1 << 30;
        let _turn = self.take_turn().await?;
        let mut started = match self.launch(user, script, arguments, &self.variables).await? {
            Ok(started) => started,
            Err(refused) => return Ok(Answer { code: NOT_RUN, output: refused.into(), errors: String::new() }),
        };
        let (mut output, mut errors) = (Vec::new(), OutputBuffer::new(2048));
        let feed = async {
            // A script that has refused reads no more.
            started.input.write_all(input).await.ok();
            started.input.shutdown().await.ok();
            std::future::pending().await
        };
        let gather = async {
            while let Some(frame) = started.frames.try_next().await? {
                match frame {
                    LogOutput::StdErr { message } => errors.push(&message),
                    frame => output.extend(frame.as_ref()),
                }
                anyhow::ensure!(output.len() <= MAX_OUTPUT_BYTES, "the container's answer does not end");
            }
            self.exit_code(&started.id).await
        };
        let finish = async {
            tokio::select! { code = gather => code, never = feed => never }
        };
        let code = timeout(HELPER_TIMEOUT, finish).await.context("the container stopped answering")??;
        self.warden.ask(":").await?;
        Ok(Answer { code, output, errors: errors.text() })
    }

    pub(super) async fn start_process(&self, script: &str, env: &Variables) -> Result<Process> {
        let _turn = self.take_turn().await?;
        self.outdate_copies();
        let tag = self.processes.new_agent_tag();
        self.processes.begin(tag);
        self.limits.begin(None);
        let announce = format!(r#"{}; echo $$; exec bash --norc -c "$1""#, tag.claim());
        let launched =
            self.launch(&self.user, &announce, &[&self.enter_and_run()], &self.variables_with(env).await?).await?;
        let Started { mut input, mut frames, .. } =
            launched.map_err(|refused| anyhow!("cannot start a process: {refused}"))?;
        let first = timeout(HELPER_TIMEOUT, frames.try_next()).await??.map(|frame| frame.to_string());
        let first = first.unwrap_or_default();
        let session: u32 = first.trim().parse().with_context(|| format!("cannot start a process: {first}"))?;
        let lifeline = KillOnDrop { warden: self.warden.clone(), session, runtime: tokio::runtime::Handle::current() };
        input.write_all(format!("{script}\0").as_bytes()).await?;
        let (output, mut output_end) = tokio::io::duplex(PIPE_BYTES);
        let (errors, mut errors_end) = tokio::io::duplex(PIPE_BYTES);
        tokio::spawn(async move {
            while let Ok(Some(frame)) = frames.try_next().await {
                let end = if matches!(frame, LogOutput::StdErr { .. }) { &mut errors_end } else { &mut output_end };
                end.write_all(frame.as_ref()).await.ok();
            }
        });
        Ok(Process {
            input: Box::new(input),
            output: Box::new(output),
            errors: Box::new(errors),
            _lifeline: Box::new(lifeline),
        })
    }
}

/// Reads up to the shell's exit code, or to the end if its supervisor was killed or never started.
async fn collect(frames: &mut Frames, ends: &mut OutputBuffer) -> Result<Option<i32>> {
    while let Some(frame) = frames.try_next().await? {
        if let LogOutput::StdErr { message } = &frame
            && let Some(code) = String::from_utf8_lossy(message).lines().find_map(|line| line.strip_prefix("exit "))
            && let Ok(code) = code.parse()
        {
            return Ok(Some(code));
        }
        ends.push(frame.as_ref());
    }
    Ok(None)
}

async fn drain(frames: &mut Frames, ends: &mut OutputBuffer) {
    while let Ok(Some(_)) = collect(frames, ends).await {}
}

/// Kills a process's group on drop.
struct KillOnDrop {
    warden: Arc<ContainerInit>,
    session: u32,
    runtime: tokio::runtime::Handle,
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let (warden, request) = (self.warden.clone(), format!("kill -9 -- -{}", self.session));
        self.runtime.spawn(async move { warden.ask(&request).await });
    }
}
