//! What mining needs to know of a language: how to set a project up, run its tests and read its definitions.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::change::Changeset;
use crate::task::toolchain::Tool;
use crate::workspace::Bundle;

/// The function of `scripts/grade.py` that runs the tests.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TestFramework {
    Pytest,
    Cargo,
    Go,
    Command,
}

/// One way to set a project up. It holds none of the project's code, since other commits share it.
#[derive(Clone, Default)]
pub struct ProjectSetup {
    pub tools: Vec<Tool>,
    /// The files for `scripts/install.sh`.
    pub recipe: Bundle,
    pub resolvers: Vec<Resolver>,
    /// For the runner.
    pub arguments: Vec<String>,
}

/// A script that pins versions, with the network on, and so completes a recipe.
#[derive(Clone)]
pub struct Resolver {
    /// Covers all that its outputs depend on.
    pub key: blake3::Hash,
    pub workspace: Bundle,
    /// They are put in `/tests`.
    pub files: Bundle,
    pub script: String,
    /// The names of the files that it leaves in `/logs/verifier`.
    pub outputs: &'static [&'static str],
    /// The recipe's folder for those.
    pub folder: PathBuf,
}

/// What the hidden tests bring beside their own files.
#[derive(Default)]
pub struct TestSettings {
    /// Files for the workspace.
    pub files: Bundle,
    pub manifest_additions: Vec<ManifestAddition>,
    /// With these, the grader removes any other module of the Worker's that would stand in for a library's.
    pub module_names: Option<BTreeSet<String>>,
}

/// A manifest is the Worker's to write, so what only the tests need of it is appended at grading.
#[derive(Clone, Serialize)]
pub struct ManifestAddition {
    pub path: String,
    /// A pattern that finds it if it is there already.
    pub unless: String,
    pub text: String,
}

pub struct Name<'a> {
    pub name: &'a str,
    pub is_public: bool,
}

pub trait Language: Sync {
    fn runner(&self) -> TestFramework;

    /// How a Worker runs the visible tests.
    fn test_command(&self, arguments: &[String]) -> String;

    /// The ways to try, in order. With `has_own_setup`, the user's command follows.
    fn setups(&self, change: &Changeset, has_own_setup: bool) -> Result<Vec<ProjectSetup>>;

    fn test_settings(&self, _change: &Changeset) -> TestSettings {
        TestSettings::default()
    }

    /// What the change adds to a manifest that its code needs, as lines of that manifest.
    fn manifest_needs(&self, _change: &Changeset) -> Vec<String> {
        Vec::new()
    }

    /// What a line defines. `owner` is the line that opens the block around it. Neither is indented.
    fn definition<'a>(&self, _line: &'a str, _owner: Option<&'a str>) -> Option<Name<'a>> {
        None
    }

    /// Whether a name is private by its spelling, wherever it stands.
    fn is_private(&self, name: &str) -> bool {
        name.starts_with('_') && !name.ends_with("__")
    }
}

pub fn hash_of(bundle: &Bundle, more: &str) -> Result<blake3::Hash> {
    let mut hasher = blake3::Hasher::new();
    bundle.hash_into(&mut hasher)?;
    Ok(hasher.update(more.as_bytes()).finalize())
}

/// The value at a path of keys, such as `tool.poetry`.
pub fn lookup<'a>(table: &'a toml::Table, path: &str) -> Option<&'a toml::Value> {
    let mut keys = path.split('.');
    let first = table.get(keys.next()?)?;
    keys.try_fold(first, |value, key| value.get(key))
}

/// The entries of a table, and none of anything else.
pub fn entries(value: Option<&toml::Value>) -> impl Iterator<Item = (&String, &toml::Value)> {
    value.and_then(toml::Value::as_table).into_iter().flatten()
}

/// The items of an array, and none of anything else.
pub fn items(value: Option<&toml::Value>) -> impl Iterator<Item = &toml::Value> {
    value.and_then(toml::Value::as_array).into_iter().flatten()
}
