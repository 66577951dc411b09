//! The harness's end of the line to a guest.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::guest::GUEST_ARGUMENT;
use crate::protocol::text::one_line;
use crate::sandbox::{Command, Output};

/// How long a guest may take beyond a command's own time before it counts as dead.
const PATIENCE: Duration = Duration::from_secs(60);

/// Our own binary, open for children to inherit. Started through this, a guest needs no file in
/// the sandbox, where a Worker could read the demo's tests from it, and is still the same version
/// if the binary is upgraded in the night.
static BINARY: LazyLock<Option<OwnedFd>> = LazyLock::new(|| {
    let file = std::fs::File::open("/proc/self/exe").ok()?;
    let descriptor = rustix::io::fcntl_dupfd_cloexec(file, 100).ok()?;
    rustix::io::fcntl_setfd(&descriptor, rustix::io::FdFlags::empty()).ok()?;
    Some(descriptor)
});

pub fn own_binary() -> Result<String> {
    Ok(match &*BINARY {
        Some(descriptor) => format!("/proc/self/fd/{}", descriptor.as_raw_fd()),
        None => std::env::current_exe()?.display().to_string(),
    })
}

/// Shell text that runs before every script.
pub fn prelude(workdir: &str) -> String {
    let close = BINARY.as_ref().map(|descriptor| format!("exec {}<&-; ", descriptor.as_raw_fd()));
    format!("{}cd {} || exit 126; ", close.unwrap_or_default(), Command::quote(workdir))
}

pub struct Channel(Mutex<Line>);

struct Line {
    child: Child,
    requests: Option<ChildStdin>,
    answers: BufReader<ChildStdout>,
}

impl Channel {
    pub async fn open(mut guest: tokio::process::Command, workdir: &str) -> Result<Self> {
        let mut child = guest.arg(GUEST_ARGUMENT).spawn()?;
        let answers = BufReader::new(child.stdout.take().context("no pipe")?);
        let mut line = Line { requests: child.stdin.take(), child, answers };
        line.ask(&prelude(workdir), PATIENCE).await?;
        Ok(Self(Mutex::new(line)))
    }

    pub async fn exec(&self, command: &Command) -> Result<Output> {
        let answer = self.0.lock().await.ask(command, command.timeout + PATIENCE).await?;
        serde_json::from_str::<Result<Output, String>>(&answer)?.map_err(|cause| anyhow!(cause))
    }

    /// At the end of its input a guest kills all that it started, and exits.
    pub async fn close(&self) -> Result<()> {
        let mut line = self.0.lock().await;
        line.requests = None;
        if timeout(Duration::from_secs(10), line.child.wait()).await.is_err() {
            line.child.kill().await?;
        }
        Ok(())
    }
}

impl Line {
    async fn ask(&mut self, request: &impl serde::Serialize, patience: Duration) -> Result<String> {
        let mut bytes = serde_json::to_vec(request)?;
        bytes.push(b'\n');
        let requests = self.requests.as_mut().context("the sandbox is closed")?;
        let mut answer = String::new();
        let exchange = async {
            requests.write_all(&bytes).await?;
            self.answers.read_line(&mut answer).await
        };
        match timeout(patience, exchange).await.context("the sandbox stopped answering")? {
            Ok(length) if length > 0 => Ok(answer),
            _ => bail!("the sandbox died{}", self.last_words().await),
        }
    }

    async fn last_words(&mut self) -> String {
        let mut words = String::new();
        if let Some(errors) = &mut self.child.stderr {
            timeout(Duration::from_secs(1), errors.take(2000).read_to_string(&mut words)).await.ok();
        }
        if words.is_empty() { words } else { format!(": {}", one_line(&words, 500)) }
    }
}
