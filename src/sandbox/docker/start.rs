//! Makes a container, or takes over one that an earlier process left.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bollard::models::ContainerCreateBody;
use tokio::task::JoinSet;

use super::beside::Neighbour;
use super::commit::try_helper;
use super::create::{SETTINGS_LABEL, settings_hash};
use super::daemon::{Daemon, if_found};
use super::helper::protocol::Request;
use super::helper::{Helper, READY};
use super::home::Home;
use super::image::Found;
use super::limits::Limits;
use super::processes::{Processes, Tag};
use super::records::Records;
use super::warden::{BadFiles, ContainerInit};
use super::{Docker, ROOT, replace};
use crate::protocol::setting::Network;
use crate::sandbox::command::UNATTENDED;
use crate::sandbox::{Command, Launcher, Spec, Unstartable, Variables};
use crate::workspace::{Owner, SavedState, SystemState};

const ENTRYPOINT_SECONDS: u64 = 60;

pub struct Setup<'a> {
    pub(super) daemon: &'a Arc<Daemon>,
    pub(super) launcher: &'a Launcher,
    pub(super) spec: &'a Spec,
    pub(super) image: Arc<Found>,
    pub(super) home: Home,
    pub(super) neighbour: Option<Neighbour>,
}

/// A container that has yet to start.
#[derive(Default)]
struct Stopped {
    id: String,
    hosts: Option<Vec<u8>>,
    /// Links that stand for removed files.
    removed: Vec<PathBuf>,
    replaced: Vec<PathBuf>,
}

/// Only for a container that was to start on files that someone has worked on.
fn blame_files(error: anyhow::Error) -> anyhow::Error {
    match error.is::<BadFiles>() {
        true => anyhow::Error::new(Unstartable).context(format!("{error:#}")),
        false => error,
    }
}

impl<'a> Setup<'a> {
    pub async fn new(daemon: &'a Arc<Daemon>, launcher: &'a Launcher, spec: &'a Spec, dir: &Path) -> Result<Self> {
        let image = daemon.obtain(&launcher.image(spec)?, &|_| {}).await?;
        daemon.note_store(&launcher.store.dir().canonicalize()?).await?;
        Ok(Self { daemon, launcher, spec, image, home: Home::at(dir)?, neighbour: None })
    }

    pub async fn create(self, from: Option<&SavedState>) -> Result<Docker> {
        let made = self.make(from).await;
        if made.is_err() {
            self.launcher.clear(self.home.dir()).await.ok();
        }
        if from.is_some() { made.map_err(blame_files) } else { made }
    }

    async fn make(&self, from: Option<&SavedState>) -> Result<Docker> {
        let outside = from.and_then(|state| state.outside.as_ref());
        let image = match outside {
            None => &self.image.id,
            Some(SystemState::Image(id)) => self.daemon.ensure_saved(id).await.map(|()| id)?,
            Some(SystemState::Folders(_)) => bail!("the state was saved by another kind of sandbox than Docker"),
        };
        let replacements = &self.spec.container.replacements;
        let mut stopped = self.new_container(image).await?;
        stopped.removed = replace::apply(&self.daemon.api, &stopped.id, &self.launcher.store, replacements).await?;
        stopped.replaced = replacements.iter().map(|replacement| replacement.path.clone()).collect();
        let sandbox = self.open(stopped).await?;
        if replacements.is_empty() && self.image.entrypoint.is_empty() {
            sandbox.copies.lock().image = Some(image.clone());
        }
        if outside.is_none() {
            sandbox.hand_over_workdir().await?;
        }
        if let Some(state) = from {
            sandbox.restore(state.workspace).await?;
        }
        sandbox.ensure_enterable().await?;
        sandbox.renew_logs().await?;
        sandbox.limits.start_counting().await?;
        self.home.mark_complete()?;
        Ok(sandbox)
    }

    /// A process that was killed leaves the container itself, and one that ended well an image of it.
    pub async fn adopt(self) -> Result<Option<Docker>> {
        if !self.home.is_complete() {
            return Ok(None);
        }
        self.daemon.claim(&self.home)?;
        let Some(stopped) = self.left_container().await? else { return Ok(None) };
        let sandbox = self.open(stopped).await.map_err(blame_files)?;
        sandbox.ensure_enterable().await.map_err(blame_files)?;
        sandbox.limits.start_counting().await?;
        Ok(Some(sandbox))
    }

    async fn left_container(&self) -> Result<Option<Stopped>> {
        let left = if_found(self.daemon.api.inspect_container(&self.home.container(), None).await)?;
        if let Some((id, config)) = left.and_then(|left| left.id.zip(left.config)) {
            let wanted = settings_hash(&self.config().await?)?;
            if config.labels.unwrap_or_default().get(SETTINGS_LABEL) == Some(&wanted) {
                self.daemon.stop(&id).await?;
                let hosts = self.daemon.hosts_of(&id).await?;
                return Ok(Some(Stopped { id, hosts, ..Stopped::default() }));
            }
            self.daemon.shelve(&id, &self.home).await?;
        }
        let suspended = self.home.suspended_image();
        match self.daemon.has(&suspended).await? {
            true => self.new_container(&suspended).await.map(Some),
            false => Ok(None),
        }
    }

    /// A container's network and limits are fixed, so its files move to a new one.
    pub async fn remake(self) -> Result<Docker> {
        self.daemon.shelve(&self.home.container(), &self.home).await?;
        self.adopt().await?.context("the container is gone")
    }

    async fn new_container(&self, image: &str) -> Result<Stopped> {
        let config = ContainerCreateBody { image: Some(image.into()), ..self.config().await? };
        let id = self.daemon.create(&self.home, self.launcher, config).await?;
        let records = match image == self.image.id {
            true => Records::of_task_image(),
            false => Records::read(&self.daemon.api, &id).await?,
        };
        records.keep_changes(&self.home)?;
        Ok(Stopped { id, hosts: records.hosts, ..Stopped::default() })
    }

    pub(super) fn workdir(&self) -> String {
        let image_workdir = self.image.workdir.as_ref().filter(|_| self.spec.container.prefers_image_workdir);
        image_workdir.unwrap_or(&self.spec.workdir).trim_end_matches('/').to_owned()
    }

    fn variables(&self) -> Variables {
        let mut variables: Variables = UNATTENDED.map(|(name, value)| (name.into(), value.into())).into();
        variables.extend(self.spec.env.clone());
        variables
    }

    /// The volume is shared, so what is copied to it appears in the running container.
    async fn helper_for(&self, container: &str, warden: &ContainerInit) -> Result<Option<Arc<Helper>>> {
        let Ok(binary) = &self.daemon.binary else { return Ok(None) };
        let is_there = async || warden.ask(&format!("[[ -e {READY} ]]")).await;
        if !is_there().await? {
            let _turn = self.daemon.installing.lock().await;
            if !is_there().await? {
                let home = self.home.unique_part("helper");
                let installed = binary.install(self.daemon, self.launcher, &home, &self.image.id).await;
                installed.context("cannot copy looparena's helper to the engine")?;
            }
        }
        Ok(Some(Arc::new(Helper::new(&self.daemon.api, container, binary.clone()))))
    }

    async fn open(&self, stopped: Stopped) -> Result<Docker> {
        let or_root = |user: &str| if user.is_empty() { ROOT.to_owned() } else { user.to_owned() };
        let warden = Arc::new(ContainerInit::start(&self.daemon.api, &stopped.id).await?);
        let helper = self.helper_for(&stopped.id, &warden).await?;
        let processes = Arc::new(Processes::new(warden.clone()));
        let api = &self.daemon.api;
        let limits = Limits::new(api, &stopped.id, helper.clone(), processes.clone(), self.spec, self.memory_mb());
        let limits = Arc::new(limits);
        let mut watcher = JoinSet::new();
        watcher.spawn(limits.clone().watch());
        let mut sandbox = Docker {
            way_out: self.open_way_out(&stopped.id).await?,
            helper,
            processes,
            limits,
            _watcher: watcher,
            warden,
            id: stopped.id,
            daemon: self.daemon.clone(),
            launcher: self.launcher.clone(),
            home: self.home.clone(),
            purpose: self.spec.purpose,
            workdir: self.workdir(),
            user: or_root(self.spec.container.user.as_ref().unwrap_or(&self.image.user)),
            owner: Owner::ROOT,
            variables: self.variables(),
            first_sockets: None,
            turn: <_>::default(),
            copies: <_>::default(),
        };
        sandbox.remove_links(&stopped.removed).await?;
        let except = stopped.replaced.into_iter().map(Into::into).collect();
        try_helper(sandbox.helper.as_deref(), &Request::PutBack { except }).await?;
        let forwards = self.policy()?.map(|policy| policy.forwards()).unwrap_or_default();
        sandbox.write_hosts(stopped.hosts.as_deref(), &forwards).await?;
        sandbox.owner = sandbox.identify().await?;
        let has_workdir = sandbox.warden.ask(&sandbox.ensure_workdir()).await?;
        ensure!(has_workdir, BadFiles(format!("cannot make the workspace at {}", sandbox.workdir)));
        // A neighbour's entry point has taken the ports.
        if !self.image.entrypoint.is_empty() && self.neighbour.is_none() {
            let command = entrypoint_command(&self.image.entrypoint);
            sandbox.run(&or_root(&self.image.user), &command, Tag::ENTRY_POINT).await?;
        }
        if self.neighbour.is_none() && self.spec.network != Network::Host {
            sandbox.first_sockets = Some(sandbox.listening_inodes().await?);
        }
        Ok(sandbox)
    }
}

/// An entry point may start services that the task needs. It gets a command that does nothing,
/// and is left running if it does not return.
fn entrypoint_command(entrypoint: &[String]) -> Command {
    let words: Vec<_> = entrypoint.iter().map(Command::quote).collect();
    let wait = format!("while kill -0 $! && ((SECONDS < {ENTRYPOINT_SECONDS})); do sleep 0.1; done");
    let script = format!("{} true & {wait}", words.join(" "));
    Command { keeps_leftovers: true, ..Command::new(script, Duration::from_secs(2 * ENTRYPOINT_SECONDS)) }
}
