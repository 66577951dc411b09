//! One job array, as the panel's folder records it: `slurm/<number>/` holds its runs, its script and its logs.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::journal::Folder;
use crate::model::Approval;
use crate::plan::RunKey;
use crate::util::{disk, json};

const FORMAT: u32 = 1;
const FILE: &str = "batch.json";

#[derive(Serialize, Deserialize)]
pub struct Batch {
    format: u32,
    /// The name of its jobs. It is stored before they are submitted, so the next submitter finds them after any crash.
    pub name: String,
    /// The folder that its jobs work in.
    panel: PathBuf,
    /// `SLURM_CLUSTERS`, without which its jobs would not be found.
    clusters: String,
    /// By array index.
    pub runs: Vec<RunKey>,
    #[serde(skip)]
    pub dir: PathBuf,
}

pub fn slurm_folder(folder: &Folder) -> PathBuf {
    folder.path().join("slurm")
}

fn clusters() -> String {
    std::env::var("SLURM_CLUSTERS").unwrap_or_default()
}

fn numbers(folder: &Folder) -> Result<Vec<u32>> {
    let entries = match fs::read_dir(slurm_folder(folder)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.and_then(Iterator::collect::<Result<Vec<_>, _>>),
    };
    let entries = entries.with_context(|| format!("cannot read {}", slurm_folder(folder).display()))?;
    let whole = entries.iter().filter(|entry| entry.path().join(FILE).exists());
    Ok(whole.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

impl Batch {
    pub fn create(folder: &Folder, runs: Vec<RunKey>, approvals: &[Approval]) -> Result<Self> {
        let number = numbers(folder)?.into_iter().max().unwrap_or(0).saturating_add(1);
        let panel = std::path::absolute(folder.path())?;
        let dir = slurm_folder(&Folder::at(&panel)).join(number.to_string());
        let name = format!("looparena-{:012x}", fastrand::u64(..1 << 48));
        let batch = Self { format: FORMAT, name, panel, clusters: clusters(), runs, dir };
        disk::write_atomically(&batch.script(), &script(&batch.panel, number, approvals)?)?;
        disk::write_atomically(&batch.dir.join(FILE), &serde_json::to_vec(&batch)?)?;
        Ok(batch)
    }

    pub fn read(folder: &Folder, number: u32) -> Result<Self> {
        let dir = slurm_folder(folder).join(number.to_string());
        json::read_versioned(&dir.join(FILE), FORMAT).map(|batch| Self { dir, ..batch })
    }

    /// In a copy of a panel, the original's batches are left out: their jobs do not write here.
    pub fn all(folder: &Folder) -> Result<Vec<Self>> {
        let mut batches =
            numbers(folder)?.into_iter().map(|number| Self::read(folder, number)).collect::<Result<Vec<_>>>()?;
        let here = folder.path().canonicalize().ok();
        batches.retain(|batch| batch.panel.canonicalize().ok().is_none_or(|there| Some(there) == here));
        if let Some(Self { clusters, dir, .. }) = batches.iter().find(|batch| batch.clusters != clusters()) {
            bail!(
                "{} was submitted with SLURM_CLUSTERS={clusters:?}; set the same, or remove it once its jobs have ended",
                dir.display()
            );
        }
        Ok(batches)
    }

    pub fn script(&self) -> PathBuf {
        self.dir.join("job.sh")
    }

    pub fn log(&self, index: usize) -> PathBuf {
        self.dir.join(format!("{index}.log"))
    }

    /// The run's part of the panel's log. Jobs on several machines cannot append to one file.
    pub fn debug_log(&self, index: usize) -> PathBuf {
        self.dir.join(format!("{index}.debug.log"))
    }
}

/// The job script, which holds three paths and the hashes of what the user has allowed.
///
/// The script changes folder itself, because Slurm would fall back to `/tmp`, whose `.env` anyone can write. `exec`
/// lets Slurm's signals reach the run.
fn script(panel: &Path, number: u32, approvals: &[Approval]) -> Result<Vec<u8>> {
    let word = |path: &Path| shlex::bytes::try_quote(path.as_os_str().as_bytes()).map(|word| word.into_owned());
    let program = std::env::current_exe()?;
    // Linux adds this suffix once an upgrade has replaced the running binary.
    let program = program.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or(&*program, Path::new);
    let here = word(&std::env::current_dir()?)?;
    let program = word(program)?;
    let rest = format!(" {number} \"$SLURM_ARRAY_TASK_ID\"\n");
    let approvals = approvals.iter().map(Approval::to_string).collect::<Vec<_>>().join(",");
    let start = format!("#!/bin/sh\nexport {}={approvals}\ncd ", Approval::VARIABLE);
    Ok([start.as_bytes(), &here, b" && exec ", &program, b" job ", &word(panel)?, rest.as_bytes()].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_of_format_1_is_still_read() {
        let folder = Folder::at(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/slurm-1"));
        let batch = Batch::read(&folder, 1).unwrap();
        assert!(batch.name.starts_with("looparena-") && batch.runs[1].id() == "type3/t/none/1");
    }
}
