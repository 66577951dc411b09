//! Turns a set-up into sandboxes that have its dependencies. Each is made once, for all the changes that share it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::funnel::{Dropped, Reason};
use super::language::{ProjectSetup, Resolver, hash_of};
use crate::protocol::setting::{Network, SandboxKind};
use crate::sandbox::{Command, Engine, HostAccess, Image, Launcher, Place, Purpose, Sandbox, Spec};
use crate::task::TempStore;
use crate::task::dependencies::{self, ATTACH, Dependencies, INSTALL_TIME, InstallFailed};
use crate::task::toolchain::Tool;
use crate::workspace::Bundle;

const MAX_PINS_BYTES: u64 = 16 << 20;

/// The same folders as under bubblewrap, and on `PATH` in a login shell too.
const DOCKERFILE: &str = r#"USER root
ENV DEPENDENCIES=/opt/dependencies
ENV PATH=$DEPENDENCIES/bin:$PATH
WORKDIR /app
COPY dependencies /tmp/recipe
RUN find /app -mindepth 1 -delete && IN_IMAGE=1 bash /tmp/recipe/install.sh && rm -rf /tmp/recipe \
 && find /app -mindepth 1 -delete && mkdir -p /etc/profile.d && echo "export PATH='$PATH'" >/etc/profile.d/path.sh
"#;

pub struct Environments {
    launcher: Launcher,
    image: Option<String>,
    temp_store: TempStore,
    resolved: Memo<Bundle>,
    installed: Memo<Arc<Environment>>,
    spent: Mutex<Duration>,
}

pub struct Environment {
    pub key: blake3::Hash,
    pub dependencies: Dependencies,
    launcher: Launcher,
    spec: Spec,
}

type Slot<T> = Arc<OnceCell<Result<T, Dropped>>>;

struct Memo<T>(Mutex<HashMap<blake3::Hash, Slot<T>>>);

impl<T: Clone> Memo<T> {
    async fn get(&self, key: blake3::Hash, make: impl Future<Output = Result<T>>) -> Result<T, Dropped> {
        let slot = self.0.lock().entry(key).or_default().clone();
        slot.get_or_init(|| async { make.await.map_err(setup_failed) }).await.clone()
    }
}

fn setup_failed(error: anyhow::Error) -> Dropped {
    let log = error.downcast_ref().map_or(format!("{error:#}"), |InstallFailed(output)| output.text.clone());
    Reason::SetupFailed.because(crate::util::text::tail_line(&log, 300)).with_log(log)
}

impl Environments {
    /// `hidden` are folders that no sandbox may see.
    pub async fn new(image: Option<String>, hidden: Vec<PathBuf>) -> Result<Self> {
        let kind = if image.is_some() { SandboxKind::Docker } else { SandboxKind::Bwrap };
        let context = "a repository's code runs only in a sandbox, which is bubblewrap, or Docker with --image";
        // The usual remedy offers `--sandbox host`, which mining does not have.
        let without_host = |error: anyhow::Error| {
            anyhow::anyhow!("{}", format!("{error:#}").split(", or pass `--sandbox").next().unwrap_or_default())
        };
        let engine = Engine::find(kind).await.map_err(without_host).context(context)?;
        let temp_store = TempStore::new()?;
        let hidden = hidden.into_iter().collect();
        let host_access = Arc::new(HostAccess { hidden, image: image.clone(), ..HostAccess::default() });
        let launcher = Launcher { engine, store: temp_store.store.clone(), host_access };
        launcher.prepare(&Spec::default()).await?;
        let resolved = Memo(Mutex::default());
        Ok(Self { launcher, image, temp_store, resolved, installed: Memo(Mutex::default()), spent: Mutex::default() })
    }

    pub fn time_spent(&self) -> Duration {
        *self.spent.lock()
    }

    pub async fn get(&self, setup: &ProjectSetup) -> Result<Arc<Environment>, Dropped> {
        // An image has only its own.
        let tools = if self.image.is_some() { &[] } else { &setup.tools[..] };
        let mut recipe = setup.recipe.clone();
        for resolver in &setup.resolvers {
            let pins = self.resolved.get(resolver.key, self.timed(Box::pin(self.resolve(resolver, tools)))).await?;
            recipe.overlay(&resolver.folder, &pins);
        }
        let key = hash_of(&recipe, &format!("{tools:?}")).map_err(setup_failed)?;
        let dependencies = Dependencies { tools: tools.to_vec(), recipe };
        self.installed.get(key, self.timed(Box::pin(self.install(key, dependencies)))).await
    }

    /// A sandbox with no network, that holds the workspace and the tests.
    pub async fn open(
        &self,
        environment: &Environment,
        workspace: &Bundle,
        tests: &Bundle,
    ) -> Result<Box<dyn Sandbox>> {
        self.start(&environment.launcher, &environment.spec, workspace, tests).await
    }

    async fn start(
        &self,
        launcher: &Launcher,
        spec: &Spec,
        workspace: &Bundle,
        tests: &Bundle,
    ) -> Result<Box<dyn Sandbox>> {
        let sandbox = Box::pin(launcher.start(spec, &self.temp_store.new_dir(), None)).await?;
        sandbox.upload(Place::Workspace, workspace).await?;
        sandbox.upload(Place::Tests, tests).await?;
        Ok(sandbox)
    }

    async fn timed<T>(&self, work: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let result = work.await;
        *self.spent.lock() += started.elapsed();
        result
    }

    async fn resolve(&self, resolver: &Resolver, tools: &[Tool]) -> Result<Bundle> {
        let mut launcher = self.launcher.clone();
        let mut spec = Spec { network: Network::Public, purpose: Purpose::Grade, ..Spec::default() };
        spec.container.user = Some("root".into());
        if let Engine::Docker(daemon) = &launcher.engine {
            // No Worker runs here, and the build that installs these versions has the engine's network too.
            Arc::make_mut(&mut launcher.host_access).open_hosts.extend(daemon.host_needed_for_public());
        } else {
            dependencies::lend(tools, &mut launcher, &mut spec).await?;
            spec = dependencies::for_installing(tools, &spec).await?;
        }
        let sandbox = self.start(&launcher, &spec, &resolver.workspace, &resolver.files).await?;
        let resolve = async {
            let output = sandbox.exec(&Command::new(&resolver.script, INSTALL_TIME)).await?;
            anyhow::ensure!(output.is_success(), InstallFailed(output));
            let mut pins = Bundle::default();
            for name in resolver.outputs {
                pins.add_bytes(name, sandbox.read(Place::Verifier, name.as_ref(), MAX_PINS_BYTES).await?, false);
            }
            Ok(pins)
        };
        let pins = resolve.await;
        sandbox.discard().await.and(pins)
    }

    async fn install(&self, key: blake3::Hash, dependencies: Dependencies) -> Result<Arc<Environment>> {
        let mut launcher = self.launcher.clone();
        let mut spec = Spec { purpose: Purpose::Grade, ..Spec::default() };
        if let Some(image) = &self.image {
            let mut files = Bundle::default();
            files.overlay("dependencies", &dependencies.recipe);
            files.add_text("Dockerfile", &shared_dockerfile(image), false);
            let context = self.temp_store.new_dir();
            std::fs::create_dir(&context)?;
            files.write_to(&context)?;
            spec.container.image = Some(Image::Built { context, timeout: INSTALL_TIME });
            launcher.prepare(&spec).await?;
        } else {
            dependencies.provide(&mut launcher, &mut spec).await?;
        }
        Ok(Arc::new(Environment { key, dependencies, launcher, spec }))
    }
}

fn shared_dockerfile(image: &str) -> String {
    format!("FROM {image}\n{DOCKERFILE}")
}

/// It begins with the layers that the task was proved on, so Docker has them already.
pub fn task_dockerfile(image: &str) -> String {
    format!("{}COPY workspace /app\nRUN {ATTACH}\n", shared_dockerfile(image))
}
