//! `looparena report`

use std::path::PathBuf;

use anyhow::Result;

use super::status::{Status, deliver, say};
use crate::panel::output::OutputKind;
use crate::report::{Analysis, Format, Inputs, ResultsReport};
use crate::util::text::printable;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  looparena report runs/first\n  \
                        looparena report runs/first results/0.1.0 --format html -o report.html")]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// [default: by the extension of --output, else table]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    analysis: Analysis,

    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn execute(args: Args) -> Result<Status> {
    let by_extension = || clap::ValueEnum::from_str(args.output.as_ref()?.extension()?.to_str()?, true).ok();
    let format = args.format.or_else(by_extension).unwrap_or_default();
    let report = ResultsReport::of(&args.inputs, &args.analysis)?;
    deliver(OutputKind::Report, &report.render(format)?, args.output.as_deref())?;
    let damage = report.damage();
    damage.iter().for_each(|cause| say(&format!("error: {}", printable(cause))));
    Ok(if damage.is_empty() { Status::Done } else { Status::Failed })
}
