//! `looparena drive`

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::status::{Status, UsageError, interruption, print};
use crate::config::{DriveOptions, Given, PlanFile, method_in_plan};
use crate::drive::{Drive, DriveRequest};
use crate::panel;
use crate::protocol::names::ControllerName;
use crate::report::DriveState;
use crate::util::disk;
use crate::util::disk::normalise;
use crate::util::git::Git;
use crate::util::text::{is_blank, printable};

const MAX_GOAL_BYTES: u64 = 1 << 20;

/// Hides the flags that only a panel has a use for, and says what differs in a drive.
fn for_a_drive(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "concurrency" | "forkable" | "executor" | "sbatch" | "detach" => flag.hide(true),
        "max_worker_seconds" | "max_control_seconds" => flag.hide(true),
        "workers" => flag.help("Who codes: claude-code[/MODEL], codex[/MODEL], provider/model or acp:COMMAND"),
        "controllers" => flag
            .help("Who steers: claude-code[/MODEL], codex[/MODEL], provider/model, human, cmd:COMMAND, fixed or none"),
        "sandbox" => flag.help("Where the Worker and the checks run [default: bwrap, or docker with --image]"),
        "image" => flag.help("Work in Docker, with the tools of this image and none of yours"),
        "max_attempts" => flag.help("Attempts in a row that get no further, before the drive pauses [default: 3]"),
        "network" => flag.help("The network of the Worker and the checks [default: public]"),
        _ => flag,
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  looparena drive \"Add a --json flag\" --check \"cargo test\" \\\n      \
        --worker dashscope/qwen3.7-plus --controller openai/gpt-5.5 --max-cost 20\n  \
        looparena drive \"Add a --json flag\" --plan methods.toml --method steered",
    mut_args(for_a_drive)
)]
pub struct Args {
    /// What is to be done; `-` reads it from standard input
    #[arg(required_unless_present = "goal_file", conflicts_with = "goal_file")]
    goal: Option<String>,
    /// Read the goal from a file
    #[arg(short = 'f', long, value_name = "FILE")]
    goal_file: Option<PathBuf>,
    /// The git repository to work on
    #[arg(short = 'C', value_name = "REPOSITORY", default_value = ".")]
    repository: PathBuf,
    /// The branch is looparena/NAME [default: the goal's first words]
    #[arg(long)]
    name: Option<String>,
    /// The drive's folder, outside the repository [default: under ~/.local/state/looparena]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Take the Worker, the Controller and their settings from a panel's plan file
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Which method of that file, if it has several
    #[arg(long, value_name = "NAME", requires = "plan")]
    method: Option<String>,
    /// Start although the set-up fails, or a check cannot run
    #[arg(long)]
    start_anyway: bool,
    #[command(flatten)]
    options: Given<DriveOptions>,
}

pub async fn execute(args: Args) -> Result<Status> {
    let Args { goal, goal_file, repository, name, output, options: Given { layer: flags, .. }, .. } = args;
    let git = Git::around(&repository)?;
    let subfolder = repository.canonicalize()?.strip_prefix(git.root()).map(Path::to_owned).unwrap_or_default();
    let own: DriveOptions = flags.parse()?;
    let own_commands = [own.checks, own.setup].concat();
    let options = DriveOptions::read(&flags, git.root(), &subfolder)?;
    options.check().map_err(UsageError::of)?;
    let method = match args.plan.as_deref().map(PlanFile::read).transpose()? {
        Some(file) => {
            let method = method_in_plan(&file, args.method.as_deref(), &flags, &options).map_err(UsageError::of)?;
            panel::ensure_plan_file_trusted(&file, &flags).map(|()| method)?
        }
        None => {
            options.check_method().map_err(UsageError::of)?;
            options.method()?
        }
    };
    let asks_user = options.approve || method.method.controller == ControllerName::Human;
    let goal = match (goal, goal_file) {
        (Some(goal), _) if goal != "-" => goal,
        (_, Some(file)) if file.as_os_str() != "-" => disk::read_text_within(&file, MAX_GOAL_BYTES)?,
        _ if asks_user && !std::io::stdin().is_terminal() => {
            return Err(
                UsageError("your decisions come on standard input, so give the goal with --goal-file".into()).into()
            );
        }
        _ => read_input().context("cannot read the goal from standard input")?,
    };
    if is_blank(&goal) {
        return Err(UsageError("the goal is blank; say what is to be done".into()).into());
    }
    let goal = goal.trim().to_owned();
    let request = DriveRequest { goal, git, subfolder, name, output, own_commands, method, options };
    run_drive(Drive::begin(request), args.start_anyway).await
}

fn read_input() -> Result<String> {
    let mut text = String::new();
    std::io::stdin().take(MAX_GOAL_BYTES + 1).read_to_string(&mut text)?;
    anyhow::ensure!(text.len() as u64 <= MAX_GOAL_BYTES, "it is larger than the limit of {} MiB", MAX_GOAL_BYTES >> 20);
    Ok(normalise(&text))
}

pub async fn run_drive(preparing: impl Future<Output = Result<Drive>>, starts_anyway: bool) -> Result<Status> {
    let interruption = interruption()?;
    let Some(drive) = interruption.run_until_cancelled(preparing).await.transpose()? else {
        return Ok(Status::Interrupted);
    };
    let end = Box::pin(drive.execute(starts_anyway, &interruption)).await?;
    print(&printable(&format!("\n{}", end.summary)))?;
    Ok(match end.state {
        DriveState::Met => Status::Done,
        DriveState::Unmet => Status::Unmet,
        DriveState::Interrupted => Status::Interrupted,
        DriveState::NotStarted | DriveState::Paused | DriveState::Running => Status::Failed,
    })
}
