//! `looparena resume`

use std::path::PathBuf;

use anyhow::Result;

use super::status::{Status, UsageError};
use crate::config::{ExecutionOptions, sbatch_words};
use crate::journal::Folder;
use crate::panel::{self, Grants};
use crate::plan::Plan;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  looparena resume runs/first --max-cost 100")]
pub struct Args {
    /// A panel's folder, or a drive's
    dir: PathBuf,
    /// Prices for the models that the plan has none for
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// Where the tasks are now, if they have moved apart from the panel; can be repeated
    #[arg(long, value_name = "PATH")]
    tasks: Vec<PathBuf>,
    #[command(flatten)]
    execution: ExecutionOptions,
    #[command(flatten)]
    drive_flags: super::drive::DriveResumeFlags,
}

pub async fn execute(args: Args) -> Result<Status> {
    args.execution.check().map_err(UsageError::of)?;
    let folder = Folder::at(&args.dir);
    let amend = |plan: &mut Plan| {
        args.execution.apply(&mut plan.execution);
        panel::add_prices(plan, args.prices.as_deref())
    };
    if crate::drive::is_in(&folder) {
        anyhow::ensure!(args.tasks.is_empty(), UsageError("--tasks is for a panel; a drive has none".into()));
        return args.drive_flags.resume(&folder, amend).await;
    }
    if !args.drive_flags.is_empty() && folder.has_plan() {
        return Err(UsageError("only a drive can be steered or given other limits; a panel's are fixed".into()).into());
    }
    let planning = async {
        let stored = folder.read_plan()?;
        let mut plan = stored.clone();
        let mut named = Grants::default();
        amend(&mut plan)?;
        named.add_sbatch(&sbatch_words(&args.execution.sbatch)?);
        Grants::of(&stored).ensure_trusted(&folder, &stored, &Grants::of(&plan).without(&named))?;
        if !args.tasks.is_empty() {
            panel::relocate_tasks(&mut plan, &args.tasks)?;
        }
        Ok(plan.into())
    };
    super::run::start(&folder, planning).await
}
