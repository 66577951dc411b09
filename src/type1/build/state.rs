//! What a build keeps in the folder of its replays: its settings, its draws and their candidates.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::judge::DropCause;
use crate::plan::{Fork, Parent};
use crate::protocol::contract::Contract;
use crate::protocol::names::{ControllerName, ModelName};
use crate::protocol::verdict::Scoring;
use crate::runner::single_call::Message;
use crate::util::json;

const FORMAT: u32 = 1;

/// `build.json`.
#[derive(Serialize, Deserialize)]
pub struct BuildState {
    format: u32,
    pub settings: BuildSettings,
    pub max_cost: Option<f64>,
    pub questions: Option<usize>,
    pub draws: Vec<Draw>,
}

/// None of these can change once a build has begun.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct BuildSettings {
    pub source: PathBuf,
    pub source_created: Timestamp,
    pub seed: u64,
    pub continue_with: ControllerName,
    pub scoring: Scoring,
}

#[derive(Serialize, Deserialize)]
pub struct Draw {
    /// The question gets the same id.
    pub id: String,
    pub point: Parent,
    pub author: ModelName,
    /// The hash of its [`CandidateSet`], once it has one.
    pub hash: Option<String>,
}

/// `candidates/<id>.json`. It is written before any replay, and never again.
#[derive(Serialize, Deserialize)]
pub struct CandidateSet {
    pub fork: Fork,
    /// Worker turns before the control point.
    pub turns: u32,
    /// From A to D; none if the author gave no three that could be used.
    pub candidates: Vec<Candidate>,
    /// The question.
    pub input: Vec<Message>,
    /// The same Packet, as a Controller is asked to decide on it.
    pub prompt: Vec<Message>,
    /// Why it is dropped with no replay.
    pub flaw: Option<DropCause>,
}

#[derive(Serialize, Deserialize)]
pub struct Candidate {
    pub recorded: bool,
    pub contract: Contract,
}

impl BuildState {
    pub fn file(dir: &Path) -> PathBuf {
        dir.join("build.json")
    }

    /// The folder's, or a new one.
    pub fn open(dir: &Path, settings: BuildSettings) -> Result<Self> {
        let file = Self::file(dir);
        if !file.exists() {
            return Ok(Self { format: FORMAT, settings, max_cost: None, questions: None, draws: Vec::new() });
        }
        let state: Self = json::read_versioned(&file, FORMAT)?;
        if state.settings != settings {
            let BuildSettings { source, source_created, seed, continue_with, scoring } = state.settings;
            bail!(
                "{} was built from the panel that began in {} at {source_created:.0}, with --seed {seed} and \
                 --continue-with {continue_with}, and judged with --pass-policy {} and --out-of-turns {}. \
                 Use the same, or another --output",
                dir.display(),
                source.display(),
                scoring.pass_policy,
                scoring.out_of_turns
            );
        }
        Ok(state)
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        json::write(&Self::file(dir), self)
    }
}

impl Draw {
    fn file(&self, dir: &Path) -> PathBuf {
        dir.join("candidates").join(format!("{}.json", self.id))
    }

    /// Writes the candidates. They count as stored once the [`BuildState`] with their hash is written.
    pub fn store_candidates(&mut self, dir: &Path, candidate_set: &CandidateSet) -> Result<()> {
        json::write(&self.file(dir), candidate_set)?;
        self.hash = Some(json::hash(candidate_set)?);
        Ok(())
    }

    pub fn candidate_set(&self, dir: &Path) -> Result<Option<CandidateSet>> {
        let Some(hash) = &self.hash else { return Ok(None) };
        let stored: serde_json::Value = json::read(&self.file(dir))?;
        ensure!(
            json::hash(&stored)? == *hash,
            "{} has changed since it was written; restore it, or give another --output",
            self.file(dir).display()
        );
        Ok(Some(serde_json::from_value(stored)?))
    }
}
