//! The files of a mined task, in Harbor's format.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::environment::task_dockerfile;
use super::repository::Repository;
use super::step::ProvedStep;
use super::suite;
use crate::task::dependencies::INSTALL_TIME;
use crate::workspace::Bundle;

/// Grading may take this many times as long as it did in mining, since a panel keeps the machine busy, and a flaky
/// test has the tests run up to five times.
const GRADING_TIME_FACTOR: u32 = 20;
const LEAST_GRADING_TIME: Duration = Duration::from_secs(180);

/// What is the same for all the tasks of one command.
pub struct Layout {
    pub image: Option<String>,
    /// The model that wrote the instructions.
    pub author: Option<String>,
    /// Folders that hold the answers, and that bubblewrap would show.
    pub hide: Vec<PathBuf>,
}

#[derive(Serialize)]
struct Config {
    metadata: Metadata,
    environment: Environment,
    #[serde(skip_serializing_if = "Option::is_none")]
    verifier: Option<Verifier>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    steps: Vec<StepConfig>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize)]
pub struct Metadata {
    /// Of the first step.
    source_commit: String,
    commit_date: String,
    family: String,
    subfolder: Option<String>,
    instruction_source: String,
    instruction_author: Option<String>,
    /// One for each step.
    pub changes: Vec<SourceChange>,
    looparena: Option<Local>,
}

#[derive(Serialize, Deserialize)]
pub struct SourceChange {
    commit: String,
    commit_date: String,
    /// Its name in the folder's records.
    pub key: String,
    pub fingerprint: String,
}

/// What `task/harbor/mined.rs` reads.
#[derive(Serialize, Deserialize)]
struct Local {
    tools: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hide: Vec<PathBuf>,
}

#[derive(Serialize)]
struct Environment {
    network_mode: &'static str,
    workdir: &'static str,
    build_timeout_sec: u64,
}

#[derive(Serialize)]
struct Verifier {
    timeout_sec: u64,
}

#[derive(Serialize)]
struct StepConfig {
    name: String,
    verifier: Verifier,
}

/// One commit is another change in another folder of a monorepo.
pub fn key_of(repository: &Repository, commit: &str) -> String {
    match repository.subfolder.as_str() {
        "" => commit.to_owned(),
        subfolder => format!("{commit}-{:.8}", blake3::hash(subfolder.as_bytes()).to_hex()),
    }
}

impl Layout {
    /// The task's name, and its files.
    pub fn files(&self, repository: &Repository, steps: &[ProvedStep]) -> Result<(String, Bundle)> {
        let first = steps.first().context("a task needs a step")?;
        let dependencies = &first.testbed.environment.dependencies;
        let mut files = Bundle::default();
        // In a folder of its own, the project's Dockerfile is not taken for the task's.
        files.overlay("environment/workspace", &first.change.start.bundle());
        files.overlay("environment/dependencies", &dependencies.recipe);
        if let Some(image) = &self.image {
            files.add_text("environment/Dockerfile", &task_dockerfile(image), false);
        }

        let is_chain = steps.len() > 1;
        let mut step_configs = Vec::new();
        for (number, step) in (1..).zip(steps) {
            let name = format!("step-{number}");
            let folder = if is_chain { Path::new("steps").join(&name) } else { PathBuf::new() };
            files.add_text(folder.join("instruction.md"), &step.instruction(), false);
            files.overlay(folder.join("tests"), &step.proof.suite.bundle()?);
            files.overlay(folder.join("solution"), &suite::solution(&step.change));
            let timeout_sec = (step.proof.time * GRADING_TIME_FACTOR).max(LEAST_GRADING_TIME).as_secs();
            step_configs.push(StepConfig { name, verifier: Verifier { timeout_sec } });
        }

        let source = |step: &ProvedStep| SourceChange {
            commit: step.change.commit.id.clone(),
            commit_date: step.change.commit.date.to_string(),
            key: key_of(repository, &step.change.commit.id),
            fingerprint: step.change.fingerprint(),
        };
        let commit = &first.change.commit;
        let local =
            Local { tools: dependencies.tools.iter().map(ToString::to_string).collect(), hide: self.hide.clone() };
        let metadata = Metadata {
            source_commit: commit.id.clone(),
            commit_date: commit.date.to_string(),
            family: repository.family.clone(),
            subfolder: repository.subfolder.strip_suffix('/').map(str::to_owned),
            instruction_source: if self.author.is_some() { "model-written" } else { "commit-message" }.into(),
            instruction_author: self.author.clone(),
            changes: steps.iter().map(source).collect(),
            looparena: self.image.is_none().then_some(local),
        };
        let config = Config {
            metadata,
            environment: Environment {
                network_mode: "no-network",
                workdir: "/app",
                build_timeout_sec: INSTALL_TIME.as_secs(),
            },
            verifier: step_configs.pop_if(|_| !is_chain).map(|only| only.verifier),
            steps: step_configs,
        };
        files.add_text("task.toml", &toml::to_string(&config)?, false);
        Ok((format!("{}-{:.10}", repository.family, commit.id), files))
    }
}
