//! Lists what a branch changes, and picks out the files that could make a check pass unfairly.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::journal::{ChangedFile, DriveSpec, FileChange};
use crate::util::git::Git;

/// Words in the path of a test, or of a test runner's settings.
const TEST_WORDS: &str = "test tests testing testdata spec specs conftest fixtures snapshots mocks \
    jest vitest mocharc jasmine karma playwright nextest phpunit rspec";
/// Files that say what a check runs.
const CHECK_FILES: &str = "makefile justfile tox.ini pytest.ini noxfile.py setup.cfg pyproject.toml package.json \
    cargo.toml pom.xml build.gradle build.gradle.kts looparena.toml .cargo .github .ci";
/// Rust keeps its tests beside the code.
const INLINE_TESTS: &str = r"-G#\[(.*test|ignore|should_panic)|assert(_eq|_ne)?!";

pub fn changed_files(git: &Git, spec: &DriveSpec, tip: &str) -> Result<Vec<ChangedFile>> {
    let diff = |flags: &[&str], scope: &[&str]| {
        let lines = git.paths(&[&["diff-tree", "-r", "-z"], flags, &[&spec.start.commit, tip], scope].concat())?;
        anyhow::Ok(Vec::from_iter(lines.iter().map(|line| line.to_string_lossy().into_owned())))
    };
    let named = |flag, scope| diff(&["--name-only", flag], scope).map(HashSet::<String>::from_iter);
    let added = named("--diff-filter=A", &[])?;
    let deleted = named("--diff-filter=D", &[])?;
    let with_inline_tests = named(INLINE_TESTS, &["--", "*.rs"])?;
    let file = |line: &String| {
        let mut fields = line.splitn(3, '\t');
        let lines = Option::zip(fields.next()?.parse().ok(), fields.next()?.parse().ok()).map(<[u64; 2]>::from);
        let path = fields.next()?.to_owned();
        let change = match () {
            () if added.contains(&path) => FileChange::New,
            () if deleted.contains(&path) => FileChange::Deleted,
            () => FileChange::Changed,
        };
        let is_about_checks = with_inline_tests.contains(&path) || is_about_checks(&PathBuf::from(&path), &spec.checks);
        Some(ChangedFile { path, change, lines, is_about_checks })
    };
    Ok(diff(&["--numstat"], &[])?.iter().filter_map(file).collect())
}

fn is_about_checks(path: &Path, checks: &[String]) -> bool {
    let lower = path.to_string_lossy().to_lowercase();
    let words = checks.iter().flat_map(|check| check.split(|c: char| c.is_whitespace() || ";&|()'\"=<>".contains(c)));
    let mut named = words.map(|word| word.trim_start_matches("./")).filter(|word| !word.is_empty());
    lower.split(|c: char| !c.is_alphanumeric()).any(|word| TEST_WORDS.split_whitespace().any(|known| known == word))
        || lower.split('/').any(|part| CHECK_FILES.split_whitespace().any(|name| name == part))
        || named.any(|word| path.ends_with(word))
}
