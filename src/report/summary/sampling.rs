//! Lays a board out for the bootstrap. The unit is the parent task, since slices of one are not independent.

use std::collections::{BTreeMap, HashSet};

use crate::protocol::setting::Setting;
use crate::report::results::Group;
use crate::stats::{Sample, Stratum, TaskScores};

pub struct SamplingDesign {
    /// Each stratum's name, and for each of its tasks the places of that task's cases on the board.
    strata: Vec<(String, Vec<Vec<usize>>)>,
}

impl SamplingDesign {
    /// Tasks that the other setting has too are a stratum of their own, so that both draw them alike.
    pub fn of(group: &Group, setting: Setting) -> Self {
        let cases = |is_own: bool| {
            let boards = group.boards.iter().filter(move |(other, _)| (**other == setting) == is_own);
            boards.flat_map(|(_, board)| &board.cases)
        };
        let elsewhere: HashSet<_> = cases(false).map(|case| &case.parent).collect();
        let mut strata = BTreeMap::<_, BTreeMap<&str, Vec<usize>>>::new();
        for (place, case) in cases(true).enumerate() {
            let tasks = strata.entry((case.source, elsewhere.contains(&case.parent))).or_default();
            tasks.entry(&case.parent).or_default().push(place);
        }
        let named = |tasks: BTreeMap<&str, _>| {
            (tasks.keys().copied().collect::<Vec<_>>().join("\n"), tasks.into_values().collect())
        };
        Self { strata: strata.into_values().map(named).collect() }
    }

    /// Questions are one stratum.
    pub fn of_questions(name: String, count: usize) -> Self {
        Self { strata: vec![(name, (0..count).map(|place| vec![place]).collect())] }
    }

    pub fn tasks(&self) -> usize {
        self.strata.iter().map(|(_, tasks)| tasks.len()).sum()
    }

    /// Each repeat says of every case whether it was solved.
    pub fn sample(&self, method: &str, repeats: &[&[bool]]) -> Sample {
        let task = |places: &Vec<usize>| {
            let solved = |repeat: &&[bool]| places.iter().filter(|&&place| repeat[place]).count();
            TaskScores { cases: places.len(), successes: repeats.iter().map(solved).collect() }
        };
        let strata = self.strata.iter().map(|(name, tasks)| Stratum::new(name, tasks.iter().map(task).collect()));
        Sample::new(method, strata.collect())
    }
}
