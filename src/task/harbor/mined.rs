//! The table `[metadata.looparena]`, by which a task that was mined with no image says what it runs on.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::sandbox::Command;
use crate::task::Task;
use crate::task::dependencies::{ATTACH, Dependencies, INSTALL_TIME};
use crate::task::toolchain::Tool;
use crate::workspace::Bundle;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    tools: Vec<Tool>,
    /// Folders that hold the answer, and that a sandbox would otherwise show.
    #[serde(default)]
    hide: Vec<PathBuf>,
}

/// Such a task's `environment/` is laid out as a build's context is: `workspace/` and `dependencies/`.
pub fn apply(metadata: Option<&toml::Value>, folder: &Path, mut task: Task) -> Result<Task> {
    let Some(table) = metadata.and_then(|metadata| metadata.get("looparena")) else { return Ok(task) };
    let Table { tools, hide } = table.clone().try_into().context("cannot read [metadata.looparena]")?;
    let recipe = Bundle::of_folder(&folder.join("dependencies"))?;
    let mut hasher = blake3::Hasher::new();
    recipe.hash_into(&mut hasher)?;
    task.config += &hasher.finalize().to_hex();
    task.start = Bundle::of_folder(&folder.join("workspace"))?;
    task.upstream = hide;
    task.dependencies = Some(Dependencies { tools, recipe });
    if let Some(first) = task.steps.first_mut() {
        first.setup.get_or_insert(Command::new(ATTACH, INSTALL_TIME));
    }
    Ok(task)
}
