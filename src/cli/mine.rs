//! `looparena mine`

use std::num::{NonZeroU8, NonZeroU16, NonZeroUsize};
use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;

use super::status::{Status, UsageError, interruption, print, say};
use super::type1::ModelFlags;
use crate::config::ranges;
use crate::mine::{Commands, Funnel, Miner, Options};
use crate::panel::output::ensure_outside_panels;
use crate::plan::Execution;
use crate::protocol::names::ModelName;
use crate::runner;
use crate::util::json;
use crate::util::open_files;
use crate::util::period::Period;
use crate::util::text::{printable, shell_word};

const SETUP_ADVICE: &str = "Read the log that is named above. If the project needs another set-up, pass \
    --setup COMMAND, which installs its dependencies, and --test COMMAND, which writes JUnit XML to $JUNIT_XML. \
    If it needs other system packages or versions, pass --image IMAGE.";

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  looparena mine . -o tasks\n  \
    looparena mine ../api ../cli -o tasks --since 2025-01-01 --steps 3\n  \
    looparena mine . -o tasks --setup 'npm ci' --test 'npx vitest run --reporter=junit'")]
pub struct Args {
    /// A git repository, or a folder of one. It is only read
    #[arg(value_name = "REPOSITORY", required = true)]
    repositories: Vec<PathBuf>,
    /// The folder for the tasks. One that was mined into before gets only what is new
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Stop at this many tasks, newest first
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// Only commits from this day on, such as 2025-06-30
    #[arg(long, value_name = "DATE", value_parser = moment)]
    since: Option<Timestamp>,
    /// Chain this many changes into each task
    #[arg(long, value_name = "N", default_value = "1")]
    steps: NonZeroU8,
    /// How many changes to prove at once [default: the number of cores]
    #[arg(short = 'n', long, value_name = "CONCURRENCY")]
    concurrency: Option<NonZeroU16>,
    /// Print the funnel as JSON
    #[arg(long)]
    json: bool,
    /// Installs the dependencies, with the network on [default: found for Python, Cargo and Go]
    #[arg(long, value_name = "COMMAND", help_heading = "Set-up")]
    setup: Option<String>,
    /// Runs the tests, and writes JUnit XML to $JUNIT_XML [default: pytest, cargo test or go test]
    #[arg(long, value_name = "COMMAND", help_heading = "Set-up")]
    test: Option<String>,
    /// Work in Docker, on this image. The tasks then run in Harbor too
    #[arg(long, help_heading = "Set-up")]
    image: Option<String>,
    /// How long one run of the tests may take
    #[arg(long, value_name = "TIME", default_value = "10m", help_heading = "Set-up")]
    timeout: Period,
    /// A model that rewrites each message as an issue: provider/model. It is sent each change's patch and tests
    #[arg(long, value_name = "MODEL", help_heading = "Models")]
    author: Option<ModelName>,
    /// Start no call once this folder's author has been billed this much in all
    #[arg(long, value_name = "USD", value_parser = ranges::dollars, requires = "author", help_heading = "Models")]
    max_cost: Option<f64>,
    #[command(flatten)]
    model_flags: ModelFlags,
}

fn moment(text: &str) -> Result<Timestamp, String> {
    let start_of_day = || format!("{}T00:00:00Z", text.trim()).parse();
    text.parse().or_else(|_| start_of_day()).map_err(|_| "expected a day, such as 2025-06-30".into())
}

pub async fn execute(args: Args) -> Result<Status> {
    ensure_outside_panels(&args.output)?;
    if args.author.as_ref().is_some_and(ModelName::is_simulated) {
        return Err(UsageError("no simulated model writes instructions; leave out --author".into()).into());
    }
    let retry_policy = runner::retry_policy(&Execution::default());
    let author = args.author.map(|model| args.model_flags.caller(vec![model], retry_policy)).transpose()?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let options = Options {
        repositories: args.repositories,
        output: args.output.clone(),
        limit: args.limit.map(usize::from),
        since: args.since,
        steps: args.steps.get().into(),
        commands: Commands { setup: args.setup, test: args.test },
        image: args.image,
        timeout: args.timeout.0,
        author,
        max_cost: args.max_cost,
        concurrency: open_files::at_once(
            args.concurrency.map_or(cores, |count| count.get().into()),
            open_files::FOR_A_RUN,
        ),
    };
    let interruption = interruption()?;
    let Some(miner) = interruption.run_until_cancelled(Miner::new(options)).await else {
        return Ok(Status::Interrupted);
    };
    let mut miner = miner?;
    let ended = interruption.run_until_cancelled(miner.run()).await;
    let funnel = miner.finish().await;
    print(&if args.json { json::pretty(&funnel)? } else { printable(&funnel.to_string()) })?;
    match ended {
        Some(ended) => ended.map(|()| conclude(&funnel, &args.output)),
        None => {
            say("Interrupted. The same command goes on from here.");
            Ok(Status::Interrupted)
        }
    }
}

fn conclude(funnel: &Funnel, output: &std::path::Path) -> Status {
    funnel.stopped.iter().for_each(|why| tracing::warn!("{why}"));
    let setup_failures = funnel.dropped.iter().filter(|(reason, _)| reason.is_of_setup());
    let has_failed_everywhere =
        funnel.candidates > 0 && setup_failures.map(|(_, tally)| tally.count).sum::<usize>() == funnel.candidates;
    if has_failed_everywhere || !funnel.stopped.is_empty() {
        say(SETUP_ADVICE);
    }
    if has_failed_everywhere {
        return Status::Failed;
    } else if funnel.tasks == 0 {
        return Status::Unmet;
    }
    say(&format!("Run them with: looparena run {} --worker W --controller none --controller C", shell_word(output)));
    Status::Done
}
