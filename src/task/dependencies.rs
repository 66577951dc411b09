//! What a mined task has in place of an image: this machine's toolchains, and packages that a script installs once.
//!
//! The script runs in a sandbox. Its folder in the user's cache is named by a hash of the script's files and of the
//! toolchains, so tasks with the same requirements share it, and no task can name another's.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::cargo_settings::{cargo_home, crate_mirrors};
use super::python::{cache_folder, find_uv};
use super::toolchain::Tool;
use crate::protocol::setting::Network;
use crate::sandbox::{Command, Launcher, Mount, Output, Place, Purpose, SEARCH_PATH, Spec, Variables};
use crate::util::disk::{self, Scratch};
use crate::workspace::Bundle;

pub const INSTALL_TIME: Duration = Duration::from_secs(1800);
/// Copies into a new sandbox what the install made in its workspace and its home.
pub const ATTACH: &str = r#"bash "$DEPENDENCIES/attach.sh""#;

/// Of the user's environment, what an install needs to reach a mirror.
const INDEX_VARIABLES: [&str; 8] = [
    "UV_NATIVE_TLS",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "PIP_INDEX_URL",
    "GOPROXY",
    "GOSUMDB",
    "GONOSUMDB",
    "NPM_CONFIG_REGISTRY",
];

#[derive(Clone)]
pub struct Dependencies {
    pub tools: Vec<Tool>,
    /// Its `install.sh` fills the folder that `$DEPENDENCIES` names.
    pub recipe: Bundle,
}

/// The script ran, and failed.
#[derive(Debug, thiserror::Error)]
#[error("installing the dependencies failed ({})", .0.summary())]
pub struct InstallFailed(pub Output);

impl Dependencies {
    /// Installs them unless the cache has them, and shows them read-only in each sandbox of this launcher and spec.
    pub async fn provide(&self, launcher: &mut Launcher, spec: &mut Spec) -> Result<()> {
        let mut hasher = blake3::Hasher::new();
        self.recipe.hash_into(&mut hasher)?;
        for tool in &self.tools {
            hasher.update(tool.find().await?.identity.as_bytes());
        }
        let folder = cache_folder("dependencies")?.join(&hasher.finalize().to_hex()[..32]);
        lend(&self.tools, launcher, spec).await?;
        spec.env.insert("DEPENDENCIES".into(), folder.display().to_string());

        let _held = disk::lock(folder.with_extension("lock")).await?;
        // Beside the folder, since the script could plant a link in it.
        let marker = folder.with_extension("ready");
        if !(marker.exists() && folder.is_dir()) {
            disk::remove(&marker)?;
            disk::remove(&folder)?;
            disk::create_folders(&folder)?;
            Box::pin(self.install(&folder, launcher, spec)).await.inspect_err(|_| drop(disk::remove(&folder)))?;
            std::fs::write(marker, "")?;
        }
        put_on_path(spec, &folder.join("bin"));
        spec.mounts.push(Mount { path: folder, is_writable: false });
        Ok(())
    }

    async fn install(&self, folder: &Path, launcher: &Launcher, spec: &Spec) -> Result<()> {
        tracing::info!("installing dependencies in {}", folder.display());
        let mut spec = for_installing(&self.tools, spec).await?;
        spec.mounts.push(Mount { path: folder.to_owned(), is_writable: true });
        let scratch = Scratch::new()?;
        let sandbox = launcher.start(&spec, &scratch.path().join("sandbox"), None).await?;
        sandbox.upload(Place::Tests, &self.recipe).await?;
        let script = format!("bash {}/install.sh", Command::quote(sandbox.path(Place::Tests)));
        let output = sandbox.exec(&Command::new(script, INSTALL_TIME)).await?;
        sandbox.discard().await?;
        if output.is_success() { Ok(()) } else { Err(InstallFailed(output).into()) }
    }
}

/// Shows the toolchains in a local sandbox. Python is always among them, since the grader is written in it.
pub async fn lend(tools: &[Tool], launcher: &mut Launcher, spec: &mut Spec) -> Result<()> {
    let host_access = Arc::make_mut(&mut launcher.host_access);
    spec.env.insert("PATH".into(), SEARCH_PATH.into());
    let for_grader = tools.iter().all(|tool| !tool.is_python()).then_some(&Tool::Python);
    for tool in for_grader.into_iter().chain(tools) {
        let installation = tool.find().await?;
        let program = &installation.program;
        host_access.hidden.extend(program.private_files());
        host_access.hidden.extend(installation.packages.iter().filter(|_| tools.contains(tool)).cloned());
        for path in &program.mounts {
            if !spec.mounts.iter().any(|mount| mount.path == *path) {
                spec.mounts.push(Mount { path: path.clone(), is_writable: false });
            }
        }
        program.folder.iter().for_each(|folder| put_on_path(spec, folder));
    }
    host_access.mounts.iter().for_each(|mount| put_on_path(spec, &mount.join("bin")));
    Ok(())
}

/// The same local sandbox with a way out, the user's mirrors, and for Python uv and `$PYTHON`.
pub async fn for_installing(tools: &[Tool], spec: &Spec) -> Result<Spec> {
    let network = if spec.network == Network::Host { Network::Host } else { Network::Public };
    let mut spec = Spec { network, purpose: Purpose::Grade, ..spec.clone() };
    spec.env.extend(index_variables());
    if tools.contains(&Tool::Cargo) {
        let sources = crate_mirrors(&cargo_home(&std::env::home_dir().unwrap_or_default()));
        spec.env.insert("CRATE_SOURCES".into(), sources);
    }
    if let Some(python) = tools.iter().find(|tool| tool.is_python()) {
        let interpreter = python.find().await?.executable.display().to_string();
        let uv = find_uv().await?;
        spec.env.extend([("PYTHON".into(), interpreter), ("UV".into(), uv.display().to_string())]);
        spec.mounts.push(Mount { path: uv, is_writable: false });
    }
    Ok(spec)
}

/// Less any address that has a login in it.
fn index_variables() -> Variables {
    let set = INDEX_VARIABLES.into_iter().filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
    set.filter(|(_, value)| !value.contains(['@', '?'])).collect()
}

fn put_on_path(spec: &mut Spec, folder: &Path) {
    let search_path = spec.env.entry("PATH".into()).or_default();
    *search_path = format!("{}:{search_path}", folder.display());
}
