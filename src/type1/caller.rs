//! Single calls to models outside a run: each is answered from its receipt if it has one, and held to a cap if not.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;

use super::question::{self, Message};
use super::receipts::{self, Receipt, Receipts};
use crate::model::prices::PriceFile;
use crate::model::{CallHooks, Catalog, Fault, Request, RetryPolicy, listed_name, prices};
use crate::panel::Bar;
use crate::protocol::message::{PerRole, Reply, Role};
use crate::protocol::money::{Cost, Prices, Usage, dollars};
use crate::protocol::names::ModelName;
use crate::protocol::sampling::{Route, Sampling};

/// Models that read a Packet and have no tools are set up as Controllers are.
const ROLE: Role = Role::Controller;

/// Which models are called, and how.
pub struct ModelOptions {
    pub models: Vec<ModelName>,
    pub route: Route,
    pub sampling: Sampling,
    pub retry_policy: RetryPolicy,
    pub prices: Option<PathBuf>,
}

pub struct Call<'a> {
    pub id: &'a str,
    pub model: &'a ModelName,
    pub messages: &'a [Message],
    pub seed: Option<u32>,
}

pub struct Caller {
    catalog: Catalog,
    sampling: Sampling,
    prices: Prices,
    ledger: Mutex<BuildState>,
}

struct BuildState {
    receipts: Receipts,
    billed: f64,
    /// Why each of these models is called no more.
    blocked: BTreeMap<ModelName, String>,
    warnings: BTreeSet<String>,
}

impl ModelOptions {
    /// Fails, with the cause and the mend, if a model could not be called.
    pub fn connect(&self, has_cap: bool) -> Result<Catalog> {
        let real = self.models.iter().filter(|model| !model.is_simulated());
        ensure!(
            self.route == Route::default() || real.map(|model| &model.provider).collect::<BTreeSet<_>>().len() < 2,
            "one address and key cannot serve several providers; use <PROVIDER>_BASE_URL and <PROVIDER>_API_KEY"
        );
        let prices = self.prices_of(&self.models)?;
        let is_unknown = |model| !prices.contains_key(model) && !prices::is_stated(&listed_name(model, &self.route));
        if let Some(model) = self.models.iter().find(|model| has_cap && is_unknown(*model)) {
            bail!("--max-cost cannot hold, because {model} has no price; give it one with --prices");
        }
        let cast: Vec<_> = self.models.iter().map(|model| (ROLE, model)).collect();
        Catalog::open(
            &cast,
            &PerRole::from_fn(|_| self.route.clone()),
            &PerRole::from_fn(|_| self.sampling.clone()),
            self.retry_policy,
        )
    }

    /// A line for each address and key.
    pub fn endpoints(&self) -> String {
        let cast: Vec<_> = self.models.iter().map(|model| (ROLE, model)).collect();
        let lines = Catalog::describe(&cast, &PerRole::from_fn(|_| self.route.clone()));
        lines.iter().map(|line| format!("Calls {line}\n")).collect()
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
    pub fn open(line: &ModelOptions, catalog: Catalog, receipts: &Path) -> Result<Self> {
        let receipts = Receipts::open(receipts)?;
        let models: BTreeSet<_> = receipts.all().iter().map(|receipt| &receipt.model).chain(&line.models).collect();
        let prices = line.prices_of(&models.into_iter().cloned().collect::<Vec<_>>())?;
        let billed = receipts.all().iter().filter_map(|receipt| cost(&prices, receipt)).sum::<Cost>().billed;
        let ledger = BuildState { receipts, billed, blocked: BTreeMap::new(), warnings: BTreeSet::new() };
        Ok(Self { catalog, sampling: line.sampling.clone(), prices, ledger: Mutex::new(ledger) })
    }

    fn ledger(&self) -> MutexGuard<'_, BuildState> {
        self.ledger.lock()
    }

    /// What all the receipts that have a price were billed.
    pub fn billed(&self) -> f64 {
        self.ledger().billed
    }

    /// Of the receipts that `is_wanted`; `None` if one has no price.
    pub fn cost_of(&self, is_wanted: impl Fn(&Receipt) -> bool) -> Option<Cost> {
        let ledger = self.ledger();
        ledger.receipts.all().iter().filter(|receipt| is_wanted(receipt)).map(|each| cost(&self.prices, each)).sum()
    }

    pub fn request_hash(&self, call: &Call<'_>) -> Result<String> {
        let sampling = Sampling { context_window: None, ..self.sampling.clone() };
        question::hash(&json!([call.id, call.model, call.messages, call.seed, sampling]))
    }

    pub fn receipt(&self, request_hash: &str) -> Option<Receipt> {
        self.ledger().receipts.answer_to(request_hash).cloned()
    }

    /// No try starts once the receipts have reached `cap`. The outer error is this machine's.
    pub async fn ask(&self, call: &Call<'_>, cap: Option<f64>, progress: &Bar) -> Result<Result<Reply, Fault>> {
        let hash = self.request_hash(call)?;
        if let Some(reply) = self.receipt(&hash).and_then(|receipt| receipt.reply) {
            return Ok(Ok(reply));
        }
        if let Some(cause) = self.ledger().blocked.get(call.model).cloned() {
            return Ok(Err(Fault::Blocked { cause, reopens_in: None }));
        }
        let (conversation, sampling) = (&question::conversation(call.messages), &self.sampling);
        let request = Request { seed: call.seed, ..Request::one_off(ROLE, conversation, sampling) };
        let mut witness = CallRecorder { caller: self, call, hash, cap, progress, written: Ok(()) };
        let answer = self.catalog.model(ROLE, call.model, <_>::default())?.complete(request, &mut witness).await;
        match &answer {
            Ok(answer) => {
                let reply = Reply { reasoning: None, ..answer.reply.clone() };
                witness.file(Some(reply), answer.usage, answer.version.clone());
                if cap.is_some() && Cost::of(&answer.usage, self.prices.get(call.model)).is_none() {
                    self.ledger().blocked.insert(call.model.clone(), prices::unstated(call.model));
                }
            }
            Err(Fault::Blocked { cause, .. }) => drop(self.ledger().blocked.insert(call.model.clone(), cause.clone())),
            Err(_) => {}
        }
        witness.written.map(|()| answer.map(|answer| answer.reply))
    }

    /// For a progress line.
    pub fn money(&self) -> String {
        match self.billed() {
            0.0 if self.prices.is_empty() => "cost unknown".into(),
            billed => format!("{} spent", dollars(billed)),
        }
    }
}

fn cost(prices: &Prices, receipt: &Receipt) -> Option<Cost> {
    let cost = Cost::of(&receipt.usage, prices.get(&receipt.model))?;
    Some(if receipt.reply.is_some() { cost } else { cost.wasted() })
}

struct CallRecorder<'a> {
    caller: &'a Caller,
    call: &'a Call<'a>,
    hash: String,
    cap: Option<f64>,
    progress: &'a Bar,
    written: Result<()>,
}

impl CallRecorder<'_> {
    fn file(&mut self, reply: Option<Reply>, usage: Usage, version: Option<String>) {
        let (id, model, request) = (self.call.id.to_owned(), self.call.model.clone(), self.hash.clone());
        let receipt = Receipt { format: receipts::FORMAT, id, model, request, reply, usage, version };
        let mut ledger = self.caller.ledger();
        ledger.billed += cost(&self.caller.prices, &receipt).map_or(0.0, |cost| cost.billed);
        if let Err(error) = ledger.receipts.add(receipt) {
            self.written = Err(error);
        }
    }
}

impl CallHooks for CallRecorder<'_> {
    fn may_start(&mut self) -> bool {
        self.written.is_ok() && self.cap.is_none_or(|cap| self.caller.billed() < cap)
    }

    fn failed(&mut self, _: &str, usage: Option<Usage>) {
        if let Some(usage) = usage {
            self.file(None, usage, None);
        }
    }

    fn warn(&mut self, warning: &str) {
        if self.caller.ledger().warnings.insert(warning.to_owned()) {
            self.progress.say(&format!("warning: {warning}"));
        }
    }
}
