//! What was sampled on a board. Slices of one task are not independent, and nor are the tasks of one repository.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;

use crate::protocol::setting::Setting;
use crate::report::results::{BoardCase, Group};
use crate::stats::{Cluster, FEWEST_FAMILIES, Sample, Stratum, TaskScores};
use crate::util::text::counted;

/// What counts as independent.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SamplingUnit {
    Task,
    Family,
    Question,
}

pub struct SamplingDesign {
    pub unit: SamplingUnit,
    pub families: BTreeSet<String>,
    /// Each stratum's name and clusters.
    strata: Vec<(String, Vec<ClusterPlaces>)>,
}

/// For each task of a cluster, the places of its cases on the board.
type ClusterPlaces = Vec<Vec<usize>>;

impl SamplingUnit {
    pub fn counted(self, count: usize) -> String {
        match self {
            Self::Task => counted(count, "task"),
            Self::Question => counted(count, "question"),
            Self::Family if count == 1 => "1 family".into(),
            Self::Family => format!("{count} families"),
        }
    }
}

impl SamplingDesign {
    /// Tasks that the other setting has too are a stratum of their own, so that both draw them alike.
    pub fn of(group: &Group, setting: Setting) -> Self {
        let others = group.boards.iter().filter(|(other, _)| **other != setting).flat_map(|(_, board)| &board.cases);
        Self::of_cases(&group.boards[&setting].cases, &others.map(|case| case.parent.as_str()).collect())
    }

    pub fn of_cases(cases: &[BoardCase], elsewhere: &HashSet<&str>) -> Self {
        let families: BTreeSet<_> = cases.iter().filter_map(BoardCase::family).map(str::to_owned).collect();
        let unit = if families.len() >= FEWEST_FAMILIES { SamplingUnit::Family } else { SamplingUnit::Task };
        let mut strata = BTreeMap::<_, BTreeMap<String, BTreeMap<&str, Vec<usize>>>>::new();
        for (place, case) in cases.iter().enumerate() {
            let family = case.family().filter(|_| unit == SamplingUnit::Family);
            // A family may span sources, so the families are one stratum.
            let stratum = family.is_none().then(|| (case.source, elsewhere.contains(case.parent.as_str())));
            let cluster = strata.entry(stratum).or_default().entry(family.unwrap_or(&case.parent).into()).or_default();
            cluster.entry(&case.parent).or_default().push(place);
        }
        let named = |clusters: BTreeMap<String, BTreeMap<&str, _>>| {
            let name = clusters.keys().cloned().collect::<Vec<_>>().join("\n");
            (name, clusters.into_values().map(|tasks| tasks.into_values().collect()).collect())
        };
        Self { unit, families, strata: strata.into_values().map(named).collect() }
    }

    /// Questions are one stratum.
    pub fn of_questions(name: String, count: usize) -> Self {
        let strata = vec![(name, (0..count).map(|place| vec![vec![place]]).collect())];
        Self { unit: SamplingUnit::Question, families: BTreeSet::new(), strata }
    }

    pub fn tasks(&self) -> usize {
        self.strata.iter().flat_map(|(_, clusters)| clusters).map(Vec::len).sum()
    }

    /// `scores` has the scored runs of each case of the board.
    pub fn sample(&self, method: &str, scores: &[Vec<bool>]) -> Sample {
        let runs = |place: &usize| scores.get(*place).cloned().unwrap_or_default();
        let task = |places: &Vec<usize>| TaskScores(places.iter().map(runs).collect());
        let cluster = |tasks: &ClusterPlaces| Cluster(tasks.iter().map(task).collect());
        let strata = self.strata.iter().map(|(name, all)| Stratum::new(name, all.iter().map(cluster).collect()));
        Sample::new(method, strata.collect())
    }
}
