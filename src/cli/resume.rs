//! `looparena resume`

use std::path::PathBuf;

use anyhow::Result;

use super::status::{Status, Usage};
use crate::journal::Folder;
use crate::panel::{self, Grants, Pace};
use crate::plan::Plan;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  looparena resume runs/first --max-cost 100")]
pub struct Args {
    /// A panel's folder, or a drive's
    dir: PathBuf,
    /// Prices for the models that the plan has none for
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    steering: super::drive::Steering,
}

pub async fn execute(args: Args) -> Result<Status> {
    args.pace.check().map_err(|error| Usage(error.to_string()))?;
    let folder = Folder::at(&args.dir);
    let amend = |plan: &mut Plan| {
        args.pace.apply(&mut plan.execution);
        panel::add_prices(plan, args.prices.as_deref())
    };
    if crate::drive::is_in(&folder) {
        return args.steering.resume(&folder, amend).await;
    }
    if !args.steering.is_empty() && folder.has_plan() {
        return Err(Usage("only a drive can be steered or given other limits; a panel's are fixed".into()).into());
    }
    let planning = async {
        let stored = folder.read_plan()?;
        let (mut plan, mut named) = (stored.clone(), Grants::default());
        amend(&mut plan)?;
        named.add_sbatch(&panel::slurm::sbatch_words(&args.pace.sbatch)?);
        Grants::of(&stored).ensure_trusted(&folder, &stored, &Grants::of(&plan).without(&named))?;
        Ok(plan)
    };
    super::run::start(&folder, planning).await
}
