//! `looparena type1`

mod build;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::status::{Status, UsageError, interruption, print, say};
use crate::config::{ModelOptions, ranges};
use crate::model::RetryPolicy;
use crate::plan::Execution;
use crate::protocol::names::ModelName;
use crate::runner::single_call::CallerOptions;
use crate::type1::{self, Evaluation, EvaluationOptions, baselines};
use crate::util::json;
use crate::util::open_files;
use crate::util::text::printable;

#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  looparena type1 baselines --data questions.jsonl")]
pub enum Type1Command {
    /// Ask models to pick the best of four Contracts, and score them
    Run(Box<RunArgs>),
    /// Score rules that understand nothing, such as always picking the longest option
    Baselines(BaselineArgs),
    /// Make questions from a panel's runs, by replaying four Contracts from one control point
    Build(Box<build::Args>),
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  looparena type1 run --data questions.jsonl --model openai/gpt-5.5 --output answers.jsonl"
)]
pub struct RunArgs {
    /// A file of questions, or a folder of *.jsonl shards
    #[arg(long, value_name = "PATH")]
    data: PathBuf,
    /// Who answers: provider/model or sim/NAME; can be repeated
    #[arg(long = "model", value_name = "M", required = true)]
    models: Vec<ModelName>,
    /// For the records, with the summary beside it; an existing one is resumed. Several models get a file each
    #[arg(short, long, value_name = "FILE", required_unless_present = "preflight_only")]
    output: Option<PathBuf>,
    /// Only the first N questions
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroU32>,
    /// Rotate the options so that each letter is right equally often, to measure position bias
    #[arg(long)]
    shuffle: bool,
    /// Check the questions and the keys, forecast the cost, and call no model
    #[arg(long)]
    preflight_only: bool,
    /// Calls at once
    #[arg(short = 'n', long, value_name = "N", default_value = "4", value_parser = ranges::count)]
    concurrency: NonZeroU32,
    /// Start no call once this output's answers have been billed this much in all
    #[arg(long, value_name = "USD", value_parser = ranges::dollars)]
    max_cost: Option<f64>,
    /// For one request
    #[arg(long, value_name = "SECONDS", default_value_t = 900.0)]
    timeout: f64,
    /// Retries of a failed request; the authors make none
    #[arg(long, value_name = "N", default_value_t = 0)]
    max_retries: u32,
    /// Sent with each request; the authors send none with their 90 questions, and 0 with their 160
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    #[command(flatten)]
    model_flags: ModelFlags,
}

/// The flags for the models that `mine` or a `type1` command itself calls.
#[derive(clap::Args)]
#[command(next_help_heading = "Models")]
pub struct ModelFlags {
    /// The output cap
    #[arg(long, value_name = "N", default_value = "20480")]
    max_tokens: NonZeroU32,
    #[command(flatten)]
    options: ModelOptions,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  looparena type1 baselines --data questions.jsonl")]
pub struct BaselineArgs {
    /// A file of questions, or a folder of *.jsonl shards
    #[arg(long, value_name = "PATH")]
    data: PathBuf,
    /// Print JSON in place of a table
    #[arg(long)]
    json: bool,
}

impl ModelFlags {
    pub fn caller(self, named: Vec<ModelName>, retry_policy: RetryPolicy) -> Result<CallerOptions> {
        if let Some(other) =
            self.options.set.iter().find(|text| text.starts_with("worker.") || text.starts_with("reporter."))
        {
            return Err(UsageError(format!(
                "--set {other}: this command sets up no Worker or Reporter; leave out the role"
            ))
            .into());
        }
        let mut options = self.options;
        options.set.insert(0, format!("max_tokens={}", self.max_tokens));
        let sampling = options.sampling().map_err(UsageError::of)?;
        let is_first = |(index, model): &(usize, &ModelName)| !named[..*index].contains(model);
        Ok(CallerOptions {
            models: named.iter().enumerate().filter(is_first).map(|(_, model)| model.clone()).collect(),
            route: options.route(),
            sampling: sampling.controller,
            retry_policy,
            prices: options.prices,
        })
    }
}

pub async fn execute(command: Type1Command) -> Result<Status> {
    match command {
        Type1Command::Run(args) => run(*args).await,
        Type1Command::Build(args) => build::execute(*args).await,
        Type1Command::Baselines(BaselineArgs { data, json }) => {
            let found = baselines::of(&type1::load(&data)?)?;
            print(&if json { json::pretty(&found)? } else { found.table() })?;
            Ok(Status::Done)
        }
    }
}

async fn run(args: RunArgs) -> Result<Status> {
    if !(0.001..=Execution::MAX_SECONDS).contains(&args.timeout) {
        return Err(
            UsageError(format!("--timeout must be above 0 and at most {} seconds", Execution::MAX_SECONDS)).into()
        );
    }
    let deadline = Duration::from_secs_f64(args.timeout);
    let retry_policy = RetryPolicy {
        retries: args.max_retries,
        first_delay: Duration::from_millis(500),
        deadline,
        idle: deadline,
        max_wait: Duration::ZERO,
    };
    let options = EvaluationOptions {
        caller: args.model_flags.caller(args.models, retry_policy)?,
        limit: args.limit.map(|limit| limit.get() as usize),
        shuffles: args.shuffle,
        seed: args.seed,
        concurrency: open_files::at_once(args.concurrency.get() as usize, open_files::FOR_A_CALL),
        max_cost: args.max_cost,
    };
    let evaluation = Evaluation::prepare(&args.data, options)?;
    let Some(output) = args.output.filter(|_| !args.preflight_only) else {
        return print(&evaluation.forecast()?).map(|()| Status::Done);
    };
    say(evaluation.forecast()?.trim_end());
    let interruption = interruption()?;
    let all_results = evaluation.run(&output, &interruption).await?;
    if interruption.is_cancelled() {
        say("Interrupted. The same command goes on, and asks only what has no answer.");
        return Ok(Status::Interrupted);
    }
    print(&type1::table(&all_results))?;
    all_results.iter().for_each(|results| say(&printable(&format!("Wrote {}", results.file.display()))));
    if all_results.iter().all(|results| results.is_complete()) {
        return Ok(Status::Done);
    }
    say("Accuracy is withheld until every question has an answer. The same command asks only those that have none.");
    Ok(Status::Failed)
}
