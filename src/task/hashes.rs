//! Hashes of everything in a task that a result depends on.

use anyhow::Result;
use blake3::Hasher;
use serde::{Deserialize, Serialize};

use super::Task;

#[derive(Serialize, Deserialize)]
pub struct Hashes {
    text: String,
    /// The files that each step starts with.
    workspace: String,
    /// The tests, and the configuration that says how they are run.
    grader: String,
}

impl Task {
    pub(super) fn hashes(&self) -> Result<Hashes> {
        let mut text = Hasher::new();
        let mut workspace = Hasher::new();
        let mut grader = Hasher::new();
        self.start.hash_into(&mut workspace)?;
        grader.update(self.config.as_bytes());
        for step in &self.prelude {
            step.files.hash_into(&mut workspace)?;
            step.solution.iter().try_for_each(|solution| solution.files().hash_into(&mut workspace))?;
        }
        for step in &self.steps {
            text.update(format!("{}\0{}\0", step.name, step.instruction).as_bytes());
            step.files.hash_into(&mut workspace)?;
            let mut tests = step.grader.tests().clone();
            tests.overlay("", &step.test_ignore_file);
            tests.hash_into(&mut grader)?;
        }
        let [text, workspace, grader] = [text, workspace, grader].map(|hasher| hasher.finalize().to_hex().to_string());
        Ok(Hashes { text, workspace, grader })
    }

    pub fn hash(&self) -> Result<String> {
        let Hashes { text, workspace, grader } = self.hashes()?;
        Ok(blake3::hash([text, workspace, grader].concat().as_bytes()).to_hex().to_string())
    }
}

impl Hashes {
    /// The names of the parts that differ.
    pub fn differences(&self, other: &Self) -> impl Iterator<Item = &'static str> + use<> {
        let parts = [
            ("text", self.text == other.text),
            ("workspace", self.workspace == other.workspace),
            ("grader", self.grader == other.grader),
        ];
        parts.into_iter().filter(|(_, is_same)| !is_same).map(|(name, _)| name)
    }
}
