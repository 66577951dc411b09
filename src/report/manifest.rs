//! The `manifest.json` of a results release.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Deserializer, Serialize};
use serde_with::skip_serializing_none;

use super::method::{MethodInfo, MethodRole, Origin};
use crate::protocol::names::ModelName;
use crate::protocol::setting::Setting;
use crate::stats::Interval;
use crate::util::json;

#[skip_serializing_none]
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReleaseManifest {
    pub schema_version: Option<String>,
    pub release: Option<String>,
    pub validated_on: Option<String>,
    pub headline_policy: Option<String>,
    pub repeat_ids: BTreeSet<u32>,
    pub methods: Vec<ReleasedMethod>,
    pub expected_cases: BTreeMap<Setting, BTreeSet<String>>,
    pub published_statistics: BTreeMap<Setting, BTreeMap<String, Published>>,
    pub type1: Vec<ReleasedAnswers>,
    /// Ours: the authors' manifest names no Worker, and keeps its pairs in another file.
    pub worker: Option<String>,
    pub pairs: Vec<Pair>,
    /// Ours too: each case's family, by its id.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub families: BTreeMap<String, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ReleasedMethod {
    pub method: String,
    pub model_id: String,
    #[serde(deserialize_with = "name_in_any_case")]
    pub role: MethodRole,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub simulated: bool,
    /// Ours: a method with no Controller that has a rank all the same.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ranked: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Published {
    pub ci95: Option<Interval>,
    pub mean_cost_usd_per_run: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct ReleasedAnswers {
    #[serde(flatten)]
    pub method: ReleasedMethod,
    pub questions: u16,
    pub correct: u16,
    pub invalid_rate: Option<f64>,
    pub cost_usd: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Pair {
    pub case_id: String,
    pub source_type3_case_id: String,
}

impl ReleasedMethod {
    pub fn to_method(&self) -> MethodInfo {
        let Self { method: name, model_id, role, simulated, .. } = self.clone();
        let simulated = simulated || model_id.parse().is_ok_and(|model: ModelName| model.is_simulated());
        let is_ranked = self.ranked || role == MethodRole::Controller;
        MethodInfo { name, model_id, role, origin: Origin::Release, simulated, is_ranked, details: None }
    }
}

impl ReleaseManifest {
    pub const SCHEMA: &str = "looparena.public_results_manifest.v1";

    pub fn read(path: &Path) -> Result<Self> {
        let manifest: Self = json::read(path)?;
        let schema = manifest.schema_version.as_deref().unwrap_or(Self::SCHEMA);
        ensure!(schema == Self::SCHEMA, "{}: this looparena reads {}, not {schema}", path.display(), Self::SCHEMA);
        if let Some(row) = manifest.type1.iter().find(|row| row.correct > row.questions) {
            bail!("{}: in `type1`, {} has more correct answers than questions", path.display(), row.method.method);
        }
        let mut costs = manifest.published_statistics.values().flatten();
        if let Some((method, _)) = costs.find(|(_, stated)| stated.mean_cost_usd_per_run.is_some_and(|usd| usd < 0.0)) {
            bail!("{}: the mean cost of {method} is negative", path.display());
        }
        Ok(manifest)
    }
}

pub fn name_in_any_case<'de, D: Deserializer<'de>, T: std::str::FromStr>(deserializer: D) -> Result<T, D::Error> {
    let name = String::deserialize(deserializer)?;
    let known = "a role is reference or controller, and a source SCBench, BeyondSWE or Harbor";
    name.parse().map_err(|_| serde::de::Error::custom(format!("{known}, not {name:?},")))
}
