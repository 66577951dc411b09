//! Follows what runs record: it bills the guard, warns when a model's version or address changes, writes the log, and
//! tells the observer.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::{debug, warn};

use super::guard::Guard;
use super::source::DueRun;
use super::update::{Observer, Update};
use crate::episode::{RunHooks, Suspension};
use crate::journal::{Call, Event, Outcome, RunState};
use crate::plan::{Method, PlannedRun};
use crate::protocol::ending::Unscored;
use crate::protocol::message::Role;
use crate::protocol::money::Cost;
use crate::protocol::names::ModelName;
use crate::protocol::sampling::Route;
use crate::util::text::one_line;

pub struct Monitor {
    pub guard: Arc<Guard>,
    observer: Arc<dyn Observer>,
    /// The wait before an ending or a verdict is recorded, in which a signal can still void it.
    pub commit_delay: Duration,
    seen: Mutex<HashMap<(Fact, ModelName, Route), BTreeSet<String>>>,
    /// The ids of the runs that are to start no further call.
    withdrawn: Mutex<BTreeSet<String>>,
}

/// What should stay the same for a model throughout a panel.
#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
enum Fact {
    #[strum(to_string = "model version")]
    Version,
    #[strum(to_string = "address")]
    Address,
}

fn warn_of_change(fact: Fact, model: &ModelName, before: &str, now: &str) {
    warn!("the {fact} of {model} changed from {before} to {now}; results may not be comparable");
}

pub fn warn_of_new_address(model: &ModelName, before: &str, now: &str) {
    warn_of_change(Fact::Address, model, before, now);
}

impl Monitor {
    /// `runs` say what has been done so far.
    pub fn new(guard: Arc<Guard>, observer: Arc<dyn Observer>, runs: &[DueRun]) -> Self {
        let monitor =
            Self { guard, observer, commit_delay: Duration::ZERO, seen: Mutex::default(), withdrawn: Mutex::default() };
        for DueRun { outcome: run, .. } in runs {
            monitor.guard.set_billed(&run.key.id(), run.known_billed());
            facts(run).for_each(|(fact, role, value)| drop(monitor.remember(fact, &run.method, role, value)));
        }
        monitor
    }

    pub(super) fn hooks<'a>(&'a self, run: &'a PlannedRun) -> impl RunHooks + 'a {
        Hooks { monitor: self, run, account: run.key.id() }
    }

    pub fn tell(&self, update: Update<'_>) {
        self.observer.update(update, &self.guard);
    }

    /// Stops a run of this process before its next model call. The call in flight is paid for, so it is left to end.
    pub fn withdraw(&self, id: &str) {
        self.withdrawn.lock().insert(id.to_owned());
    }

    /// Takes note of what another process has added to a run.
    pub fn follow(&self, run: &PlannedRun, before: &Outcome, state: &RunState) -> Outcome {
        let now = Outcome::of(state, run);
        self.guard.set_billed(&run.key.id(), now.known_billed());
        if now.calls() > before.calls() {
            self.guard.note_answer();
        }
        facts(&now).for_each(|(fact, role, value)| self.note(fact, &run.method, role, value));
        self.tell(Update::Advanced { run, event: None, state });
        now
    }

    /// Takes note of a run that this process does not go on with.
    pub fn finish(&self, outcome: &Outcome) {
        if let Some(cause) = outcome.outage() {
            self.guard.note_no_answer(&outcome.key.id(), cause);
        }
        self.tell(Update::Finished { outcome });
    }

    /// Gives the values that were known before, if this one is new and not the first.
    fn remember(&self, fact: Fact, method: &Method, role: Role, value: &str) -> Option<String> {
        let key = (fact, method.model(role)?.clone(), method.routes[role].clone());
        let mut seen = self.seen.lock();
        let known = seen.entry(key).or_default();
        let earlier = Vec::from_iter(known.iter().map(String::as_str)).join(", ");
        (known.insert(value.to_owned()) && !earlier.is_empty()).then_some(earlier)
    }

    fn note(&self, fact: Fact, method: &Method, role: Role, value: &str) {
        if let Some((earlier, model)) = self.remember(fact, method, role, value).zip(method.model(role)) {
            warn_of_change(fact, model, &earlier, value);
        }
    }
}

fn facts(run: &Outcome) -> impl Iterator<Item = (Fact, Role, &str)> {
    let kinds = [(Fact::Version, &run.versions), (Fact::Address, &run.addresses)];
    let by_role = kinds.into_iter().flat_map(|(fact, values)| Role::ALL.map(|role| (fact, role, &values[role])));
    by_role.flat_map(|(fact, role, values)| values.iter().map(move |value| (fact, role, value.as_str())))
}

struct Hooks<'a> {
    monitor: &'a Monitor,
    run: &'a PlannedRun,
    account: String,
}

impl RunHooks for Hooks<'_> {
    fn admit(&self) -> Result<(), Suspension> {
        if self.monitor.withdrawn.lock().contains(&self.account) {
            let why = Suspension::new(Unscored::Interrupted, "the race no longer needs it");
            return Err(Suspension { is_final: true, ..why });
        }
        self.monitor.guard.admit()
    }

    fn recorded(&self, event: &Event, state: &RunState) {
        let Self { monitor, run, account } = self;
        let guard = &monitor.guard;
        let charge = |role: &Role, usage| {
            Cost::of(usage, run.method.price_for(*role, state.member()))
                .inspect(|cost| guard.charge(account, cost.billed))
        };
        match event {
            Event::AttemptStarted { addresses, .. } => {
                // The last attempt may have died between its journal and the guard.
                guard.set_billed(account, Outcome::of(state, run).known_billed());
                for role in Role::ALL {
                    addresses[role].iter().for_each(|address| monitor.note(Fact::Address, &run.method, role, address));
                }
            }
            Event::Replied { role, call: Call { usage, version, .. }, .. }
            | Event::Billed { role, usage, version, .. } => {
                let player = run.method.player(*role, state.member());
                if let (None, Some(model)) = (charge(role, usage), player.model(*role)) {
                    guard.note_unknown_cost(model);
                }
                guard.note_answer();
                version.iter().for_each(|version| monitor.note(Fact::Version, &player, *role, version));
            }
            Event::CallFailed { role, usage: Some(usage), .. } => drop(charge(role, usage)),
            _ => {}
        }
        log(event, state);
        monitor.tell(Update::Advanced { run, event: Some(event), state });
    }

    fn commit_delay(&self) -> Duration {
        self.monitor.commit_delay
    }
}

/// The outline of a run. Its conversations are in the journal.
fn log(event: &Event, state: &RunState) {
    match event {
        Event::AttemptStarted { isolation, .. } => {
            debug!(
                "attempt {} starts in {}, with the network {}",
                state.attempts, isolation.sandbox, isolation.network
            );
        }
        Event::StepStarted { step, .. } => debug!("the step {step} starts"),
        Event::Decided { contract } => debug!("the decision is {}", contract.action()),
        Event::Compacted { role, .. } => debug!("the {role}'s conversation is compacted"),
        Event::Overflowed { role, window, .. } => debug!("the {role}'s window is taken to be {window} tokens"),
        Event::CallFailed { role, cause, .. } => debug!("a call of the {role} failed: {cause}"),
        Event::Ended { ending, detail, .. } => debug!("the episode ends as {ending} {}", one_line(detail, 500)),
        Event::Graded { verdict } => debug!("the verdict is: {verdict}"),
        Event::Suspended { ending, cause, .. } => debug!("the attempt ends as {ending}: {cause}"),
        Event::Closed => debug!("the run is closed"),
        _ => {}
    }
}
