//! Creates a container from a task's image or a saved state, starts it, and readies it for commands.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bollard::models::ContainerCreateBody;
use tokio::task::JoinSet;

use super::helper::protocol::HelperRequest;
use super::helper::{Helper, READY, try_helper};
use super::image_notes::ImageNotes;
use super::init::{BrokenFiles, ContainerInit};
use super::limits::LimitMonitor;
use super::processes::{ProcessTag, ProcessTracker};
use super::setup::ContainerSetup;
use super::{DockerSandbox, ROOT, replace};
use crate::protocol::setting::Network;
use crate::sandbox::command::UNATTENDED;
use crate::sandbox::{Command, FailedService, Unstartable, Variables};
use crate::workspace::{Owner, SavedState, SystemState};

const ENTRYPOINT_SECONDS: u64 = 60;

/// A container that has yet to start.
#[derive(Default)]
pub(super) struct StoppedContainer {
    pub id: String,
    pub hosts: Option<Vec<u8>>,
    /// Dangling links in the place of removed files.
    pub removed: Vec<PathBuf>,
    pub replaced: Vec<PathBuf>,
}

/// Marks broken files as the Worker's failure. Use it only for a container that starts from a Worker's files.
pub(super) fn mark_unstartable(error: anyhow::Error) -> anyhow::Error {
    match error.is::<BrokenFiles>() {
        true => anyhow::Error::new(Unstartable).context(format!("{error:#}")),
        false if error.is::<FailedService>() => error.context(Unstartable),
        false => error,
    }
}

impl ContainerSetup<'_> {
    pub async fn create(mut self, from: Option<&SavedState>) -> Result<DockerSandbox> {
        let made = self.make(from).await;
        if made.is_err() {
            self.launcher.clear(self.dir.path()).await.ok();
        }
        if from.is_some() { made.map_err(mark_unstartable) } else { made }
    }

    async fn make(&mut self, from: Option<&SavedState>) -> Result<DockerSandbox> {
        let outside = from.and_then(|state| state.outside.as_ref());
        let task_image = self.image.id.clone();
        let image = match outside {
            None => &task_image,
            Some(SystemState::Image(id)) => self.launcher.use_saved_image(id).await.map(|()| id)?,
            Some(SystemState::Folders(_)) => bail!(
                "the state was saved by bubblewrap or the host sandbox, so Docker cannot start from it; use the same --sandbox"
            ),
        };
        self.create_project(image).await?;
        let replacements = &self.spec.container.replacements;
        let mut stopped = self.new_container(image).await?;
        stopped.removed = replace::apply(&self.daemon.api, &stopped.id, &self.launcher.store, replacements).await?;
        stopped.replaced = replacements.iter().map(|replacement| replacement.path.clone()).collect();
        let sandbox = self.open(stopped).await?;
        if replacements.is_empty() && self.image.entrypoint.is_empty() && self.project.is_none() {
            sandbox.cached.lock().image = Some(image.clone());
        }
        if outside.is_none() {
            sandbox.chown_workdir().await?;
        }
        if let Some(state) = from {
            sandbox.restore(state.workspace).await?;
        }
        sandbox.ensure_enterable().await?;
        sandbox.reset_logs().await?;
        sandbox.limits.start_counting().await?;
        self.dir.use_newest_key()?;
        if self.project.is_none() {
            self.dir.mark_complete()?;
        }
        Ok(sandbox)
    }

    pub(super) async fn new_container(&self, image: &str) -> Result<StoppedContainer> {
        let config = ContainerCreateBody { image: Some(image.into()), ..self.config().await? };
        let id = self.launcher.create(&self.dir, config).await?;
        let notes = match image == self.image.id {
            true => ImageNotes::of_task_image(),
            false => ImageNotes::read(&self.daemon.api, &id).await?,
        };
        notes.keep_changes(&self.dir)?;
        Ok(StoppedContainer { id, hosts: notes.hosts, ..StoppedContainer::default() })
    }

    fn variables(&self) -> Variables {
        let mut variables: Variables = UNATTENDED.map(|(name, value)| (name.into(), value.into())).into();
        variables.extend(self.spec.env.clone());
        variables
    }

    /// Installs the helper if its volume is empty. What is copied to the volume appears in the running container.
    async fn helper_for(&self, container: &str, init: &ContainerInit) -> Result<Option<Arc<Helper>>> {
        let Ok(binary) = &self.daemon.binary else { return Ok(None) };
        let is_there = async || init.ask(&format!("[[ -e {READY} ]]")).await;
        if !is_there().await? {
            let _guard = self.daemon.installing.lock().await;
            if !is_there().await? {
                let dir = self.dir.new_child("helper");
                let installed = self.launcher.install_helper(binary, &dir, &self.image.id).await;
                installed.context("cannot copy looparena's helper to the engine")?;
            }
        }
        Ok(Some(Arc::new(Helper::new(&self.daemon.api, container, binary.clone()))))
    }

    pub(super) async fn open(&self, stopped: StoppedContainer) -> Result<DockerSandbox> {
        let or_root = |user: &str| if user.is_empty() { ROOT.to_owned() } else { user.to_owned() };
        let init = Arc::new(ContainerInit::start(&self.daemon.api, &stopped.id).await?);
        let helper = self.helper_for(&stopped.id, &init).await?;
        let processes = Arc::new(ProcessTracker::new(init.clone()));
        let api = &self.daemon.api;
        let limits =
            LimitMonitor::new(api, &stopped.id, helper.clone(), processes.clone(), self.spec, self.memory_mb());
        let limits = Arc::new(limits.with_project(self.project.clone().filter(|_| self.network_owner.is_none())));
        let mut watcher = JoinSet::new();
        watcher.spawn(limits.clone().watch());
        let mut sandbox = DockerSandbox {
            relay: self.open_relay(&stopped.id).await?,
            project: self.project.clone(),
            helper,
            processes,
            limits,
            _watcher: watcher,
            init,
            id: stopped.id,
            daemon: self.daemon.clone(),
            launcher: self.launcher.clone(),
            dir: self.dir.clone(),
            purpose: self.spec.purpose,
            workdir: self.workdir(),
            user: or_root(self.spec.container.user.as_ref().unwrap_or(&self.image.user)),
            owner: Owner::ROOT,
            variables: self.variables(),
            first_sockets: None,
            pending: <_>::default(),
            cached: <_>::default(),
        };
        sandbox.remove_links(&stopped.removed).await?;
        let except = stopped.replaced.into_iter().map(Into::into).collect();
        try_helper(sandbox.helper.as_deref(), &HelperRequest::Unstash { except }).await?;
        let forwards = self.policy().map(|policy| policy.forwards()).unwrap_or_default();
        sandbox.write_hosts(stopped.hosts.as_deref(), &forwards).await?;
        sandbox.owner = sandbox.resolve_user().await?;
        let has_workdir = sandbox.init.ask(&sandbox.ensure_workdir()).await?;
        ensure!(has_workdir, BrokenFiles(format!("cannot make the workspace at {}", sandbox.workdir)));
        if let (Some(project), None) = (&self.project, &self.network_owner) {
            project.start(sandbox.relay.is_some()).await?;
        }
        // In a shared network namespace, the owner's entry point has already taken the ports.
        if !self.image.entrypoint.is_empty() && self.network_owner.is_none() {
            let command = entrypoint_command(&self.image.entrypoint);
            sandbox.run(&or_root(&self.image.user), &command, ProcessTag::ENTRY_POINT).await?;
        }
        if self.network_owner.is_none() && self.spec.network != Network::Host {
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
