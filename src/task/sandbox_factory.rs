//! Chooses the kind of sandbox for a task, and prepares this machine for it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tokio::sync::OnceCell;
use tracing::debug;

use super::python::Python;
use super::{Task, TaskEnvironment};
use crate::net::OpenHost;
use crate::protocol::setting::{Network, SandboxChoice, SandboxKind};
use crate::sandbox::{Engine, HiddenPaths, HostAccess, Launcher, Mount, Variables};
use crate::workspace::Store;

/// Makes each task's [`TaskEnvironment`] from the user's sandbox options.
#[derive(Default)]
pub struct SandboxFactory {
    pub choice: SandboxChoice,
    pub network: Option<Network>,
    pub open_hosts: Vec<OpenHost>,
    pub mounts: BTreeSet<PathBuf>,
    /// The image for tasks that name none.
    pub image: Option<String>,
    /// Paths that no sandbox may see, whatever is mounted.
    pub hidden: HiddenPaths,
    pub worker_env: Variables,
    /// This process has no more than one run under way at a time.
    pub is_one_at_a_time: bool,
    /// The engine for tasks with no image, found on first use.
    pub engine: OnceCell<Engine>,
    pub python: OnceCell<Arc<Python>>,
}

impl SandboxFactory {
    /// Makes every check that needs no pull, build, container or package install.
    pub async fn check(&self, task: &Task, store: &Arc<Store>) -> Result<()> {
        let engine = self.engine_for(task).await?;
        for tool in task.dependencies.iter().flat_map(|dependencies| &dependencies.tools) {
            tool.find().await.with_context(|| format!("cannot run {}", task.id))?;
        }
        self.checked_environment(task, store, engine, None).map(drop)
    }

    /// Checks the task, and gets its images and its graders' packages. An error says what this machine lacks.
    pub async fn environment_for(&self, task: &Task, store: &Arc<Store>) -> Result<TaskEnvironment> {
        let engine = self.engine_for(task).await?;
        let python = match task.needs_python && engine.kind() != SandboxKind::Docker {
            true => Some(self.python.get_or_try_init(|| async { Python::find().await.map(Arc::new) }).await?.clone()),
            false => None,
        };
        let mut task_env = self.checked_environment(task, store, engine, python)?;
        if let Some(dependencies) = &task.dependencies {
            let provided = dependencies.provide(&mut task_env.launcher, &mut task_env.spec).await;
            provided.with_context(|| format!("cannot run {}", task.id))?;
        }
        task_env.prepare(&task_env.spec).await.with_context(|| format!("cannot run {}", task.id))?;
        for step in &task.steps {
            let prepared = step.grader.prepare(&task_env).await;
            prepared.with_context(|| format!("cannot prepare the grader of {}", task.id))?;
        }
        debug!(task = task.id, isolation = ?task_env.launcher.isolation(&task_env.spec), "prepared the task");
        Ok(task_env)
    }

    fn checked_environment(
        &self,
        task: &Task,
        store: &Arc<Store>,
        engine: Engine,
        python: Option<Arc<Python>>,
    ) -> Result<TaskEnvironment> {
        if let (SandboxKind::Host, Some(reason)) = (engine.kind(), &task.why_not_on_host) {
            bail!("{} needs a real sandbox, such as bubblewrap: {reason}", task.id);
        }
        let toolchain = python.as_deref().map(Python::program).unwrap_or_default();
        let own = [task.path.clone(), ".env".into()].into_iter().chain(toolchain.private_files());
        let mut hidden = self.hidden.clone();
        hidden.extend(task.upstream.iter().cloned().chain(own));
        let host_access = HostAccess {
            mounts: self.mounts.iter().cloned().collect(),
            hidden,
            image: self.image.clone(),
            open_hosts: self.open_hosts.clone(),
        };
        let launcher = Launcher { engine, store: store.clone(), host_access: Arc::new(host_access) };
        let mut task_env = TaskEnvironment {
            launcher,
            spec: task.spec.clone(),
            python,
            is_one_at_a_time: self.is_one_at_a_time,
            services_in: None,
            reference_changes: Arc::default(),
        };
        task_env.spec.network = self.network.unwrap_or(task.spec.network);
        task_env.spec.env.extend(self.worker_env.clone());
        task_env.spec.mounts.extend(toolchain.mounts.into_iter().map(|path| Mount { path, is_writable: false }));
        task_env.launcher.accepts(&task_env.spec).with_context(|| format!("cannot run {}", task.id))?;
        for step in &task.steps {
            step.grader.check(&task_env).with_context(|| format!("cannot prepare the grader of {}", task.id))?;
        }
        Ok(task_env)
    }

    pub fn uses_docker(&self, task: &Task) -> bool {
        let has_image = task.spec.container.image.is_some() || (self.image.is_some() && task.dependencies.is_none());
        let needs_docker = has_image || task.spec.compose.is_some();
        self.choice == SandboxChoice::Docker || (self.choice == SandboxChoice::Auto && needs_docker)
    }

    async fn engine_for(&self, task: &Task) -> Result<Engine> {
        let own_image = task.spec.container.image.as_ref();
        if task.dependencies.is_some() && self.choice == SandboxChoice::Docker {
            bail!("{} was mined for this machine's toolchains; for Docker, mine it with --image", task.id);
        }
        if self.uses_docker(task) {
            return Engine::find(SandboxKind::Docker).await.with_context(|| format!("cannot run {}", task.id));
        }
        if task.spec.compose.is_some() {
            bail!("{} needs Docker, for its compose services; leave out --sandbox", task.id);
        }
        // SCBench needs only Python from its image, so it can run without Docker.
        if let Some(image) = own_image.filter(|_| !task.needs_python) {
            bail!("{} needs Docker, for the image {image}; leave out --sandbox", task.id);
        }
        self.engine.get_or_try_init(|| self.find_local_engine()).await.cloned()
    }

    async fn find_local_engine(&self) -> Result<Engine> {
        match self.choice {
            SandboxChoice::Host => Engine::find(SandboxKind::Host).await,
            SandboxChoice::Auto | SandboxChoice::Bwrap => Engine::find(SandboxKind::Bwrap).await,
            SandboxChoice::Docker => Engine::find(SandboxKind::Docker).await,
        }
    }
}
