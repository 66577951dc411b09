//! Gets the packages that a submission names. None of their code runs outside a sandbox.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::sandbox::{Command, Mount, Place, Purpose, Sandbox, Spec, Variables};
use crate::task::TaskEnvironment;
use crate::task::python::{INSTALL_TIMEOUT, Python, is_plain_requirement};
use crate::workspace::SavedState;

const MAX_BYTES: u64 = 1 << 20;

/// The user's variables that an install needs to reach the package index.
const INDEX_VARIABLES: [&str; 3] = ["UV_NATIVE_TLS", "UV_DEFAULT_INDEX", "UV_INDEX_URL"];
/// Those that it also needs on this machine's own network. On a private network, our proxy applies them itself.
const PROXY_VARIABLES: [&str; 4] = ["SSL_CERT_FILE", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"];

/// A virtual environment with the packages in `requirements.txt`, or with none if they cannot be installed.
pub async fn install(python: &Python, task_env: &TaskEnvironment, state: &SavedState, dir: &Path) -> Result<PathBuf> {
    let own = std::path::absolute(dir.join("environment"))?;
    std::fs::create_dir_all(&own)?;
    let mut spec = Spec { network: task_env.internet(), ..task_env.spec_for(Purpose::Grade) };
    spec.mounts.push(Mount { path: own.clone(), is_writable: true });
    let sandbox = task_env.launcher.start(&spec, &dir.join("sandbox"), Some(state)).await?;
    let installed = install_from(python, &*sandbox, own, index_variables(task_env)).await;
    sandbox.discard().await.and(installed)
}

async fn install_from(python: &Python, sandbox: &dyn Sandbox, own: PathBuf, variables: Variables) -> Result<PathBuf> {
    let text = sandbox.text_if_any(Place::Workspace, "requirements.txt", MAX_BYTES).await?.unwrap_or_default();
    let lines = text.lines().filter_map(|line| line.split('#').next()).map(str::trim);
    let packages: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    if packages.iter().all(|package| is_plain_requirement(package))
        && let Ok(cached) = python.cached_environment(&packages).await
    {
        return Ok(cached);
    }
    // A build runs the package's own code, so it happens in the sandbox, where no test is.
    python.create_environment(&own).await?;
    let uv = async |environment: &Path, arguments: &str| {
        // With `--no-config`, the submission cannot make the index seem out of reach.
        let environment = Command::quote(environment);
        let script = format!("uv pip install --quiet --no-cache --no-config --python {environment} {arguments}");
        sandbox.exec(&Command::new(script, INSTALL_TIMEOUT).with_env(variables.clone())).await
    };
    if !uv(&own, "--compile-bytecode -r requirements.txt").await?.is_success() {
        uv(&python.bare, "--dry-run pip").await?.ensure_success("reaching the package index")?;
    }
    Ok(own)
}

/// The values of those variables, without any address that holds a login.
fn index_variables(task_env: &TaskEnvironment) -> Variables {
    let names = INDEX_VARIABLES.into_iter().chain(PROXY_VARIABLES.into_iter().filter(|_| task_env.shares_ports()));
    let set = names.filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
    set.filter(|(name, value)| name == "SSL_CERT_FILE" || !value.contains('@')).collect()
}
