//! Sends requests to a container's first process, which is `init.sh`.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bollard::container::{AttachContainerResults, LogOutput};
use bollard::errors::Error;
use bollard::query_parameters::AttachContainerOptions;
use futures_util::TryStreamExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::Frames;
use super::daemon::if_found;

const SCRIPT: &str = include_str!("init.sh");
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_ANSWER_BYTES: usize = 64 << 20;
const KILLED: i64 = 137;
/// How the engine names a fault of the image's files when it cannot start a process.
const FILE_ERRORS: [&str; 5] =
    ["exec: \"bash\"", "unable to find user", "unable to find group", "/etc/passwd", "/etc/group"];

/// A container cannot start, and the cause lies in its files.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BrokenFiles(pub String);

/// The connection to a container's first process. Dropping it stops the container.
pub struct ContainerInit(Mutex<InitStreams>);

struct InitStreams {
    requests: Pin<Box<dyn AsyncWrite + Send>>,
    answers: Frames,
    unread: Vec<u8>,
    /// The requests that have no reply yet. There are several if a caller was cancelled.
    unanswered: usize,
}

struct Reply {
    text: String,
    is_success: bool,
}

/// The entry point of every sandbox's container.
pub fn init_command() -> Vec<String> {
    ["bash", "--norc", "-p", "-c", SCRIPT].map(Into::into).into()
}

/// Whether an error from the engine means that the image's files keep a process from starting.
pub fn is_caused_by_files(message: &str) -> bool {
    FILE_ERRORS.iter().any(|fault| message.contains(fault))
}

impl ContainerInit {
    /// Starts the container. It attaches first, so that the container stops whenever this process dies.
    pub async fn start(api: &bollard::Docker, container: &str) -> Result<Self> {
        let options = AttachContainerOptions { stream: true, stdin: true, stdout: true, ..<_>::default() };
        let AttachContainerResults { output, input } = api.attach_container(container, Some(options)).await?;
        match api.start_container(container, None).await {
            Err(Error::DockerResponseServerError { message, .. }) if is_caused_by_files(&message) => {
                bail!(BrokenFiles(format!("the image must have bash: {message}")))
            }
            started => started.context("cannot start a container")?,
        }
        let init =
            Self(Mutex::new(InitStreams { requests: input, answers: output, unread: Vec::new(), unanswered: 0 }));
        let Err(error) = init.ask(":").await else { return Ok(init) };
        // A container that removes itself is gone by now. One that was killed is no fault of its files.
        let state = if_found(api.inspect_container(container, None).await)?.and_then(|found| found.state);
        match state.and_then(|state| state.exit_code) {
            Some(KILLED) => Err(error),
            _ => bail!(BrokenFiles("the image must have bash, and the one that it has does not run".into())),
        }
    }

    /// Runs shell text among the functions of `init.sh`, and says whether it succeeded.
    pub async fn ask(&self, request: &str) -> Result<bool> {
        Ok(self.exchange(request).await?.is_success)
    }

    /// Like [`Self::ask`], but gives what the shell text prints.
    pub async fn read(&self, request: &str) -> Result<String> {
        Ok(self.exchange(request).await?.text)
    }

    async fn exchange(&self, request: &str) -> Result<Reply> {
        let mut streams = self.0.lock().await;
        let answer = timeout(REQUEST_TIMEOUT, streams.exchange(request)).await;
        answer.context("the container stopped answering")?.context("the container has stopped")
    }
}

impl InitStreams {
    async fn exchange(&mut self, request: &str) -> Result<Reply> {
        self.requests.write_all(format!("{request}\0").as_bytes()).await?;
        self.unanswered += 1;
        loop {
            while let Some(answer) = self.take_answer() {
                self.unanswered -= 1;
                if self.unanswered == 0 {
                    return Ok(answer);
                }
            }
            ensure!(self.unread.len() <= MAX_ANSWER_BYTES, "its first process sent a reply of more than 64 MiB");
            if let LogOutput::StdOut { message } =
                self.answers.try_next().await?.context("its first process has exited")?
            {
                self.unread.extend(message);
            }
        }
    }

    /// An answer is its text, a NUL, and a line with its status.
    fn take_answer(&mut self) -> Option<Reply> {
        let text_end = self.unread.iter().position(|&byte| byte == 0)?;
        let end = text_end + self.unread[text_end..].iter().position(|&byte| byte == b'\n')?;
        let text = String::from_utf8_lossy(&self.unread[..text_end]).into_owned();
        let is_success = self.unread[text_end + 1..end] == *b"0";
        self.unread.drain(..=end);
        Some(Reply { text, is_success })
    }
}
