//! Release 0.1.0 judges some Type II BeyondSWE cases by a selection of the upstream task's tests.
//! The copy that holds it carries the authors' receipt, so either harness can use the other's.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::case::ReleaseCase;
use super::files::{read_bytes, sha256};
use crate::util::{disk, json};
use crate::workspace::Bundle;

const RECEIPT: &str = ".looparena-asset.json";
const CONFIG: &str = "tests/test_config.json";
const TEST_PATCH: &str = "tests/f2p_patch.diff";
const INSTANCE: &str = "tests/instance.json";
const HASHED: [&str; 5] = ["task.toml", "tests/test.sh", CONFIG, TEST_PATCH, INSTANCE];

#[derive(PartialEq, Serialize, Deserialize)]
struct Receipt {
    prepared_evaluator_sha256: String,
    recipe_sha256: String,
    schema_version: u32,
    source_evaluator_sha256: String,
}

pub struct TestSelection {
    /// A file that names one test on each line.
    tests: PathBuf,
    /// A patch with the fixtures that those tests need.
    patch: Option<PathBuf>,
}

impl TestSelection {
    pub fn of(case: &ReleaseCase) -> Self {
        let file = |extension| case.benchmarks().join(format!("type2/evaluator_recipes/{}.{extension}", case.id));
        Self { tests: file("txt"), patch: Some(file("patch")).filter(|patch| patch.exists()) }
    }

    pub fn build(&self, task: &Path, target: &Path) -> Result<()> {
        let tests = disk::read_text(&self.tests)?;
        let tests: Vec<_> = tests.lines().map(str::trim).filter(|test| !test.is_empty()).collect();
        ensure!(!tests.is_empty(), "{} names no test", self.tests.display());
        disk::make_folder_atomically(target, |copy| {
            Bundle::of_folder(task)?.write_to(copy)?;
            set_field(task, copy, CONFIG, "fail_to_pass", tests.into())?;
            if let Some(fixtures) = &self.patch {
                let patch = [read_bytes(fixtures)?, read_bytes(&task.join(TEST_PATCH))?].concat();
                let patch = String::from_utf8(patch).context("a test patch is not UTF-8 text")?;
                disk::write_atomically(&copy.join(TEST_PATCH), patch.as_bytes())?;
                set_field(task, copy, INSTANCE, "f2p_patch", patch.into())?;
            }
            json::write(&copy.join(RECEIPT), &self.receipt(task, copy)?)
        })
    }

    pub fn check(&self, task: &Path, target: &Path) -> Result<()> {
        let is_same = json::read::<Receipt>(&target.join(RECEIPT))? == self.receipt(task, target)?;
        ensure!(
            is_same,
            "{} does not match its source and recipe; remove it and prepare the assets again",
            target.display()
        );
        Ok(())
    }

    fn receipt(&self, task: &Path, copy: &Path) -> Result<Receipt> {
        let mut recipe = [&b"recipe\0"[..], &read_bytes(&self.tests)?].concat();
        if let Some(patch) = &self.patch {
            recipe.extend([&b"\0fixture\0"[..], &read_bytes(patch)?].concat());
        }
        Ok(Receipt {
            prepared_evaluator_sha256: hash_of_task(copy)?,
            recipe_sha256: sha256(&[&recipe]),
            schema_version: 1,
            source_evaluator_sha256: hash_of_task(task)?,
        })
    }
}

fn set_field(task: &Path, copy: &Path, file: &str, key: &str, value: Value) -> Result<()> {
    let mut fields: Map<String, Value> = json::read(&task.join(file))?;
    fields.insert(key.into(), value);
    disk::write_atomically(&copy.join(file), &serde_json::to_vec_pretty(&fields)?)
}

fn hash_of_task(task: &Path) -> Result<String> {
    let mut hashed = Vec::new();
    for name in HASHED {
        let bytes = Some(task.join(name)).filter(|path| path.is_file()).map(|path| read_bytes(&path)).transpose()?;
        hashed.extend([name.as_bytes(), b"\0", &bytes.unwrap_or_default(), b"\0"].concat());
    }
    Ok(sha256(&[&hashed]))
}
