//! Where a Worker's commands and a grader's tests run. Files, commands and snapshots all pass
//! through [`Sandbox`], because only the sandbox knows who owns its files.

mod command;
mod compose;
pub mod conformance;
mod container;
mod docker;
mod host_access;
mod launcher;
mod local;
mod output;
mod program;
mod resources;
mod saved;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

pub use command::Command;
pub use compose::{
    ComposeFile, ComposeService, FailedService, LostService, MAIN_SERVICE, ServiceVolume, StartCondition,
};
pub use container::{Container, DockerBuildOptions, Image, Pin, Replacement};
pub use docker::{CleanOptions, Daemon, HELPER_ARGUMENT, serve_as_helper};
pub use host_access::{HiddenPaths, HostAccess};
pub use launcher::{Engine, Launcher};
pub use local::bwrap::SEARCH_PATH;
pub use local::{entry::serve as serve_as_guest, guest::GUEST_ARGUMENT};
pub use output::{Exit, Output};
pub use program::Program;
pub use resources::{Exceeded, ResourceLimits};
pub use saved::SavedFiles;

use crate::net::{HostPattern, OpenHost, Refusal};
use crate::protocol::services::Services;
use crate::protocol::setting::Network;
use crate::util::disk;
use crate::util::process_group::ProcessGroup;
use crate::workspace::{Bundle, SavedState, SnapshotId, SystemState};

pub type Variables = BTreeMap<String, String>;

/// What a task needs of its sandbox.
#[derive(Clone, Debug)]
pub struct Spec {
    pub workdir: String,
    pub network: Network,
    /// Only for [`Network::Allowlist`].
    pub allowed_hosts: Vec<HostPattern>,
    pub limits: ResourceLimits,
    /// False for a drive, which has the machine to itself and so gets larger default limits.
    pub is_benchmark: bool,
    pub env: Variables,
    pub mounts: Vec<Mount>,
    /// An agent's program and folders. They are not on `PATH`, and no grader has them.
    pub agent_mounts: Vec<Mount>,
    pub agent_logins: Vec<LoginMount>,
    /// An installed agent's way to its model, whatever the network.
    pub agent_hosts: Vec<OpenHost>,
    pub purpose: Purpose,
    /// Ignored by every sandbox but Docker.
    pub container: Container,
    /// The services beside the container. Only Docker has them.
    pub compose: Option<Arc<ComposeFile>>,
    /// Lets [`Sandbox::start_beside`] reach the other sandbox's compose services, which must then be discarded.
    pub joins_compose: bool,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            workdir: "/app".into(),
            network: Network::None,
            allowed_hosts: Vec::new(),
            limits: ResourceLimits::default(),
            is_benchmark: true,
            env: Variables::new(),
            mounts: Vec::new(),
            agent_mounts: Vec::new(),
            agent_logins: Vec::new(),
            agent_hosts: Vec::new(),
            purpose: Purpose::Work,
            container: Container::default(),
            compose: None,
            joins_compose: false,
        }
    }
}

impl Spec {
    /// Fails if the workspace is inside one of these reserved folders, or contains one.
    fn ensure_clear_of<'a>(&self, taken: impl IntoIterator<Item = &'a &'a str>, sandbox: &str) -> Result<()> {
        let workdir = Path::new(&self.workdir);
        match taken.into_iter().find(|taken| workdir.starts_with(taken) || Path::new(taken).starts_with(workdir)) {
            Some(taken) => {
                anyhow::bail!(
                    "{sandbox} cannot put the workspace at {}, which overlaps {taken}; choose another folder for it, or use Docker with --image",
                    self.workdir
                )
            }
            None => Ok(()),
        }
    }

    fn all_mounts(&self) -> impl Iterator<Item = &Mount> {
        self.agent_mounts.iter().filter(|_| self.purpose == Purpose::Work).chain(&self.mounts)
    }

    /// For commands that run as a Worker's do, with none of an agent's programs, logins or hosts.
    pub fn without_agents(self) -> Self {
        Self { agent_mounts: Vec::new(), agent_logins: Vec::new(), agent_hosts: Vec::new(), ..self }
    }

    fn logins(&self) -> impl Iterator<Item = &LoginMount> {
        self.agent_logins.iter().filter(|_| self.purpose == Purpose::Work)
    }

    /// What it may reach besides its network.
    fn open_hosts(&self, host_access: &HostAccess) -> Vec<OpenHost> {
        let for_agent = self.agent_hosts.iter().filter(|_| self.purpose == Purpose::Work);
        host_access.open_hosts.iter().chain(for_agent).cloned().collect()
    }
}

/// The one file of an agent's login.
#[derive(Clone, Debug, PartialEq)]
pub struct LoginMount {
    pub file: PathBuf,
    pub inside: PathBuf,
    pub is_writable: bool,
}

/// A path of this machine that appears at the same place inside. Outside Docker, its `bin` goes on `PATH`.
#[derive(Clone, Debug)]
pub struct Mount {
    pub path: PathBuf,
    pub is_writable: bool,
}

/// What a sandbox is for. It decides which places exist, so a Worker's sandbox has no folder for tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Work,
    Solve,
    Grade,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Workspace,
    /// Only with [`Purpose::Solve`].
    Solution,
    /// Only with [`Purpose::Grade`].
    Tests,
    /// Where a grader leaves its results.
    Verifier,
}

/// A failed file operation. The variant says whose fault it is.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// The request was wrong. A model that made it is told, and goes on.
    #[error("{0}")]
    Request(String),
    /// The sandbox is broken, and the run is unscored.
    #[error("{0:#}")]
    Sandbox(#[from] anyhow::Error),
}

/// The sandbox starts on the task's own files, but not on those that a Worker left.
#[derive(Debug, thiserror::Error)]
#[error("the sandbox cannot start on the files as they were left")]
pub struct Unstartable;

pub struct Listed {
    pub name: String,
    /// The file's type and permission bits, as `stat` gives them.
    pub mode: u32,
    pub size: u64,
    pub link_target: Option<String>,
}

/// A long-lived process. Dropping this ends it.
pub struct Process {
    pub input: Box<dyn AsyncWrite + Send + Unpin>,
    pub output: Box<dyn AsyncRead + Send + Unpin>,
    pub errors: Box<dyn AsyncRead + Send + Unpin>,
    pub _kill_on_drop: Box<dyn Send>,
}

impl Process {
    /// Starts a command that has piped streams, outside any sandbox. Dropping the result ends its whole process group.
    pub fn start(mut command: tokio::process::Command) -> Result<Self> {
        let group = ProcessGroup::for_command(&mut command)?;
        let mut child = command.spawn()?;
        let (Some(input), Some(output), Some(errors)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            anyhow::bail!("the process has no standard streams")
        };
        let _kill_on_drop = Box::new((group, child));
        Ok(Self { input: Box::new(input), output: Box::new(output), errors: Box::new(errors), _kill_on_drop })
    }
}

/// A running sandbox. Paths are relative to a [`Place`], and cannot leave it by `..` or by a link.
#[async_trait]
pub trait Sandbox: Send + Sync {
    /// The place's absolute path, as commands see it.
    fn path(&self, place: Place) -> String;

    /// Runs in the workspace with no input. It returns when the shell exits or times out.
    async fn exec(&self, command: &Command) -> Result<Output>;

    async fn spawn(&self, script: &str, env: &Variables) -> Result<Process>;

    /// What commands, and the process of [`Self::spawn`], have left running.
    async fn services(&self) -> Result<Services> {
        Ok(Services::default())
    }

    /// The connections that were refused since the last call.
    fn take_refusals(&self) -> Vec<Refusal> {
        Vec::new()
    }

    /// Starts a sandbox that owns `dir`, and shares this one's loopback and nothing else. `spec` decides which hosts it
    /// may reach. Beside compose services it is instead a clone that shares nothing, unless `spec` joins them.
    async fn start_beside(&self, spec: &Spec, dir: &Path, from: &SavedState) -> Result<Box<dyn Sandbox>>;

    async fn read(&self, place: Place, path: &Path, max_bytes: u64) -> Result<Vec<u8>, FileError>;

    /// The file's text with Unix line ends, or `None` if it is missing or larger than `max_bytes`.
    async fn text_if_any(&self, place: Place, name: &str, max_bytes: u64) -> Result<Option<String>> {
        match self.read(place, Path::new(name), max_bytes).await {
            Ok(bytes) => Ok(Some(disk::normalise(&String::from_utf8_lossy(&bytes)))),
            Err(FileError::Request(_)) => Ok(None),
            Err(FileError::Sandbox(error)) => Err(error),
        }
    }

    /// Writes a file in the workspace. It creates missing folders, and keeps the mode of an existing file.
    async fn write(&self, path: &Path, bytes: Vec<u8>) -> Result<(), FileError>;

    async fn list(&self, path: &Path) -> Result<Vec<Listed>, FileError>;

    /// Copies the bundle into a place. The workspace keeps its other files; any other place is emptied first.
    async fn upload(&self, place: Place, bundle: &Bundle) -> Result<()>;

    async fn snapshot(&self) -> Result<SnapshotId>;

    async fn save_outside(&self) -> Result<SystemState>;

    /// A snapshot whose one entry is the file or folder at this absolute path, if there is one.
    async fn export(&self, _path: &Path) -> Result<Option<SnapshotId>> {
        anyhow::bail!("only Docker can copy files from outside the workspace")
    }

    /// Copies a snapshot into the folder at this absolute path, which keeps its other files.
    async fn import(&self, _folder: &Path, _snapshot: SnapshotId) -> Result<()> {
        anyhow::bail!("only Docker can copy files to outside the workspace")
    }

    /// Ends every process, and keeps the files for [`Launcher::adopt`].
    async fn suspend(&self) -> Result<()>;

    /// Ends every process, and removes the files.
    async fn discard(&self) -> Result<()>;
}

impl FileError {
    pub fn outside() -> Self {
        Self::Request("the path leads outside the workspace".into())
    }

    fn not_a_file() -> Self {
        Self::Request("it is not a regular file".into())
    }

    fn too_large(max_bytes: u64) -> Self {
        Self::Request(format!("it is larger than the limit of {max_bytes} bytes"))
    }
}

async fn remove_sandbox_dir(dir: &Path) -> Result<()> {
    let dir = dir.to_owned();
    disk::blocking(move || disk::remove(&dir).with_context(|| format!("cannot remove {}", dir.display()))).await
}
