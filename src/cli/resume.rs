//! `looparena resume`

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use super::status::{Status, UsageError};
use crate::config::{DriveChanges, ExecutionOptions, Given, sbatch_words};
use crate::drive::Drive;
use crate::net::OpenHost;
use crate::panel::{self, Draft, Grants};
use crate::plan::Plan;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  looparena resume runs/first --max-cost 100\n  \
    looparena resume add-a-json-flag --check \"cargo test\"")]
pub struct Args {
    /// A panel or a drive: its folder, or its name in `looparena list`
    dir: PathBuf,
    /// Prices for the models that the plan has none for
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// Where the tasks are now, if they have moved apart from the panel; can be repeated
    #[arg(long, value_name = "PATH")]
    tasks: Vec<PathBuf>,
    /// Go on although a `cmd:` Controller's files have changed; the report notes it
    #[arg(long)]
    accept_edits: bool,
    /// Go on with no sandbox, in a panel that named none and runs no real model's commands
    #[arg(long, value_name = "KIND", value_parser = ["host"])]
    sandbox: Option<String>,
    #[command(flatten)]
    execution: ExecutionOptions,
    #[command(flatten)]
    drive_flags: Given<DriveChanges>,
}

pub async fn execute(args: Args) -> Result<Status> {
    args.execution.check().map_err(UsageError::of)?;
    let folder = panel::find_existing_folder(&args.dir)?;
    let amend = |plan: &mut Plan| {
        args.execution.apply(&mut plan.execution);
        panel::add_prices(plan, args.prices.as_deref())
    };
    if crate::drive::is_in(&folder) {
        anyhow::ensure!(
            args.tasks.is_empty() && args.sandbox.is_none(),
            UsageError("--tasks and --sandbox are for a panel, and this is a drive; leave them out".into())
        );
        let changes: DriveChanges = args.drive_flags.layer.parse()?;
        changes.check().map_err(UsageError::of)?;
        let drive = Drive::resume(&folder, &changes, args.prices.as_deref(), amend);
        return super::drive::run_drive(drive, changes.start_anyway).await;
    }
    // Whether Docker needs this host to be open depends on the machine, so a panel that has begun can be given it.
    let mut drive_flags = args.drive_flags.layer.clone();
    let machine = OpenHost::docker_host();
    let opens_machine = drive_flags.values("allow_hosts") == [OsString::from(machine.to_string())];
    if opens_machine {
        drive_flags.remove("allow_hosts");
    }
    if !drive_flags.is_empty() && folder.has_plan() {
        return Err(
            UsageError("only a drive can be steered or given other settings; a panel's are fixed".into()).into()
        );
    }
    let planning = async {
        let stored = folder.read_plan()?;
        let mut plan = stored.clone();
        let mut named = Grants::default();
        amend(&mut plan)?;
        named.add_sbatch(&sbatch_words(&args.execution.sbatch)?);
        Grants::of(&stored).ensure_trusted(&folder, &stored, &Grants::of(&plan).without(&named))?;
        plan.conditions.allow_hosts.extend(opens_machine.then_some(machine));
        if args.sandbox.is_some() {
            plan.move_to_host()?;
        }
        if !args.tasks.is_empty() {
            panel::relocate_tasks(&mut plan, &args.tasks)?;
        }
        Ok(Draft { accepts_edits: args.accept_edits, ..plan.into() })
    };
    super::run::start(&folder, planning).await
}
