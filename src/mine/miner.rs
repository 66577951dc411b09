//! Goes through the histories, newest first: proves several changes at once, and settles them in order.

use std::collections::{HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, block_in_place};

use super::author::Author;
use super::chain;
use super::environment::Environments;
use super::folder::{Disposition, OutputFolder};
use super::funnel::{Dropped, Example, Funnel, Reason, Timing};
use super::history::History;
use super::project::Commands;
use super::proof::Prover;
use super::repository::{Commit, Repository, plain_name};
use super::step::{ProvedStep, StepMaker};
use super::task_files::{Layout, key_of};
use crate::runner::single_call::CallerOptions;
use crate::ui::Bar;
use crate::util::text::counted;

/// A repository is given up on after this many changes in a row that cannot be set up, if none could be.
const MAX_FAILURES_AT_FIRST: usize = 6;
/// The same once some could: older history often needs a toolchain that is gone.
const MAX_FAILURES_LATER: usize = 25;
/// For each sandbox, how many changes may be under way or waiting, so that a slow one holds up no other.
const LOOKAHEAD: usize = 4;
/// Of the commits that need no proof.
const MAX_QUEUED: usize = 10_000;

pub struct Options {
    pub repositories: Vec<PathBuf>,
    pub output: PathBuf,
    pub limit: Option<usize>,
    pub since: Option<Timestamp>,
    pub steps: usize,
    pub commands: Commands,
    pub image: Option<String>,
    /// For one run of the tests.
    pub timeout: Duration,
    pub concurrency: usize,
    pub author: Option<CallerOptions>,
    pub max_cost: Option<f64>,
}

pub struct Miner {
    options: Options,
    sources: Vec<Source>,
    folder: OutputFolder,
    layout: Layout,
    author: Option<Author>,
    maker: Arc<StepMaker>,
    slots: Arc<Semaphore>,
    queue: VecDeque<Queued>,
    /// The changes that have been queued, since two clones may share some.
    keys: HashSet<String>,
    /// The tasks that the walk has written or passed, which `--limit` counts.
    reached: HashSet<String>,
    funnel: Funnel,
    progress: Bar,
    commits: usize,
    started: Instant,
}

struct Source {
    history: History,
    has_been_set_up: bool,
    failures_in_a_row: usize,
    /// Proved changes that no chain has taken, newest first.
    unchained: Vec<Commit>,
}

struct Queued {
    source: usize,
    commit: Commit,
    state: State,
}

enum State {
    Sifted(Dropped),
    Recorded(Disposition),
    Proving(AbortOnDrop),
}

struct AbortOnDrop(JoinHandle<Result<ProvedStep, Dropped>>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Miner {
    pub async fn new(options: Options) -> Result<Self> {
        let started = Instant::now();
        let repositories = open_all(&options.repositories)?;
        let catalog = options.author.as_ref().map(|author| author.connect(options.max_cost.is_some())).transpose()?;
        let mut hidden: Vec<_> = repositories.iter().map(|repository| repository.root().to_owned()).collect();
        hidden.push(std::path::absolute(&options.output)?);
        let hide = hidden.iter().filter(|path| path.starts_with("/usr")).cloned().collect();
        let environments = Environments::new(options.image.clone(), hidden).await?;
        let mut sources = Vec::new();
        for repository in repositories {
            if repository.is_shallow() {
                let root = repository.root().display();
                tracing::warn!("{root} is a shallow clone; `git fetch --unshallow` gets the rest of its history");
            }
            let history = History::new(repository, options.since)?;
            sources.push(Source { history, has_been_set_up: false, failures_in_a_row: 0, unchained: Vec::new() });
        }
        let model = options.author.as_ref().and_then(|author| author.models.first());
        let layout = Layout { image: options.image.clone(), author: model.map(ToString::to_string), hide };
        let Commands { setup, test } = &options.commands;
        let settings = serde_json::to_vec(&(setup, test, &options.image, &layout.author, options.timeout))?;
        let folder = OutputFolder::open(&options.output, blake3::hash(&settings).to_hex()[..16].into())?;
        let prover = Prover::new(environments, options.timeout, folder.flaky_tests()?);
        let open_author = |(author, catalog)| Author::new(author, catalog, &folder.receipts(), options.max_cost);
        let commits = sources.iter().map(|source| source.history.remaining()).sum();
        Ok(Self {
            author: options.author.as_ref().zip(catalog).map(open_author).transpose()?,
            progress: Bar::new(0, commits, "commits"),
            commits,
            sources,
            folder,
            maker: Arc::new(StepMaker::new(prover, options.commands.clone(), layout.author.is_some())),
            layout,
            slots: Arc::new(Semaphore::new(options.concurrency)),
            queue: VecDeque::new(),
            keys: HashSet::new(),
            reached: HashSet::new(),
            funnel: Funnel::default(),
            started,
            options,
        })
    }

    /// It may be dropped at any point, and loses only the proofs that are under way.
    pub async fn run(&mut self) -> Result<()> {
        while self.options.limit.is_none_or(|limit| self.reached.len() < limit) {
            block_in_place(|| self.fill_queue());
            let Some(Queued { source, commit, state }) = self.queue.pop_front() else { break };
            match state {
                State::Sifted(Dropped { reason, detail, .. }) => self.count_dropped(source, &commit, reason, detail),
                State::Recorded(disposition) => self.settle_again(source, commit, disposition).await?,
                State::Proving(mut proof) => {
                    let proved = (&mut proof.0).await?;
                    self.settle(source, commit, proved).await?;
                }
            }
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Funnel {
        for Queued { state, .. } in std::mem::take(&mut self.queue) {
            if let State::Proving(mut proof) = state {
                proof.0.abort();
                (&mut proof.0).await.ok();
            }
        }
        for source in 0..self.sources.len() {
            for commit in std::mem::take(&mut self.sources[source].unchained) {
                self.count_dropped(source, &commit, Reason::Unchained, String::new());
            }
        }
        self.funnel.count_tasks(self.folder.task_count());
        self.funnel.seconds = Timing { elapsed: self.started.elapsed().as_secs_f64(), ..self.maker.prover.timing() };
        self.funnel
    }

    fn fill_queue(&mut self) {
        // The queue is topped up for each proof that leaves it, and not for each of the many commits between.
        if self.queue.front().is_some_and(|next| !matches!(next.state, State::Proving(_))) {
            return;
        }
        let concurrency = self.options.concurrency;
        let missing = self.options.limit.map_or(usize::MAX, |limit| limit - self.reached.len());
        let wanted = missing.saturating_mul(self.options.steps).clamp(concurrency, LOOKAHEAD * concurrency);
        let mut proving = self.queue.iter().filter(|queued| matches!(queued.state, State::Proving(_))).count();
        while proving < wanted && self.queue.len() < MAX_QUEUED {
            let dates: Vec<_> = self.sources.iter_mut().map(|source| source.history.peek()).collect();
            let newest = (0..dates.len()).rev().max_by_key(|source| dates[*source]).unwrap_or(0);
            let history = &mut self.sources[newest].history;
            let Some((commit, sifted)) = history.take() else { break };
            let repository = history.repository.clone();
            let key = key_of(&repository, &commit.id);
            if !self.keys.insert(key.clone()) {
                continue;
            }
            let state = sifted.map(State::Sifted).or_else(|| self.folder.disposition(&key).map(State::Recorded));
            let state = state.unwrap_or_else(|| {
                proving += 1;
                self.start_proof(repository, commit.clone())
            });
            self.queue.push_back(Queued { source: newest, commit, state });
        }
    }

    fn start_proof(&self, repository: Arc<Repository>, commit: Commit) -> State {
        let maker = self.maker.clone();
        let slots = self.slots.clone();
        State::Proving(AbortOnDrop(tokio::spawn(async move {
            let _slot = slots.acquire().await;
            maker.make(&repository, &commit).await
        })))
    }

    async fn settle_again(&mut self, source: usize, commit: Commit, disposition: Disposition) -> Result<()> {
        self.sources[source].has_been_set_up = true;
        self.sources[source].failures_in_a_row = 0;
        match disposition {
            Disposition::Written { task } => {
                self.reached.insert(task);
                self.funnel.count_kept();
            }
            Disposition::Dropped { reason: Reason::Unchained, .. } => self.offer(source, commit, None).await?,
            Disposition::Dropped { reason, detail } => self.count_dropped(source, &commit, reason, detail),
        }
        Ok(())
    }

    async fn settle(&mut self, source: usize, commit: Commit, proved: Result<ProvedStep, Dropped>) -> Result<()> {
        let flaky = self.maker.prover.flaky.lock().clone();
        self.folder.record_flaky(flaky)?;
        let setup_failure = proved.as_ref().err().filter(|dropped| dropped.reason.is_of_setup()).cloned();
        match proved {
            Ok(step) => self.offer(source, commit, Some(step)).await?,
            Err(dropped) => self.drop_change(source, &commit, dropped)?,
        }
        self.watch_setup(source, setup_failure);
        Ok(())
    }

    /// Makes a task that begins with this change, if it can. One that an earlier command proved comes with no step.
    async fn offer(&mut self, source: usize, commit: Commit, step: Option<ProvedStep>) -> Result<()> {
        let repository = self.sources[source].history.repository.clone();
        let is_fresh = step.is_some();
        let unchained = &self.sources[source].unchained;
        let steps = if self.options.steps == 1 && is_fresh {
            step.map(|step| vec![step])
        } else {
            let _slot = self.slots.acquire().await?;
            let later = unchained.iter().rev();
            Box::pin(chain::build(&self.maker, &repository, &commit, step, later, self.options.steps)).await?
        };
        let Some(mut steps) = steps else {
            if is_fresh {
                self.folder.record_dropped(&key_of(&repository, &commit.id), &Reason::Unchained.because(""))?;
                self.report(source, &commit, "is proved, and waits for a chain");
            }
            self.sources[source].unchained.push(commit);
            return Ok(());
        };
        let duplicate = steps.iter().find_map(|step| Some((step, self.folder.task_with(&step.change.fingerprint())?)));
        if let Some((step, task)) = duplicate {
            let dropped = Reason::Duplicate.because(format!("it is in {task}"));
            return self.drop_from_chain(source, commit, &step.change.commit, dropped);
        }
        if let Some(author) = &self.author {
            for step in &mut steps {
                if let Err(dropped) = author.rewrite(step).await? {
                    return self.drop_from_chain(source, commit, &step.change.commit, dropped);
                }
            }
        }
        let (name, files) = self.layout.files(&repository, &steps)?;
        block_in_place(|| self.folder.write_task(&name, &files))?;
        let is_taken = |commit: &Commit| steps.iter().any(|step| step.change.commit.id == commit.id);
        self.sources[source].unchained.retain(|commit| !is_taken(commit));
        steps.iter().for_each(|_| self.funnel.count_kept());
        self.reached.insert(name.clone());
        self.report(source, &commit, &format!("is the task {name}"));
        self.funnel.written.push(name);
        Ok(())
    }

    /// Drops one step of a finished chain. The `first` is then free to join another, unless it is that step.
    fn drop_from_chain(&mut self, source: usize, first: Commit, faulty: &Commit, dropped: Dropped) -> Result<()> {
        let unchained = &mut self.sources[source].unchained;
        unchained.push(first);
        unchained.retain(|commit| commit.id != faulty.id);
        self.drop_change(source, faulty, dropped)
    }

    fn drop_change(&mut self, source: usize, commit: &Commit, dropped: Dropped) -> Result<()> {
        self.folder.record_dropped(&key_of(&self.sources[source].history.repository, &commit.id), &dropped)?;
        self.report(source, commit, &dropped.reason.to_string());
        self.count_dropped(source, commit, dropped.reason, dropped.detail);
        Ok(())
    }

    fn count_dropped(&mut self, source: usize, commit: &Commit, reason: Reason, detail: String) {
        let repository = &self.sources[source].history.repository;
        let log = reason.is_of_candidate().then(|| self.folder.log(&key_of(repository, &commit.id))).flatten();
        let example = Example { family: repository.family.clone(), commit: commit.id.clone(), detail, log };
        self.funnel.count_dropped(reason, example);
    }

    fn report(&self, source: usize, commit: &Commit, outcome: &str) {
        let family = &self.sources[source].history.repository.family;
        let left = self.queue.len() + self.sources.iter().map(|source| source.history.remaining()).sum::<usize>();
        let money = self.author.as_ref().map(|author| format!(", {}", author.caller.money())).unwrap_or_default();
        self.progress.skip_to(self.commits.saturating_sub(left + 1));
        self.progress
            .count(&format!("{family} {:.10} {outcome}", commit.id), counted(self.reached.len(), "task") + &money);
    }

    fn watch_setup(&mut self, index: usize, failure: Option<Dropped>) {
        let source = &mut self.sources[index];
        let Some(Dropped { reason, detail, .. }) = failure else {
            source.has_been_set_up = true;
            source.failures_in_a_row = 0;
            return;
        };
        // A repository may have parts in other languages, and passing over those costs little.
        let is_elsewhere = reason == Reason::NoProject;
        source.failures_in_a_row += usize::from(!(is_elsewhere && source.has_been_set_up));
        let most = if source.has_been_set_up || is_elsewhere { MAX_FAILURES_LATER } else { MAX_FAILURES_AT_FIRST };
        if source.failures_in_a_row >= most {
            source.history.give_up();
            self.queue.retain(|queued| queued.source != index);
            let family = &source.history.repository.family;
            self.funnel
                .stopped
                .push(format!("{family} was given up on after {most} changes in a row; the last {reason}: {detail}"));
        }
    }
}

/// Two repositories in folders of the same name are told apart by the folders above.
fn open_all(paths: &[PathBuf]) -> Result<Vec<Repository>> {
    let mut repositories: Vec<Repository> = Vec::new();
    for path in paths {
        let mut repository = Repository::open(path)?;
        let is_same = |other: &Repository| other.root() == repository.root() && other.subfolder == repository.subfolder;
        if repositories.iter().any(is_same) {
            continue;
        }
        if repositories.iter().any(|other| other.family == repository.family) {
            let above = repository.root().parent().and_then(|parent| parent.file_name()).unwrap_or_default();
            repository.family = plain_name(&format!("{}-{}", above.display(), repository.family));
        }
        repositories.push(repository);
    }
    ensure!(!repositories.is_empty(), "name a repository to mine");
    Ok(repositories)
}
