//! A verifier with a container of its own, which gets nothing of the Worker's but the artifacts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use globset::{Glob, GlobSet};
use serde::Deserialize;

use super::config::{Seconds, User, seconds_or};
use super::verifier::Verifier;
use crate::protocol::setting::SandboxKind;
use crate::protocol::verdict::Verdict;
use crate::sandbox::{Command, Place, Purpose, Spec};
use crate::task::{Grader, TaskEnvironment};
use crate::util::disk;
use crate::workspace::{self, Bundle, SavedState, SnapshotId};

/// Collected whether or not the task names it.
const ARTIFACTS_FOLDER: &str = "/logs/artifacts";

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a path, or a table with a `source`")]
pub enum Artifact {
    Path(PathBuf),
    Table {
        source: PathBuf,
        #[serde(default)]
        exclude: Vec<String>,
        service: Option<String>,
    },
}

/// A command that readies the artifacts.
#[derive(Clone, Deserialize)]
pub struct Collect {
    command: String,
    service: Option<String>,
    timeout_sec: Option<Seconds>,
    user: Option<User>,
}

#[derive(Clone)]
pub struct Separate {
    verifier: Verifier,
    /// `None` for a new container of the task's own kind.
    own_spec: Option<Spec>,
    has_tests_in_image: bool,
    collect: Vec<Collect>,
    /// Each path, and what to leave out of it.
    artifacts: Vec<(PathBuf, GlobSet)>,
}

fn ensure_main(service: Option<&str>) -> Result<()> {
    let service = service.unwrap_or("main");
    ensure!(service == "main", "the task needs the compose service `{service}`, which is not supported");
    Ok(())
}

impl Separate {
    pub fn new(
        verifier: Verifier,
        own_spec: Option<Spec>,
        collect: Vec<Collect>,
        artifacts: impl Iterator<Item = Artifact>,
    ) -> Result<Self> {
        collect.iter().try_for_each(|collect| ensure_main(collect.service.as_deref()))?;
        let settle = |artifact| match artifact {
            Artifact::Path(source) => Ok((source, GlobSet::empty())),
            Artifact::Table { source, exclude, service } => {
                ensure_main(service.as_deref())?;
                let globs = exclude
                    .iter()
                    .map(|pattern| Glob::new(&format!("**/{}", pattern.trim_start_matches("./").trim_matches('/'))));
                Ok((source, GlobSet::new(globs.collect::<Result<Vec<_>, _>>()?)?))
            }
        };
        let artifacts =
            artifacts.chain([Artifact::Path(ARTIFACTS_FOLDER.into())]).map(settle).collect::<Result<_>>()?;
        let has_tests_in_image = own_spec.as_ref().is_some_and(|spec| spec.container.image.is_some());
        Ok(Self { verifier, own_spec, has_tests_in_image, collect, artifacts })
    }

    fn spec(&self, task_env: &TaskEnvironment) -> Spec {
        let mut spec = self.own_spec.clone().unwrap_or_else(|| task_env.spec.clone());
        spec.container.image = spec.container.image.or_else(|| task_env.spec.container.image.clone());
        spec.container.replacements.clear();
        self.verifier.adjust(spec, task_env)
    }

    /// Each artifact that exists, with the folder that holds it.
    async fn gather(
        &self,
        task_env: &TaskEnvironment,
        state: &SavedState,
        dir: &Path,
    ) -> Result<Vec<(PathBuf, SnapshotId)>> {
        let sandbox = task_env.start(Purpose::Grade, dir, Some(state)).await?;
        for Collect { command, timeout_sec, user, .. } in &self.collect {
            // One that fails leaves its artifact missing, and the tests judge that.
            let user = user.as_ref().map(User::to_string);
            sandbox.exec(&Command { user, ..Command::new(command, seconds_or(*timeout_sec, 60)) }).await?;
        }
        let mut gathered = Vec::new();
        for (source, excluded) in &self.artifacts {
            let source: PathBuf = Path::new(&sandbox.path(Place::Workspace)).join(source).components().collect();
            let Some(snapshot) = sandbox.export(&source).await? else { continue };
            let (store, excluded) = (task_env.launcher.store.clone(), excluded.clone());
            let kept = disk::blocking(move || workspace::without(&store, snapshot, &|path| excluded.is_match(path)));
            gathered.push((source.parent().context("an artifact cannot be the root")?.to_owned(), kept.await?));
        }
        sandbox.discard().await.map(|()| gathered)
    }
}

#[async_trait]
impl Grader for Separate {
    fn tests(&self) -> &Bundle {
        self.verifier.tests()
    }

    /// An artifact may hold the runner's settings. Tests that lie in an image are replaced too.
    fn with_tests(&self, tests: Bundle) -> Option<Arc<dyn Grader>> {
        let verifier = Verifier { tests, ..self.verifier.clone() };
        Some(Arc::new(Self { verifier, has_tests_in_image: false, ..self.clone() }))
    }

    fn check(&self, task_env: &TaskEnvironment) -> Result<()> {
        ensure!(task_env.launcher.engine.kind() == SandboxKind::Docker, "a separate verifier needs `--sandbox docker`");
        task_env.launcher.accepts(&self.spec(task_env))
    }

    async fn prepare(&self, task_env: &TaskEnvironment) -> Result<()> {
        task_env.prepare(&self.spec(task_env)).await
    }

    async fn grade(&self, task_env: &TaskEnvironment, state: &SavedState, dir: &Path) -> Result<Verdict> {
        let artifacts = self.gather(task_env, state, &dir.join("artifacts")).await?;
        let sandbox = task_env.launcher.start(&self.spec(task_env), &dir.join("verifier"), None).await?;
        for (folder, snapshot) in artifacts {
            sandbox.import(&folder, snapshot).await?;
        }
        // An artifact may have been the folder that rewards go to.
        sandbox.upload(Place::Verifier, &Bundle::default()).await?;
        if !self.has_tests_in_image {
            sandbox.upload(Place::Tests, self.tests()).await?;
        }
        self.verifier.judge(&*sandbox, &self.verifier.run(&*sandbox).await?).await
    }
}
