//! Results in one shape, whether they come from journals or from a release.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::manifest::ReleaseManifest;
use super::method::MethodInfo;
use super::provenance::PanelProvenance;
use super::race::RaceRecord;
use crate::journal::{Outcome, Regrade, RunStatus, StepOutcome};
use crate::plan::{Conditions, PlannedRun};
use crate::protocol::ending::Ending;
use crate::protocol::setting::{Setting, Source};
use crate::protocol::verdict::{PolicyPass, Scoring};
use crate::stats::mean;

#[derive(Default)]
pub struct Results {
    pub groups: Vec<Group>,
    pub question_sets: Vec<QuestionSet>,
}

/// Runs that may be compared with each other.
#[derive(Clone)]
pub struct Group {
    pub kind: GroupKind,
    /// Of a group of panels: the one that its methods share, or that they were repeated for.
    pub worker: Option<String>,
    /// The folders or files that it was read from.
    pub inputs: Vec<String>,
    pub boards: BTreeMap<Setting, Leaderboard>,
    /// What the reader must know about how it was put together.
    pub notes: Vec<String>,
    /// One for each panel that it was read from.
    pub provenance: Vec<PanelProvenance>,
}

#[derive(Clone)]
pub enum GroupKind {
    Panels(Arc<Conditions>),
    Release(Arc<ReleaseManifest>),
    /// Rows of panels beside those of a release, on the cases that both have.
    WithRelease(Arc<ReleaseManifest>),
}

/// Every method on the same cases, in one setting.
#[derive(Clone, Default)]
pub struct Leaderboard {
    /// In the order of their ids.
    pub cases: Vec<BoardCase>,
    pub entries: Vec<MethodRuns>,
    /// If its runs were chosen by a race, which rules out every figure that assumes a fixed number of them.
    pub race: Option<Arc<RaceRecord>>,
}

#[derive(Clone)]
pub struct BoardCase {
    pub id: String,
    pub source: Source,
    /// The whole task: for a Type II case the one that it was cut from, if that is known.
    pub parent: String,
    /// Of its files. A release has none.
    pub hash: Option<String>,
    pub metadata: BTreeMap<String, String>,
}

#[derive(Clone)]
pub struct MethodRuns {
    pub method: MethodInfo,
    /// The mean cost of a run, where a release states it.
    pub stated_cost: Option<f64>,
    /// A race chose its runs.
    pub is_raced: bool,
    /// For each repeat, a run for each case of the board.
    pub repeats: BTreeMap<u32, Vec<BoardRun>>,
}

#[derive(Clone)]
pub enum BoardRun {
    Released(PolicyPass),
    Journalled(Arc<JournalledRun>),
    /// Its race does not need it, or has not reached it. It has no score, and is not missing.
    Uncounted(Arc<JournalledRun>),
}

#[derive(Clone)]
pub struct JournalledRun {
    pub planned: PlannedRun,
    pub outcome: Outcome,
    /// The journal's for each step, whichever the outcome is scored by.
    pub first_verdicts: Vec<Option<PolicyPass>>,
    /// The error is why its file cannot be read.
    pub regrade: Result<Option<Regrade>, String>,
    /// Each step is scored by the regrade's verdict.
    pub is_regraded: bool,
}

/// What became of a run. The first step that failed decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum RunResult {
    Passed,
    /// For a reason that is not recorded.
    Failed,
    #[strum(serialize = "wrong code")]
    WrongCode,
    #[strum(serialize = "out of budget")]
    OutOfBudget,
    #[strum(serialize = "protocol failure")]
    ProtocolFailure,
    Running,
    Unscored,
    #[strum(serialize = "not counted")]
    Uncounted,
}

/// Type I results on the same questions.
pub struct QuestionSet {
    /// Each question's id and answer, in the order of the ids. A release lists none.
    pub key: Vec<(String, String)>,
    pub hash: Option<String>,
    pub is_shuffled: bool,
    pub sheets: Vec<AnswerSheet>,
}

/// One model's answers.
#[derive(Clone)]
pub struct AnswerSheet {
    pub method: MethodInfo,
    pub questions: usize,
    pub correct: usize,
    /// In percent of the questions that were answered.
    pub invalid_rate: Option<f64>,
    pub api_errors: usize,
    pub truncated_prompts: usize,
    pub cost_usd: Option<f64>,
    pub billed_usd: Option<f64>,
    /// Whether each question was answered right. A release gives only the count.
    pub marks: Option<Vec<bool>>,
}

impl Group {
    pub fn is_race(&self) -> bool {
        self.boards.values().any(|board| board.race.is_some())
    }

    pub fn methods(&self) -> impl Iterator<Item = &MethodInfo> {
        self.boards.values().flat_map(|board| &board.entries).map(|entry| &entry.method)
    }

    pub fn journalled(&self) -> impl Iterator<Item = &JournalledRun> {
        self.boards
            .values()
            .flat_map(|board| &board.entries)
            .flat_map(MethodRuns::runs)
            .filter_map(BoardRun::journalled)
    }
}

impl Leaderboard {
    /// The board, less the cases that are not wanted.
    pub fn narrowed(&self, is_wanted: impl Fn(&BoardCase) -> bool) -> Self {
        self.at_places(&Vec::from_iter((0..self.cases.len()).filter(|&place| is_wanted(&self.cases[place]))))
    }

    pub fn at_places(&self, places: &[usize]) -> Self {
        fn keep<T: Clone>(items: &[T], places: &[usize]) -> Vec<T> {
            places.iter().map(|&place| items[place].clone()).collect()
        }
        let narrowed = |entry: &MethodRuns| MethodRuns {
            method: entry.method.clone(),
            is_raced: entry.is_raced,
            // A mean over all the cases says nothing of a few.
            stated_cost: entry.stated_cost.filter(|_| places.len() == self.cases.len()),
            repeats: entry.repeats.iter().map(|(&id, runs)| (id, keep(runs, places))).collect(),
        };
        Self {
            cases: keep(&self.cases, places),
            entries: self.entries.iter().map(narrowed).collect(),
            race: self.race.clone(),
        }
    }
}

impl BoardCase {
    pub const FAMILY: &str = "family";

    /// The repository that it comes from.
    pub fn family(&self) -> Option<&str> {
        self.metadata.get(Self::FAMILY).map(String::as_str)
    }
}

/// A plan of an older format has no metadata, so metadata tells no two cases apart.
impl PartialEq for BoardCase {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.source == other.source && self.parent == other.parent && self.hash == other.hash
    }
}

impl MethodRuns {
    /// Without those that a race does not count.
    pub fn runs(&self) -> impl Iterator<Item = &BoardRun> {
        self.repeats.values().flatten().filter(|run| !matches!(run, BoardRun::Uncounted(_)))
    }

    /// For each case, what `measure` gives for each of its runs that it gives anything for.
    pub fn by_case<T>(&self, measure: impl Fn(usize, &BoardRun) -> Option<T>) -> Vec<Vec<T>> {
        let cases = self.repeats.values().next().map_or(0, Vec::len);
        let of_case = |place| self.repeats.values().filter_map(|runs| measure(place, runs.get(place)?)).collect();
        (0..cases).map(of_case).collect()
    }

    /// For each case, whether each of its scored runs passed.
    pub fn scores(&self, scoring: Scoring) -> Vec<Vec<bool>> {
        self.by_case(|_, run| run.success(scoring))
    }

    /// A case counts once, however many of its runs `measure` gives a value for. In a race each round counts once.
    pub fn mean_of(&self, measure: impl Fn(usize, &BoardRun) -> Option<f64>) -> Option<f64> {
        let cases = self.by_case(measure).into_iter();
        if self.is_raced { mean(cases.flatten()) } else { mean(cases.filter_map(mean)) }
    }
}

impl BoardRun {
    pub fn success(&self, scoring: Scoring) -> Option<bool> {
        match self {
            Self::Released(pass) => Some(pass.under(scoring.pass_policy)),
            Self::Journalled(run) => run.outcome.success(scoring),
            Self::Uncounted(_) => None,
        }
    }

    pub fn journalled(&self) -> Option<&JournalledRun> {
        match self {
            Self::Released(_) | Self::Uncounted(_) => None,
            Self::Journalled(run) => Some(run),
        }
    }

    pub fn result(&self, scoring: Scoring) -> RunResult {
        match self {
            Self::Released(pass) if pass.under(scoring.pass_policy) => RunResult::Passed,
            Self::Released(_) => RunResult::Failed,
            Self::Journalled(run) => RunResult::of(&run.outcome, scoring),
            Self::Uncounted(_) => RunResult::Uncounted,
        }
    }
}

impl RunResult {
    pub fn of(run: &Outcome, scoring: Scoring) -> Self {
        let mut of_steps = run.deciding_steps().iter().filter_map(|step| Self::of_step(step, scoring));
        match run.success(scoring) {
            None if run.status == RunStatus::Running => Self::Running,
            None => Self::Unscored,
            Some(true) => Self::Passed,
            Some(false) => of_steps.find(|result| *result != Self::Passed).unwrap_or(Self::Failed),
        }
    }

    /// `None` while it could still go either way.
    pub fn of_step(step: &StepOutcome, scoring: Scoring) -> Option<Self> {
        Some(match step.ending? {
            _ if step.success(scoring)? => Self::Passed,
            Ending::AgentTimeout => Self::OutOfBudget,
            ending if ending.is_submission(scoring.out_of_turns) => Self::WrongCode,
            Ending::NoReward
            | Ending::KilledService
            | Ending::BrokenEnvironment
            | Ending::WorkspaceTooLarge
            | Ending::SetupFailed => Self::WrongCode,
            Ending::OutOfTurns | Ending::OutOfTime | Ending::OutOfCycles | Ending::OutOfMoney | Ending::Blocked => {
                Self::OutOfBudget
            }
            _ => Self::ProtocolFailure,
        })
    }
}

/// Why a run has no score yet.
pub fn unscored_cause(run: &Outcome) -> String {
    match &run.status {
        RunStatus::NotStarted => "not started".into(),
        RunStatus::Running | RunStatus::Closed => "still running".into(),
        RunStatus::Suspended(ending, cause) => format!("{ending}: {cause}"),
        RunStatus::Damaged(cause) => cause.clone(),
    }
}
