//! `looparena doctor --model`: shows that a key, a name and their settings work, with one tool call and its result.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::status::{Status, UsageError, print};
use crate::config::{Given, ModelOptions};
use crate::model::{self, Answer, CallHooks, Catalog, Model, Request, RetryPolicy, prices};
use crate::plan::Execution;
use crate::protocol::message::{Conversation, Entry, Role, Turn};
use crate::protocol::money::{Cost, Price, Usage, dollars};
use crate::protocol::names::ModelName;
use crate::protocol::sampling::{ModelSpec, Route, Sampling};
use crate::protocol::tools::ToolSpec;
use crate::runner;
use crate::util::text::{one_line, printable};

const ROLE: Role = Role::Worker;
/// Room to reason a little, and few enough tokens to cost cents at any price.
const OUTPUT_CAP: u32 = 2048;
const NUMBER: &str = "4817";

#[derive(clap::Args)]
#[command(next_help_heading = "Models")]
pub struct ModelArgs {
    /// Test this model, with two short calls, in place of the sandboxes; can be repeated
    #[arg(long = "model", value_name = "M", conflicts_with_all = ["sandbox", "image"])]
    pub models: Vec<ModelName>,
    #[command(flatten)]
    pub options: Given<ModelOptions>,
}

pub async fn test_models(args: ModelArgs) -> Result<Status> {
    let options: ModelOptions = args.options.layer.parse()?;
    let sampling = options.sampling().map_err(UsageError::of)?.worker;
    let route = options.route();
    let is_one_provider = args.models.iter().all(|model| model.provider == args.models[0].provider);
    ensure!(
        route == Route::default() || is_one_provider,
        "one address and key cannot serve several providers; test each provider's models in a command of their own"
    );
    let mut status = Status::Done;
    for name in &args.models {
        print(&printable(&format!("model {name}\n")))?;
        let model = ModelSpec { role: ROLE, name: name.clone(), sampling: sampling.clone(), route: route.clone() };
        if let Err(error) = try_model(&model, options.prices.as_deref()).await {
            row("FAILED", &format!("{error:#}"))?;
            status = Status::Failed;
        }
    }
    Ok(status)
}

pub fn row(label: &str, text: &str) -> Result<()> {
    print(&printable(&format!("  {label:<8} {text}\n")))
}

async fn try_model(model: &ModelSpec, prices_file: Option<&Path>) -> Result<()> {
    let ModelSpec { name, sampling, route, .. } = model;
    ensure!(!name.is_simulated(), "it is simulated, and has no server to test; name a real model");
    let models = std::slice::from_ref(model);
    let retry_policy =
        RetryPolicy { retries: 1, max_wait: <_>::default(), ..runner::retry_policy(&Execution::default()) };
    let catalog = Catalog::open(models, retry_policy)?;
    let defaults = model::defaults(model)?;
    let price = prices::find(name, &model::listed_name(name, route), prices_file)?;
    Catalog::describe(models).iter().try_for_each(|line| row("calls", line))?;
    row("api", &format!("{}, with an output cap of {} tokens in a run", defaults.api, defaults.max_tokens))?;

    let usages = try_tool_call(&*catalog.model(model, <_>::default())?, sampling).await?;
    let mut total = Usage::default();
    usages.iter().for_each(|usage| total += *usage);
    let Usage { input, cached, output, reasoning, .. } = total;
    let source = if total.estimated { "estimated, since the server gives none" } else { "as the server counts them" };
    row("usage", &format!("{input} tokens in ({cached} cached) and {output} out ({reasoning} reasoning), {source}"))?;
    match price {
        Some(price) => row("price", &describe(&price, usages.iter().map(|usage| price.of(usage)).sum())),
        None if prices::is_stated(&model::listed_name(name, route)) => row(
            "price",
            if name.agent().is_some() { "by the model of each call" } else { "as the provider states with each reply" },
        ),
        None => row("price", "unknown, so --max-cost cannot be used; give one with --prices"),
    }
}

fn describe(price: &Price, cost: Cost) -> String {
    let rates = format!("${} in and ${} out for a million tokens", price.input, price.output);
    format!("{rates}; these calls were billed {}", dollars(cost.billed))
}

/// Has the model call a tool and read its result. Returns the usage of each call.
async fn try_tool_call(model: &dyn Model, sampling: &Sampling) -> Result<[Usage; 2]> {
    let parameters = json!({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]});
    let tools =
        [ToolSpec { name: "look_up", description: "Gives the number that is stored under a name.", parameters }];
    let question = "Call look_up for the name \"door\". Then answer with its number, and nothing else.";
    let mut conversation =
        Conversation { system: "You answer by using tools.".into(), entries: vec![Entry::prompt(question)] };
    let output_cap = sampling.max_tokens.unwrap_or(OUTPUT_CAP);
    let ask = async |conversation: &Conversation| {
        let request = Request { tools: &tools, output_cap, ..Request::one_off(ROLE, conversation, sampling) };
        model.complete(request, &mut NoHooks).await
    };

    let Answer { mut reply, usage: first, .. } = ask(&conversation).await?;
    ensure!(!reply.cut_off, "its reply did not fit in {output_cap} tokens; try again with `--set max_tokens=N`");
    ensure!(!reply.calls.is_empty(), "it answered without calling the tool: {:?}", one_line(reply.visible_text(), 200));
    reply.make_call_ids_unique(0, |_| false);
    row("ok", "it called a tool")?;
    let results = reply.calls.iter().map(|_| NUMBER.into()).collect();
    conversation.entries.push(Entry::Turn(Turn { results, ..Turn::of(reply) }));

    let Answer { reply, usage: second, .. } = ask(&conversation).await?;
    match reply.visible_text().contains(NUMBER) {
        true => row("ok", "it read the tool's result")?,
        false => row("ok", "the server took the tool's result, though the answer does not use it")?,
    }
    Ok([first, second])
}

struct NoHooks;

impl CallHooks for NoHooks {
    fn may_start(&mut self) -> bool {
        true
    }

    fn failed(&mut self, _: &str, _: Option<Usage>) {}
}
