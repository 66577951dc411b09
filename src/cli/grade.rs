//! `looparena grade`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::sandbox_flags::SandboxFlags;
use super::status::{Status, UsageError, print, say, until_interrupted};
use crate::config::Given;
use crate::journal::Folder;
use crate::protocol::verdict::{PassPolicy, Scoring, Verdict};
use crate::task::{self, TempStore};
use crate::util::text::{counted, printable};
use crate::util::{disk, json};
use crate::workspace::Snapshotter;
use crate::{panel, report};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  looparena grade problems/cfgpipe my-solution --step checkpoint_2\n  \
                        looparena grade runs/first --control-points")]
pub struct Args {
    /// A task, or a panel's folder, whose snapshots are graded again in the panel's own sandbox
    #[arg(value_name = "TASK|DIR")]
    target: PathBuf,
    /// The folder to grade; the tests run on a copy
    workspace: Option<PathBuf>,
    /// The step whose tests are run [default: the last]
    #[arg(long, value_name = "NAME", requires = "workspace")]
    step: Option<String>,
    /// Print the verdict as JSON
    #[arg(long, requires = "workspace")]
    json: bool,
    /// Grade a panel's workspaces at each control point too, and not only at the end
    #[arg(long, conflicts_with = "workspace")]
    control_points: bool,
    #[command(flatten)]
    sandbox: Given<SandboxFlags>,
}

pub async fn execute(args: Args) -> Result<Status> {
    let folder = Folder::at(&args.target);
    let mut flags = args.sandbox.layer.clone();
    let is_on_host = flags.values("sandbox") == ["host"];
    if is_on_host {
        flags.remove("sandbox");
    }
    match &args.workspace {
        Some(workspace) => until_interrupted(grade_workspace(&args, workspace)).await,
        None if folder.has_plan() && !flags.is_empty() => Err(UsageError(
            "a panel is graded again with its own sandbox and task settings; leave those flags out".into(),
        )
        .into()),
        None if folder.has_plan() => until_interrupted(grade_panel(&folder, args.control_points, is_on_host)).await,
        None => {
            let target = args.target.display();
            Err(UsageError(format!("{target} is not a panel's folder; for a task, name the workspace to grade too"))
                .into())
        }
    }
}

async fn grade_panel(folder: &Folder, with_control_points: bool, is_on_host: bool) -> Result<Status> {
    let found = panel::regrade(folder, with_control_points, is_on_host).await?;
    for task in &found.changed_tasks {
        tracing::warn!("{task} has changed since it was run, and was graded as it stands now");
    }
    let mut places = BTreeMap::<_, Vec<_>>::new();
    found.faults.iter().for_each(|(place, cause)| places.entry(cause).or_default().push(place));
    for (cause, places) in &places {
        let others = if places.len() > 1 { format!(" and {} more", places.len() - 1) } else { String::new() };
        say(&printable(&format!("error: not graded, {}{others}: {cause}", places[0])));
    }
    let runs = counted(found.runs, "run");
    let changed = counted(found.changed.len(), "verdict");
    let mut text = format!("{runs} graded again, and {changed} changed.\n");
    text.extend(found.changed.iter().map(|change| format!("- {change}\n")));
    print(&printable(&(text + &report::regrade_table(folder, Scoring::default())?)))?;
    Ok(if places.is_empty() { Status::Done } else { Status::Failed })
}

async fn grade_workspace(args: &Args, workspace: &Path) -> Result<Status> {
    let flags: SandboxFlags = args.sandbox.layer.parse()?;
    let task = task::load(&args.target, &flags.permissions()?)?;
    let index = args.step.as_ref().map_or(Ok(task.steps.len() - 1), |name| task.step_index(name))?;
    ensure!(workspace.is_dir(), "{} is not a folder; name the workspace to grade", workspace.display());
    let temp_store = TempStore::new()?;
    let task_env = flags.sandboxes()?.environment_for(&task, &temp_store.store).await?;
    let mut snapshotter = Snapshotter::new(temp_store.store.clone(), workspace.to_owned());
    let snapshot = disk::blocking(move || snapshotter.snapshot()).await?;
    let verdict = task.grade_workspace(index, &task_env, snapshot, &temp_store).await?;
    let step = &task.steps[index].name;
    let text = if args.json { json::pretty(&verdict)? } else { describe(&task.id, step, &verdict) };
    print(&text).map(|()| Status::Done)
}

fn describe(task: &str, step: &str, verdict: &Verdict) -> String {
    let mut text = format!("{task}, {step}: {verdict}\n");
    for policy in PassPolicy::ALL {
        text += &format!(
            "  {:<14} {}\n",
            policy.to_string(),
            if verdict.policy_pass.under(policy) { "pass" } else { "fail" }
        );
    }
    if !verdict.put_back.is_empty() {
        text += &format!("\nPut back before grading:\n  {}\n", verdict.put_back.join("\n  "));
    }
    match verdict.failed_tests.as_slice() {
        [] if verdict.output.trim().is_empty() => {}
        [] => text += &format!("\n{}\n", verdict.output.trim_end()),
        failed => text += &format!("\nNot passed:\n  {}\n", failed.join("\n  ")),
    }
    printable(&text)
}
