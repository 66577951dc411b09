//! Looks for a step's solution and hidden tests in what its Worker is given.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Step, Task, TaskEnvironment, TempStore};
use crate::workspace::{SavedState, Store, changes, texts};

pub const MAX_FILE_BYTES: u64 = 1 << 20;

/// A shorter line, such as `else:`, could come from any file.
pub const DISTINCTIVE_LINE_BYTES: usize = 12;
/// An overlap of fewer bytes is chance, or an example that the task gives on purpose.
pub const LEAK_BYTES: usize = 60;
/// The share of a secret file's distinctive lines that one file must hold for a leak.
const LEAK_SHARE: f64 = 0.8;

/// Tests' data is often given to the Worker on purpose, as an example or an asset, so only their code counts.
const DATA_FOLDERS: [&str; 6] = ["assets", "data", "testdata", "fixtures", "cases", "examples"];
const CODE_EXTENSIONS: [&str; 14] =
    ["py", "sh", "js", "ts", "rs", "go", "c", "cpp", "java", "rb", "bats", "diff", "patch", "sql"];

pub fn distinctive_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| line.len() >= DISTINCTIVE_LINE_BYTES)
}

/// A hidden test, or the lines that the reference solution adds to one file.
pub struct Secret {
    origin: Origin,
    pub lines: HashSet<String>,
}

enum Origin {
    Test(PathBuf),
    Solution(PathBuf),
}

impl Secret {
    pub fn name(&self) -> String {
        match &self.origin {
            Origin::Test(test) => format!("the hidden test {}", test.display()),
            Origin::Solution(file) => format!("the reference solution's {}", file.display()),
        }
    }

    /// `place` is a file of the starting workspace, or `None` for the task's text.
    fn has_leaked(&self, lines_found: usize, place: Option<&Path>) -> bool {
        match (&self.origin, place) {
            // The solution edits this very file.
            (Origin::Solution(path), Some(place)) if path == place => false,
            // A hidden test is often the repository's own with a few cases more.
            (Origin::Test(path), Some(place)) if path.file_name() == place.file_name() => {
                lines_found == self.lines.len()
            }
            _ => lines_found as f64 >= LEAK_SHARE * self.lines.len() as f64,
        }
    }
}

/// Describes each leak into the step's text or its starting workspace.
pub fn find(step: &Step, start: &SavedState, solved: Option<&SavedState>, store: &Store) -> Result<Vec<String>> {
    let secrets = secrets(step, solved.map(|solved| (start, solved)), store)?;
    let mut secrets_by_line = HashMap::<&str, Vec<usize>>::new();
    for (index, secret) in secrets.iter().enumerate() {
        secret.lines.iter().for_each(|line| secrets_by_line.entry(line).or_default().push(index));
    }
    let mut leaks = Vec::new();
    let mut inspect = |path: Option<&Path>, text: &str| {
        let mut found = vec![0; secrets.len()];
        let lines: HashSet<_> = distinctive_lines(text).collect();
        lines.into_iter().filter_map(|line| secrets_by_line.get(line)).flatten().for_each(|index| found[*index] += 1);
        for (secret, found) in secrets.iter().zip(found) {
            if secret.has_leaked(found, path) {
                let place = path
                    .map_or("the task's text".into(), |path| format!("{} in the starting workspace", path.display()));
                leaks.push(format!("leak: {place} holds {}", secret.name()));
            }
        }
    };
    inspect(None, &step.instruction);
    texts(store, start.workspace, MAX_FILE_BYTES, &mut |path, text| inspect(Some(path), text))?;
    Ok(leaks)
}

/// The hidden tests of every step, and what its reference solution adds.
pub async fn all_secrets(task: &Task, task_env: &TaskEnvironment, temp_store: &TempStore) -> Result<Vec<Secret>> {
    let references = match task.solvable_steps() {
        0 => Vec::new(),
        solved => task.references(task_env, solved, &temp_store.new_dir()).await?,
    };
    let mut all = Vec::new();
    for (index, step) in task.steps.iter().enumerate() {
        let states = references.get(index).map(|reference| (&reference.start, &reference.solved));
        all.extend(secrets(step, states, &temp_store.store)?);
    }
    Ok(all)
}

/// `solved` holds the states before and after the reference solution.
fn secrets(step: &Step, solved: Option<(&SavedState, &SavedState)>, store: &Store) -> Result<Vec<Secret>> {
    let mut secrets = Vec::new();
    let tests = step.grader.tests();
    let is_code =
        |path: &&Path| path.extension().is_some_and(|extension| CODE_EXTENSIONS.iter().any(|code| extension == *code));
    let is_data =
        |path: &Path| path.iter().any(|part| DATA_FOLDERS.iter().any(|name| part.to_string_lossy().ends_with(name)));
    for path in tests.files().filter(is_code).filter(|path| !is_data(path)) {
        let lines =
            distinctive_lines(&tests.text(path, MAX_FILE_BYTES)?.unwrap_or_default()).map(str::to_owned).collect();
        secrets.push(Secret { origin: Origin::Test(path.to_owned()), lines });
    }
    let changed = solved
        .map(|(start, solved)| changes(store, start.workspace, solved.workspace, Path::new("")))
        .transpose()?
        .unwrap_or_default();
    // What the solution only moves from one file to another was never secret.
    let old_texts = changed.iter().map(|change| change.old_text(store)).collect::<Result<Vec<_>>>()?;
    let known: HashSet<_> = old_texts.iter().flatten().flat_map(|text| distinctive_lines(text)).collect();
    for change in &changed {
        let text = change.new_text(store)?.unwrap_or_default();
        let lines = distinctive_lines(&text).filter(|line| !known.contains(line)).map(str::to_owned).collect();
        secrets.push(Secret { origin: Origin::Solution(change.path.clone()), lines });
    }
    secrets.retain(|secret| secret.lines.iter().map(String::len).sum::<usize>() >= LEAK_BYTES);
    Ok(secrets)
}
