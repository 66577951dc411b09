//! The user's checks, as a grader.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};

use super::spec::DriveSpec;
use crate::protocol::verdict::{PolicyPass, Verdict};
use crate::sandbox::{Command, Exit, Purpose, Sandbox};
use crate::task::{Grader, TaskEnvironment};
use crate::util::period::Period;
use crate::workspace::{Bundle, SavedState, SnapshotId, TooLarge, changes};

/// How much output is kept of each check that fails.
const MAX_OUTPUT_BYTES: usize = 12_000;

pub struct Checks {
    commands: Vec<String>,
    timeout: Period,
    no_tests: Bundle,
    /// The result of the checks at a `stop`. It is reused as the verdict if the workspace has not changed.
    latest: Mutex<Option<(SnapshotId, Verdict)>>,
    /// The ports on which the Worker's background processes listen.
    pub ports: Mutex<BTreeSet<u16>>,
}

impl Checks {
    pub fn of(spec: &DriveSpec) -> Self {
        let commands = spec.checks.clone();
        let timeout = spec.check_timeout;
        Self { commands, timeout, no_tests: Bundle::default(), latest: Mutex::default(), ports: Mutex::default() }
    }

    fn latest(&self) -> MutexGuard<'_, Option<(SnapshotId, Verdict)>> {
        self.latest.lock()
    }

    pub fn clear_cached_verdict(&self) {
        self.latest().take();
    }

    async fn run(&self, task_env: &TaskEnvironment, state: &SavedState, dir: &Path) -> Result<Verdict> {
        if self.commands.is_empty() {
            let note = Some("no check was given".into());
            return Ok(Verdict { policy_pass: PolicyPass::all(true), note, ..Verdict::default() });
        }
        let mut sandbox = task_env.start(Purpose::Grade, dir, Some(state)).await?;
        let mut verdict = Verdict::default();
        for (position, check) in self.commands.iter().enumerate() {
            // A check may build for the next, but a formatter must not fix the work for a linter.
            if position > 0 && has_edits(task_env, state, &*sandbox).await? {
                sandbox.discard().await?;
                sandbox = task_env.start(Purpose::Grade, dir, Some(state)).await?;
            }
            // `tests | tail` must not pass because `tail` does, nor several lines because the last does.
            let command = Command::new(format!("set -eo pipefail\n{check}"), self.timeout.0);
            let output = sandbox.exec(&Command { max_output_bytes: MAX_OUTPUT_BYTES, ..command }).await?;
            tracing::debug!(check, exit = ?output.exit, "a check ended");
            let ending = match output.exit {
                Exit::Code(0) => continue,
                Exit::Code(code) => format!("exit {code}"),
                Exit::TimedOut => format!("timed out after {}", self.timeout),
            };
            verdict.output += &format!("$ {check}\n{}\n[{ending}]\n", output.text.trim_end());
            verdict.failed_tests.push(check.clone());
        }
        sandbox.discard().await?;
        // If the checks share the Worker's ports, they may have reached a server that runs other code than the
        // workspace's.
        let port = self.ports.lock().first().copied().filter(|_| task_env.shares_ports());
        if let Some(port) = port.filter(|_| verdict.failed_tests.is_empty()) {
            verdict.output = format!(
                "The checks do not count yet: a process that the Worker left running listens on port {port}, and \
                 could have answered them. End it first."
            );
            return Ok(verdict);
        }
        Ok(Verdict { policy_pass: PolicyPass::all(verdict.failed_tests.is_empty()), ..verdict })
    }
}

async fn has_edits(task_env: &TaskEnvironment, state: &SavedState, sandbox: &dyn Sandbox) -> Result<bool> {
    let now = match sandbox.snapshot().await {
        Err(error) if error.is::<TooLarge>() => return Ok(true),
        now => now?,
    };
    let changes = changes(&task_env.launcher.store, state.workspace, now, Path::new(""))?;
    Ok(changes.iter().any(|change| change.letter() != 'A'))
}

#[async_trait]
impl Grader for Checks {
    fn tests(&self) -> &Bundle {
        &self.no_tests
    }

    async fn grade(&self, task_env: &TaskEnvironment, state: &SavedState, dir: &Path) -> Result<Verdict> {
        let known = self.latest().clone().filter(|(checked, _)| *checked == state.workspace);
        if let Some((_, verdict)) = known {
            return Ok(verdict);
        }
        let verdict = self.run(task_env, state, dir).await?;
        *self.latest() = Some((state.workspace, verdict.clone()));
        Ok(verdict)
    }
}
