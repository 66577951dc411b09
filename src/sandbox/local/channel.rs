//! Sends commands to the guest, the process that runs them inside a local sandbox.

use std::borrow::Cow;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::process::Pid;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStdout};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tracing::debug;

use super::guest::{GUEST_ARGUMENT, Request};
use super::network::namespace;
use super::network::sockets::SocketKind;
use crate::protocol::services::Services;
use crate::sandbox::{Command, Output};
use crate::util::text::one_line;

/// How long a guest may take beyond a command's own time before it counts as dead.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

const CLOSED: &str = "the sandbox is closed";
const NO_REPLY: &str = "the sandbox stopped answering";

/// This binary, as a descriptor that children inherit. A guest that is started through it needs no copy in the sandbox,
/// from which a Worker could read the demo's tests. It also stays the same version if the binary is upgraded during a
/// panel.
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

pub struct Channel(Mutex<GuestProcess>);

struct GuestProcess {
    child: Child,
    requests: Option<UnixStream>,
    answers: BufReader<ChildStdout>,
}

impl Channel {
    /// Starts the guest, which first creates `sockets` and sends them back.
    pub fn start(mut guest: tokio::process::Command, sockets: &[SocketKind]) -> Result<Self> {
        // A Unix socket, unlike a pipe, can carry file descriptors back.
        let (requests, input) = std::os::unix::net::UnixStream::pair()?;
        requests.set_nonblocking(true)?;
        guest.arg(GUEST_ARGUMENT).args(sockets.iter().map(SocketKind::to_string)).stdin(OwnedFd::from(input));
        let mut child = guest.spawn()?;
        let answers = BufReader::new(child.stdout.take().context("the sandbox has no standard output")?);
        Ok(Self(Mutex::new(GuestProcess { requests: Some(UnixStream::from_std(requests)?), child, answers })))
    }

    pub async fn receive_socket(&self) -> Result<OwnedFd> {
        let mut guest = self.0.lock().await;
        let requests = guest.requests.as_ref().context(CLOSED)?;
        let received = requests.async_io(Interest::READABLE, || namespace::receive(requests));
        match timeout(REPLY_TIMEOUT, received).await.context(NO_REPLY)? {
            Ok(Some(socket)) => Ok(socket),
            _ => Err(guest.exit_error().await),
        }
    }

    /// Returns once the guest is ready for commands.
    pub async fn wait_until_ready(&self, workdir: &str) -> Result<()> {
        self.0.lock().await.ask(&prelude(workdir), REPLY_TIMEOUT).await.map(drop)
    }

    /// The harness's own child: bubblewrap, or on the host the guest.
    pub async fn process(&self) -> Result<Pid> {
        super::pid_of(&self.0.lock().await.child).context(CLOSED)
    }

    pub async fn exec(&self, command: &Command) -> Result<Output> {
        self.request(Request::Run(Cow::Borrowed(command)), command.timeout + REPLY_TIMEOUT).await
    }

    pub async fn services(&self) -> Result<Services> {
        self.request(Request::ListServices, REPLY_TIMEOUT).await
    }

    async fn request<T: DeserializeOwned>(&self, request: Request<'_>, time_limit: Duration) -> Result<T> {
        let answer = self.0.lock().await.ask(&request, time_limit).await?;
        serde_json::from_str::<Result<T, String>>(&answer)?.map_err(|cause| anyhow!(cause))
    }

    /// At the end of its input a guest kills all that it started, and exits.
    pub async fn close(&self) -> Result<()> {
        let mut guest = self.0.lock().await;
        guest.requests = None;
        if timeout(Duration::from_secs(10), guest.child.wait()).await.is_err() {
            debug!("the sandbox did not exit in time, and is being killed");
            guest.child.kill().await?;
        }
        Ok(())
    }
}

impl GuestProcess {
    async fn ask(&mut self, request: &impl serde::Serialize, time_limit: Duration) -> Result<String> {
        let mut bytes = serde_json::to_vec(request)?;
        bytes.push(b'\n');
        let requests = self.requests.as_mut().context(CLOSED)?;
        let mut answer = String::new();
        let exchange = async {
            requests.write_all(&bytes).await?;
            self.answers.read_line(&mut answer).await
        };
        match timeout(time_limit, exchange).await.context(NO_REPLY)? {
            Ok(length) if length > 0 => Ok(answer),
            _ => Err(self.exit_error().await),
        }
    }

    async fn exit_error(&mut self) -> anyhow::Error {
        let mut errors_text = String::new();
        if let Some(errors) = &mut self.child.stderr {
            timeout(Duration::from_secs(1), errors.take(2000).read_to_string(&mut errors_text)).await.ok();
        }
        if errors_text.is_empty() {
            anyhow!("the sandbox died")
        } else {
            anyhow!("the sandbox died: {}", one_line(&errors_text, 500))
        }
    }
}
