//! Grades one checkpoint: installs the submission's packages, then runs pytest with no network.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;

use super::results::Results;
use super::{contained, requirements};
use crate::protocol::setting::Network;
use crate::protocol::verdict::Verdict;
use crate::sandbox::{Command, Mount, Output, Place, Purpose, Sandbox, Spec, Variables};
use crate::task::{Grader, TaskEnvironment};
use crate::util::disk;
use crate::util::text::tail;
use crate::workspace::{self, Bundle, SavedState};

/// Where the tests expect to be, in the workspace.
pub const TESTS: &str = ".evaluation_tests";

const PACKAGES: [&str; 4] = ["pytest", "pytest-timeout", "jsonschema", "deepdiff"];
const PYTEST_INI: &str = "[pytest]\nmarkers =\n    error\n    functionality\n    regression\n";
const MAX_RESULTS_BYTES: u64 = 256 << 20;
/// The runner has a tighter limit of its own, once it knows how many tests there are.
const LAST_RESORT: Duration = Duration::from_secs(7 * 86_400);

pub struct Pytest {
    pub checkpoint: String,
    pub entry_file: String,
    pub tests: Bundle,
    pub earlier_files: Vec<String>,
    pub dependencies: Vec<String>,
    pub test_seconds: u32,
    pub env: Variables,
    pub asset_paths: Vec<PathBuf>,
    pub reference: Option<Bundle>,
    pub expected: Option<Expected>,
}

/// How many tests one of the authors' plans says that a checkpoint has.
#[derive(Clone, Copy)]
pub struct Expected {
    pub tests: u32,
    /// Whether they are counted before any model call too. That takes a sandbox, so one step of a case does it.
    pub is_checked_early: bool,
}

/// Pytest and the submission have separate virtual environments.
pub struct Environments {
    pub pytest: PathBuf,
    pub submission: PathBuf,
}

#[async_trait]
impl Grader for Pytest {
    fn tests(&self) -> &Bundle {
        &self.tests
    }

    async fn prepare(&self, task_env: &TaskEnvironment) -> Result<()> {
        match &task_env.python {
            Some(python) => python.cached_environment(&self.packages()).await.map(drop)?,
            None => task_env.prepare(&contained::spec(task_env, &self.packages())?).await?,
        }
        if self.expected.is_some_and(|expected| expected.is_checked_early) {
            let scratch = disk::Scratch::new()?;
            let inventory = self.inventory(task_env, scratch.path()).await;
            let (inventory, output) = task_env.launcher.clear(scratch.path()).await.and(inventory)?;
            ensure!(inventory.is_collected(), "pytest collected no tests ({})", output.summary());
            self.check_count(&inventory)?;
        }
        Ok(())
    }

    async fn grade(&self, task_env: &TaskEnvironment, state: &SavedState, dir: &Path) -> Result<Verdict> {
        let state = self.submitted(task_env, state).await?;
        let (sandbox, environments) = self.start(task_env, Some(&state), dir).await?;
        let (results, output) = self.run(&*sandbox, &environments, &Bundle::default(), "").await?;
        sandbox.discard().await?;
        let mut verdict = results.verdict(&self.earlier_files);
        if results.is_collected() {
            self.check_count(&results)?;
        } else {
            // The submission is to blame only if the tests can be collected beside the reference.
            let (inventory, _) = self.inventory(task_env, dir).await?;
            ensure!(
                results.has_exited() && inventory.is_collected(),
                "pytest collected no tests ({})",
                output.summary()
            );
            let note = Some("the submission kept the tests from being collected".into());
            verdict = Verdict { note, ..inventory.verdict(&self.earlier_files) };
        }
        if !verdict.policy_pass.all_cases {
            verdict.output = tail(&output.text, Verdict::MAX_OUTPUT_BYTES).to_owned();
        }
        Ok(verdict)
    }
}

impl Pytest {
    fn packages(&self) -> Vec<&str> {
        PACKAGES.into_iter().chain(self.dependencies.iter().map(String::as_str)).collect()
    }

    /// A sandbox with no network that holds the submission, if there is one, and its packages.
    async fn start(
        &self,
        task_env: &TaskEnvironment,
        state: Option<&SavedState>,
        dir: &Path,
    ) -> Result<(Box<dyn Sandbox>, Environments)> {
        let own_dir = dir.join("tests");
        let Some(python) = &task_env.python else {
            let spec = contained::spec(task_env, &self.packages())?;
            return Ok((contained::start(task_env, &spec, &own_dir, state).await?, contained::environments()));
        };
        let submission = match state {
            Some(state) => requirements::install(python, task_env, state, &dir.join("install")).await?,
            None => python.cached_environment(&[]).await?,
        };
        let environments = Environments { pytest: python.cached_environment(&self.packages()).await?, submission };
        let mut spec = Spec { network: Network::None, ..task_env.spec_for(Purpose::Grade) };
        let mounts = [&environments.submission, &environments.pytest]
            .map(|path| Mount { path: path.clone(), is_writable: false });
        spec.mounts.splice(..0, mounts);
        Ok((task_env.launcher.start(&spec, &own_dir, state).await?, environments))
    }

    /// The tests that are collected beside the reference solution.
    async fn inventory(&self, task_env: &TaskEnvironment, dir: &Path) -> Result<(Results, Output)> {
        let (sandbox, environments) = self.start(task_env, None, dir).await?;
        let ran =
            self.run(&*sandbox, &environments, &self.reference.clone().unwrap_or_default(), "--collect-only").await;
        sandbox.discard().await.and(ran)
    }

    fn check_count(&self, results: &Results) -> Result<()> {
        let (found, name) = (results.count(), &self.checkpoint);
        let due = self.expected.map_or(found, |expected| expected.tests as usize);
        ensure!(
            found == due,
            "{name} has {found} tests and its plan expects {due}; are the problems at the pinned revision?"
        );
        Ok(())
    }

    /// The workspace less what SCBench does not grade.
    async fn submitted(&self, task_env: &TaskEnvironment, state: &SavedState) -> Result<SavedState> {
        let mut omitted = self.asset_paths.clone();
        omitted.extend(["venv", ".venv", TESTS, "tests/assets"].map(PathBuf::from));
        let is_omitted = move |path: &Path| {
            omitted.iter().any(|omitted| omitted == path)
                || path.extension().is_some_and(|extension| extension == "pyc")
        };
        let (store, snapshot) = (task_env.launcher.store.clone(), state.workspace);
        Ok(disk::blocking(move || workspace::without(&store, snapshot, &is_omitted)).await?.into())
    }

    async fn run(
        &self,
        sandbox: &dyn Sandbox,
        environments: &Environments,
        files: &Bundle,
        options: &str,
    ) -> Result<(Results, Output)> {
        let mut files = files.clone();
        files.overlay(TESTS, &self.tests);
        sandbox.upload(Place::Workspace, &files).await?;
        let mut tools = Bundle::default();
        tools.add_text("runner.py", include_str!("runner.py"), false);
        tools.add_text("pytest.ini", PYTEST_INI, false);
        sandbox.upload(Place::Tests, &tools).await?;

        let [tools, verifier] = [Place::Tests, Place::Verifier].map(|place| Command::quote(sandbox.path(place)));
        let [pytest, submission] =
            [&environments.pytest, &environments.submission].map(|env| Command::quote(env.join("bin/python")));
        let entry = Command::quote(format!("{}/{}", sandbox.path(Place::Workspace), self.entry_file));
        // `-I`, `-c` and `--confcutdir` keep the submission's own modules, settings and conftest.py out of pytest.
        let script = format!(
            "{pytest} -I {tools}/runner.py {verifier}/results.jsonl {} -c {tools}/pytest.ini --rootdir={TESTS} \
             --confcutdir={TESTS} -p no:cacheprovider -q --tb=line --entrypoint={} --checkpoint={} {options} {TESTS}",
            self.test_seconds,
            Command::quote(format!("{submission} {entry}")),
            Command::quote(&self.checkpoint),
        );
        let output = sandbox.exec(&Command::new(script, LAST_RESORT).with_env(self.env.clone())).await?;
        let results = sandbox.text_if_any(Place::Verifier, "results.jsonl", MAX_RESULTS_BYTES).await?;
        Ok((results.as_deref().map(Results::parse).unwrap_or_default(), output))
    }
}
