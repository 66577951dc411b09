//! SCBench's two Python environments inside a container, made with the image's own Python.

use std::path::Path;

use anyhow::Result;

use super::VirtualEnvs;
use crate::protocol::setting::Network;
use crate::sandbox::{Command, Image, Purpose, Sandbox, Spec};
use crate::task::TaskEnvironment;
use crate::task::python::INSTALL_TIMEOUT;
use crate::workspace::SavedState;

const PYTEST: &str = "/opt/looparena/pytest";
const SUBMISSION: &str = "/opt/looparena/submission";
/// SCBench's own user. Root would bypass the file permissions that some tests rely on.
const USER: &str = "1000:1000";

pub fn environments() -> VirtualEnvs {
    VirtualEnvs { pytest: PYTEST.into(), submission: SUBMISSION.into() }
}

fn pip_install(environment: &str) -> String {
    format!("{environment}/bin/python -I -m pip install --quiet --no-cache-dir --disable-pip-version-check")
}

/// The grader's sandbox. Its image is the task's with pytest added, so that is installed only once.
pub fn spec(task_env: &TaskEnvironment, packages: &[&str]) -> Result<Spec> {
    let packages: Vec<_> = packages.iter().map(Command::quote).collect();
    let script = format!(
        "python3 -m venv {PYTEST} && {} -- {} && python3 -m venv {SUBMISSION} && chown -R {USER} {SUBMISSION}",
        pip_install(PYTEST),
        packages.join(" ")
    );
    let base = Box::new(task_env.launcher.image(&task_env.spec)?);
    let mut spec = Spec { network: Network::None, ..task_env.spec_for(Purpose::Grade) };
    spec.container.image = Some(Image::Extended { base, script, bin: Some(format!("{SUBMISSION}/bin:{PYTEST}/bin")) });
    spec.container.user = Some(USER.into());
    Ok(spec)
}

/// Installs what `requirements.txt` names before any test is in the sandbox, and then takes the network away.
pub async fn start(
    task_env: &TaskEnvironment,
    spec: &Spec,
    dir: &Path,
    state: Option<&SavedState>,
) -> Result<Box<dyn Sandbox>> {
    let launcher = &task_env.launcher;
    let offline = launcher.start(spec, dir, state).await?;
    let has_requirements = Command::new("grep -qE '^[[:space:]]*[^#[:space:]]' requirements.txt", INSTALL_TIMEOUT);
    if !offline.exec(&has_requirements).await?.is_success() {
        return Ok(offline);
    }
    let online = launcher.start(&Spec { network: task_env.internet(), ..spec.clone() }, dir, state).await?;
    let install = async |options| {
        online.exec(&Command::new(format!("{} {options}", pip_install(SUBMISSION)), INSTALL_TIMEOUT)).await
    };
    if !install("-r requirements.txt").await?.is_success() {
        // A package that cannot be installed is the submission's fault, unless the index is unreachable.
        install("--dry-run --ignore-installed pip").await?.ensure_success("reaching the package index")?;
    }
    launcher.remake(spec, dir).await
}
