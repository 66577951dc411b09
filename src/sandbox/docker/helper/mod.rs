//! This binary inside a container, where it does what neither bash nor the engine can: it measures the disk, keeps
//! holes and extended attributes, and relays connections. An engine for another system or processor does without.

mod binary;
#[cfg(target_os = "linux")]
mod inside;
pub mod protocol;

use std::io::BufReader;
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

pub use self::binary::{Binary, ENVIRONMENT, READY};
#[cfg(target_os = "linux")]
pub use self::inside::serve;
use self::protocol::{Fault, MAX_MESSAGE_BYTES, Request, Role};
use super::ROOT;
use super::commit::unsavable;
use super::exec::Frames;
use crate::util::disk;
use crate::util::text::one_line;
use crate::workspace::{Excess, SnapshotId, Store, snapshot_of_tar};

const PATIENCE: Duration = Duration::from_secs(600);
/// For a request that reads no file.
const SHORT_PATIENCE: Duration = Duration::from_secs(20);
const MAX_ERROR_BYTES: usize = 16 << 10;

#[cfg(not(target_os = "linux"))]
pub fn serve() -> Result<()> {
    bail!("the helper is only for Linux")
}

pub struct Helper {
    api: bollard::Docker,
    container: String,
    binary: Arc<Binary>,
    /// `None` until it is needed, and after a command has killed it.
    server: Mutex<Option<Streams>>,
}

pub struct Streams {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: Pin<Box<dyn AsyncRead + Send>>,
    /// Filled as the output is read.
    pub errors: Arc<parking_lot::Mutex<Vec<u8>>>,
}

impl Streams {
    pub fn new(input: Pin<Box<dyn AsyncWrite + Send>>, frames: Frames) -> Self {
        let errors = Arc::<parking_lot::Mutex<Vec<u8>>>::default();
        let heard = errors.clone();
        let output = frames.try_filter_map(move |frame| {
            let LogOutput::StdErr { message } = &frame else { return future::ok(Some(frame.into_bytes())) };
            let mut errors = heard.lock();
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
        ensure!(length <= MAX_MESSAGE_BYTES, "it did not start");
        let mut answer = vec![0; length as usize];
        self.output.read_exact(&mut answer).await?;
        Ok(answer)
    }
}

impl Fault {
    fn into_error(self) -> anyhow::Error {
        match &self {
            Self::LongPath(path) => unsavable(self.to_string(), Excess::PathLength, path.as_ref()),
            Self::UnmappedHoles(path) => unsavable(self.to_string(), Excess::Holes, path.as_ref()),
            Self::Other(_) => self.into(),
        }
    }
}

impl Helper {
    pub fn new(api: &bollard::Docker, container: &str, binary: Arc<Binary>) -> Self {
        Self { api: api.clone(), container: container.into(), binary, server: Mutex::default() }
    }

    async fn launch(&self, role: Role, arguments: &[String]) -> Result<Streams> {
        let config = ExecConfig {
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            cmd: Some(self.binary.command(role, arguments)),
            env: Some(ENVIRONMENT.map(Into::into).into()),
            user: Some(ROOT.into()),
            working_dir: Some("/".into()),
            ..<_>::default()
        };
        let id = self.api.create_exec(&self.container, config).await.context("the container is not running")?.id;
        match self.api.start_exec(&id, None).await? {
            StartExecResults::Attached { output, input } => Ok(Streams::new(input, output)),
            StartExecResults::Detached => bail!("the engine gave no streams"),
        }
    }

    /// The type of the answer depends on the request.
    pub async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let is_quick = matches!(request, Request::Disk | Request::SocketHolders | Request::HasConnection { .. });
        let patience = if is_quick { SHORT_PATIENCE } else { PATIENCE };
        let request = postcard::to_stdvec(request)?;
        let mut slot = self.server.lock().await;
        loop {
            // Taken out, so that a caller who gives up leaves no half-read answer behind.
            let is_new = slot.is_none();
            let mut server = match slot.take() {
                Some(server) => server,
                None => self.launch(Role::Serve, &[]).await?,
            };
            match timeout(patience, server.exchange(&request)).await.context("it stopped answering").flatten() {
                Ok(answer) => {
                    *slot = Some(server);
                    return postcard::from_bytes::<Result<T, Fault>>(&answer)?.map_err(Fault::into_error);
                }
                Err(error) if is_new => {
                    let said = one_line(&String::from_utf8_lossy(&server.errors.lock()), 300);
                    return Err(error.context(format!("looparena's helper does not run in the container ({said})")));
                }
                Err(_) => {}
            }
        }
    }

    pub async fn snapshot(&self, folder: &str, store: Arc<Store>) -> Result<SnapshotId> {
        let Streams { input: _input, output, errors } = self.launch(Role::Archive, &[folder.into()]).await?;
        let mut archive = BufReader::with_capacity(1 << 18, SyncIoBridge::new(output));
        let snapshot = disk::blocking(move || snapshot_of_tar(&store, &mut archive)).await;
        snapshot.map_err(|error| serde_json::from_slice(&errors.lock()).map_or(error, Fault::into_error))
    }
}
