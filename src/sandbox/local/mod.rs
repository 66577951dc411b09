//! The two sandboxes whose files are a folder of this machine: bubblewrap and the bare host.

pub mod bwrap;
mod certificates;
mod channel;
pub mod entry;
mod files;
pub mod guest;
mod layout;
mod network;
mod setup;

use std::path::Path;
use std::sync::{Arc, LazyLock, Weak};

use anyhow::{Context, Result};
use async_trait::async_trait;
use parking_lot::Mutex;
use rustix::process::Pid;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tracing::debug;

use self::bwrap::NetworkNamespace;
use self::channel::Channel;
use self::layout::LocalLayout;
use self::network::{Loopback, sockets};
pub use self::setup::LocalLauncher;
use self::setup::LocalSetup;
use super::command::READ_AND_RUN;
use super::{Command, FileError, Listed, Output, Place, Process, Sandbox, Spec, Variables, remove_sandbox_dir};
use crate::net::{Proxy, Refusal};
use crate::protocol::services::Services;
use crate::util::disk::{self, blocking};
use crate::util::process_group::ProcessGroup;
use crate::workspace::{Bundle, SavedState, SnapshotId, Snapshotter, SystemState};

/// A start has a time limit, which thousands that share the processors would all pass.
static STARTS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(4 * std::thread::available_parallelism().map_or(1, usize::from)));

pub struct LocalSandbox {
    setup: LocalSetup,
    channel: Channel,
    /// `None` where the network is this machine's.
    network: Option<(Loopback, Proxy)>,
    spawned: Mutex<Vec<Weak<tokio::process::Child>>>,
    workspace_snapshotter: Arc<Mutex<Snapshotter>>,
    system_snapshotter: Arc<Mutex<Snapshotter>>,
}

impl LocalSandbox {
    /// With `beside`, the new sandbox joins that one's private loopback, if both have one.
    pub async fn create(
        launcher: &LocalLauncher,
        spec: &Spec,
        dir: &Path,
        from: Option<&SavedState>,
        beside: Option<&Self>,
    ) -> Result<Self> {
        let layout = LocalLayout::at(dir)?;
        let store = launcher.store.clone();
        let from = from.cloned();
        let layout = blocking(move || layout.create(&store, from.as_ref()).map(|()| layout)).await?;
        Self::open(LocalSetup { launcher: launcher.clone(), spec: spec.clone(), layout }, beside).await
    }

    pub async fn adopt(launcher: &LocalLauncher, spec: &Spec, dir: &Path) -> Result<Option<Self>> {
        let setup = LocalSetup { launcher: launcher.clone(), spec: spec.clone(), layout: LocalLayout::at(dir)? };
        if setup.layout.is_complete() { Self::open(setup, None).await.map(Some) } else { Ok(None) }
    }

    async fn open(setup: LocalSetup, beside: Option<&Self>) -> Result<Self> {
        let _permit = STARTS.acquire().await?;
        setup.write_network_files()?;
        let binary = channel::own_binary()?;
        let limits = setup.guest_limits()?;
        let start = |namespace, sockets: &[_]| Channel::start(setup.program(&binary, &limits, namespace)?, sockets);
        let shared = beside.and_then(|other| Some((other, &other.network.as_ref()?.0)));
        let (channel, network) = match (setup.policy().map(Proxy::new), shared) {
            (None, _) => (start(NetworkNamespace::Host, &[])?, None),
            (Some(proxy), None) => {
                let channel = start(NetworkNamespace::New, &Loopback::sockets_for(&proxy))?;
                let loopback = Loopback::open(&proxy, &channel).await?;
                (channel, Some((loopback, proxy)))
            }
            (Some(proxy), Some((other, loopback))) => {
                let channel = start(other.namespace().await?, &[])?;
                let loopback = loopback.share_with(channel.process().await?, &proxy);
                (channel, Some((loopback, proxy)))
            }
        };
        channel.wait_until_ready(&setup.path(Place::Workspace)).await?;
        let snapshotter = |root| Arc::new(Mutex::new(Snapshotter::new(setup.launcher.store.clone(), root)));
        let workspace_snapshotter = snapshotter(setup.layout.place(Place::Workspace));
        let system_snapshotter = snapshotter(setup.layout.outside());
        Ok(Self { setup, channel, network, spawned: Mutex::default(), workspace_snapshotter, system_snapshotter })
    }

    /// The network namespace that another process must join to share this sandbox's network.
    async fn namespace(&self) -> Result<NetworkNamespace> {
        if self.network.is_none() {
            return Ok(NetworkNamespace::Host);
        }
        let bubblewrap = self.channel.process().await?;
        let guest =
            blocking(move || sockets::process_tree(bubblewrap).get(1).copied().context("the sandbox died")).await?;
        Ok(NetworkNamespace::Of(guest))
    }
}

async fn snapshot_with(snapshotter: &Arc<Mutex<Snapshotter>>) -> Result<SnapshotId> {
    let snapshotter = snapshotter.clone();
    blocking(move || snapshotter.lock().snapshot()).await
}

fn pid_of(child: &tokio::process::Child) -> Option<Pid> {
    Pid::from_raw(child.id()? as i32)
}

#[async_trait]
impl Sandbox for LocalSandbox {
    fn path(&self, place: Place) -> String {
        self.setup.path(place)
    }

    async fn exec(&self, command: &Command) -> Result<Output> {
        let dir = self.setup.layout.root().display();
        let output =
            self.channel.exec(command).await.inspect_err(|error| debug!(%dir, "the sandbox failed: {error:#}"))?;
        if let Some(limit) = output.exceeded {
            debug!(%dir, "processes were killed for passing {limit}");
        }
        Ok(output)
    }

    async fn spawn(&self, script: &str, env: &Variables) -> Result<Process> {
        let mut command = self.setup.program("bash", env, self.namespace().await?)?;
        let prelude = channel::prelude(&self.path(Place::Workspace));
        command.args(["--norc", "-c", &format!("umask 022; {prelude}{READ_AND_RUN}")]);
        let group = ProcessGroup::for_command(&mut command)?;
        let mut child = command.spawn().context("cannot start a process in the sandbox")?;
        let streams = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(mut input), Some(output), Some(errors)) = streams else {
            anyhow::bail!("the process has no standard streams")
        };
        // A process that has already exited reads nothing, and its standard error says why.
        input.write_all(format!("{script}\0").as_bytes()).await.ok();
        let child = Arc::new(child);
        self.spawned.lock().push(Arc::downgrade(&child));
        Ok(Process {
            input: Box::new(input),
            output: Box::new(output),
            errors: Box::new(errors),
            _kill_on_drop: Box::new((group, child)),
        })
    }

    async fn services(&self) -> Result<Services> {
        let mut services = self.channel.services().await?;
        let spawned: Vec<_> = self.spawned.lock().iter().filter_map(|child| pid_of(&*child.upgrade()?)).collect();
        for process in spawned {
            services.ports.extend(blocking(move || Ok(sockets::bound_ports(process))).await?);
        }
        Ok(services)
    }

    fn take_refusals(&self) -> Vec<Refusal> {
        self.network.as_ref().map(|(_, proxy)| proxy.take_refusals()).unwrap_or_default()
    }

    async fn start_beside(&self, spec: &Spec, dir: &Path, from: &SavedState) -> Result<Box<dyn Sandbox>> {
        remove_sandbox_dir(dir).await?;
        let started = Self::create(&self.setup.launcher, spec, dir, Some(from), Some(self)).await;
        Ok(Box::new(started.context("cannot start the sandbox")?))
    }

    async fn read(&self, place: Place, path: &Path, max_bytes: u64) -> Result<Vec<u8>, FileError> {
        files::within(self.setup.layout.place(place), path, move |dir, path| files::read(dir, path, max_bytes)).await
    }

    async fn write(&self, path: &Path, bytes: Vec<u8>) -> Result<(), FileError> {
        let workspace = self.setup.layout.place(Place::Workspace);
        files::within(workspace, path, move |dir, path| files::write(dir, path, &bytes)).await
    }

    async fn list(&self, path: &Path) -> Result<Vec<Listed>, FileError> {
        files::within(self.setup.layout.place(Place::Workspace), path, files::list).await
    }

    async fn upload(&self, place: Place, bundle: &Bundle) -> Result<()> {
        let layout = self.setup.layout.clone();
        let bundle = bundle.clone();
        blocking(move || {
            if place != Place::Workspace {
                layout.empty(place)?;
            }
            disk::open_to_owner(&layout.place(place))?;
            bundle.write_to(&layout.place(place))
        })
        .await
    }

    async fn snapshot(&self) -> Result<SnapshotId> {
        snapshot_with(&self.workspace_snapshotter).await
    }

    async fn save_outside(&self) -> Result<SystemState> {
        snapshot_with(&self.system_snapshotter).await.map(SystemState::Folders)
    }

    async fn suspend(&self) -> Result<()> {
        debug!(dir = %self.setup.layout.root().display(), "suspending the sandbox");
        self.channel.close().await
    }

    async fn discard(&self) -> Result<()> {
        debug!(dir = %self.setup.layout.root().display(), "discarding the sandbox");
        self.channel.close().await?;
        self.setup.layout.mark_incomplete()?;
        remove_sandbox_dir(self.setup.layout.root()).await
    }
}
