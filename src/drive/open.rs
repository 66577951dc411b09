//! Gets a drive ready, new or resumed. Every check comes before the repository gets a branch.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::checks::Checks;
use super::place::{DrivePlace, slug};
use super::settings::{self, DriveRequest, grants};
use super::start::{RepositoryCopy, ensure_no_operation_in_progress};
use super::{Drive, branch};
use crate::config::{DriveChanges, TaskOptions};
use crate::journal::{self, BranchState, DriveSpec, Event, Folder, Lock};
use crate::model::{Provenance, UserVariables, variable_names};
use crate::panel;
use crate::plan::{ExecutorKind, Method, Plan, PlannedTask};
use crate::protocol::message::Role;
use crate::protocol::prompts;
use crate::protocol::setting::{Network, Setting, Source};
use crate::runner::{self, RunnableTask, Setup};
use crate::sandbox::Spec;
use crate::task::{Step, Task};
use crate::ui;
use crate::util::disk;

impl Drive {
    pub async fn begin(mut request: DriveRequest) -> Result<Self> {
        ensure_no_operation_in_progress(&request.git)?;
        let mut spec = request.spec()?;
        let mut plan = Plan::new(request.options.sandbox.conditions(&TaskOptions::default())?, prompts::built_in());
        request.options.execution.apply(&mut plan.execution);
        // The journal knows a drive with no control by its method's name.
        request.method.method.name = request.method.method.controller.to_string();
        request.method.method.is_named = false;
        panel::add_methods(&mut plan, &[request.method], false)?;
        let secrets = runner::secrets(&plan);
        // The goal is masked first, since the branch and the folder are named after it.
        spec.goal = secrets.redact(&spec.goal).into_owned();
        settings::ensure_no_secret_is_stored(&spec, &secrets)?;
        let git = &request.git;
        let given = request.name.as_deref().map(|name| name.trim_start_matches(BranchState::PREFIX).to_owned());
        let name = given.unwrap_or_else(|| slug(&spec.goal));
        let (place, (mut setup, runnable, checks), _lock) = loop {
            let place = DrivePlace::choose(git, &spec, &name, request.output.as_deref())?;
            let prepared = prepare(&place.folder, plan.clone(), &spec, &slug(&name)).await?;
            if let Some(lock) = place.lock(&spec)? {
                break (place, prepared, lock);
            }
        };
        let plan = &mut setup.plan;
        plan.tasks
            .push(PlannedTask { path: spec.repository.clone(), ..panel::planned(&runnable.task, Setting::Type3)? });
        plan.cross([0].into());

        let folder = &place.folder;
        runnable.task_env.launcher.clear(&folder.path().join("runs")).await?;
        place.clear(git)?;
        let mut fill = || {
            // The folder will hold a copy of the user's code, and perhaps of their ignored files.
            fs::set_permissions(folder.path(), Permissions::from_mode(0o700))?;
            spec.start = RepositoryCopy::of(folder).make(git, &spec.copied, &setup.secrets)?;
            spec.write(folder)?;
            branch::open(git, folder, &place.branch, &spec.start.commit)?;
            grants(&spec, &setup.plan).remember(&setup.plan);
            folder.write_plan(&setup.plan)
        };
        fill().inspect_err(|_| drop(disk::remove(folder.path())))?;
        Ok(Self { setup, spec, runnable, checks, instruction: None, model_changes: Vec::new(), _lock })
    }

    /// `amend` may change how the plan is carried out. `prices` is for any new model.
    pub async fn resume(
        folder: &Folder,
        changes: &DriveChanges,
        prices: Option<&Path>,
        amend: impl FnOnce(&mut Plan) -> Result<()>,
    ) -> Result<Self> {
        let _lock = Lock::take(folder.path())?;
        let folder = Folder::at(&folder.path().canonicalize()?);
        let path = folder.path().display();
        ensure!(folder.has_plan(), "the drive in {path} ended before it began; give the same `drive` command again");
        let mut plan = folder.read_plan()?;
        let mut spec = DriveSpec::read(&folder)?;
        let stored = grants(&spec, &plan);
        stored.ensure_trusted(&folder, &plan, &stored)?;
        amend(&mut plan)?;
        changes.widen(&mut plan.conditions)?;
        let run = plan.runs().pop().context("the plan has no run")?;
        let has_started = !journal::read_run(&folder.run(&run.key))?.episodes.is_empty();
        ensure!(
            !has_started || changes.setup.is_empty(),
            "the set-up has already run; tell the Worker what to install with --say"
        );
        let method = changes.method(&run.method)?;
        let model_changes = model_changes(&run.method, &method);
        let checks_before = spec.checks.clone();
        settings::change(&mut spec, changes, &method.controller);
        if method.models().eq(run.method.models()) {
            plan.methods = vec![method];
        } else {
            panel::replace_method(&mut plan, method, prices)?;
        }
        if !changes.checks.is_empty() || !changes.setup.is_empty() || changes.notify.is_some() {
            settings::ensure_no_secret_is_stored(&spec, &runner::secrets(&plan))?;
        }
        let new_checks = (has_started && spec.checks != checks_before).then(|| new_checks(&spec.checks));
        let instruction = changes.say.clone().into_iter().chain(new_checks).reduce(|said, more| said + "\n\n" + &more);
        let (setup, runnable, checks) = prepare(&folder, plan, &spec, &run.task.case_id).await?;
        Ok(Self { setup, spec, runnable, checks, instruction, model_changes, _lock })
    }
}

fn new_checks(checks: &[String]) -> String {
    let listed: String = checks.iter().map(|check| format!("\n    {}", check.replace('\n', "\n    "))).collect();
    format!("These checks replace all earlier ones. Each is run from the top of the repository.\n{listed}")
}

fn model_changes(before: &Method, now: &Method) -> Vec<Event> {
    let player = |method: &Method, role| match role {
        Role::Worker => method.worker.to_string(),
        Role::Reporter => method.model(role).map_or("none".into(), ToString::to_string),
        Role::Controller => method.controller.to_string(),
    };
    let changed = Role::ALL.into_iter().filter(|role| player(before, *role) != player(now, *role));
    let earlier_price = |role| before.price(role).cloned().map(Box::new);
    changed
        .map(|role| Event::ModelChanged { role, to: player(now, role), earlier_price: earlier_price(role) })
        .collect()
}

async fn prepare(
    folder: &Folder,
    plan: Plan,
    spec: &DriveSpec,
    name: &str,
) -> Result<(Setup, RunnableTask, Arc<Checks>)> {
    ensure!(
        plan.execution.executor == ExecutorKind::Local,
        "a drive runs on this machine, and not as a Slurm job; leave out --executor, --sbatch and --detach"
    );
    runner::ensure_cap_can_hold(&plan)?;
    let method = plan.methods.first().context("the plan has no method")?.clone();
    ensure_own_dotenv(&method)?;
    for path in &method.agent_dirs {
        let real = path.canonicalize().with_context(|| format!("--agent-dir {}", path.display()))?;
        let overlaps = real.starts_with(&spec.repository) || spec.repository.starts_with(&real);
        ensure!(
            !overlaps,
            "--agent-dir {} would let the agent change your own copy of the repository; name only the agent's own folder",
            path.display()
        );
    }
    let setup = Setup::new(folder.clone(), plan, &[&method], ui::human_controller).await?;
    let checks = Arc::new(Checks::of(spec));
    let prompts = &setup.settings(&method)?.prompts;
    // Virtual environments and build folders remember the path at which they were made.
    let is_taken =
        ["/usr", "/etc", "/nix", "/dev", "/logs", "/tests"].iter().any(|top| spec.repository.starts_with(top));
    let workdir = spec.repository.to_str().filter(|path| !is_taken && *path != "/").unwrap_or("/workspace");
    let task = Task {
        id: name.to_owned(),
        source: Source::Repository,
        path: folder.path().to_owned(),
        setting: None,
        slice_of: None,
        upstream: Vec::new(),
        spec: Spec { workdir: workdir.into(), network: Network::Public, is_benchmark: false, ..Spec::default() },
        needs_python: false,
        dependencies: None,
        why_not_on_host: None,
        start: <_>::default(),
        prelude: Vec::new(),
        steps: vec![Step::new("goal", &prompts.drive_task(&spec.goal, &spec.checks)?, checks.clone())],
        keeps_system_state: true,
        config: String::new(),
    };
    let runnable = setup.case_of(task, &method).await?;
    Ok((setup, runnable, checks))
}

/// A repository's own `.env` could send its user's code to a stranger's server, even with the stranger's key.
fn ensure_own_dotenv(method: &Method) -> Result<()> {
    let variables = UserVariables::load()?;
    let of_models = method.models().flat_map(|model| <[_; 2]>::from(variable_names(&model.name, &model.route)));
    let mut wanted = of_models.chain(method.agent_env.iter().cloned());
    let from_file = wanted.find(|name| variables.find(name).ok().flatten().is_some_and(|found| found.line.is_some()));
    if let Some(name) = from_file.filter(|_| variables.provenance() == Provenance::Shared) {
        bail!(
            ".env is tracked by git or is another user's, and sets {name}, which could send a key of yours elsewhere; \
             if you want that, run `looparena trust .env`, or set {name} in your environment"
        );
    }
    Ok(())
}
