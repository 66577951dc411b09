//! Whether a project's services are ready, and whether they are still there.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bollard::models::{ContainerState, ContainerStateStatusEnum as Status, HealthStatusEnum as Health};
use bollard::query_parameters::LogsOptions;
use futures_util::TryStreamExt;

use super::{ComposeProject, ServiceContainer};
use crate::sandbox::docker::daemon::if_found;
use crate::sandbox::{FailedService, LostService};
use crate::util::text::tail_line;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

fn health_of(state: &ContainerState) -> Option<Health> {
    state.health.as_ref()?.status
}

fn ending_of(state: &ContainerState) -> String {
    match (state.oom_killed, state.status) {
        (Some(true), _) => "ran out of memory".into(),
        (_, Some(Status::EXITED)) => format!("exited with status {}", state.exit_code.unwrap_or_default()),
        (_, None | Some(Status::REMOVING | Status::DEAD)) => "was removed".into(),
        _ => "crashed, and was restarted".into(),
    }
}

impl ComposeProject {
    /// A container that is gone has no status.
    async fn state_of(&self, container: &ServiceContainer) -> Result<ContainerState> {
        let found = if_found(self.launcher.daemon.api.inspect_container(&container.name, None).await)?;
        Ok(found.and_then(|found| found.state).unwrap_or_default())
    }

    /// Fails with the end of the service's output, if it will never be ready.
    async fn state_unless_failed(&self, container: &ServiceContainer) -> Result<ContainerState> {
        let state = self.state_of(container).await?;
        let is_done = self.file.services[&container.service].runs_once && state.exit_code == Some(0);
        let cause = match state.status {
            Some(Status::EXITED) if is_done => return Ok(state),
            Some(Status::RUNNING) if health_of(&state) == Some(Health::UNHEALTHY) => "failed its health check".into(),
            Some(Status::CREATED | Status::RUNNING | Status::RESTARTING) => return Ok(state),
            _ => ending_of(&state),
        };
        let options = LogsOptions { stdout: true, stderr: true, tail: "10".into(), ..<_>::default() };
        let lines = self.launcher.daemon.api.logs(&container.name, Some(options)).map_ok(|line| line.to_string());
        let mut output: String = lines.try_collect().await.unwrap_or_default();
        output.extend(state.health.and_then(|health| health.log?.pop()?.output));
        let message =
            format!("the service `{}` {cause}; its last output: {}", container.service, tail_line(&output, 600));
        let is_own_failure =
            state.oom_killed != Some(true) && matches!(state.status, Some(Status::EXITED | Status::RUNNING));
        if is_own_failure && self.saved.is_some() {
            bail!(FailedService(message));
        }
        bail!(message)
    }

    pub(super) async fn ensure_none_has_failed(&self, containers: &[ServiceContainer]) -> Result<()> {
        for container in containers {
            self.state_unless_failed(container).await?;
        }
        Ok(())
    }

    /// Compose's own `--wait` takes a job's exit for a failure, unless another of its services waits for that job.
    pub(super) async fn wait_until_ready(&self, containers: &mut [ServiceContainer]) -> Result<()> {
        loop {
            let mut are_ready = true;
            for container in containers.iter_mut() {
                let state = self.state_unless_failed(container).await?;
                are_ready &= match self.file.services[&container.service].runs_once {
                    true => state.status == Some(Status::EXITED),
                    false => state.status == Some(Status::RUNNING) && health_of(&state) != Some(Health::STARTING),
                };
                container.started_at = state.started_at;
            }
            if are_ready {
                return Ok(());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Fails if a service has been lost, so that a command or a test which then could not reach it is not blamed.
    pub async fn ensure_running(&self) -> Result<()> {
        for container in self.running() {
            let state = self.state_of(container).await?;
            // A save that was cancelled leaves it paused.
            if state.status == Some(Status::PAUSED) {
                self.launcher.daemon.api.unpause_container(&container.name).await?;
                continue;
            }
            let is_running = state.status == Some(Status::RUNNING) && state.started_at == container.started_at;
            if let Some(limit) = self.stopped_for.get() {
                bail!(LostService::OverLimit(*limit));
            }
            ensure!(is_running, LostService::Ended { name: container.service.clone(), cause: ending_of(&state) });
        }
        Ok(())
    }
}
