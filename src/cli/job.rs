//! `looparena job`, which the scripts of `--executor slurm` call.

use std::path::PathBuf;

use anyhow::Result;

use super::status::{Status, interruption};
use crate::executor::slurm;
use crate::journal::Folder;
use crate::panel;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  looparena job runs/first 1 0")]
pub struct Args {
    /// A panel's folder
    dir: PathBuf,
    /// The number of a folder in DIR/slurm
    batch: u32,
    /// The run's place in that batch, from 0
    index: usize,
}

pub async fn execute(args: Args) -> Result<Status> {
    let interruption = interruption()?;
    let folder = Folder::at(&args.dir);
    let plan = panel::read_for_job(&folder)?;
    Ok(match slurm::run_job(&folder, plan, args.batch, args.index, &interruption).await? {
        true => Status::Done,
        false if interruption.is_cancelled() => Status::Interrupted,
        false => Status::Failed,
    })
}
