//! What a build writes: the questions, their manifest, pairs for training, and a summary.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::judge::{DropCause, DropReason, Judgement, SCHEDULES, Score};
use super::pool::Skipped;
use super::state::{BuildState, Candidate, CandidateSet, Draw};
use super::{Build, BuildOptions};
use crate::journal::RunStatus;
use crate::panel::output::{OutputKind, ensure_outside_panels, real_path};
use crate::plan::PlannedRun;
use crate::protocol::ending::{Ending, OutOfTurns};
use crate::protocol::limits::Limits;
use crate::protocol::money::{Cost, dollars};
use crate::protocol::names::{ControllerName, ModelName, WorkerName};
use crate::protocol::setting::Source;
use crate::protocol::verdict::PassPolicy;
use crate::report::tables::simulated_mark;
use crate::runner::single_call::{Message, Speaker};
use crate::type1::baselines::{self, Baselines};
use crate::type1::question::{Letter, Question};
use crate::util::text::counted;
use crate::util::{disk, json};

const FORMAT: u32 = 1;

#[derive(Serialize)]
struct Manifest<'a> {
    format: u32,
    version: &'static str,
    source: &'a Path,
    seed: u64,
    /// These two are null if the methods that were drawn from differ in them.
    worker: Option<&'a WorkerName>,
    limits: Option<Limits>,
    continue_with: &'a ControllerName,
    simulated: bool,
    questions_hash: String,
    #[serde(rename = "yield")]
    counts: Yield,
    cost_usd: Option<f64>,
    billed_usd: Option<f64>,
    baselines: Option<Baselines>,
    questions: Vec<Entry<'a>>,
    dropped: Vec<Entry<'a>>,
    undecided: Vec<Entry<'a>>,
    skipped: &'a [Skipped],
}

#[derive(Default, Serialize)]
struct Yield {
    drawn: usize,
    kept: usize,
    /// The kept questions that the recorded Contract won.
    won_by_recorded: usize,
    dropped: BTreeMap<DropReason, usize>,
    undecided: usize,
    replays: usize,
}

#[derive(Serialize)]
struct Entry<'a> {
    id: &'a str,
    source: Origin<'a>,
    author: &'a ModelName,
    candidates_hash: Option<&'a str>,
    candidates: BTreeMap<Letter, &'a Candidate>,
    replays: Vec<Replay>,
    grader: Grader,
    #[serde(skip_serializing_if = "Option::is_none")]
    ideal: Option<Letter>,
    #[serde(flatten)]
    dropped: Option<DropCause>,
}

#[derive(Serialize)]
struct Origin<'a> {
    run: String,
    case_id: &'a str,
    method: &'a str,
    worker: &'a WorkerName,
    controller: ControllerName,
    step: &'a str,
    cycle: u32,
}

#[derive(Serialize)]
struct Replay {
    run: String,
    candidate: Letter,
    seed: u64,
    ending: Option<Ending>,
    #[serde(flatten)]
    score: Option<Score>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unscored: Option<String>,
}

#[derive(Serialize)]
struct Grader {
    source: Source,
    /// The hash covers the hidden tests.
    task_hash: String,
    pass_policy: PassPolicy,
    out_of_turns: OutOfTurns,
}

/// TRL's conversational preference format, with an explicit prompt.
#[derive(Serialize)]
struct Pair<'a> {
    id: &'a str,
    prompt: &'a [Message],
    chosen: [Message; 1],
    rejected: [Message; 1],
}

pub struct BuildOutput {
    pub summary: String,
    pub files: Vec<PathBuf>,
    pub undecided: usize,
    /// Why the first unscored replay is unscored.
    pub cause: Option<String>,
}

fn shared<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    values.next().filter(|first| values.all(|other| other == *first))
}

fn manifest_file(output: &Path) -> PathBuf {
    output.with_extension("manifest.json")
}

/// Refuses to write over what is not this build's.
pub fn ensure_free(options: &BuildOptions, dir: &Path) -> Result<()> {
    let output = &options.output;
    ensure!(!disk::names_a_folder(output) && output != dir, "--output names a file, such as questions.jsonl");
    if let Some(file) = &options.preferences {
        let mut own = [output.clone(), manifest_file(output)].into_iter().flat_map(|own| real_path(&own));
        let real = real_path(file)?;
        let is_own = own.any(|own| real == own) || real.starts_with(real_path(dir)?);
        ensure!(!disk::names_a_folder(file) && !is_own, "--preferences names a file of its own, such as pairs.jsonl");
    }
    let is_used = |path: &Path| path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
    if let Some(used) = [output, &dir.join("plan.json")].into_iter().find(|path| is_used(path)) {
        let file = BuildState::file(dir);
        ensure!(
            file.exists(),
            "{} is already there, with no {} to go on from; remove it, or give another --output",
            used.display(),
            file.display()
        );
    }
    OutputKind::Questions.ensure_may_replace(output)?;
    OutputKind::QuestionManifest.ensure_is_free(&manifest_file(output))?;
    options.preferences.iter().try_for_each(|file| OutputKind::Preferences.ensure_is_free(file))?;
    ensure_outside_panels(dir)
}

impl Build {
    /// Writes the questions that are decided, however far the build came.
    pub fn write(&self) -> Result<BuildOutput> {
        let mut questions = Vec::new();
        let mut pairs = Vec::new();
        let mut counts = Yield::default();
        let mut kept = Vec::new();
        let mut dropped = Vec::new();
        let mut undecided = Vec::new();
        for (draw, judgement) in self.judgements() {
            let candidate_set = self.candidate_sets.get(&draw.id);
            let mut entry = self.entry(draw)?;
            match (judgement, candidate_set) {
                (Judgement::Kept(ideal), Some(candidate_set)) => {
                    let id = draw.id.clone();
                    let input = candidate_set.input.clone();
                    questions.push(Question { place: id.clone(), id, input, ideal });
                    pairs.extend(preferences(draw, candidate_set, ideal)?);
                    counts.won_by_recorded += usize::from(candidate_set.candidates[ideal.index()].recorded);
                    entry.ideal = Some(ideal);
                    kept.push(entry);
                }
                (Judgement::Dropped(why), _) => {
                    *counts.dropped.entry(why.reason).or_default() += 1;
                    dropped.push(Entry { dropped: Some(why), ..entry });
                }
                _ => undecided.push(entry),
            }
        }
        let drawn = kept.len() + dropped.len() + undecided.len();
        let cost: Option<Cost> = [self.caller.cost_of(|_| true), self.replays.cost()].into_iter().sum();
        let manifest = Manifest {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION"),
            source: &self.state.settings.source,
            seed: self.state.settings.seed,
            worker: shared(self.pool.methods.values().map(|method| &method.worker)),
            limits: shared(self.pool.methods.values().map(|method| method.limits)),
            continue_with: &self.options.continue_with,
            simulated: self.judgements().any(|(draw, _)| self.is_simulated(&draw.point, &draw.author)),
            questions_hash: json::hash(&questions)?,
            counts: Yield {
                drawn,
                kept: kept.len(),
                undecided: undecided.len(),
                replays: self.replays.count(),
                ..counts
            },
            cost_usd: cost.and_then(|cost| cost.list),
            billed_usd: cost.map(|cost| cost.billed),
            baselines: (!questions.is_empty()).then(|| baselines::of(&questions)).transpose()?,
            questions: kept,
            dropped,
            undecided,
            skipped: &self.pool.skipped,
        };
        let files = vec![self.options.output.clone(), manifest_file(&self.options.output)];
        disk::write_atomically(&files[0], json::to_lines(&questions)?.as_bytes())?;
        json::write(&files[1], &manifest)?;
        if let Some(file) = &self.options.preferences {
            disk::write_atomically(file, json::to_lines(&pairs)?.as_bytes())?;
        }
        let mut replays = manifest.undecided.iter().flat_map(|entry| &entry.replays);
        Ok(BuildOutput {
            summary: manifest.summary(drawn >= self.pool.len()),
            files: files.into_iter().chain(self.options.preferences.clone()).collect(),
            undecided: manifest.undecided.len(),
            cause: replays.find_map(|replay| Some(format!("{}: {}", replay.run, replay.unscored.as_ref()?))),
        })
    }

    fn entry<'a>(&'a self, draw: &'a Draw) -> Result<Entry<'a>> {
        let candidate_set = self.candidate_sets.get(&draw.id);
        let point = &draw.point;
        let scoring = self.options.scoring;
        let replay = |slot| {
            let outcome = self.replays.outcome(draw, slot)?;
            Some(Replay {
                run: outcome.key.id(),
                candidate: slot.0,
                seed: self.state.settings.seed.wrapping_add(SCHEDULES[slot.1]),
                ending: outcome.steps.last().and_then(|step| step.ending),
                score: self.replays.score(draw, candidate_set?, slot, scoring),
                unscored: match &outcome.status {
                    RunStatus::Closed => None,
                    RunStatus::Suspended(ending, cause) => Some(format!("{ending}: {cause}")),
                    RunStatus::Damaged(cause) => Some(cause.clone()),
                    RunStatus::NotStarted | RunStatus::Running => Some("not finished".into()),
                },
            })
        };
        let slots = (0..SCHEDULES.len()).flat_map(|schedule| Letter::ALL.map(|letter| (letter, schedule)));
        let run = &point.run;
        let PlannedRun { task, method, .. } = self.original.run(run)?;
        Ok(Entry {
            id: &draw.id,
            source: Origin {
                run: run.id(),
                case_id: &run.case_id,
                method: &run.method,
                worker: &run.worker,
                controller: method.controller.clone(),
                step: &point.step,
                cycle: point.cycle,
            },
            author: &draw.author,
            candidates_hash: draw.hash.as_deref(),
            candidates: Letter::ALL.into_iter().zip(candidate_set.into_iter().flat_map(|it| &it.candidates)).collect(),
            replays: slots.filter_map(replay).collect(),
            grader: Grader {
                source: task.source,
                task_hash: task.hash.clone(),
                pass_policy: scoring.pass_policy,
                out_of_turns: scoring.out_of_turns,
            },
            ideal: None,
            dropped: None,
        })
    }
}

/// The winner against each of the other three.
fn preferences<'a>(draw: &'a Draw, candidate_set: &'a CandidateSet, ideal: Letter) -> Result<Vec<Pair<'a>>> {
    let reply = |letter: Letter| {
        let content = serde_json::to_string(&candidate_set.candidates[letter.index()].contract)?.into();
        anyhow::Ok([Message { role: Speaker::Assistant, content }])
    };
    let pair = |loser| {
        Ok(Pair { id: &draw.id, prompt: &candidate_set.prompt, chosen: reply(ideal)?, rejected: reply(loser)? })
    };
    Letter::ALL.into_iter().filter(|letter| *letter != ideal).map(pair).collect()
}

impl Manifest<'_> {
    fn summary(&self, is_exhausted: bool) -> String {
        let Yield { drawn, kept, won_by_recorded, dropped, replays, .. } = &self.counts;
        let dropped: Vec<_> = dropped.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        let label = simulated_mark(self.simulated);
        let exhausted = if is_exhausted { "; there are no more" } else { "" };
        let list = self.cost_usd.map_or(String::new(), |list| format!("{} at list price, ", dollars(list)));
        let cost = self.billed_usd.map(|billed| format!("{list}{} billed", dollars(billed)));
        let lines = [
            (
                "Kept",
                format!("{}{label} from {}{exhausted}", counted(*kept, "question"), counted(*drawn, "control point")),
            ),
            ("Winners", format!("{won_by_recorded} recorded, {} written by an author", kept - won_by_recorded)),
            ("Dropped", if dropped.is_empty() { "none".into() } else { dropped.join(", ") }),
            ("Replays", replays.to_string()),
            ("Cost", cost.unwrap_or("unknown: a model has no price".into())),
        ];
        let text: String = lines.iter().map(|(name, value)| format!("{name:<9} {value}\n")).collect();
        text + &self.baselines.as_ref().map(|found| format!("\n{}", found.table())).unwrap_or_default()
    }
}
