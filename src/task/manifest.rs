//! The record of a checked suite. `run` refuses a suite that has changed since.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::Task;
use super::audit::{Audit, Finding, Severity};
use super::hashes::Hashes;
use crate::protocol::setting::Source;
use crate::util::json;

const KIND: &str = "looparena.suite_manifest";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    kind: String,
    format: u32,
    version: String,
    /// How often each workspace was graded.
    repeats: usize,
    tasks: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    case_id: String,
    source: Source,
    /// Relative to the manifest, where the task lies under its folder.
    path: PathBuf,
    hashes: Hashes,
    status: Severity,
    steps: Vec<CheckedStep>,
}

#[derive(Serialize, Deserialize)]
struct CheckedStep {
    step: String,
    reference_passes: Option<bool>,
    start_passes: Option<bool>,
    valid_slice: Option<bool>,
    findings: Vec<Finding>,
}

fn folder_of(file: &Path) -> Result<PathBuf> {
    let folder = std::path::absolute(file)?.parent().unwrap_or(Path::new("/")).to_owned();
    Ok(folder.canonicalize().unwrap_or(folder))
}

impl Manifest {
    pub fn write<'a>(file: &Path, checked: impl Iterator<Item = (&'a Task, &'a Audit)>, repeats: usize) -> Result<()> {
        let folder = folder_of(file)?;
        let entry = |(task, audit): (&Task, &Audit)| {
            let steps = audit.steps.iter().map(|step| CheckedStep {
                step: step.step.clone(),
                reference_passes: step.reference.as_ref().map(|verdict| verdict.policy_pass.core_cases),
                start_passes: step.start.as_ref().map(|verdict| verdict.policy_pass.core_cases),
                valid_slice: step.valid_slice,
                findings: step.findings.clone(),
            });
            let path = task.path.strip_prefix(&folder).unwrap_or(&task.path).to_owned();
            Ok(Entry {
                case_id: task.id.clone(),
                source: task.source,
                path,
                hashes: task.hashes()?,
                status: audit.status,
                steps: steps.collect(),
            })
        };
        let kind = KIND.into();
        let version = env!("CARGO_PKG_VERSION").into();
        let manifest =
            Self { kind, format: FORMAT, version, repeats, tasks: checked.map(entry).collect::<Result<_>>()? };
        json::write(file, &manifest)
    }

    /// Adds a task that `mine` has proved `repeats` times, and leaves what is recorded of the others.
    pub fn add_proved(file: &Path, task: &Task, repeats: usize) -> Result<()> {
        let empty = || Self {
            kind: KIND.into(),
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").into(),
            repeats,
            tasks: Vec::new(),
        };
        let mut manifest = if file.exists() { Self::read(file)? } else { empty() };
        let steps = task.steps.iter().enumerate().map(|(index, step)| CheckedStep {
            step: step.name.clone(),
            reference_passes: Some(true),
            start_passes: Some(false),
            valid_slice: (index > 0).then_some(true),
            findings: Vec::new(),
        });
        manifest.tasks.retain(|entry| entry.case_id != task.id);
        manifest.tasks.push(Entry {
            case_id: task.id.clone(),
            source: task.source,
            path: task.path.strip_prefix(folder_of(file)?).unwrap_or(&task.path).to_owned(),
            hashes: task.hashes()?,
            status: Severity::Ok,
            steps: steps.collect(),
        });
        json::write(file, &manifest)
    }

    /// Fails if the tasks differ from the `named` manifest, or from any that lies in one of the `paths` or beside a
    /// task.
    pub fn enforce(named: Option<&Path>, paths: &[PathBuf], tasks: &[Task]) -> Result<()> {
        let beside = tasks.iter().filter_map(|task| task.path.parent()).map(Path::to_owned);
        let folders: BTreeSet<_> = paths.iter().flat_map(|path| path.canonicalize()).chain(beside).collect();
        let files = folders.iter().flat_map(|folder| folder.read_dir()).flatten().flatten().map(|entry| entry.path());
        for file in files.filter(|file| is_manifest(file)) {
            let folder = folder_of(&file)?;
            let is_whole_suite = paths.iter().any(|path| path.canonicalize().is_ok_and(|path| path == folder));
            Self::read(&file)?.ensure_matches(
                &file,
                tasks.iter().filter(|task| task.path.starts_with(&folder)),
                is_whole_suite,
            )?;
        }
        named.map_or(Ok(()), |file| Self::read(file)?.ensure_matches(file, tasks.iter(), true))
    }

    fn read(file: &Path) -> Result<Self> {
        json::read_versioned(file, FORMAT)
    }

    fn ensure_matches<'a>(
        &self,
        file: &Path,
        tasks: impl Iterator<Item = &'a Task>,
        is_whole_suite: bool,
    ) -> Result<()> {
        let folder = folder_of(file)?;
        let mut changes = Vec::new();
        let mut found = BTreeSet::new();
        let entries: HashMap<_, _> = self.tasks.iter().map(|entry| (&entry.case_id, entry)).collect();
        for task in tasks {
            found.insert(&task.id);
            match entries.get(&task.id) {
                Some(entry) => changes.extend(
                    entry.hashes.differences(&task.hashes()?).map(|part| format!("the {part} of {} changed", task.id)),
                ),
                None => changes.extend(is_whole_suite.then(|| format!("{} is not in it", task.id))),
            }
        }
        let is_gone =
            |entry: &&Entry| is_whole_suite && !found.contains(&entry.case_id) && !folder.join(&entry.path).exists();
        changes.extend(self.tasks.iter().filter(is_gone).map(|entry| format!("{} is gone", entry.case_id)));
        if !changes.is_empty() {
            let file = file.display();
            bail!(
                "the suite no longer matches its manifest {file}: {}. If you meant that, run `looparena check --manifest` again",
                changes.join("; ")
            );
        }
        Ok(())
    }
}

/// A manifest can have any name, so it is recognised by the `kind` at its start.
fn is_manifest(file: &Path) -> bool {
    use std::io::Read;
    let mut start = Vec::new();
    let is_read =
        file.is_file() && std::fs::File::open(file).and_then(|file| file.take(100).read_to_end(&mut start)).is_ok();
    is_read && String::from_utf8_lossy(&start).contains(&format!("\"{KIND}\""))
}
