//! The helper is this same binary, run inside a container. It does what neither bash nor the engine can: it measures
//! the disk, keeps holes and extended attributes, and relays connections. On an engine with another system or
//! processor, the sandbox works without it.

mod binary;
#[cfg(target_os = "linux")]
mod inside;
pub mod protocol;

use std::io::BufReader;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bollard::container::LogOutput;
use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use futures_util::{TryStreamExt, future};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::io::{StreamReader, SyncIoBridge};
use tracing::debug;

pub use self::binary::{ENVIRONMENT, HelperBinary, MOUNT_POINT, READY, VOLUME_LABEL};
#[cfg(target_os = "linux")]
pub use self::inside::serve;
use self::protocol::{HelperError, HelperMode, HelperRequest, MAX_MESSAGE_BYTES};
use super::{Frames, ROOT};
use crate::util::disk;
use crate::util::text::one_line;
use crate::workspace::{Excess, SnapshotId, Store, TooLarge, snapshot_of_tar};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);
/// For a request that reads no file.
const QUICK_REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ERROR_BYTES: usize = 16 << 10;

#[cfg(not(target_os = "linux"))]
pub fn serve() -> Result<()> {
    bail!("the helper is only for Linux")
}

pub struct Helper {
    api: bollard::Docker,
    container: String,
    binary: Arc<HelperBinary>,
    /// `None` for the container's own.
    user: Option<&'static str>,
    /// `None` until it is needed, and after a command has killed it.
    server: Mutex<Option<HelperStreams>>,
}

pub struct HelperStreams {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: Pin<Box<dyn AsyncRead + Send>>,
    /// Filled as the output is read.
    pub errors: Arc<parking_lot::Mutex<Vec<u8>>>,
}

impl HelperStreams {
    pub fn new(input: Pin<Box<dyn AsyncWrite + Send>>, frames: Frames) -> Self {
        let errors = Arc::<parking_lot::Mutex<Vec<u8>>>::default();
        let captured = errors.clone();
        let output = frames.try_filter_map(move |frame| {
            let LogOutput::StdErr { message } = &frame else { return future::ok(Some(frame.into_bytes())) };
            let mut errors = captured.lock();
            if errors.len() < MAX_ERROR_BYTES {
                errors.extend(message);
            }
            future::ok(None)
        });
        Self { input, output: Box::pin(StreamReader::new(output.map_err(std::io::Error::other))), errors }
    }

    async fn exchange(&mut self, request: &[u8]) -> Result<Vec<u8>> {
        self.input.write_all(&[&(request.len() as u32).to_be_bytes(), request].concat()).await?;
        let length = self.output.read_u32().await?;
        ensure!(length <= MAX_MESSAGE_BYTES, "its reply is not valid, so it may not have started");
        let mut answer = vec![0; length as usize];
        self.output.read_exact(&mut answer).await?;
        Ok(answer)
    }
}

impl HelperError {
    fn into_error(self) -> anyhow::Error {
        match &self {
            Self::LongPath(path) => unsavable(self.to_string(), Excess::PathLength, path.as_ref()),
            Self::UnmappedHoles(path) => unsavable(self.to_string(), Excess::Holes, path.as_ref()),
            Self::Other(_) => self.into(),
        }
    }
}

impl Helper {
    pub fn new(api: &bollard::Docker, container: &str, binary: Arc<HelperBinary>) -> Self {
        Self { api: api.clone(), container: container.into(), binary, user: Some(ROOT), server: Mutex::default() }
    }

    pub fn with_containers_user(self) -> Self {
        Self { user: None, ..self }
    }

    async fn launch(&self, role: HelperMode, arguments: &[String]) -> Result<HelperStreams> {
        let config = ExecConfig {
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            cmd: Some(self.binary.command(role, arguments)),
            env: Some(ENVIRONMENT.map(Into::into).into()),
            user: self.user.map(Into::into),
            working_dir: Some("/".into()),
            ..<_>::default()
        };
        let id = self.api.create_exec(&self.container, config).await.context("the container is not running")?.id;
        match self.api.start_exec(&id, None).await? {
            StartExecResults::Attached { output, input } => Ok(HelperStreams::new(input, output)),
            StartExecResults::Detached => bail!("Docker did not attach to the helper"),
        }
    }

    /// Sends a request, and restarts the helper once if a command has killed it. `T` must match the request.
    pub async fn ask<T: DeserializeOwned>(&self, request: &HelperRequest) -> Result<T> {
        let is_quick = matches!(
            request,
            HelperRequest::FreeSpace | HelperRequest::SocketHolders | HelperRequest::HasConnection { .. }
        );
        let time_limit = if is_quick { QUICK_REQUEST_TIMEOUT } else { REQUEST_TIMEOUT };
        let request = postcard::to_stdvec(request)?;
        let mut slot = self.server.lock().await;
        loop {
            // The streams are taken out of the slot, so that a cancelled call leaves no half-read answer for the next.
            let is_new = slot.is_none();
            let mut server = match slot.take() {
                Some(server) => server,
                None => self.launch(HelperMode::Serve, &[]).await?,
            };
            match timeout(time_limit, server.exchange(&request)).await.context("it stopped answering").flatten() {
                Ok(answer) => {
                    *slot = Some(server);
                    return postcard::from_bytes::<Result<T, HelperError>>(&answer)?.map_err(HelperError::into_error);
                }
                Err(error) if is_new => {
                    let output_text = one_line(&String::from_utf8_lossy(&server.errors.lock()), 300);
                    return Err(
                        error.context(format!("looparena's helper does not run in the container ({output_text})"))
                    );
                }
                Err(error) => debug!(container = self.container, "restarting the helper: {error:#}"),
            }
        }
    }

    pub async fn snapshot(&self, folder: &str, store: Arc<Store>) -> Result<SnapshotId> {
        let HelperStreams { input: _input, output, errors } =
            self.launch(HelperMode::Archive, &[folder.into()]).await?;
        let mut archive = BufReader::with_capacity(1 << 18, SyncIoBridge::new(output));
        let snapshot = disk::blocking(move || snapshot_of_tar(&store, &mut archive)).await;
        snapshot.map_err(|error| serde_json::from_slice(&errors.lock()).map_or(error, HelperError::into_error))
    }
}

/// Sends a request that has no answer. False if the helper does not run, and the caller must do without it.
pub async fn try_helper(helper: Option<&Helper>, request: &HelperRequest) -> Result<bool> {
    let Some(helper) = helper else { return Ok(false) };
    match helper.ask::<()>(request).await {
        Err(error) if error.is::<TooLarge>() || error.is::<HelperError>() => Err(error),
        Err(error) => {
            debug!(container = helper.container, "going on without the helper: {error:#}");
            Ok(false)
        }
        Ok(()) => Ok(true),
    }
}

/// The error for files that keep a container from being saved, which counts as the Worker's failure.
pub fn unsavable(cause: String, excess: Excess, path: &Path) -> anyhow::Error {
    anyhow::Error::new(TooLarge { excess, path: path.into() }).context(cause)
}
