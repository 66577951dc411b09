//! Starts sandboxes of one kind.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use tracing::debug;

use super::docker::{self, ContainerSetup, Daemon, DockerLauncher};
use super::local::{LocalLauncher, LocalSandbox, bwrap};
use super::{HostAccess, Image, Sandbox, Spec, remove_sandbox_dir};
use crate::protocol::setting::{Isolation, Network, SandboxKind};
use crate::util::disk;
use crate::workspace::{SavedState, Store};

/// A kind of sandbox that was found to work on this machine.
#[derive(Clone)]
pub enum Engine {
    Bwrap,
    Docker(Arc<Daemon>),
    Host,
}

#[derive(Clone)]
pub struct Launcher {
    pub engine: Engine,
    pub store: Arc<Store>,
    pub host_access: Arc<HostAccess>,
}

impl Engine {
    /// If this kind of sandbox cannot run here, the error says why and how to fix it.
    pub async fn find(kind: SandboxKind) -> Result<Self> {
        match kind {
            SandboxKind::Bwrap => bwrap::probe().await.map(|()| Self::Bwrap),
            SandboxKind::Docker => Daemon::connect().await.map(Self::Docker),
            SandboxKind::Host => Ok(Self::Host),
        }
    }

    pub fn kind(&self) -> SandboxKind {
        match self {
            Self::Bwrap => SandboxKind::Bwrap,
            Self::Docker(_) => SandboxKind::Docker,
            Self::Host => SandboxKind::Host,
        }
    }
}

impl Launcher {
    /// Refuses a spec that this engine cannot honour.
    pub fn accepts(&self, spec: &Spec) -> Result<()> {
        match self.engine {
            Engine::Bwrap => bwrap::check(spec, &self.host_access),
            Engine::Docker(_) => self.image(spec).and_then(|_| docker::check(spec, &self.host_access)),
            Engine::Host => Ok(()),
        }
    }

    /// Refuses a folder under which this engine cannot start a sandbox.
    pub fn accepts_folder(&self, dir: &Path) -> Result<()> {
        if matches!(self.engine, Engine::Bwrap) { bwrap::ensure_reachable(dir) } else { Ok(()) }
    }

    pub fn image(&self, spec: &Spec) -> Result<Image> {
        self.host_access.image_for(spec)
    }

    /// Pulls or builds the image, and starts it once, so that a bad image fails before any model call.
    pub async fn prepare(&self, spec: &Spec) -> Result<()> {
        let Engine::Docker(daemon) = &self.engine else { return Ok(()) };
        let image = daemon.obtain(&self.image(spec)?).await?;
        if daemon.is_untried(&image.id, spec.container.user.as_deref()) || spec.compose.is_some() {
            self.start(spec, disk::Scratch::new()?.path(), None).await?.discard().await?;
        }
        Ok(())
    }

    /// The network that the sandbox really has. The `host` sandbox cannot restrict it.
    pub fn network_in_force(&self, spec: &Spec) -> Network {
        if matches!(self.engine, Engine::Host) { Network::Host } else { spec.network }
    }

    pub fn isolation(&self, spec: &Spec) -> Isolation {
        let image = match (&self.engine, self.image(spec)) {
            (Engine::Docker(daemon), Ok(image)) => daemon.known_id(&image),
            _ => None,
        };
        Isolation { sandbox: self.engine.kind(), network: self.network_in_force(spec), image }
    }

    /// `None` unless the engine is Docker.
    pub(super) fn docker(&self) -> Option<DockerLauncher> {
        let Engine::Docker(daemon) = &self.engine else { return None };
        Some(DockerLauncher {
            daemon: daemon.clone(),
            store: self.store.clone(),
            host_access: self.host_access.clone(),
        })
    }

    fn local(&self) -> LocalLauncher {
        let uses_bwrap = matches!(self.engine, Engine::Bwrap);
        LocalLauncher { uses_bwrap, store: self.store.clone(), host_access: self.host_access.clone() }
    }

    /// Starts a sandbox that owns `dir`, in place of any that was there.
    pub async fn start(&self, spec: &Spec, dir: &Path, from: Option<&SavedState>) -> Result<Box<dyn Sandbox>> {
        self.clear(dir).await?;
        let start_time = Instant::now();
        let started = match self.docker() {
            Some(docker) => ContainerSetup::new(&docker, spec, dir).await?.create(from).await.map(boxed),
            None => LocalSandbox::create(&self.local(), spec, dir, from, None).await.map(boxed),
        };
        debug!(
            dir = %dir.display(),
            kind = ?self.engine.kind(),
            purpose = ?spec.purpose,
            network = ?self.network_in_force(spec),
            from_saved_state = from.is_some(),
            ms = start_time.elapsed().as_millis(),
            "{}",
            if started.is_ok() { "sandbox started" } else { "sandbox failed to start" }
        );
        started.context("cannot start the sandbox")
    }

    /// Takes over the sandbox that an earlier attempt left in `dir`, if it is still there.
    pub async fn adopt(&self, spec: &Spec, dir: &Path) -> Result<Option<Box<dyn Sandbox>>> {
        let context = "cannot restart the sandbox";
        let start_time = Instant::now();
        let adopted = match self.docker() {
            Some(docker) => ContainerSetup::new(&docker, spec, dir).await?.adopt().await.context(context)?.map(boxed),
            None => LocalSandbox::adopt(&self.local(), spec, dir).await.context(context)?.map(boxed),
        };
        let outcome = if adopted.is_some() { "sandbox restarted" } else { "no sandbox to restart" };
        debug!(dir = %dir.display(), ms = start_time.elapsed().as_millis(), "{outcome}");
        Ok(adopted)
    }

    /// Replaces the container in `dir` with one that has the same files and a different spec.
    pub async fn remake(&self, spec: &Spec, dir: &Path) -> Result<Box<dyn Sandbox>> {
        let docker = self.docker().context("only a Docker sandbox can be recreated with other settings")?;
        ContainerSetup::new(&docker, spec, dir).await?.remake().await.map(boxed)
    }

    /// Removes what is left of every sandbox in or under `dir`.
    pub async fn clear(&self, dir: &Path) -> Result<()> {
        match self.docker() {
            Some(docker) => docker.clear(dir).await,
            None => remove_sandbox_dir(dir).await,
        }
    }
}

fn boxed(sandbox: impl Sandbox + 'static) -> Box<dyn Sandbox> {
    Box::new(sandbox)
}
