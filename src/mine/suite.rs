//! A task's `tests` and `solution` folders.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::change::Changeset;
use super::inline_tests;
use super::language::{ManifestAddition, TestFramework};
use super::paths::{FOREIGN_FOLDERS, Kind, TEST_NAMES, TEST_PATHS, has_extension, is_foreign};
use super::project::Project;
use super::tree::{File, Mode};
use crate::task::leaks::{VISIBLE_FOLDER, distinctive_lines};
use crate::workspace::Bundle;

const HIDDEN_FOLDER: &str = "hidden";

/// All the project's tests as the change leaves them, and the grader.
pub struct Suite {
    files: Bundle,
    pub plan: GradingPlan,
}

/// What `scripts/grade.py` reads. Names and paths reach it only as data.
#[derive(Serialize)]
pub struct GradingPlan {
    runner: TestFramework,
    arguments: Vec<String>,
    test_paths: &'static str,
    test_names: &'static str,
    /// Files and folders that have a test's path and are none.
    product_modules: Vec<String>,
    foreign_folders: &'static str,
    /// For Python, the names that the project itself may give to a module.
    module_names: Option<BTreeSet<String>>,
    /// The `scripts` of `package.json`, through which a command may run the tests.
    package_scripts: Option<serde_json::Value>,
    has_inline_tests: bool,
    manifest_additions: Vec<ManifestAddition>,
    pub fail_to_pass: Vec<String>,
    /// Among them those that fail at the start only because the hidden tests do not compile there.
    pub pass_to_pass: Vec<String>,
}

/// Files for a folder of the task. Links are listed, since a task's own may not lead out of it.
#[derive(Default)]
struct Folder {
    files: Bundle,
    links: Vec<u8>,
}

impl Folder {
    fn add(&mut self, subfolder: &Path, path: &Path, file: &File) {
        match file.mode {
            Mode::Link => self.links.extend([path.as_os_str().as_bytes(), b"\0", &file.bytes, b"\0"].concat()),
            _ => file.add_to(&mut self.files, subfolder.join(path)),
        }
    }

    fn finish(mut self) -> Bundle {
        self.files.add_bytes("links", self.links, false);
        self.files
    }
}

impl Suite {
    pub fn new(change: &Changeset, project: &Project, arguments: &[String]) -> Self {
        let has_inline_tests = project.language.runner() == TestFramework::Cargo;
        let whole = change.since_first_step();
        let side = |path: &Path| {
            let is_new = |old: &str, new: &str| {
                let known: std::collections::HashSet<_> = distinctive_lines(old).collect();
                old.is_empty() || distinctive_lines(new).any(|line| !known.contains(line))
            };
            let is_hidden = change.tests.iter().any(|edit| edit.path == path && is_new(&edit.old, &edit.new));
            Path::new(if is_hidden { HIDDEN_FOLDER } else { VISIBLE_FOLDER })
        };
        let mut folder = Folder::default();
        for (path, file) in &change.end.files {
            match change.test_files.kind_of(path) {
                // A fixture of an earlier step is no more the Worker's than this step's.
                _ if whole.test_files.kind_of(path) == Kind::Test && whole.paths.contains(path) => {
                    folder.add(&side(path).join("files"), path, file);
                }
                Kind::Test => folder.add(&side(path).join("files"), path, file),
                _ if has_inline_tests && has_extension(path, "rs") && !is_foreign(path) => {
                    let (_, tests) = inline_tests::split(&String::from_utf8_lossy(&file.bytes));
                    if !tests.is_empty() {
                        folder.files.add_text(side(path).join("inline").join(path), &tests, false);
                    }
                }
                _ => {}
            }
        }
        let mut files = folder.finish();
        let settings = project.language.test_settings(whole);
        let visible = Path::new(VISIBLE_FOLDER);
        let sources = whole.start.texts().filter(|(path, _)| has_inline_tests && has_extension(path, "rs"));
        for (path, text) in sources.filter(|(path, _)| change.test_files.kind_of(path) == Kind::Code) {
            let (code, _) = inline_tests::split(text);
            if inline_tests::has_nested_items(&code) {
                files.add_text(visible.join("nested").join(path), &code, false);
            }
        }
        files.overlay(visible.join("settings"), &settings.files);
        files.add_text("test.sh", include_str!("scripts/test.sh"), true);
        files.add_text(visible.join("grade.py"), include_str!("scripts/grade.py"), false);
        if project.runner() == TestFramework::Pytest {
            files.add_text(visible.join("record_outcomes.py"), include_str!("scripts/record_outcomes.py"), false);
        }
        let plan = GradingPlan {
            runner: project.runner(),
            arguments: arguments.to_vec(),
            test_paths: TEST_PATHS,
            test_names: TEST_NAMES,
            product_modules: change.test_files.product_modules.iter().map(|it| it.to_string_lossy().into()).collect(),
            foreign_folders: FOREIGN_FOLDERS,
            module_names: settings.module_names,
            package_scripts: package_scripts(change).filter(|_| project.runner() == TestFramework::Command),
            has_inline_tests,
            manifest_additions: settings.manifest_additions,
            fail_to_pass: Vec::new(),
            pass_to_pass: Vec::new(),
        };
        Self { files, plan }
    }

    pub fn bundle(&self) -> Result<Bundle> {
        let mut files = self.files.clone();
        files.add_bytes("plan.json", serde_json::to_vec_pretty(&self.plan)?, false);
        Ok(files)
    }
}

fn package_scripts(change: &Changeset) -> Option<serde_json::Value> {
    let manifest: serde_json::Value = serde_json::from_str(change.end.text("package.json")).ok()?;
    manifest.get("scripts").cloned()
}

/// It writes the tests too, so that a slice of a later step starts as the repository did.
pub fn solution(change: &Changeset) -> Bundle {
    let mut folder = Folder::default();
    let mut changed = Vec::new();
    for path in &change.paths {
        changed.extend([path.as_os_str().as_bytes(), b"\0"].concat());
        change.end.files.get(path).into_iter().for_each(|file| folder.add(Path::new("files"), path, file));
    }
    let mut files = folder.finish();
    files.add_bytes("changed", changed, false);
    files.add_text("solve.sh", include_str!("scripts/solve.sh"), true);
    files
}
