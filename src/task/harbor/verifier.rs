//! Runs a Harbor task's `test.sh` in a clone of the Worker's sandbox.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

use super::network::NetworkAccess;
use super::reward;
use crate::protocol::setting::Network;
use crate::protocol::verdict::{PolicyPass, Verdict};
use crate::sandbox::{Command, Exit, Output, Place, Purpose, Sandbox, Spec, Variables};
use crate::task::grader::NoVerdict;
use crate::task::step::HealthCheck;
use crate::task::{Grader, TaskEnvironment};
use crate::util::text::tail;
use crate::workspace::{Bundle, SavedState};

/// A Harbor verifier that shares the Worker's environment.
#[derive(Clone)]
pub struct Verifier {
    pub tests: Bundle,
    pub env: Variables,
    pub access: NetworkAccess,
    pub timeout: Duration,
    pub user: Option<String>,
    pub health: Option<HealthCheck>,
    pub max_output_bytes: usize,
    pub reward_key: Option<String>,
}

#[async_trait]
impl Grader for Verifier {
    fn tests(&self) -> &Bundle {
        &self.tests
    }

    fn with_tests(&self, tests: Bundle) -> Option<Arc<dyn Grader>> {
        Some(Arc::new(Self { tests, ..self.clone() }))
    }

    fn reaches_services(&self) -> bool {
        true
    }

    fn check(&self, task_env: &TaskEnvironment) -> Result<()> {
        task_env.launcher.accepts(&self.grading_spec(task_env.spec.clone(), task_env))
    }

    async fn grade(&self, task_env: &TaskEnvironment, state: &SavedState, dir: &Path) -> Result<Verdict> {
        let sandbox = self.start(task_env, state, dir).await?;
        self.read_verdict(&*sandbox, &self.run(&*sandbox).await?).await
    }
}

impl Verifier {
    /// `spec` with this verifier's user and network.
    pub fn grading_spec(&self, mut spec: Spec, task_env: &TaskEnvironment) -> Spec {
        spec.container.user = self.user.clone();
        let needs_network = self.access.network != Network::None || task_env.services_in.is_some();
        let is_on_host_network = task_env.spec.network == Network::Host && needs_network;
        let access = if is_on_host_network { Network::Host.into() } else { self.access.clone() };
        access.applied_to(Spec { purpose: Purpose::Grade, ..spec })
    }

    /// Starts a clone of the Worker's sandbox, with the tests in it.
    pub async fn start(&self, task_env: &TaskEnvironment, state: &SavedState, dir: &Path) -> Result<Box<dyn Sandbox>> {
        let spec = self.grading_spec(task_env.spec.clone(), task_env);
        let sandbox = task_env.start_for_tests(spec, dir, state).await?;
        sandbox.upload(Place::Tests, &self.tests).await.map(|()| sandbox)
    }

    pub async fn run(&self, sandbox: &dyn Sandbox) -> Result<Output> {
        if let Some(health) = &self.health {
            // The image's services were restarted in the clone. If the Worker broke them, the tests will fail.
            health.wait(sandbox).await?.ok();
        }
        let script = Command::quote(format!("{}/test.sh", sandbox.path(Place::Tests)));
        // An image that brings its own tests may not have made them executable.
        let script = format!("if [[ -x {script} ]]; then {script}; else bash {script}; fi");
        let command = Command { max_output_bytes: self.max_output_bytes, ..Command::new(script, self.timeout) };
        let mut ran = sandbox.exec(&command.with_env(self.env.clone())).await?;
        ran.text.extend(sandbox.take_refusals().iter().map(|refusal| format!("\n[{refusal}]")));
        Ok(ran)
    }

    /// Reads the verdict that `test.sh` left. A missing or unreadable reward is a [`NoVerdict`], never 0.
    pub async fn read_verdict(&self, sandbox: &dyn Sandbox, ran: &Output) -> Result<Verdict> {
        let output = tail(&ran.text, Verdict::MAX_OUTPUT_BYTES).to_owned();
        if ran.exit == Exit::TimedOut {
            let note = Some(format!("the verifier ran out of its {:.0?}", self.timeout));
            return Ok(Verdict { note, output, ..Verdict::default() });
        }
        let note = ran.exceeded.map(|limit| format!("the tests passed {limit}"));
        let rewards = reward::read(sandbox).await?.map_err(|cause| {
            let limit = note.as_ref().map(|note| format!("{note}; ")).unwrap_or_default();
            NoVerdict::Missing(format!("{cause} ({limit}{})", ran.summary()))
        })?;
        let (key, has_passed) = reward::verdict(&rewards, self.reward_key.as_deref())?;
        Ok(Verdict {
            policy_pass: PolicyPass::all(has_passed),
            reward_key: Some(key.to_owned()),
            rewards,
            note,
            output,
            ..Verdict::default()
        })
    }
}
