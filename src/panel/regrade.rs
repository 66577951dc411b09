//! Grades a panel's snapshots again. It calls no model and writes to no journal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::grants::Grants;
use crate::episode;
use crate::journal::{self, Episode, Folder, Regrade, Regraded, RegradedStep};
use crate::plan::{Plan, PlannedRun, RunKey};
use crate::protocol::contract::{Action, Contract};
use crate::protocol::setting::Source;
use crate::protocol::verdict::Verdict;
use crate::runner;
use crate::task::{SandboxFactory, Submission, Task, TaskEnvironment, TempStore, is_caused_by_files};
use crate::util::open_files;
use crate::util::secrets::Secrets;
use crate::workspace::{SavedState, Store};

const CONTAINER_GONE: &str = "its grader needs the container, which was not kept at this control point";
const SERVICE_GONE: &str = "it does not pass without the server that was running then, which no snapshot holds";

#[derive(Default)]
pub struct Regrading {
    pub runs: usize,
    /// Steps whose final workspace got another verdict than the journal's.
    pub changed: Vec<String>,
    /// Each snapshot, run or task that could not be graded, and then the cause.
    pub faults: Vec<(String, String)>,
    pub changed_tasks: BTreeSet<String>,
}

struct Regrader<'a> {
    folder: &'a Folder,
    task: Task,
    task_hash: String,
    task_env: TaskEnvironment,
    temp_store: &'a TempStore,
    secrets: &'a Secrets,
    with_control_points: bool,
}

/// Each run's `regrade.json` is written as soon as it is whole.
pub async fn regrade(folder: &Folder, with_control_points: bool, is_on_host: bool) -> Result<Regrading> {
    let mut plan = folder.read_plan()?;
    let is_drive = plan.tasks.iter().any(|task| task.source == Source::Repository);
    ensure!(!is_drive, "a drive cannot be graded again; `looparena resume` goes on with it");
    Grants::of(&plan).ensure_trusted(folder, &plan, &Grants::of_sandboxes(&plan.conditions))?;
    if is_on_host {
        plan.move_to_host()?;
    }
    let sandboxes = runner::sandboxes(folder, &plan, &Secrets::default())?;
    let temp_store = TempStore::new()?;
    let secrets = runner::secrets(&plan);
    let store = Store::open(&folder.snapshots())?;
    let mut regrading = Regrading::default();
    let mut by_task = BTreeMap::<_, Vec<_>>::new();
    for run in plan.runs().into_iter().filter(|run| folder.journal(&run.key).exists()) {
        by_task.entry((run.task.id(), run.steps().to_vec())).or_default().push(run);
    }
    for runs in by_task.values() {
        let planned = &runs[0].task;
        let (task, task_hash, task_env) = match prepare(folder, &plan, &runs[0], &sandboxes, &store).await {
            Ok(prepared) => prepared,
            Err(error) => {
                regrading.faults.push((planned.case_id.clone(), format!("{error:#}")));
                continue;
            }
        };
        if task_hash != planned.hash {
            regrading.changed_tasks.insert(planned.case_id.clone());
        }
        let regrader = Regrader {
            folder,
            task,
            task_hash,
            task_env,
            temp_store: &temp_store,
            secrets: &secrets,
            with_control_points,
        };
        let each = stream::iter(runs).map(|run| regrader.run(&run.key));
        for run in each
            .buffered(open_files::at_once(plan.execution.concurrency, open_files::FOR_A_RUN))
            .try_collect::<Vec<_>>()
            .await?
        {
            regrading.runs += run.runs;
            regrading.changed.extend(run.changed);
            regrading.faults.extend(run.faults);
        }
    }
    ensure!(
        regrading.runs > 0 || !regrading.faults.is_empty(),
        "no step in {} has ended yet, so there is nothing to grade; `looparena resume` goes on with it",
        folder.path().display()
    );
    Ok(regrading)
}

async fn prepare(
    folder: &Folder,
    plan: &Plan,
    run: &PlannedRun,
    sandboxes: &SandboxFactory,
    store: &Arc<Store>,
) -> Result<(Task, String, TaskEnvironment)> {
    let (task, hash) = runner::load_as_it_stands(folder, &plan.conditions, run)?;
    ensure!(
        task.step_names() == run.steps(),
        "its steps are no longer those that were run; restore their names and their order"
    );
    let task_env = sandboxes.environment_for(&task, store).await?;
    Ok((task, hash, task_env))
}

impl Regrader<'_> {
    async fn run(&self, key: &RunKey) -> Result<Regrading> {
        let (mut found, dir) = (Regrading::default(), self.folder.run(key));
        let episodes = match journal::read(&self.folder.journal(key), |_, _| {}) {
            Ok(folded) => folded.state.episodes,
            Err(error) => return Ok(Regrading { faults: vec![(key.id(), format!("{error:#}"))], ..found }),
        };
        let earlier = Regrade::read(&dir).ok().flatten().filter(|earlier| earlier.task_hash == self.task_hash);
        let mut earlier_points = earlier.into_iter().flat_map(|earlier| earlier.steps).map(|step| step.control_points);
        let mut steps = Vec::new();
        for (place, episode) in episodes.iter().enumerate().take(self.task.steps.len()) {
            let Some(mut step) = self.episode(&episodes[..=place]).await else { break };
            let name = format!("{}, {}", key.id(), step.step);
            let points =
                (1..).zip(step.control_points.iter().flatten()).map(|(n, point)| (format!(", cycle {n}"), point));
            for (point, graded) in points.chain([(String::new(), &step.end)]) {
                if let Regraded::Unavailable(cause) = graded {
                    found.faults.push((format!("{name}{point}"), cause.clone()));
                }
            }
            if let (Some(first), Regraded::Verdict(again)) = (&episode.verdict, &step.end)
                && first.policy_pass != again.policy_pass
            {
                found.changed.push(format!("{name}: was {first}, is now {again}"));
            }
            step.control_points = step.control_points.or(earlier_points.next().flatten());
            steps.push(step);
        }
        if !steps.is_empty() {
            let regrade = Regrade { format: Regrade::FORMAT, task_hash: self.task_hash.clone(), steps };
            self.secrets.masked(&regrade, &["task_hash"])?.write(&dir)?;
            found.runs = 1;
            tracing::info!("graded {}", key.id());
        }
        Ok(found)
    }

    /// Grades the last of them. `None` if it has not ended.
    async fn episode(&self, episodes: &[Episode]) -> Option<RegradedStep> {
        let episode = episodes.last()?;
        let last = &episode.end.as_ref()?.state;
        let end = match episode.end.as_ref().filter(|end| end.ending.leaves_nothing_to_grade()) {
            Some(end) => Regraded::Verdict(Verdict::failure(end.ending, &end.detail)),
            None => self.grade(episodes, last, episode.services.has_ports()).await,
        };
        let (mut graded, mut points) = (vec![((last, episode.services.has_ports()), end.clone())], Vec::new());
        for cycle in episode.cycles.iter().filter(|_| self.with_control_points) {
            // Nothing can change the sandbox between a `stop` and the end.
            let is_stop = cycle.contract.as_ref().map(Contract::action) == Some(Action::Stop);
            let state = if is_stop && cycle.state.workspace == last.workspace { last } else { &cycle.state };
            let verdict = match graded.iter().find(|(known, _)| *known == (state, cycle.had_ports)) {
                Some((_, verdict)) => verdict.clone(),
                None => self.grade(episodes, state, cycle.had_ports).await,
            };
            graded.push(((state, cycle.had_ports), verdict.clone()));
            points.push(verdict);
        }
        let control_points = self.with_control_points.then_some(points);
        Some(RegradedStep { step: episode.step.clone(), control_points, end })
    }

    /// `state` is one of the last episode's.
    async fn grade(&self, episodes: &[Episode], state: &SavedState, had_ports: bool) -> Regraded {
        if self.task.keeps_system_state && state.outside.is_none() {
            return Regraded::Unavailable(CONTAINER_GONE.into());
        }
        let (place, dir) = (episodes.len() - 1, self.temp_store.new_dir());
        let mut submission = Submission { history: episode::history(episodes), services_in: None };
        submission.history.iter_mut().skip(place).for_each(|work| work.end = state.clone());
        let graded = self.task.grade_or_blame(place, &self.task_env, &submission, &Vec::new, &dir).await;
        let has_passed = graded.as_ref().is_ok_and(|verdict| verdict.policy_pass.all_cases);
        let first = &episodes[place].verdict;
        let graded = match first.as_ref().filter(|first| first.failure.is_some()) {
            // Only another run had shown that the verifier is sound.
            Some(first) if graded.as_ref().is_err_and(is_caused_by_files) => Ok(first.clone()),
            _ => graded,
        };
        match graded {
            _ if !has_passed && had_ports && self.task.steps[place].grader.reaches_services() => {
                Regraded::Unavailable(SERVICE_GONE.into())
            }
            Ok(verdict) => Regraded::Verdict(Verdict { output: String::new(), ..verdict }),
            Err(error) => Regraded::Unavailable(self.secrets.redact(&format!("{error:#}")).into_owned()),
        }
    }
}
