//! Recognises a task's format by its files, and finds the tasks under a folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};

use super::{Permissions, Task, harbor, release, scbench, slice_file};
use crate::util::text::{glob_set, is_blank};

const MAX_DEPTH: usize = 4;

type Loader = fn(&Path, &Permissions) -> Result<Task>;

/// Chooses among the tasks that were found, by id or by folder name.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Filter {
    /// Only tasks whose name matches this pattern; can be repeated
    #[arg(long, value_name = "GLOB", visible_alias = "task")]
    pub include: Vec<String>,
    /// No task whose name matches this pattern; can be repeated
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
}

/// The loader for the format of the task in `dir`. A new task format is added here.
fn loader(dir: &Path) -> Option<Loader> {
    let has = |name| dir.join(name).exists();
    if has("task.toml") {
        Some(harbor::load)
    } else if has("config.yaml") && (has("checkpoint_1.md") || has("tests/conftest.py")) {
        Some(scbench::load)
    } else if release::case::is_case(dir) {
        Some(release::load)
    } else {
        None
    }
}

/// Loads the one task in `dir`.
pub fn load(dir: &Path, permissions: &Permissions) -> Result<Task> {
    let dir = dir.canonicalize().with_context(|| format!("cannot read {}", dir.display()))?;
    let load = loader(&dir).with_context(|| not_a_task(&dir))?;
    let task = slice_file::narrow(load(&dir, permissions)?)?;
    let is_one_line = !is_blank(&task.id) && !task.id.contains(char::is_control);
    ensure!(is_one_line, "{}: the task's name must be one line of text, not {:?}", dir.display(), task.id);
    Ok(task)
}

fn not_a_task(path: &Path) -> String {
    format!(
        "{} is not a task: expected a folder with a task.toml (Harbor), a config.yaml and checkpoints (SCBench) \
         or a case.json (LoopArena)",
        path.display()
    )
}

/// Loads the tasks in or under each of `paths`, in the order given, and within a folder by name.
///
/// A task that cannot be loaded is passed to `leave_out`, unless it is itself one of `paths`: that is an error.
pub fn discover(
    paths: &[PathBuf],
    filter: &Filter,
    permissions: &Permissions,
    leave_out: &mut dyn FnMut(&Path, Error),
) -> Result<Vec<Task>> {
    let include = glob_set(&filter.include)?;
    let exclude = glob_set(&filter.exclude)?;
    let mut tasks = Vec::new();
    let mut seen = BTreeMap::new();
    let mut is_any_left_out = false;
    for path in paths {
        let mut found = Vec::new();
        search(path, 0, &mut found)?;
        ensure!(!found.is_empty(), "{}, and there is none under it", not_a_task(path));
        for (dir, fault) in found {
            let name = dir.file_name().unwrap_or_default();
            if exclude.is_match(name) {
                continue;
            }
            let is_named = include.is_empty() || include.is_match(name);
            let error = match fault.map_or_else(|| load(&dir, permissions), Err) {
                Ok(task) if exclude.is_match(&task.id) || !(is_named || include.is_match(&task.id)) => continue,
                Ok(task) => match seen.get(&(task.id.clone(), task.setting)) {
                    None => {
                        seen.insert((task.id.clone(), task.setting), (task.path.clone(), path));
                        tasks.push(task);
                        continue;
                    }
                    Some((other, _)) if *other == task.path => continue,
                    Some((other, found_under)) => {
                        let clash = anyhow!(
                            "{} and {} are both named {}; rename one, or leave it out with --exclude",
                            other.display(),
                            task.path.display(),
                            task.id
                        );
                        ensure!(*found_under == path, clash);
                        clash
                    }
                },
                Err(error) if is_named => error,
                Err(error) => {
                    tracing::warn!(
                        "a task is left out: it failed to load, so --include cannot match its name: {error:#}"
                    );
                    continue;
                }
            };
            ensure!(dir != *path, error);
            leave_out(&dir.canonicalize().unwrap_or(dir), error);
            is_any_left_out = true;
        }
    }
    ensure!(
        !tasks.is_empty() || is_any_left_out,
        "no task is left after --include and --exclude; check their patterns"
    );
    Ok(tasks)
}

/// Adds each task's folder, and each folder that could not be searched, with the cause.
fn search(dir: &Path, depth: usize, found: &mut Vec<(PathBuf, Option<Error>)>) -> Result<()> {
    let cases = if loader(dir).is_some() { vec![dir.to_owned()] } else { release::case::listed_in(dir)? };
    if !cases.is_empty() {
        found.extend(cases.into_iter().map(|case| (case, None)));
        return Ok(());
    }
    let has_harbor_files = ["instruction.md", "tests/test.sh"].iter().all(|name| dir.join(name).exists());
    ensure!(!has_harbor_files, "{} looks like a Harbor task, but has no task.toml; add one", dir.display());
    let is_panel = depth > 0 && dir.join("plan.json").exists();
    if depth == MAX_DEPTH || is_panel || dir.is_file() {
        return Ok(());
    }
    let entries = dir.read_dir().with_context(|| format!("cannot read {}", dir.display()))?.flatten();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut children: Vec<_> = visible.map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    children.sort();
    for child in children {
        if let Err(error) = search(&child, depth + 1, found) {
            found.push((child, Some(error)));
        }
    }
    Ok(())
}
