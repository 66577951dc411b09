//! Starts the sandboxes of one task.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::OnceCell;

use super::python::Python;
use super::runner_parts::ReferenceChanges;
use crate::protocol::setting::Network;
use crate::sandbox::{Launcher, Purpose, Sandbox, Spec};
use crate::workspace::{SavedState, Store};

/// Everything that is needed to start one task's sandboxes.
#[derive(Clone)]
pub struct TaskEnvironment {
    pub launcher: Launcher,
    pub spec: Spec,
    /// This machine's Python, for a task that needs one outside Docker.
    pub python: Option<Arc<Python>>,
    /// No other run of this process takes memory while the tests run.
    pub(super) is_one_at_a_time: bool,
    /// Set for one grading: the sandbox whose services the tests must reach.
    pub(super) services_in: Option<Arc<dyn Sandbox>>,
    /// What the reference solutions do to the test runner, found when a Worker first changes it.
    pub(super) reference_changes: Arc<OnceCell<Vec<ReferenceChanges>>>,
}

impl TaskEnvironment {
    /// Checks that a sandbox could be started, and pulls or builds its image.
    pub async fn prepare(&self, spec: &Spec) -> Result<()> {
        self.launcher.accepts(spec)?;
        self.launcher.prepare(spec).await
    }

    /// The network for a grader that needs the internet.
    pub fn internet(&self) -> Network {
        if self.spec.network == Network::Host { Network::Host } else { Network::Public }
    }

    /// Whether the sandboxes share this machine's ports, as they do with `--network host` and with no sandbox.
    pub fn shares_ports(&self) -> bool {
        self.launcher.isolation(&self.spec).network == Network::Host
    }

    pub fn with_store(&self, store: &Arc<Store>) -> Self {
        Self { launcher: Launcher { store: store.clone(), ..self.launcher.clone() }, ..self.clone() }
    }

    pub fn spec_for(&self, purpose: Purpose) -> Spec {
        Spec { purpose, ..self.spec.clone() }
    }

    pub async fn start(&self, purpose: Purpose, dir: &Path, from: Option<&SavedState>) -> Result<Box<dyn Sandbox>> {
        self.launcher.start(&self.spec_for(purpose), dir, from).await
    }

    /// Starts a clone of `state` for a grader, beside the Worker's services if this grading must reach them.
    pub(super) async fn start_for_tests(&self, spec: Spec, dir: &Path, state: &SavedState) -> Result<Box<dyn Sandbox>> {
        match &self.services_in {
            Some(live) => live.start_beside(&Spec { joins_compose: true, ..spec }, dir, state).await,
            None => self.launcher.start(&spec, dir, Some(state)).await,
        }
    }
}
