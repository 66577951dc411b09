//! One run on the user's own repository. Its task is their goal, its grader their checks, and its result a branch.

mod attempts;
mod branch;
mod brief;
mod checks;
mod display;
mod opening;
mod reviewer;
mod settings;
mod start;
mod summary;
mod toolchain;

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::branch::Branch;
use self::brief::DriveSpec;
use self::checks::Checks;
use self::display::Display;
pub use self::opening::Request;
use self::reviewer::DriveReviewer;
pub use self::settings::{Budget, Settings};
use self::start::Copy;
use self::summary::{DriveSummary, is_met};
use crate::episode::{Run, RunHooks, Suspension};
use crate::journal::{Episode, Event, Folder, Journal, Lock};
use crate::panel::{Grants, Solo};
use crate::plan::Plan;
use crate::protocol::prompts::Remark;
use crate::util::text::counted;
use crate::workspace::Store;

/// A drive with all that it needs at hand.
pub struct Drive {
    folder: Folder,
    plan: Plan,
    brief: DriveSpec,
    solo: Solo,
    checks: Arc<Checks>,
    _lock: Lock,
}

pub struct Finish {
    pub summary: String,
    pub is_met: bool,
    /// Why it stopped short of an ending.
    pub suspension: Option<Suspension>,
}

pub fn is_in(folder: &Folder) -> bool {
    DriveSpec::is_in(folder)
}

pub fn grants(folder: &Folder, plan: &Plan) -> Result<Grants> {
    Ok(DriveSpec::read(folder)?.grants(plan))
}

impl Drive {
    pub async fn execute(self, instruction: Option<&str>, interruption: &CancellationToken) -> Result<Finish> {
        let Self {
            folder,
            plan,
            mut brief,
            solo: Solo { rules, mut task, mut task_env, mut roles_by_step },
            checks,
            _lock,
        } = self;
        let (key, _) = plan.runs().pop().context("the plan has no run")?;
        let (dir, display) = (folder.run(&key), Arc::new(Display::new(&plan)));
        let mut journal = Journal::open(&dir, &key)?;
        task_env.launcher.store = Store::open(&folder.snapshots())?;
        let branch = Branch::read(&folder, &brief, task_env.launcher.store.clone(), rules.secrets.clone())?;
        let remark = |text: &str| rules.prompts.remark(&Remark::Instruction { text: text.to_owned() });
        let instruction = instruction.map(|text| remark(&rules.secrets.redact(text))).transpose()?;

        let (copy, step) = (Copy::of(&folder), task.steps.first_mut().context("the task has no step")?);
        step.setup = toolchain::lend(&brief, &mut task_env)?;
        match journal.state().episodes.last() {
            None => {
                if let Some(instruction) = instruction {
                    brief.goal += &format!("\n\n{instruction}");
                    step.instruction = rules.prompts.drive_task(&brief.goal, &brief.checks)?;
                }
                (task.start, step.files) = copy.bundles()?;
            }
            Some(episode) => match spent_budget(episode, &plan) {
                Some(spent) if instruction.is_some() => bail!("{spent}"),
                Some(spent) if episode.verdict.is_some() && !is_met(episode) => display.warn(&spent),
                _ if instruction.is_some() || (episode.verdict.is_some() && !is_met(episode)) => {
                    journal.append(&Event::Reopened { instruction })?;
                }
                _ => {}
            },
        }
        brief.write(&folder)?;
        brief.grants(&plan).remember(&plan).inspect(|warning| display.warn(warning));
        folder.write_plan(&plan)?;
        let isolation = task_env.launcher.isolation(&task_env.spec);
        display.say(&summary::opening(&folder, &plan, &brief, &branch.ledger.name, &isolation));

        let reviewer = Arc::new(DriveReviewer {
            policy: key.method.clone(),
            limits: plan.conditions.limits,
            deadline: Instant::now() + brief.max_time.0,
            display: display.clone(),
            branch: Arc::new(Mutex::new(branch)),
            checks,
            step: step.clone(),
            task_env: task_env.clone(),
            grading: dir.join(Run::GRADING),
            brief,
        });
        roles_by_step.iter_mut().for_each(|roles| roles.reviewer = Some(reviewer.clone()));
        let run = Run {
            task: &task,
            task_env: &task_env,
            rules: &rules,
            hooks: &*display,
            roles_by_step: &roles_by_step,
            dir: &dir,
        };
        let suspension = attempts::persist(&run, &mut journal, &plan.execution, &reviewer, interruption).await;

        let episode = journal.state().episodes.last();
        if let Some(episode) = episode {
            display.act("saving the work");
            let saved = save(&run, episode, &reviewer).await.and_then(|()| copy.remove());
            display.make_way();
            saved.with_context(|| {
                format!(
                    "the work is safe in {}, and `looparena resume` tries the branch again",
                    folder.path().display()
                )
            })?;
        }
        display.make_way();
        let money = display::outcome(&plan, journal.state()).map(|run| display::money(&plan, &run)).unwrap_or_default();
        let (brief, ledger) = (&reviewer.brief, &reviewer.ledger());
        let summary = DriveSummary {
            folder: &folder,
            plan: &plan,
            brief,
            ledger,
            episode,
            suspension: suspension.as_ref(),
            money,
        }
        .write()?;
        Ok(Finish { summary, is_met: episode.is_some_and(is_met), suspension })
    }
}

/// Work that a stall cut short goes on the branch too.
async fn save(run: &Run<'_>, episode: &Episode, reviewer: &DriveReviewer) -> Result<()> {
    let now = match &episode.end {
        Some(end) => Some(end.state.workspace),
        None => run.suspended_workspace().await.unwrap_or_else(|error| {
            reviewer.display.warn(&format!("the branch lacks the work of the last cycle: {error:#}"));
            None
        }),
    };
    reviewer.save(episode, now).await
}

fn spent_budget(episode: &Episode, plan: &Plan) -> Option<String> {
    let limits = &plan.conditions.limits;
    let budgets =
        [(episode.cycles.len(), limits.max_cycles, "cycle"), (episode.turns() as usize, limits.max_turns, "turn")];
    let (used, _, unit) = budgets.into_iter().find(|(used, limit, _)| *used >= *limit as usize)?;
    Some(format!("the drive has used its {}; give it more with --max-{unit}s", counted(used, unit)))
}
