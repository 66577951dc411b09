//! Runs a Harbor task's `test.sh`, and reads the reward that it leaves.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;

use crate::protocol::setting::{Network, SandboxKind};
use crate::protocol::text::{one_line, tail};
use crate::protocol::verdict::{PolicyPass, Verdict};
use crate::sandbox::{Command, Exit, Output, Place, Purpose, Sandbox, Spec, Variables};
use crate::task::step::HealthCheck;
use crate::task::{Grader, Stage};
use crate::workspace::{Bundle, SavedState};

const MAX_REWARD_BYTES: u64 = 1 << 20;

pub struct Verifier {
    pub tests: Bundle,
    pub env: Variables,
    pub network: Network,
    pub timeout: Duration,
    pub user: Option<String>,
    pub health: Option<HealthCheck>,
    pub max_output_bytes: usize,
}

#[async_trait]
impl Grader for Verifier {
    fn tests(&self) -> &Bundle {
        &self.tests
    }

    fn network(&self, stage: &Stage) -> Network {
        if self.network == Network::None { Network::None } else { stage.internet() }
    }

    async fn grade(&self, stage: &Stage, state: &SavedState, dir: &Path) -> Result<Verdict> {
        let sandbox = self.start(stage, state, dir).await?;
        self.judge(&*sandbox, &self.run(&*sandbox).await?).await
    }
}

impl Verifier {
    pub fn adjust(&self, mut spec: Spec, stage: &Stage) -> Spec {
        spec.container.user = self.user.clone();
        Spec { network: self.network(stage), purpose: Purpose::Grade, ..spec }
    }

    /// A clone of the Worker's sandbox, with the tests in it.
    pub async fn start(&self, stage: &Stage, state: &SavedState, dir: &Path) -> Result<Box<dyn Sandbox>> {
        let sandbox = stage.launcher.start(&self.adjust(stage.spec.clone(), stage), dir, Some(state)).await?;
        if stage.launcher.engine.kind() == SandboxKind::Docker {
            // Pytest looks for hooks in each folder above the tests, and only a container's root can be written to.
            let remove_hooks = Command::new("rm -f /conftest.py", Duration::from_secs(60));
            sandbox.exec(&Command { user: Some("0".into()), ..remove_hooks }).await?;
        }
        sandbox.upload(Place::Tests, &self.tests).await.map(|()| sandbox)
    }

    pub async fn run(&self, sandbox: &dyn Sandbox) -> Result<Output> {
        if let Some(health) = &self.health {
            // The image's services have started anew. If the Worker broke them, the tests will say so.
            health.wait(sandbox).await?.ok();
        }
        let script = Command::quote(format!("{}/test.sh", sandbox.path(Place::Tests)));
        // An image that brings its own tests may not have made them executable.
        let script = format!("if [[ -x {script} ]]; then {script}; else bash {script}; fi");
        let command = Command { max_output_bytes: self.max_output_bytes, ..Command::new(script, self.timeout) };
        sandbox.exec(&command.with_env(self.env.clone())).await
    }

    pub async fn judge(&self, sandbox: &dyn Sandbox, ran: &Output) -> Result<Verdict> {
        let output = tail(&ran.text, Verdict::MAX_OUTPUT_BYTES).to_owned();
        if ran.exit == Exit::TimedOut {
            let note = Some(format!("the verifier ran out of its {:.0?}", self.timeout));
            return Ok(Verdict { note, output, ..Verdict::default() });
        }
        let rewards =
            read_rewards(sandbox).await.with_context(|| format!("test.sh gave no reward ({})", ran.summary()))?;
        let has_passed =
            rewards.get("reward").map_or(rewards.values().all(|reward| *reward >= 1.0), |reward| *reward >= 1.0);
        let output = if has_passed { String::new() } else { output };
        Ok(Verdict { policy_pass: PolicyPass::all(has_passed), rewards, output, ..Verdict::default() })
    }
}

/// A missing or unreadable reward is an error, never 0.
async fn read_rewards(sandbox: &dyn Sandbox) -> Result<BTreeMap<String, f64>> {
    let read = |name| sandbox.text_if_any(Place::Verifier, name, MAX_REWARD_BYTES);
    if let Some(text) = read("reward.json").await? {
        let rewards: BTreeMap<_, _> = serde_json::from_str(&text).context("reward.json is not an object of numbers")?;
        ensure!(!rewards.is_empty(), "reward.json holds no reward");
        return Ok(rewards);
    }
    let Some(text) = read("reward.txt").await? else { bail!("it wrote neither reward.txt nor reward.json") };
    let reward = text.trim().parse().ok().filter(|reward: &f64| reward.is_finite());
    let reward = reward.with_context(|| format!("reward.txt holds {:?}, not a number", one_line(&text, 60)))?;
    Ok(BTreeMap::from([("reward".into(), reward)]))
}
