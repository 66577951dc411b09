//! `type1 build`: draws control points, has alternatives written, replays them, and keeps what execution decides.
//!
//! Every step is a function of what is on disk, so going on after a stop needs no other code.

mod author;
mod judge;
mod leaks;
mod ledger;
mod output;
mod pool;
mod replays;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use self::author::CandidateWriter;
use self::judge::Ruling;
use self::leaks::Auditor;
use self::ledger::{BuildState, CandidateSet, Draw, Settings};
use self::pool::Pool;
use self::replays::Replays;
use super::caller::{Caller, ModelOptions};
use super::question::Letter;
use crate::journal::{Folder, Lock};
use crate::model::Fault;
use crate::panel::{self, Bar, Grants, Pace, fork};
use crate::plan::{Parent, Plan};
use crate::protocol::contract::Action;
use crate::protocol::names::{ModelName, Policy};
use crate::protocol::verdict::Scoring;
use crate::util::text::counted;

const CAP_REACHED: &str = "the authors and the replays together have reached --max-cost";

/// An author that keeps to no format would use up every control point, and be paid for each.
const MAX_MISSES: u32 = 5;

const DEFAULT_QUESTIONS: usize = 10;

pub struct BuildOptions {
    pub source: Folder,
    pub output: PathBuf,
    pub preferences: Option<PathBuf>,
    pub authors: ModelOptions,
    pub questions: Option<usize>,
    pub seed: Option<u64>,
    pub continue_with: Policy,
    pub scoring: Scoring,
    pub pace: Pace,
}

pub struct Build {
    order: BuildOptions,
    original: Plan,
    pool: Pool,
    ledger: BuildState,
    /// By the draw's id.
    frozen: BTreeMap<String, CandidateSet>,
    replays: Replays,
    caller: Caller,
    auditor: Auditor,
    /// Why each of these draws got no answer from its author in this process.
    unanswered: BTreeMap<String, String>,
    /// Replies in a row, in this process, that gave no candidates.
    misses: BTreeMap<ModelName, u32>,
    _lock: Lock,
}

impl Build {
    /// Writes nothing, and calls no model, unless the build can start.
    pub async fn open(order: BuildOptions, original: Plan) -> Result<Self> {
        let folder = Folder::at(&order.output.with_extension("replays"));
        let dir = folder.path();
        output::ensure_free(&order, dir)?;
        let early_lock = BuildState::file(dir).exists().then(|| Lock::take(dir)).transpose()?;
        let settings = Settings {
            source: order.source.path().canonicalize()?,
            source_created: original.created,
            seed: order.seed.unwrap_or(original.conditions.seed),
            continue_with: order.continue_with.clone(),
            scoring: order.scoring,
        };
        let mut ledger = BuildState::open(dir, settings)?;
        ledger.max_cost = order.pace.max_cost.or(ledger.max_cost);
        ledger.questions = order.questions.or(ledger.questions);
        let mut plan = if folder.has_plan() { panel::read_trusted(&folder)? } else { fork::empty_plan(&original) };
        fork::admit(&mut plan, &order.continue_with, &original)?;
        plan.repeats = [0].into();
        order.pace.apply(&mut plan.execution);
        plan.execution.max_cost = ledger.max_cost;
        panel::add_prices(&mut plan, order.authors.prices.as_deref())?;
        panel::ensure_cap_can_hold(&plan)?;
        panel::slurm::check(&folder, &plan.execution).await?;
        let catalog = order.authors.connect(ledger.max_cost.is_some())?;
        let pool = Pool::of(&order.source, &original).await?;
        ensure_usable(&pool, order.source.path())?;

        std::fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let is_new = early_lock.is_none();
        let lock = early_lock.map_or_else(|| Lock::take(dir), Ok)?;
        ensure!(
            !is_new || !BuildState::file(dir).exists(),
            "another looparena process has just begun {}",
            dir.display()
        );
        ledger.write(dir)?;
        let mut frozen = BTreeMap::new();
        for draw in &ledger.draws {
            frozen.extend(draw.frozen(dir)?.map(|found| (draw.id.clone(), found)));
        }
        Ok(Self {
            caller: Caller::open(&order.authors, catalog, &dir.join("authors.receipts"))?,
            auditor: Auditor::new(&order.source)?,
            replays: Replays::new(folder, plan),
            unanswered: BTreeMap::new(),
            misses: BTreeMap::new(),
            _lock: lock,
            order,
            original,
            pool,
            ledger,
            frozen,
        })
    }

    fn wanted(&self) -> usize {
        self.ledger.questions.unwrap_or(DEFAULT_QUESTIONS)
    }

    /// What there is to draw from, and what was passed over.
    pub fn introduction(&self) -> String {
        let (plan, mut text) = (&self.replays.plan, self.order.authors.endpoints());
        text.extend(panel::endpoints(plan).iter().map(|endpoint| format!("Replays call {endpoint}\n")));
        text.extend(Grants::of_commands_and_sandboxes(plan).lines().map(|grant| format!("Replays allow {grant}\n")));
        text.extend(self.pool.skipped.iter().map(|it| format!("skipped {}: {}\n", it.source, it.cause)));
        text += &format!("Drawing from {}", counted(self.pool.len(), "control point"));
        if self.pool.reference_runs > 0 {
            text += &format!("; {} with no Controller left out", counted(self.pool.reference_runs, "run"));
        }
        text + &format!(". The replays are in {}", self.replays.folder.path().display())
    }

    /// Works in waves until the questions are made, the points run out or nothing more can be done. Gives why it paused.
    pub async fn advance(&mut self, interruption: &CancellationToken) -> Result<Option<String>> {
        let mut tried = BTreeSet::new();
        while !interruption.is_cancelled() && self.replays.jobs_left == 0 {
            self.draw()?;
            let is_due = |draw: &Draw| draw.hash.is_none() && !self.unanswered.contains_key(&draw.id);
            let unwritten: Vec<_> = self.rulings().enumerate().filter(|(_, it)| is_due(it.0)).map(|it| it.0).collect();
            if !unwritten.is_empty() {
                if let Some((author, _)) = self.misses.iter().find(|(_, misses)| **misses >= MAX_MISSES) {
                    return Ok(Some(format!(
                        "the last {MAX_MISSES} replies of {author} could not be used; the manifest says why"
                    )));
                }
                interruption.run_until_cancelled(self.write_candidates(&unwritten)).await.transpose()?;
                continue;
            }
            let mut is_new = false;
            for (index, ruling) in self.rulings().map(|(_, ruling)| ruling).enumerate().collect::<Vec<_>>() {
                let (Ruling::Open(slots), draw) = (ruling, &self.ledger.draws[index]) else { continue };
                for (slot, frozen) in slots.into_iter().filter_map(|slot| Some((slot, self.frozen.get(&draw.id)?))) {
                    self.replays.order(&self.original, draw, frozen, slot, self.ledger.settings.seed)?;
                    is_new |= tried.insert((index, slot));
                }
            }
            if !is_new {
                return Ok(self.unanswered.values().next().cloned());
            }
            self.replays.plan.execution.max_cost =
                self.ledger.max_cost.map(|cap| (cap - self.caller.billed()).max(0.0));
            let pause = self.replays.play(interruption).await?;
            if let Some(pause) = pause {
                // So that a build which is short of questions does not look finished.
                self.draw()?;
                return Ok(Some(if self.is_out_of_money() { CAP_REACHED.into() } else { pause.cause }));
            }
        }
        Ok(None)
    }

    /// The replays that Slurm still has.
    pub async fn live_jobs(&self) -> Result<usize> {
        panel::slurm::live_jobs(&self.replays.folder).await
    }

    fn is_out_of_money(&self) -> bool {
        self.ledger.max_cost.is_some_and(|cap| self.caller.billed() + self.replays.billed() >= cap)
    }

    fn ruling(&self, draw: &Draw) -> Ruling {
        let Some(frozen) = self.frozen.get(&draw.id) else { return Ruling::Open(Vec::new()) };
        if let Some(flaw) = &frozen.flaw {
            return Ruling::Dropped(flaw.clone());
        }
        let stop = Letter::ALL.into_iter().zip(&frozen.candidates).find(|(_, it)| it.contract.action() == Action::Stop);
        judge::rule(stop.map(|(letter, _)| letter), |slot| self.replays.score(draw, frozen, slot, self.order.scoring))
    }

    /// The first draws, as far as they are needed. An open one holds its place, so the questions do not depend on
    /// timing, and no more is paid for than could be kept.
    fn rulings(&self) -> impl Iterator<Item = (&Draw, Ruling)> {
        self.ledger.draws.iter().scan(self.wanted(), |places, draw| {
            let ruling = (*places > 0).then(|| self.ruling(draw))?;
            *places -= usize::from(!matches!(ruling, Ruling::Dropped(_)));
            Some((draw, ruling))
        })
    }

    /// Fills the places that are free.
    fn draw(&mut self) -> Result<()> {
        let held = self.rulings().filter(|(_, ruling)| !matches!(ruling, Ruling::Dropped(_))).count();
        let open = self.rulings().filter(|(_, ruling)| matches!(ruling, Ruling::Open(_))).count();
        // A cap should finish some questions, and not be spent on beginning many.
        let most_open = self.ledger.max_cost.map_or(usize::MAX, |_| self.replays.plan.execution.concurrency.max(1));
        let mut taken: BTreeSet<_> = self.ledger.draws.iter().map(|draw| draw.point.to_string()).collect();
        for _ in (held..self.wanted()).take(most_open.saturating_sub(open)) {
            let (seed, number) = (self.ledger.settings.seed, self.ledger.draws.len() + 1);
            let Some(point) = self.pool.draw(seed, number, |point| taken.contains(&point.to_string())) else { break };
            let author = self.next_author()?;
            let id = format!("{}{number:04}", if self.is_simulated(point, &author) { "sim" } else { "q" });
            taken.insert(point.to_string());
            self.ledger.draws.push(Draw { id, point: point.clone(), author, hash: None });
        }
        self.ledger.write(self.replays.folder.path())
    }

    fn is_simulated(&self, point: &Parent, author: &ModelName) -> bool {
        let policies = [&point.run.method, &self.order.continue_with];
        author.is_simulated() || policies.into_iter().any(|policy| self.original.is_simulated(policy))
    }

    fn next_author(&self) -> Result<ModelName> {
        let draws_of = |author: &&ModelName| self.ledger.draws.iter().filter(|draw| draw.author == **author).count();
        self.order.authors.models.iter().min_by_key(draws_of).cloned().context("name an author with --author")
    }

    /// `due` are indices of draws.
    async fn write_candidates(&mut self, due: &[usize]) -> Result<()> {
        for &index in due {
            if !self.order.authors.models.contains(&self.ledger.draws[index].author) {
                self.ledger.draws[index].author = self.next_author()?;
            }
            self.auditor.study(&self.order.source, &self.original, &self.ledger.draws[index].point).await?;
        }
        let dir = self.replays.folder.path();
        self.ledger.write(dir)?;
        let desk = CandidateWriter {
            source: &self.order.source,
            original: &self.original,
            caller: &self.caller,
            auditor: &self.auditor,
            seed: self.ledger.settings.seed,
            cap: self.ledger.max_cost.map(|cap| cap - self.replays.billed()),
            progress: Bar::new(0, due.len(), "calls"),
        };
        let write = async |&index: &usize| {
            let draw = &self.ledger.draws[index];
            let written = desk.write(draw).await;
            if let Ok(Ok(_)) = written {
                desk.progress.count(&format!("{} wrote for {}", draw.author, draw.id), self.caller.money());
            }
            (index, written)
        };
        let concurrency = self.replays.plan.execution.concurrency.max(1);
        for (index, written) in stream::iter(due).map(write).buffer_unordered(concurrency).collect::<Vec<_>>().await {
            let draw = &mut self.ledger.draws[index];
            match written? {
                Ok(frozen) => {
                    let misses = self.misses.entry(draw.author.clone()).or_default();
                    *misses = if frozen.candidates.is_empty() { *misses + 1 } else { 0 };
                    draw.freeze(dir, &frozen)?;
                    self.frozen.insert(draw.id.clone(), frozen);
                }
                Err(Fault::Withheld) => drop(self.unanswered.insert(draw.id.clone(), CAP_REACHED.into())),
                Err(fault) => drop(self.unanswered.insert(draw.id.clone(), fault.to_string())),
            }
        }
        self.ledger.write(dir)
    }
}

fn ensure_usable(pool: &Pool, source: &Path) -> Result<()> {
    const NAMED: usize = 20;
    if pool.len() > 0 {
        return Ok(());
    }
    let named: String = pool.skipped.iter().take(NAMED).map(|it| format!("\n  {}: {}", it.source, it.cause)).collect();
    match pool.skipped.len() {
        0 => bail!("{} has no decision of a Controller; `none` and `fixed` make no Packets", source.display()),
        count if count <= NAMED => bail!("{} has no control point that can be used:{named}", source.display()),
        count => bail!("none of the {count} control points of {} can be used; the first:{named}", source.display()),
    }
}
