//! Searches a question for text that could not have been known at its control point.
//!
//! A secret line is a leak if the question holds it, and no legitimate source from before the control point does.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::journal::{Cycle, Episode, Folder, RunState};
use crate::plan::{Parent, Plan};
use crate::protocol::message::Turn;
use crate::protocol::setting::Setting;
use crate::runner;
use crate::task::TempStore;
use crate::task::leaks::{self, DISTINCTIVE_LINE_BYTES, LEAK_BYTES, MAX_FILE_BYTES, Secret, distinctive_lines};
use crate::util::secrets::Secrets;
use crate::workspace::{Store, texts};

/// Lower than the usual limit, since even the name of one failed test is a leak.
const GRADER_LEAK_BYTES: usize = 20;

/// Who had a text before the control point. Each saw all that those before it did.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Origin {
    /// The task's text, the workspace, and what the Worker wrote.
    Worker,
    Tools,
    /// The reports and the Contracts.
    Control,
}

/// The lines of one secret that the question holds, and that no legitimate source has yet explained.
struct PossibleLeak {
    what: String,
    lines: Vec<String>,
    min_bytes: usize,
    /// The last origin that counts as a legitimate source.
    legitimate_up_to: Origin,
}

pub struct LeakDetector {
    store: Arc<Store>,
    /// The hidden tests and the reference solution of each task that was drawn from.
    secrets: BTreeMap<(Setting, String), Vec<Secret>>,
}

impl LeakDetector {
    pub fn new(source: &Folder) -> Result<Self> {
        Ok(Self { store: Store::open(&source.snapshots())?, secrets: BTreeMap::new() })
    }

    /// Applies the reference solution of the point's task, to learn what it writes.
    pub async fn load_secrets(&mut self, source: &Folder, plan: &Plan, point: &Parent) -> Result<()> {
        let case = (point.run.setting, point.run.case_id.clone());
        if let Entry::Vacant(unknown) = self.secrets.entry(case) {
            let task = runner::load(source, &plan.conditions, &plan.run(&point.run)?)?;
            let sandboxes = runner::sandboxes(source, plan, &Secrets::default())?;
            let temp_store = TempStore::new()?;
            let task_env = sandboxes.environment_for(&task, &temp_store.store).await?;
            unknown.insert(leaks::all_secrets(&task, &task_env, &temp_store).await?);
        }
        Ok(())
    }

    /// `step` is the index of the point's episode.
    pub fn find_leak(&self, question: &str, run: &RunState, step: usize, point: &Parent) -> Result<Option<String>> {
        let episode = &run.episodes[step];
        let (cycles, later_cycles) = episode.cycles.split_at(point.cycle as usize);
        let here = cycles.last().context("cycles count from 1")?;
        let turns: Vec<_> = episode.worker.turns().collect();
        let (turns, later_turns) = turns.split_at(here.turns as usize);

        let starts: HashSet<_> = question.as_bytes().windows(DISTINCTIVE_LINE_BYTES).collect();
        let is_shown =
            |form: &str| starts.contains(&form.as_bytes()[..DISTINCTIVE_LINE_BYTES]) && question.contains(form);
        let leak = |what: &str, texts: Vec<String>, min_bytes, legitimate_up_to| {
            let lines: HashSet<_> = texts.iter().flat_map(|text| distinctive_lines(text)).collect();
            let lines = lines.into_iter().filter(|line| is_shown(line) || is_shown(&escaped(line)));
            PossibleLeak {
                what: what.to_owned(),
                lines: lines.map(str::to_owned).collect(),
                min_bytes,
                legitimate_up_to,
            }
        };
        let secrets = self.secrets.get(&(point.run.setting, point.run.case_id.clone())).context("unknown task")?;
        let of_task =
            |secret: &Secret| leak(&secret.name(), secret.lines.iter().cloned().collect(), LEAK_BYTES, Origin::Worker);
        let verdicts = run.episodes.iter().filter_map(|episode| episode.verdict.as_ref());
        let graded = verdicts.flat_map(|verdict| verdict.failed_tests.iter().chain([&verdict.output]).cloned());
        let later = all_of(later_turns, later_cycles).chain(run.episodes[step + 1..].iter().flat_map(whole_episode));
        let mut found: Vec<_> = secrets.iter().map(of_task).collect();
        found.push(leak("the grader's output", graded.collect(), GRADER_LEAK_BYTES, Origin::Tools));
        found.push(leak("what happened after the control point", later.collect(), LEAK_BYTES, Origin::Control));

        drop_explained(&mut found, Origin::Worker, &episode.task);
        turns.iter().flat_map(|turn| written(turn)).for_each(|text| drop_explained(&mut found, Origin::Worker, &text));
        turns.iter().flat_map(|turn| &*turn.results).for_each(|text| drop_explained(&mut found, Origin::Tools, text));
        cycles.iter().flat_map(control).for_each(|text| drop_explained(&mut found, Origin::Control, &text));
        for state in [&here.state, &episode.start] {
            if !found.is_empty() {
                let mut visit = |_: &std::path::Path, text: &str| drop_explained(&mut found, Origin::Worker, text);
                texts(&self.store, state.workspace, MAX_FILE_BYTES, &mut visit)?;
            }
        }
        Ok(found.first().map(|leak| format!("the question holds lines of {}", leak.what)))
    }
}

/// Drops the lines that `text` accounts for, and the suspects that have too few left.
fn drop_explained(found: &mut Vec<PossibleLeak>, origin: Origin, text: &str) {
    found.retain_mut(|leak| {
        if origin <= leak.legitimate_up_to {
            leak.lines.retain(|line| !text.contains(line));
        }
        leak.lines.iter().map(String::len).sum::<usize>() >= leak.min_bytes
    });
}

/// The line as it appears inside an option, or in the arguments of a quoted call.
fn escaped(line: &str) -> String {
    let quoted = json!(line).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn strings(value: Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.into_iter().flat_map(strings).collect(),
        Value::Object(fields) => fields.into_values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

fn written(turn: &Turn) -> Vec<String> {
    let calls = turn.reply.calls.iter().map(|call| json!([call.arguments, call.parsed_arguments().ok()]));
    strings(json!([turn.reply.text, calls.collect::<Vec<_>>()]))
}

fn control(cycle: &Cycle) -> Vec<String> {
    strings(json!([cycle.report.as_ref().map(|report| report.sections()), cycle.contract]))
}

fn all_of<'a>(turns: &'a [&Turn], cycles: &'a [Cycle]) -> impl Iterator<Item = String> + 'a {
    let results = turns.iter().flat_map(|turn| &*turn.results).map(|result| result.to_string());
    turns.iter().flat_map(|turn| written(turn)).chain(results).chain(cycles.iter().flat_map(control))
}

fn whole_episode(episode: &Episode) -> Vec<String> {
    let turns: Vec<_> = episode.worker.turns().collect();
    all_of(&turns, &episode.cycles).chain([episode.task.to_string()]).collect()
}
