//! Runs the `docker` command: Compose, and the process that removes a project after a crash.

use std::process::Stdio;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::sandbox::docker::endpoint::EngineAddress;
use crate::sandbox::docker::labels::PROJECT_LABEL;
use crate::sandbox::docker::sandbox_dir::SandboxDir;
use crate::util::process_group::ProcessGroup;
use crate::util::text::tail_line;

/// All that `docker` needs to find itself and its plugins. With no other variable, Compose has none to pass on.
const INHERITED: [&str; 3] = ["PATH", "HOME", "DOCKER_CONFIG"];

/// Waits for its input to close, which it does however this process ends. It tries again because Compose may still be
/// creating containers. The network goes last, since `clean` finds a project by it.
const WATCHDOG: &str = r#"trap '' HUP INT TERM
read -r _
for try in 1 2 3 4 5 6 7 8 9 10; do
  docker rm --force --volumes $(docker ps --all --quiet --filter "label=$1")
  docker volume rm $(docker volume ls --quiet --filter "label=$1")
  left=$(docker ps --all --quiet --filter "label=$1"; docker volume ls --quiet --filter "label=$1")
  [ -n "$left" ] || docker network rm "$2"
  docker network inspect "$2" || break
  sleep 2
done"#;

/// It has a process group of its own, so that Ctrl-C does not reach it.
fn command(program: &str) -> Result<Command> {
    let mut command = Command::new(program);
    command.env_clear().envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.env("DOCKER_HOST", EngineAddress::find()?.address).process_group(0).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command)
}

pub fn ensure_compose_is_installed() -> Result<()> {
    static IS_INSTALLED: LazyLock<bool> = LazyLock::new(|| {
        let asked = std::process::Command::new("docker").args(["compose", "version"]).output();
        asked.is_ok_and(|output| output.status.success())
    });
    ensure!(
        *IS_INSTALLED,
        "its services need `docker compose`, which does not run here; install Docker Compose 2 or later as a plugin"
    );
    Ok(())
}

/// The file goes through a pipe, since it may hold the values of the user's variables.
pub(super) async fn compose(dir: &SandboxDir, file: &str, arguments: &[&str]) -> Result<()> {
    let mut docker = command("docker")?;
    docker.args(["compose", "--file", "-"]).args(arguments).current_dir(dir.path()).stderr(Stdio::piped());
    let _group = ProcessGroup::for_command(&mut docker)?;
    let mut child = docker.spawn().context("cannot run `docker compose`")?;
    let mut input = child.stdin.take().context("`docker` has no pipe")?;
    // A failed write is ignored: if Compose stops reading, its own error says why.
    input.write_all(file.as_bytes()).await.ok();
    drop(input);
    let output = child.wait_with_output().await?;
    let errors = String::from_utf8_lossy(&output.stderr);
    // Lines of progress are indented.
    let causes: Vec<_> = errors.lines().filter(|line| !line.starts_with(' ')).collect();
    ensure!(output.status.success(), "`docker compose up` failed: {}", tail_line(&causes.join("\n"), 600));
    Ok(())
}

/// What a program prints in a service's container, whatever its exit status.
pub(super) async fn output_in(container: &str, words: impl Iterator<Item = &str>) -> Result<String> {
    let mut docker = command("docker")?;
    let output = docker.args(["exec", container]).args(words).stdout(Stdio::piped()).output().await?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Unlike a sandbox's own container, a service does not stop when this process dies. Dropping the child disarms it.
pub(super) fn watchdog(key: &str, network: &str) -> Result<Child> {
    let label = format!("{PROJECT_LABEL}={key}");
    command("sh")?.args(["-c", WATCHDOG, "sh", &label, network]).current_dir("/").spawn().context("cannot run sh")
}
