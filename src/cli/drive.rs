//! `looparena drive`, and what `resume` does with a drive's folder.

use std::io::{IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::status::{Status, Usage, interruption, print, warn};
use crate::drive::{Budget, Drive, Request, Settings};
use crate::journal::Folder;
use crate::plan::Plan;
use crate::protocol::ending::Unscored;
use crate::protocol::names::Policy;
use crate::util::disk;
use crate::util::disk::normalise;
use crate::util::git::Git;
use crate::util::text::{is_blank, printable};

const MAX_GOAL_BYTES: u64 = 1 << 20;
const FOR_PANELS: [&str; 5] = ["concurrency", "forkable", "executor", "sbatch", "detach"];

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  looparena drive \"Add a --json flag\" --check \"cargo test\" \\\n      \
        --worker dashscope/qwen3.7-plus --controller openai/gpt-5.5 --max-cost 20",
    mut_args(|flag| if FOR_PANELS.contains(&flag.get_id().as_str()) { flag.hide(true) } else { flag })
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
    settings: Settings,
}

/// The flags of `resume` that only a drive takes.
#[derive(clap::Args)]
#[command(next_help_heading = "A drive")]
pub struct Steering {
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
    budget: Budget,
}

pub async fn execute(args: Args) -> Result<Status> {
    let Args { goal, goal_file, repository, name, output, mut settings } = args;
    let (git, own_checks) = (Git::around(&repository)?, settings.checks.clone());
    settings.complete_from(git.root())?;
    let options = settings.options(git.root()).map_err(|error| Usage(format!("{error:#}")))?;
    let goal = match (goal, goal_file) {
        (Some(goal), _) if goal != "-" => goal,
        (_, Some(file)) if file.as_os_str() != "-" => disk::read_text_within(&file, MAX_GOAL_BYTES)?,
        _ if (settings.approve || settings.controller == Some(Policy::Human)) && !std::io::stdin().is_terminal() => {
            return Err(Usage("your decisions come on standard input, so give the goal with --goal-file".into()).into());
        }
        _ => read_input().context("cannot read the goal from standard input")?,
    };
    if is_blank(&goal) {
        return Err(Usage("the goal is blank".into()).into());
    }
    let goal = goal.trim().to_owned();
    run_drive(
        Drive::begin(Request { goal, git, dir: repository, name, output, own_checks, settings, options }, &warn),
        None,
    )
    .await
}

fn read_input() -> Result<String> {
    let mut text = String::new();
    std::io::stdin().take(MAX_GOAL_BYTES + 1).read_to_string(&mut text)?;
    anyhow::ensure!(text.len() as u64 <= MAX_GOAL_BYTES, "it is larger than the limit of {} MiB", MAX_GOAL_BYTES >> 20);
    Ok(normalise(&text))
}

impl Steering {
    pub fn is_empty(&self) -> bool {
        self.say.is_none() && !self.approve && !self.no_approve && self.budget.is_empty()
    }

    pub async fn resume(&self, folder: &Folder, amend: impl FnOnce(&mut Plan) -> Result<()>) -> Result<Status> {
        if self.say.as_deref().is_some_and(is_blank) {
            return Err(Usage("--say is blank".into()).into());
        }
        let approve = (self.approve || self.no_approve).then_some(self.approve);
        run_drive(Drive::resume(folder, &self.budget, approve, amend), self.say.as_deref()).await
    }
}

async fn run_drive(opening: impl Future<Output = Result<Drive>>, instruction: Option<&str>) -> Result<Status> {
    let interruption = interruption()?;
    let Some(drive) = interruption.run_until_cancelled(opening).await.transpose()? else {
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
