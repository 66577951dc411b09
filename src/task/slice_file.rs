//! A slice as a folder: its task up to the step, in the task's own format, and a `slice.toml` that says where it starts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Task;
use crate::protocol::setting::Source;
use crate::util::text::is_blank;
use crate::util::{disk, toml_file, yaml};
use crate::workspace::Bundle;

const FILE: &str = "slice.toml";
const FORMAT: u32 = 1;

/// The two steps that a single-step task becomes.
const FIX_STEP: &str = "partial-fix";
const REST_STEP: &str = "rest";

/// Applies the patch beside the calling script, with `git` or `patch`, since an image may have only one of them.
const APPLY: &str = r#"#!/bin/sh
set -e
here=$(dirname "$0")
apply() {
  if command -v git >/dev/null; then git apply --whitespace=nowarn "$@"; else patch -p1 --batch --binary "$@"; fi
} < "$here/start.patch"
"#;

/// A later format may have any other keys.
#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Provenance {
    format: u32,
    /// The version of looparena that wrote the file.
    version: String,
    case_id: String,
    step: String,
    start: Start,
    source: Origin,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Start {
    ReferenceSolution,
    PartialFix,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Origin {
    case_id: String,
    kind: Source,
    hash: String,
}

/// The files from which a slice of a single-step task is made.
pub struct PartialFix {
    pub patch: PathBuf,
    pub instruction: PathBuf,
    /// Tests to use in place of the task's own.
    pub tests: Option<PathBuf>,
}

/// The slice that the task's `slice.toml` describes, or the whole task if there is no such file.
pub(super) fn narrow(task: Task) -> Result<Task> {
    let file = task.path.join(FILE);
    if !file.exists() {
        return Ok(task);
    }
    let text = disk::read_text(&file)?;
    let read = || {
        let Versioned { format } = toml_file::parse(&text)?;
        ensure!(format <= FORMAT, "its format is newer than this looparena; upgrade it");
        let Provenance { case_id, step, source, .. } = toml_file::parse(&text)?;
        anyhow::Ok(Task { id: case_id, slice_of: Some(source.case_id), ..task.slice(task.step_index(&step)?) })
    };
    read().with_context(|| format!("cannot read {}", file.display()))
}

impl Task {
    /// Writes the slice at this step into the empty folder `dir`, with nothing of the later steps.
    pub fn write_slice(&self, index: usize, dir: &Path) -> Result<()> {
        let later = self.steps.iter().skip(index + 1).map(|step| &step.name);
        let parts = |name: &String| match self.source {
            Source::Scbench => vec![format!("{name}.md"), format!("solutions/{name}"), format!("tests/test_{name}.py")],
            _ => vec![format!("steps/{name}")],
        };
        // Some SCBench problems have a `solution` folder that no step uses.
        let stray = (self.source == Source::Scbench).then(|| "solution".to_owned());
        let mut files = self.files_without(&later.flat_map(parts).chain(stray).collect::<Vec<_>>())?;
        if self.source == Source::Scbench {
            let file = self.path.join("config.yaml");
            let mut config = yaml::parse(&disk::read_text(&file)?)?;
            yaml::apply_merges(&mut config)?;
            let kept = &self.step_names()[..=index];
            let checkpoints = config.get_mut("checkpoints").and_then(serde_norway::Value::as_mapping_mut);
            checkpoints
                .context("`checkpoints` is not a mapping")?
                .retain(|name, _| kept.iter().any(|kept| name == kept));
            files.add_text("config.yaml", &yaml::rewrite(&config).with_context(|| file.display().to_string())?, false);
        } else {
            let mut config = self.harbor_config()?;
            config
                .get_mut("steps")
                .and_then(toml::Value::as_array_mut)
                .context("its task.toml has no [[steps]]")?
                .truncate(index + 1);
            files.add_text("task.toml", &toml::to_string(&config)?, false);
        }
        self.write_with_provenance(files, &self.steps[index].name, Start::ReferenceSolution, dir)
    }

    /// Writes this single-step task as two steps: the partial fix, and then the rest, which is the slice.
    pub fn write_partial_slice(&self, fix: &PartialFix, dir: &Path) -> Result<()> {
        let mut config =
            self.harbor_config().ok().filter(|config| !config.contains_key("steps")).with_context(|| {
                format!("--start is for a Harbor task with no steps; choose a step of {} with --step", self.id)
            })?;
        ensure!(
            self.steps.iter().all(|step| step.solution.is_some()),
            "{} has no reference solution; add its solution/solve.sh",
            self.id
        );
        // A step does not inherit the task's time limit for its tests.
        let timeout = config.get("verifier").and_then(|verifier| verifier.get("timeout_sec")).cloned();
        let step = |name: &str| {
            let verifier = toml::Table::from_iter(timeout.clone().map(|seconds| ("timeout_sec".to_owned(), seconds)));
            toml::Table::from_iter([("name".to_owned(), name.into()), ("verifier".to_owned(), verifier.into())])
        };
        config.insert("steps".into(), vec![step(FIX_STEP), step(REST_STEP)].into());

        let replaced = ["instruction.md", "solution"].into_iter().chain(fix.tests.as_ref().map(|_| "tests"));
        let mut files = self.files_without(&replaced.collect::<Vec<_>>())?;
        files.add_text("task.toml", &toml::to_string(&config)?, false);
        if let Some(tests) = &fix.tests {
            ensure!(
                tests.join("test.sh").is_file(),
                "--tests {} has no test.sh; add one that writes the reward",
                tests.display()
            );
            files.overlay("tests", &Bundle::of_folder_within(tests, tests)?);
        }
        let first = format!("steps/{FIX_STEP}");
        let rest = format!("steps/{REST_STEP}");
        files.add_text(format!("{first}/instruction.md"), "This step only lays down the partial fix.\n", false);
        files.add_text(format!("{first}/solution/solve.sh"), &format!("{APPLY}apply\n"), true);
        files.add_text(format!("{rest}/instruction.md"), &disk::read_text(&fix.instruction)?, false);

        // The task's solution was written for the untouched workspace, so the fix is taken back first.
        let whole = self.steps.iter().flat_map(|step| &step.solution).next().context("the task has no step")?.files();
        files.overlay(format!("{rest}/solution"), whole);
        let script = whole.bytes("solve.sh", disk::MAX_TEXT_BYTES)?.context("its solve.sh is too large")?;
        files.add_bytes(format!("{rest}/solution/solve-whole.sh"), script, true);
        let solve = format!("{APPLY}apply -R\nexec bash -c '\"$0\"' \"$here/solve-whole.sh\"\n");
        files.add_text(format!("{rest}/solution/solve.sh"), &solve, true);
        let patch = read_patch(&fix.patch)?;
        for step in [first, rest] {
            files.add_text(format!("{step}/solution/start.patch"), &patch, false);
        }
        self.write_with_provenance(files, REST_STEP, Start::PartialFix, dir)
    }

    fn harbor_config(&self) -> Result<toml::Table> {
        Ok(toml::from_str(&disk::read_text(&self.path.join("task.toml"))?)?)
    }

    fn files_without(&self, omitted: &[impl AsRef<Path>]) -> Result<Bundle> {
        let mut files = Bundle::of_folder(&self.path)?;
        let is_private = |path: &Path| [".git", ".env", "runs"].iter().any(|name| path.starts_with(name));
        files.retain(|path, _| !is_private(path) && !omitted.iter().any(|omitted| path.starts_with(omitted)));
        Ok(files)
    }

    fn write_with_provenance(&self, mut files: Bundle, step: &str, start: Start, dir: &Path) -> Result<()> {
        let provenance = Provenance {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").into(),
            case_id: format!("{}-{step}", self.id),
            step: step.to_owned(),
            start,
            source: Origin { case_id: self.id.clone(), kind: self.source, hash: self.hash()? },
        };
        files.add_text(FILE, &toml::to_string(&provenance)?, false);
        files.write_to(dir)
    }
}

fn read_patch(file: &Path) -> Result<String> {
    let text = disk::normalise_if_from_windows(&disk::read_exact_text(file, disk::MAX_TEXT_BYTES)?);
    ensure!(!is_blank(&text), "{} is empty; write in it what is left to do", file.display());
    Ok(if text.ends_with('\n') { text } else { text + "\n" })
}
