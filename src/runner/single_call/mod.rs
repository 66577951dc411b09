//! Single calls to models outside a run. Each is answered from its receipt if it has one, and else held to the guard.

mod prompt;
mod receipts;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::json;

pub use self::prompt::{Message, Speaker, conversation};
pub use self::receipts::Receipt;
use self::receipts::Receipts;
use super::guard::Guard;
use super::prices::refuse_cap;
use crate::model::prices::PriceFile;
use crate::model::{CallHooks, Catalog, Fault, Request, RetryPolicy, listed_name, prices};
use crate::protocol::message::{Reply, Role};
use crate::protocol::money::{Cost, Prices, Usage, dollars};
use crate::protocol::names::ModelName;
use crate::protocol::sampling::{ModelSpec, Route, Sampling};
use crate::util::json;

/// Models that have no tools are set up as Controllers are.
const ROLE: Role = Role::Controller;
/// Under which the guard knows all the receipts.
const ACCOUNT: &str = "single calls";

/// Which models are called, and how.
#[derive(Clone)]
pub struct CallerOptions {
    pub models: Vec<ModelName>,
    pub route: Route,
    pub sampling: Sampling,
    pub retry_policy: RetryPolicy,
    pub prices: Option<PathBuf>,
}

pub struct SingleCall<'a> {
    pub id: &'a str,
    pub model: &'a ModelName,
    pub messages: &'a [Message],
    pub seed: Option<u32>,
}

pub struct Caller {
    options: CallerOptions,
    catalog: Catalog,
    prices: Prices,
    guard: Arc<Guard>,
    receipts: Mutex<Receipts>,
    /// Why each of these models is called no more. The others go on.
    blocked: Mutex<BTreeMap<ModelName, String>>,
}

impl CallerOptions {
    pub fn spec(&self, model: &ModelName) -> ModelSpec {
        ModelSpec { role: ROLE, name: model.clone(), sampling: self.sampling.clone(), route: self.route.clone() }
    }

    fn specs(&self) -> Vec<ModelSpec> {
        self.models.iter().map(|model| self.spec(model)).collect()
    }

    /// Resolves each model's address and key. An error names what to set.
    pub fn connect(&self, has_cap: bool) -> Result<Catalog> {
        let real = self.models.iter().filter(|model| !model.is_simulated());
        ensure!(
            self.route == Route::default() || real.map(|model| &model.provider).collect::<BTreeSet<_>>().len() < 2,
            "one address and key cannot serve several providers; use <PROVIDER>_BASE_URL and <PROVIDER>_API_KEY"
        );
        let prices = self.prices_of(&self.models)?;
        let is_unknown = |model| !prices.contains_key(model) && !prices::is_stated(&listed_name(model, &self.route));
        self.models.iter().find(|model| has_cap && is_unknown(*model)).map_or(Ok(()), refuse_cap)?;
        Catalog::open(&self.specs(), self.retry_policy)
    }

    /// A line for each address and key.
    pub fn endpoints(&self) -> String {
        Catalog::describe(&self.specs()).iter().map(|line| format!("Calls {line}\n")).collect()
    }

    pub fn prices_of(&self, models: &[ModelName]) -> Result<Prices> {
        let given = PriceFile::read(self.prices.as_deref())?;
        let price = |model: &ModelName| {
            let found = given.or_listed(model, &listed_name(model, &self.route));
            Some(found.transpose()?.map(|price| (model.clone(), price)))
        };
        models.iter().filter_map(price).collect()
    }
}

impl Caller {
    /// What the file of `receipts` already holds counts against the guard's cap.
    pub fn open(options: &CallerOptions, catalog: Catalog, receipts: &Path, guard: Arc<Guard>) -> Result<Self> {
        let receipts = Receipts::open(receipts)?;
        let models: BTreeSet<_> = receipts.all().iter().map(|receipt| &receipt.model).chain(&options.models).collect();
        let prices = options.prices_of(&models.into_iter().cloned().collect::<Vec<_>>())?;
        guard.set_billed(
            ACCOUNT,
            receipts.all().iter().filter_map(|receipt| cost(&prices, receipt)).sum::<Cost>().billed,
        );
        Ok(Self {
            options: options.clone(),
            catalog,
            prices,
            guard,
            receipts: receipts.into(),
            blocked: Mutex::default(),
        })
    }

    /// Of the receipts that `is_wanted`; `None` if one has no price.
    pub fn cost_of(&self, is_wanted: impl Fn(&Receipt) -> bool) -> Option<Cost> {
        let receipts = self.receipts.lock();
        receipts.all().iter().filter(|receipt| is_wanted(receipt)).map(|each| cost(&self.prices, each)).sum()
    }

    pub fn request_hash(&self, call: &SingleCall<'_>) -> Result<String> {
        let sampling = Sampling { context_window: None, ..self.options.sampling.clone() };
        json::hash(&json!([call.id, call.model, call.messages, call.seed, sampling]))
    }

    pub fn receipt(&self, request_hash: &str) -> Option<Receipt> {
        self.receipts.lock().answer_to(request_hash).cloned()
    }

    /// The outer error is this machine's. [`Fault::Withheld`] has the cause that [`Self::why_withheld`] gives.
    pub async fn ask(&self, call: &SingleCall<'_>) -> Result<Result<Reply, Fault>> {
        let hash = self.request_hash(call)?;
        if let Some(reply) = self.receipt(&hash).and_then(|receipt| receipt.reply) {
            return Ok(Ok(reply));
        }
        if let Some(cause) = self.blocked.lock().get(call.model).cloned() {
            return Ok(Err(Fault::Blocked { cause, reopens_in: None }));
        }
        let conversation = conversation(call.messages);
        let request = Request { seed: call.seed, ..Request::one_off(ROLE, &conversation, &self.options.sampling) };
        let model = self.catalog.model(&self.options.spec(call.model), <_>::default())?;
        let mut writer = ReceiptWriter { caller: self, call, hash, written: Ok(()) };
        let answer = model.complete(request, &mut writer).await;
        match &answer {
            Ok(answer) => {
                let reply = Reply { reasoning: None, ..answer.reply.clone() };
                writer.write(Some(reply), answer.usage, answer.version.clone());
            }
            Err(Fault::Blocked { cause, .. }) => drop(self.blocked.lock().insert(call.model.clone(), cause.clone())),
            Err(_) => {}
        }
        writer.written.map(|()| answer.map(|answer| answer.reply))
    }

    pub fn why_withheld(&self) -> String {
        self.guard.admit().err().map_or_else(|| Fault::Withheld.to_string(), |why| why.cause)
    }

    /// For a progress line.
    pub fn money(&self) -> String {
        match self.guard.spent() {
            0.0 if self.prices.is_empty() => "cost unknown".into(),
            spent => format!("{} spent", dollars(spent)),
        }
    }
}

fn cost(prices: &Prices, receipt: &Receipt) -> Option<Cost> {
    let cost = Cost::of(&receipt.usage, prices.get(&receipt.model))?;
    Some(if receipt.reply.is_some() { cost } else { cost.wasted() })
}

struct ReceiptWriter<'a> {
    caller: &'a Caller,
    call: &'a SingleCall<'a>,
    hash: String,
    written: Result<()>,
}

impl ReceiptWriter<'_> {
    fn write(&mut self, reply: Option<Reply>, usage: Usage, version: Option<String>) {
        let Caller { prices, guard, receipts, .. } = self.caller;
        let receipt = Receipt {
            format: receipts::FORMAT,
            id: self.call.id.to_owned(),
            model: self.call.model.clone(),
            request: self.hash.clone(),
            reply,
            usage,
            version,
        };
        match cost(prices, &receipt) {
            Some(cost) => guard.charge(ACCOUNT, cost.billed),
            None if receipt.reply.is_some() => guard.note_unknown_cost(&receipt.model),
            None => {}
        }
        if let Err(error) = receipts.lock().add(receipt) {
            self.written = Err(error);
        }
    }
}

impl CallHooks for ReceiptWriter<'_> {
    fn may_start(&mut self) -> bool {
        self.written.is_ok() && self.caller.guard.admit().is_ok()
    }

    fn failed(&mut self, _: &str, usage: Option<Usage>) {
        if let Some(usage) = usage {
            self.write(None, usage, None);
        }
    }
}
