//! One run on the user's own repository. Its task is their goal, its grader their checks, and its result a branch.

mod attempts;
mod branch;
mod brief;
mod checks;
mod display;
mod foreman;
mod opening;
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
use self::brief::Brief;
use self::checks::Checks;
use self::display::Display;
use self::foreman::Foreman;
pub use self::opening::Request;
pub use self::settings::{Budget, Settings};
use self::start::Copy;
use self::summary::{Closing, is_met};
use crate::episode::{Run, Stall, Supervisor};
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
    brief: Brief,
    solo: Solo,
    checks: Arc<Checks>,
    _lock: Lock,
}

pub struct Finish {
    pub summary: String,
    pub is_met: bool,
    /// Why it stopped short of an ending.
    pub stall: Option<Stall>,
}

pub fn is_in(folder: &Folder) -> bool {
    Brief::is_in(folder)
}

pub fn grants(folder: &Folder, plan: &Plan) -> Result<Grants> {
    Ok(Brief::read(folder)?.grants(plan))
}

impl Drive {
    pub async fn carry_out(self, instruction: Option<&str>, interruption: &CancellationToken) -> Result<Finish> {
        let Self { folder, plan, mut brief, solo: Solo { rules, mut task, mut stage, mut casts }, checks, _lock } =
            self;
        let (key, _) = plan.runs().pop().context("the plan has no run")?;
        let (dir, display) = (folder.run(&key), Arc::new(Display::new(&plan)));
        let mut journal = Journal::open(&dir, &key)?;
        stage.launcher.store = Store::open(&folder.snapshots())?;
        let branch = Branch::read(&folder, &brief, stage.launcher.store.clone(), rules.secrets.clone())?;
        let remark = |text: &str| rules.prompts.remark(&Remark::Instruction { text: text.to_owned() });
        let instruction = instruction.map(|text| remark(&rules.secrets.redact(text))).transpose()?;

        let (copy, step) = (Copy::of(&folder), task.steps.first_mut().context("the task has no step")?);
        step.setup = toolchain::lend(&brief, &mut stage)?;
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
        let isolation = stage.launcher.isolation(&stage.spec);
        display.say(&summary::opening(&folder, &plan, &brief, &branch.ledger.name, &isolation));

        let foreman = Arc::new(Foreman {
            policy: key.method.clone(),
            limits: plan.conditions.limits,
            deadline: Instant::now() + brief.max_time.0,
            display: display.clone(),
            branch: Arc::new(Mutex::new(branch)),
            checks,
            step: step.clone(),
            stage: stage.clone(),
            grading: dir.join(Run::GRADING),
            brief,
        });
        casts.iter_mut().for_each(|cast| cast.arbiter = Some(foreman.clone()));
        let run = Run { task: &task, stage: &stage, rules: &rules, supervisor: &*display, casts: &casts, dir: &dir };
        let stall = attempts::persist(&run, &mut journal, &plan.execution, &foreman, interruption).await;

        let episode = journal.state().episodes.last();
        if let Some(episode) = episode {
            display.act("saving the work");
            let saved = save(&run, episode, &foreman).await.and_then(|()| copy.remove());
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
        let (brief, ledger) = (&foreman.brief, &foreman.ledger());
        let summary =
            Closing { folder: &folder, plan: &plan, brief, ledger, episode, stall: stall.as_ref(), money }.write()?;
        Ok(Finish { summary, is_met: episode.is_some_and(is_met), stall })
    }
}

/// Work that a stall cut short goes on the branch too.
async fn save(run: &Run<'_>, episode: &Episode, foreman: &Foreman) -> Result<()> {
    let now = match &episode.end {
        Some(end) => Some(end.state.workspace),
        None => run.suspended_workspace().await.unwrap_or_else(|error| {
            foreman.display.warn(&format!("the branch lacks the work of the last cycle: {error:#}"));
            None
        }),
    };
    foreman.save(episode, now).await
}

fn spent_budget(episode: &Episode, plan: &Plan) -> Option<String> {
    let limits = &plan.conditions.limits;
    let budgets =
        [(episode.cycles.len(), limits.max_cycles, "cycle"), (episode.turns() as usize, limits.max_turns, "turn")];
    let (used, _, unit) = budgets.into_iter().find(|(used, limit, _)| *used >= *limit as usize)?;
    Some(format!("the drive has used its {}; give it more with --max-{unit}s", counted(used, unit)))
}
