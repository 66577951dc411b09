//! `looparena type1 build`

use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::Result;

use super::ModelFlags;
use crate::cli::fork::read_original;
use crate::cli::status::{Status, UsageError, interruption, print, say};
use crate::config::ExecutionOptions;
use crate::journal::Folder;
use crate::protocol::names::{ControllerName, ModelName};
use crate::protocol::verdict::Scoring;
use crate::runner;
use crate::type1::build::{Build, BuildOptions};
use crate::util::text::{counted, printable};

#[derive(clap::Args)]
#[command(after_help = "The flags under Models are for the authors. Replays run as the panel did.\n\n\
    Example:\n  looparena type1 build runs/demo --author sim/author --output questions.jsonl")]
#[command(mut_arg("max_cost", |flag| flag.help("Start no model call once authors and replays have been billed this much")))]
pub struct Args {
    /// A panel's folder, which is only read
    dir: PathBuf,
    /// Who writes the three alternatives: provider/model or sim/author; can be repeated, and they take turns
    #[arg(long = "author", value_name = "M", required = true)]
    authors: Vec<ModelName>,
    /// For the questions, with the manifest and the folder of replays beside it; an existing build is resumed
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// How many to keep; raise it later for more [default: 10, or what this build was last given]
    #[arg(long, value_name = "N")]
    questions: Option<NonZeroU32>,
    /// Decides the draws, the order of the options and the two schedules [default: the panel's]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Who steers a replay after its candidate
    #[arg(long, value_name = "C", default_value = "fixed")]
    continue_with: ControllerName,
    /// Also write chosen and rejected pairs, as TRL reads them
    #[arg(long, value_name = "FILE")]
    preferences: Option<PathBuf>,
    #[command(flatten)]
    scoring: Scoring,
    #[command(flatten)]
    model_flags: ModelFlags,
    #[command(flatten)]
    execution: ExecutionOptions,
}

pub async fn execute(args: Args) -> Result<Status> {
    args.execution.check().map_err(|error| UsageError(error.to_string()))?;
    let source = Folder::at(&args.dir);
    let interruption = interruption()?;
    let original = read_original(&source)?;
    let mut execution = original.execution.clone();
    args.execution.apply(&mut execution);
    let detaches = execution.detaches;
    let options = BuildOptions {
        source,
        output: args.output,
        preferences: args.preferences,
        authors: args.model_flags.caller(args.authors, runner::retry_policy(&execution))?,
        questions: args.questions.map(|count| count.get() as usize),
        seed: args.seed,
        continue_with: args.continue_with,
        scoring: args.scoring,
        execution: args.execution,
    };
    let mut build = Build::open(options, original).await?;
    say(&printable(&build.introduction()));
    let advanced = build.advance(&interruption).await;
    let written = build.write();
    let pause = advanced?;
    let written = written?;
    let jobs = build.live_jobs().await?;
    if jobs > 0 && (detaches || interruption.is_cancelled()) {
        crate::cli::run::tell_of_jobs(jobs, "the same command, with no --detach");
        return Ok(if interruption.is_cancelled() { Status::Interrupted } else { Status::Done });
    }
    if interruption.is_cancelled() {
        say("Interrupted. The same command goes on, and pays for nothing twice.");
        return Ok(Status::Interrupted);
    }
    print(&printable(&written.summary))?;
    written.files.iter().for_each(|file| say(&printable(&format!("Wrote {}", file.display()))));
    if written.undecided == 0 {
        return Ok(Status::Done);
    }
    let count = counted(written.undecided, "question");
    let cause = pause.or(written.cause).unwrap_or_default();
    say(&printable(&format!("{count} undecided: {cause}\nThe same command goes on, and pays for nothing twice.")));
    Ok(Status::Failed)
}
