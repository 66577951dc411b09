//! A Harbor task's `tests` and `solution` folders, as they are put into a sandbox.

use std::path::Path;

use anyhow::{Context, Result};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::util::disk;
use crate::workspace::Bundle;

const IGNORE_FILE: &str = ".harborignore";

/// Reads `folder`, without its `.harborignore` files and the paths that they name. Links may lead anywhere in
/// `task_dir`.
pub fn load(folder: &Path, task_dir: &Path) -> Result<Bundle> {
    let mut files = Bundle::of_folder_within(folder, task_dir)?;
    let ignore_files = files.files().filter(|path| path.ends_with(IGNORE_FILE));
    let mut rules = ignore_files.map(|path| ignore_rules(&folder.join(path))).collect::<Result<Vec<_>>>()?;
    rules.sort_by_key(|rules| std::cmp::Reverse(rules.path().components().count()));
    // As in git, the deepest ignore file with a rule for the path decides.
    let is_ignored = |path: &Path, is_folder| {
        let path = folder.join(path);
        let above = rules.iter().filter(|rules| path.parent().is_some_and(|parent| parent.starts_with(rules.path())));
        let mut answers = above.map(|rules| rules.matched(&path, is_folder));
        answers.find(|answer| !answer.is_none()).is_some_and(|answer| answer.is_ignore())
    };
    if !rules.is_empty() {
        files.retain(|path, is_folder| {
            let is_in_ignored_folder = path.ancestors().skip(1).any(|parent| is_ignored(parent, true));
            !path.ends_with(IGNORE_FILE) && !is_ignored(path, is_folder) && !is_in_ignored_folder
        });
    }
    let scripts: Vec<_> = top_scripts(&files).map(str::to_owned).collect();
    with_unix_scripts(files, &scripts)
}

/// The `.harborignore` at the top of `folder`, if it has one.
pub fn ignore_file(folder: &Path, task_dir: &Path) -> Result<Bundle> {
    let mut bundle = Bundle::default();
    if folder.join(IGNORE_FILE).is_file() {
        bundle.add(Path::new(IGNORE_FILE), &folder.join(IGNORE_FILE), Some(task_dir))?;
    }
    Ok(bundle)
}

fn ignore_rules(file: &Path) -> Result<Gitignore> {
    let mut rules = GitignoreBuilder::new(file.parent().unwrap_or(file));
    for line in disk::read_text(file)?.lines() {
        rules.add_line(None, line).with_context(|| format!("{}: cannot read `{line}`", file.display()))?;
    }
    Ok(rules.build()?)
}

pub fn has(files: &Bundle, name: &str) -> bool {
    files.files().any(|path| path == Path::new(name))
}

/// The shell scripts at the top of the bundle. Deeper ones may be a test's data.
pub fn top_scripts(files: &Bundle) -> impl Iterator<Item = &str> {
    files.files().filter_map(Path::to_str).filter(|name| name.ends_with(".sh") && !name.contains('/'))
}

/// Makes the named scripts runnable: a shell fails on CRLF, a byte-order mark or a missing execute bit.
pub fn with_unix_scripts(mut files: Bundle, names: &[impl AsRef<Path>]) -> Result<Bundle> {
    for name in names {
        if let Some(text) = files.text(name, disk::MAX_TEXT_BYTES)? {
            let text = disk::normalise_if_from_windows(&text);
            files.add_text(name.as_ref(), &text, true);
        }
    }
    Ok(files)
}
