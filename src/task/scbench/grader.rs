//! Grades one checkpoint: installs the submission's packages, then runs pytest with no network.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;

use super::results::PytestResults;
use super::{VirtualEnvs, container, requirements};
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
/// Only a backstop: `runner.py` sets a tighter limit once it knows how many tests there are.
const OUTER_TIMEOUT: Duration = Duration::from_secs(7 * 86_400);

pub struct PytestGrader {
    pub checkpoint: String,
    pub entry_file: String,
    pub tests: Bundle,
    pub earlier_files: Vec<String>,
    pub dependencies: Vec<String>,
    pub test_seconds: u32,
    pub env: Variables,
    pub asset_paths: Vec<PathBuf>,
    pub reference: Option<Bundle>,
    pub expected: Option<ExpectedTests>,
}

/// How many tests one of the authors' plans says that a checkpoint has.
#[derive(Clone, Copy)]
pub struct ExpectedTests {
    pub tests: u32,
    /// Whether the tests are also counted before any model call. That needs a sandbox, so only one step of a case does
    /// it.
    pub is_checked_early: bool,
}

#[async_trait]
impl Grader for PytestGrader {
    fn tests(&self) -> &Bundle {
        &self.tests
    }

    /// A submission's requirements are installed with the network on.
    fn check(&self, task_env: &TaskEnvironment) -> Result<()> {
        task_env.launcher.accepts(&Spec { network: task_env.internet(), ..task_env.spec_for(Purpose::Grade) })
    }

    async fn prepare(&self, task_env: &TaskEnvironment) -> Result<()> {
        match &task_env.python {
            Some(python) => python.cached_environment(&self.packages()).await.map(drop)?,
            None => task_env.prepare(&container::spec(task_env, &self.packages())?).await?,
        }
        if self.expected.is_some_and(|expected| expected.is_checked_early) {
            let scratch = disk::Scratch::new()?;
            let collected = self.collect_tests(task_env, scratch.path()).await;
            let (collected, output) = task_env.launcher.clear(scratch.path()).await.and(collected)?;
            ensure!(collected.is_collected(), "pytest collected no tests ({})", output.summary());
            self.check_count(&collected)?;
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
            // The submission is at fault only if the tests can be collected with the reference solution.
            let (collected, _) = self.collect_tests(task_env, dir).await?;
            ensure!(
                results.has_exited() && collected.is_collected(),
                "pytest collected no tests ({})",
                output.summary()
            );
            let note = Some("the submission kept the tests from being collected".into());
            verdict = Verdict { note, ..collected.verdict(&self.earlier_files) };
        }
        if !verdict.policy_pass.all_cases {
            verdict.output = tail(&output.text, Verdict::MAX_OUTPUT_BYTES).to_owned();
        }
        Ok(verdict)
    }
}

impl PytestGrader {
    fn packages(&self) -> Vec<&str> {
        PACKAGES.into_iter().chain(self.dependencies.iter().map(String::as_str)).collect()
    }

    /// Starts a sandbox with no network that holds the submission, if there is one, and its packages.
    async fn start(
        &self,
        task_env: &TaskEnvironment,
        state: Option<&SavedState>,
        dir: &Path,
    ) -> Result<(Box<dyn Sandbox>, VirtualEnvs)> {
        let own_dir = dir.join("tests");
        let Some(python) = &task_env.python else {
            let spec = container::spec(task_env, &self.packages())?;
            return Ok((container::start(task_env, &spec, &own_dir, state).await?, container::environments()));
        };
        let submission = match state {
            Some(state) => requirements::install(python, task_env, state, &dir.join("install")).await?,
            None => python.cached_environment(&[]).await?,
        };
        let environments = VirtualEnvs { pytest: python.cached_environment(&self.packages()).await?, submission };
        let mut spec = Spec { network: Network::None, ..task_env.spec_for(Purpose::Grade) };
        let mounts = [&environments.submission, &environments.pytest]
            .map(|path| Mount { path: path.clone(), is_writable: false });
        spec.mounts.splice(..0, mounts);
        Ok((task_env.launcher.start(&spec, &own_dir, state).await?, environments))
    }

    /// Collects the tests with the reference solution in place, and runs none.
    async fn collect_tests(&self, task_env: &TaskEnvironment, dir: &Path) -> Result<(PytestResults, Output)> {
        let (sandbox, environments) = self.start(task_env, None, dir).await?;
        let ran =
            self.run(&*sandbox, &environments, &self.reference.clone().unwrap_or_default(), "--collect-only").await;
        sandbox.discard().await.and(ran)
    }

    fn check_count(&self, results: &PytestResults) -> Result<()> {
        let found = results.count();
        let name = &self.checkpoint;
        let expected = self.expected.map_or(found, |expected| expected.tests as usize);
        ensure!(
            found == expected,
            "{name} has {found} tests and its plan expects {expected}; are the problems at the pinned revision?"
        );
        Ok(())
    }

    /// The workspace without the files that SCBench does not grade.
    async fn submitted(&self, task_env: &TaskEnvironment, state: &SavedState) -> Result<SavedState> {
        let mut omitted = self.asset_paths.clone();
        omitted.extend(["venv", ".venv", TESTS, "tests/assets"].map(PathBuf::from));
        let is_omitted = move |path: &Path| {
            omitted.iter().any(|omitted| omitted == path)
                || path.extension().is_some_and(|extension| extension == "pyc")
        };
        let store = task_env.launcher.store.clone();
        let snapshot = state.workspace;
        Ok(disk::blocking(move || workspace::without(&store, snapshot, &is_omitted)).await?.into())
    }

    async fn run(
        &self,
        sandbox: &dyn Sandbox,
        environments: &VirtualEnvs,
        files: &Bundle,
        options: &str,
    ) -> Result<(PytestResults, Output)> {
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
        let output = sandbox.exec(&Command::new(script, OUTER_TIMEOUT).with_env(self.env.clone())).await?;
        let results = sandbox.text_if_any(Place::Verifier, "results.jsonl", MAX_RESULTS_BYTES).await?;
        Ok((results.as_deref().map(PytestResults::parse).unwrap_or_default(), output))
    }
}
