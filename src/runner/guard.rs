//! The one counter of money, and the one decision whether another model call may start.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use parking_lot::Mutex;
use tracing::{debug, warn};

use crate::episode::Suspension;
use crate::model::prices;
use crate::protocol::ending::Unscored;
use crate::protocol::money::dollars;
use crate::protocol::names::ModelName;

/// Runs in a row that a provider leaves unscored, with no call answered in between, before all pause.
const OUTAGE_RUNS: usize = 3;

/// Where a guard keeps what it knows: in memory, or for Slurm jobs in the panel's folder. An account is whatever is
/// billed as one, such as a run.
pub trait GuardState: Send {
    fn cap(&self) -> Result<Option<f64>>;

    /// By all accounts.
    fn spent(&mut self) -> Result<f64>;

    /// Replaces what was last known of the account's bill.
    fn set_billed(&mut self, account: &str, usd: f64) -> Result<()>;

    /// Tells the other processes.
    fn share_pause(&mut self, _why: &Suspension) -> Result<()> {
        Ok(())
    }

    /// What any process has shared.
    fn shared_pause(&self) -> Option<Suspension> {
        None
    }

    fn note_answer(&mut self);

    /// Gives how many accounts in a row have now got no answer.
    fn note_no_answer(&mut self, account: &str) -> Result<usize>;
}

pub struct Guard(Mutex<Inner>);

struct Inner {
    state: Box<dyn GuardState>,
    /// This process's own. It holds even if the state cannot be written.
    pause: Option<Suspension>,
    /// What this process has set.
    bills: HashMap<String, f64>,
}

impl Guard {
    pub fn new(cap: Option<f64>) -> Self {
        Self::with_state(Box::new(InMemory { cap, ..InMemory::default() }))
    }

    pub fn with_state(state: Box<dyn GuardState>) -> Self {
        Self(Mutex::new(Inner { state, pause: None, bills: HashMap::new() }))
    }

    /// Fails if no model call may start. Calls in flight are paid for, so they are left to end.
    pub fn admit(&self) -> Result<(), Suspension> {
        let mut inner = self.0.lock();
        if let Some(pause) = inner.pause.clone().or_else(|| inner.state.shared_pause()) {
            return Err(pause);
        }
        let Some(cap) = inner.state.cap()? else { return Ok(()) };
        let spent = inner.state.spent()?;
        if spent < cap {
            return Ok(());
        }
        let cause = format!("{} is spent, which reaches --max-cost {}", dollars(spent), dollars(cap));
        Err(Suspension::new(Unscored::CostCap, cause).blocking())
    }

    pub fn spent(&self) -> f64 {
        self.0.lock().state.spent().unwrap_or(0.0)
    }

    pub fn bills(&self) -> HashMap<String, f64> {
        self.0.lock().bills.clone()
    }

    pub fn set_billed(&self, account: &str, usd: f64) {
        self.0.lock().bill(account, |_| usd);
    }

    pub fn charge(&self, account: &str, usd: f64) {
        self.0.lock().bill(account, |before| before + usd);
    }

    /// For a reply whose cost is unknown, after which no cap could hold.
    pub fn note_unknown_cost(&self, model: &ModelName) {
        let mut inner = self.0.lock();
        if inner.state.cap().is_ok_and(|cap| cap.is_some()) {
            inner.pause(&Suspension::new(Unscored::CostCap, prices::unstated(model)));
        }
    }

    /// No call starts after this. The first cause is the one that is kept.
    pub fn pause(&self, why: &Suspension) {
        self.0.lock().pause(why);
    }

    pub fn note_answer(&self) {
        self.0.lock().state.note_answer();
    }

    /// For a run that a provider has left unscored, in a way that other runs would meet too.
    pub fn note_no_answer(&self, account: &str, cause: &str) {
        let mut inner = self.0.lock();
        if inner.state.note_no_answer(account).is_ok_and(|in_a_row| in_a_row >= OUTAGE_RUNS) {
            let cause = format!("{OUTAGE_RUNS} runs in a row got no answer; the last: {cause}");
            inner.pause(&Suspension::new(Unscored::ProviderError, cause));
        }
    }
}

impl Inner {
    fn bill(&mut self, account: &str, change: impl FnOnce(f64) -> f64) {
        let usd = change(self.bills.get(account).copied().unwrap_or(0.0));
        if usd == 0.0 && !self.bills.contains_key(account) {
            return;
        }
        self.bills.insert(account.to_owned(), usd);
        if let Err(error) = self.state.set_billed(account, usd) {
            self.pause(&error.into());
        }
    }

    fn pause(&mut self, why: &Suspension) {
        if self.pause.is_some() {
            return;
        }
        debug!("no further model call starts ({}): {}", why.ending, why.cause);
        let why = self.pause.insert(why.clone().blocking());
        if let Err(error) = self.state.share_pause(why) {
            warn!("the other jobs were not told to pause: {error:#}");
        }
    }
}

#[derive(Default)]
struct InMemory {
    cap: Option<f64>,
    bills: HashMap<String, f64>,
    spent: f64,
    unanswered: HashSet<String>,
}

impl GuardState for InMemory {
    fn cap(&self) -> Result<Option<f64>> {
        Ok(self.cap)
    }

    fn spent(&mut self) -> Result<f64> {
        Ok(self.spent)
    }

    fn set_billed(&mut self, account: &str, usd: f64) -> Result<()> {
        self.spent += usd - self.bills.insert(account.to_owned(), usd).unwrap_or(0.0);
        Ok(())
    }

    fn note_answer(&mut self) {
        self.unanswered.clear();
    }

    fn note_no_answer(&mut self, account: &str) -> Result<usize> {
        self.unanswered.insert(account.to_owned());
        Ok(self.unanswered.len())
    }
}
