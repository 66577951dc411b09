//! Starts sandboxes of one kind.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::docker::{self, Daemon};
use super::local::{Local, bwrap};
use super::{Image, Progress, Sandbox, Spec};
use crate::net::OpenHost;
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

/// What of this machine a sandbox is to show and to hide.
#[derive(Clone, Default)]
pub struct HostAccess {
    /// Toolchains to show, read-only.
    pub mounts: Vec<PathBuf>,
    /// Paths to cover even where they lie inside something that is shown.
    pub hidden: Vec<PathBuf>,
    /// For Docker, where a task has no image of its own.
    pub image: Option<String>,
    /// What the user lets every sandbox reach, whatever its network.
    pub open_hosts: Vec<OpenHost>,
}

#[derive(Clone)]
pub struct Launcher {
    pub engine: Engine,
    pub store: Arc<Store>,
    pub host_access: Arc<HostAccess>,
}

impl Engine {
    /// Fails with the cause and the mend if this kind of sandbox cannot run here.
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
            Engine::Docker(_) => self.image(spec).and_then(|_| docker::check(spec)),
            Engine::Host => Ok(()),
        }
    }

    pub fn image(&self, spec: &Spec) -> Result<Image> {
        let given = || self.host_access.image.as_ref().map(Image::named);
        spec.container.image.clone().or_else(given).context("the task names no image for Docker; name one with --image")
    }

    /// Does the slow work that the first start would do: pulls or builds an image, and shows that it can serve.
    pub async fn prepare(&self, spec: &Spec, progress: Progress<'_>) -> Result<()> {
        let Engine::Docker(daemon) = &self.engine else { return Ok(()) };
        let image = daemon.obtain(&self.image(spec)?, progress).await?;
        if daemon.is_untried(&image.id, spec.container.user.as_deref()) {
            self.start(spec, disk::Scratch::new()?.path(), None).await?.discard().await?;
        }
        Ok(())
    }

    /// The host sandbox enforces none.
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

    /// Starts a sandbox that owns `dir`, in place of any that was there.
    pub async fn start(&self, spec: &Spec, dir: &Path, from: Option<&SavedState>) -> Result<Box<dyn Sandbox>> {
        self.clear(dir).await?;
        let started = match &self.engine {
            Engine::Docker(daemon) => docker::Setup::new(daemon, self, spec, dir).await?.create(from).await.map(boxed),
            Engine::Bwrap | Engine::Host => Local::create(self, spec, dir, from, None).await.map(boxed),
        };
        started.context("cannot start the sandbox")
    }

    /// Takes over the sandbox that an earlier process left in `dir`, if it is still there.
    pub async fn adopt(&self, spec: &Spec, dir: &Path) -> Result<Option<Box<dyn Sandbox>>> {
        let context = "cannot restart the sandbox";
        Ok(match &self.engine {
            Engine::Docker(daemon) => {
                docker::Setup::new(daemon, self, spec, dir).await?.adopt().await.context(context)?.map(boxed)
            }
            Engine::Bwrap | Engine::Host => Local::adopt(self, spec, dir).await.context(context)?.map(boxed),
        })
    }

    /// Ends the container in `dir`, and starts one with all its files and another spec.
    pub async fn remake(&self, spec: &Spec, dir: &Path) -> Result<Box<dyn Sandbox>> {
        let Engine::Docker(daemon) = &self.engine else { anyhow::bail!("only a container can be remade") };
        docker::Setup::new(daemon, self, spec, dir).await?.remake().await.map(boxed)
    }

    /// Removes what is left of every sandbox in or under `dir`.
    pub async fn clear(&self, dir: &Path) -> Result<()> {
        if let Engine::Docker(daemon) = &self.engine {
            daemon.clear(dir).await?;
        }
        let dir = dir.to_owned();
        disk::blocking(move || disk::remove(&dir).with_context(|| format!("cannot remove {}", dir.display()))).await
    }
}

fn boxed(sandbox: impl Sandbox + 'static) -> Box<dyn Sandbox> {
    Box::new(sandbox)
}
