//! Processes in a running container.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bollard::container::LogOutput;
use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use futures_util::{Stream, TryStreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::Docker;
use super::warden::Warden;
use crate::sandbox::command::READ_AND_RUN;
use crate::sandbox::output::Ends;
use crate::sandbox::{Command, Exit, Output, Process, Variables};

pub type Frames = Pin<Box<dyn Stream<Item = Result<LogOutput, bollard::errors::Error>> + Send>>;

/// How long output may still arrive after the shell has exited, and after its leftovers were ended.
const DRAIN: Duration = Duration::from_millis(200);
const LAST_DRAIN: Duration = Duration::from_secs(5);
const HELPER_TIMEOUT: Duration = Duration::from_secs(300);
const PIPE_BYTES: usize = 1 << 20;

/// Runs the shell text `$1` with both its streams on standard output, which leaves standard error
/// to say at once that it has exited. The engine would first wait for its leftovers.
const SUPERVISE: &str = r#"exec 3>&2 2>/dev/null; bash --norc -c "$1" 2>&1 3>&-; echo "exit $?" >&3"#;
/// The same through a file, since the engine closes the pipe that a service would go on writing to.
const SUPERVISE_SERVICE: &str = r#"exec 3>&2 2>/dev/null; log=$(mktemp) || log=/dev/null
bash --norc -c "$1" >"$log" 2>&1 3>&-; status=$?; [[ -f $log ]] && cat "$log" && rm "$log"; echo "exit $status" >&3"#;

struct Started {
    id: String,
    input: Pin<Box<dyn AsyncWrite + Send>>,
    frames: Frames,
}

/// What one of our own scripts gave.
pub struct Answer {
    pub code: i32,
    pub output: Vec<u8>,
    pub errors: String,
}

impl Docker {
    /// `-p` keeps the image's start-up files out of our own shell.
    async fn launch(&self, user: &str, script: &str, arguments: &[&str], env: &Variables) -> Result<Started> {
        let mut variables = self.variables.clone();
        variables.extend(env.clone());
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
        let id = api.create_exec(&self.id, config).await.context("the container is not running")?.id;
        match api.start_exec(&id, None).await? {
            StartExecResults::Attached { output, input } => Ok(Started { id, input, frames: output }),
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

    pub(super) async fn run(&self, user: &str, command: &Command) -> Result<Output> {
        let _turn = self.turn.lock().await;
        self.outdate_copies();
        let supervisor = if command.keeps_leftovers { SUPERVISE_SERVICE } else { SUPERVISE };
        let Started { id, mut input, mut frames } =
            self.launch(user, supervisor, &[&self.enter_and_run()], &command.env).await?;
        let mut ends = Ends::new(command.max_output_bytes);
        let finish = async {
            // A shell that has already exited reads nothing, and its status says why.
            input.write_all(format!("exec </dev/null; {}\0", command.script).as_bytes()).await.ok();
            match collect(&mut frames, &mut ends).await? {
                Some(code) => Ok(code),
                None => self.exit_code(&id).await,
            }
        };
        let exit = timeout(command.timeout, finish).await.map_or(Ok(Exit::TimedOut), |code| code.map(Exit::Code))?;
        let is_drained = exit != Exit::TimedOut && timeout(DRAIN, drain(&mut frames, &mut ends)).await.is_ok();
        let action = if command.keeps_leftovers && exit != Exit::TimedOut { "each_orphan spare" } else { "sweep" };
        // This also tells a command that failed from a container that died under it.
        self.warden.ask(&format!("{action}; {}", self.ensure_workdir())).await?;
        if !is_drained {
            timeout(LAST_DRAIN, drain(&mut frames, &mut ends)).await.ok();
        }
        Ok(Output { exit, text: ends.text(), exceeded: None, services: <_>::default() })
    }

    /// Runs a script of ours that leaves nothing behind, and keeps its output whole.
    pub(super) async fn call(&self, user: &str, script: &str, arguments: &[&str], input: &[u8]) -> Result<Answer> {
        const MAX_OUTPUT_BYTES: usize = 1 << 30;
        let _turn = self.turn.lock().await;
        let mut started = self.launch(user, script, arguments, &Variables::new()).await?;
        let (mut output, mut errors) = (Vec::new(), Ends::new(2048));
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
        let _turn = self.turn.lock().await;
        self.outdate_copies();
        let announce = r#"echo $$; exec bash --norc -c "$1""#;
        let Started { mut input, mut frames, .. } =
            self.launch(&self.user, announce, &[&self.enter_and_run()], env).await?;
        let first = timeout(HELPER_TIMEOUT, frames.try_next()).await??.map(|frame| frame.to_string());
        let first = first.unwrap_or_default();
        let session: u32 = first.trim().parse().with_context(|| format!("cannot start a process: {first}"))?;
        self.warden.ask(&format!("spare - - {session}")).await?;
        let lifeline = Lifeline { warden: self.warden.clone(), session, runtime: tokio::runtime::Handle::current() };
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
async fn collect(frames: &mut Frames, ends: &mut Ends) -> Result<Option<i32>> {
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

async fn drain(frames: &mut Frames, ends: &mut Ends) {
    while let Ok(Some(_)) = collect(frames, ends).await {}
}

/// Kills a process's group on drop.
struct Lifeline {
    warden: Arc<Warden>,
    session: u32,
    runtime: tokio::runtime::Handle,
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        let (warden, request) = (self.warden.clone(), format!("dismiss {}", self.session));
        self.runtime.spawn(async move { warden.ask(&request).await });
    }
}
