//! `looparena drive`, and what `resume` does with a drive's folder.

use std::io::{IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::status::{Status, UsageError, interruption, print};
use crate::config::{DriveLimits, DriveOptions, Given, TurnLimits};
use crate::drive::{Drive, DriveChanges, DriveRequest};
use crate::journal::Folder;
use crate::plan::Plan;
use crate::protocol::ending::Unscored;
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
        "workers" => flag.help("Who codes: provider/model, or acp:COMMAND for your own agent"),
        "controllers" => flag.help("Who steers: provider/model, human, cmd:COMMAND, fixed or none"),
        "network" => flag.help("The network of the Worker and the checks [default: public]"),
        _ => flag,
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  looparena drive \"Add a --json flag\" --check \"cargo test\" \\\n      \
        --worker dashscope/qwen3.7-plus --controller openai/gpt-5.5 --max-cost 20",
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
    #[command(flatten)]
    options: Given<DriveOptions>,
}

/// The flags of `resume` that only a drive takes.
#[derive(clap::Args)]
#[command(next_help_heading = "A drive")]
pub struct DriveResumeFlags {
    /// Add an instruction to the goal; a drive that has ended goes on
    #[arg(long, value_name = "TEXT")]
    say: Option<String>,
    /// Show each Contract, to accept, edit or replace
    #[arg(long, overrides_with = "no_approve")]
    approve: bool,
    /// Stop doing so
    #[arg(long)]
    no_approve: bool,
    #[command(flatten)]
    turns: TurnLimits,
    #[command(flatten)]
    limits: DriveLimits,
}

pub async fn execute(args: Args) -> Result<Status> {
    let Args { goal, goal_file, repository, name, output, options: Given { layer: flags, .. } } = args;
    let git = Git::around(&repository)?;
    let own_checks = flags.parse::<DriveOptions>()?.checks;
    let options = DriveOptions::read(&flags, git.root())?;
    options.check().map_err(UsageError::of)?;
    let goal = match (goal, goal_file) {
        (Some(goal), _) if goal != "-" => goal,
        (_, Some(file)) if file.as_os_str() != "-" => disk::read_text_within(&file, MAX_GOAL_BYTES)?,
        _ if (options.approve || options.is_steered_by_user()) && !std::io::stdin().is_terminal() => {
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
    run_drive(Drive::begin(DriveRequest { goal, git, dir: repository, name, output, own_checks, options }), None).await
}

fn read_input() -> Result<String> {
    let mut text = String::new();
    std::io::stdin().take(MAX_GOAL_BYTES + 1).read_to_string(&mut text)?;
    anyhow::ensure!(text.len() as u64 <= MAX_GOAL_BYTES, "it is larger than the limit of {} MiB", MAX_GOAL_BYTES >> 20);
    Ok(normalise(&text))
}

impl DriveResumeFlags {
    pub fn is_empty(&self) -> bool {
        let counts = [self.turns.max_cycles, self.turns.max_turns, self.limits.max_idle_cycles];
        let has_limits =
            counts.iter().any(Option::is_some) || self.limits.max_time.or(self.limits.check_timeout).is_some();
        self.say.is_none() && !self.approve && !self.no_approve && !has_limits
    }

    pub async fn resume(&self, folder: &Folder, amend: impl FnOnce(&mut Plan) -> Result<()>) -> Result<Status> {
        if self.say.as_deref().is_some_and(is_blank) {
            return Err(UsageError("--say is blank".into()).into());
        }
        let approve = (self.approve || self.no_approve).then_some(self.approve);
        let changes = DriveChanges { turns: &self.turns, limits: &self.limits, approve };
        run_drive(Drive::resume(folder, changes, amend), self.say.as_deref()).await
    }
}

async fn run_drive(preparing: impl Future<Output = Result<Drive>>, instruction: Option<&str>) -> Result<Status> {
    let interruption = interruption()?;
    let Some(drive) = interruption.run_until_cancelled(preparing).await.transpose()? else {
        return Ok(Status::Interrupted);
    };
    let finish = drive.execute(instruction, &interruption).await?;
    print(&printable(&format!("\n{}", finish.summary)))?;
    Ok(match finish.suspension {
        Some(suspension) if suspension.ending == Unscored::Interrupted => Status::Interrupted,
        Some(_) => Status::Failed,
        None if finish.is_met => Status::Done,
        None => Status::Unmet,
    })
}
