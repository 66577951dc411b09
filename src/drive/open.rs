//! Gets a drive ready, new or resumed. Every check comes before the repository gets a branch.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::Drive;
use super::branch::BranchState;
use super::checks::Checks;
use super::spec::{DriveSpec, Start};
use super::start::RepositoryCopy;
use crate::config::{DriveLimits, DriveOptions, TaskOptions, TurnLimits};
use crate::journal::{Folder, Lock};
use crate::model::{Provenance, UserVariables, state_folder, variable_names};
use crate::panel::{self, output};
use crate::plan::{ExecutorKind, Method, Plan, PlannedTask};
use crate::protocol::names::ControllerName;
use crate::protocol::prompts;
use crate::protocol::setting::{Network, SandboxKind, Setting, Source};
use crate::runner::{self, RunnableTask, Setup};
use crate::sandbox::{Command, Program, Spec};
use crate::task::{Step, Task};
use crate::ui;
use crate::util::disk;
use crate::util::git::Git;
use crate::util::period::Period;

const MAX_NAME_BYTES: usize = 40;
const MAX_TIME: Period = Period(Duration::from_secs(10 * 3600));
const CHECK_TIMEOUT: Period = Period(Duration::from_secs(1800));
const MAX_IDLE_CYCLES: u32 = 4;

pub struct DriveRequest {
    pub goal: String,
    pub git: Git,
    /// The user's working folder, which may be below the repository's root.
    pub dir: PathBuf,
    pub name: Option<String>,
    pub output: Option<PathBuf>,
    /// The checks that flags gave, which the repository's own file cannot have chosen.
    pub own_checks: Vec<String>,
    pub options: DriveOptions,
}

/// What a resume changes, beyond how the plan is carried out.
pub struct DriveChanges<'a> {
    pub turns: &'a TurnLimits,
    pub limits: &'a DriveLimits,
    pub approve: Option<bool>,
}

impl Drive {
    pub async fn begin(mut request: DriveRequest) -> Result<Self> {
        let mut plan = Plan::new(request.options.sandbox.conditions(&TaskOptions::default())?, prompts::built_in());
        request.options.execution.apply(&mut plan.execution);
        panel::add_methods(&mut plan, &[request.options.method()?], false)?;
        let secrets = runner::secrets(&plan);
        // The goal is masked first, since the branch and the folder are named after it.
        request.goal = secrets.redact(&request.goal).into_owned();
        ensure!(
            request.options.checks.iter().all(|check| secrets.redact(check) == *check),
            "a check holds a secret, and would be stored; pass it with --worker-env NAME, and write $NAME"
        );
        let git = &request.git;
        let name = request
            .name
            .as_deref()
            .map_or_else(|| slug(&request.goal), |name| name.trim_start_matches("looparena/").to_owned());
        let branch = format!("looparena/{name}");
        git.text(&["check-ref-format", &format!("refs/heads/{branch}")])
            .ok()
            .with_context(|| format!("{branch:?} cannot be a branch's name"))?;
        let folder = new_folder(request.output.as_deref(), git.root(), &slug(&name))?;
        let mut spec = request.spec()?;
        spec.set_limits(&request.options.limits);
        let (mut setup, runnable, checks) = prepare(&folder, plan, &spec, &slug(&name)).await?;
        let plan = &mut setup.plan;
        plan.tasks
            .push(PlannedTask { path: spec.repository.clone(), ..panel::planned(&runnable.task, Setting::Type3)? });
        plan.cross([0].into());
        if runnable.task_env.launcher.engine.kind() != SandboxKind::Docker {
            warn_of_missing_programs(&spec);
        }

        fs::create_dir_all(folder.path()).with_context(|| format!("cannot create {}", folder.path().display()))?;
        let _lock = Lock::take(folder.path())?;
        ensure!(!folder.has_plan(), "another looparena process has just started in {}", folder.path().display());
        let mut fill = || {
            // The folder will hold a copy of the user's code, and perhaps of their ignored files.
            fs::set_permissions(folder.path(), Permissions::from_mode(0o700))?;
            spec.start = RepositoryCopy::of(&folder).make(git, &spec.copied, &setup.secrets.keys_only())?;
            spec.write(&folder)?;
            BranchState::open(git, &folder, &branch, &spec.start.commit)?;
            spec.grants(&setup.plan).remember(&setup.plan);
            folder.write_plan(&setup.plan)
        };
        fill().inspect_err(|_| drop(disk::remove(folder.path())))?;
        Ok(Self { setup, spec, runnable, checks, _lock })
    }

    /// `amend` may change how the plan is carried out.
    pub async fn resume(
        folder: &Folder,
        changes: DriveChanges<'_>,
        amend: impl FnOnce(&mut Plan) -> Result<()>,
    ) -> Result<Self> {
        let _lock = Lock::take(folder.path())?;
        let folder = Folder::at(&folder.path().canonicalize()?);
        let mut plan = folder.read_plan()?;
        let mut spec = DriveSpec::read(&folder)?;
        let grants = spec.grants(&plan);
        grants.ensure_trusted(&folder, &plan, &grants)?;
        amend(&mut plan)?;
        let method = plan.methods.first_mut().context("the plan has no method")?;
        method.limits = changes.turns.over(method.limits);
        spec.set_limits(changes.limits);
        spec.approve = changes.approve.unwrap_or(spec.approve) && method.controller != ControllerName::Human;
        let name = plan.tasks.first().context("the plan has no task")?.case_id.clone();
        let (setup, runnable, checks) = prepare(&folder, plan, &spec, &name).await?;
        Ok(Self { setup, spec, runnable, checks, _lock })
    }
}

async fn prepare(
    folder: &Folder,
    plan: Plan,
    spec: &DriveSpec,
    name: &str,
) -> Result<(Setup, RunnableTask, Arc<Checks>)> {
    ensure!(plan.execution.executor == ExecutorKind::Local, "a drive runs on this machine, and not as a Slurm job");
    runner::ensure_cap_can_hold(&plan)?;
    let method = plan.methods.first().context("the plan has no method")?.clone();
    ensure_own_dotenv(&method)?;
    for path in &method.agent_dirs {
        let real = path.canonicalize().with_context(|| format!("--agent-dir {}", path.display()))?;
        let overlaps = real.starts_with(&spec.repository) || spec.repository.starts_with(&real);
        ensure!(!overlaps, "--agent-dir {} would let the agent change your own copy of the repository", path.display());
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

impl DriveRequest {
    fn spec(&self) -> Result<DriveSpec> {
        let root = self.git.root();
        let dir = self.dir.canonicalize()?;
        let inside = dir.strip_prefix(root).ok().filter(|inside| *inside != Path::new(""));
        let run_in_subfolder = |check: &String| match inside.filter(|_| !self.own_checks.is_empty()) {
            Some(inside) => format!("cd {} || exit; {check}", Command::quote(inside)),
            None => check.clone(),
        };
        let copied = |path: &PathBuf| {
            let named = dir.join(path);
            let place =
                || Some(named.parent()?.canonicalize().ok()?.join(named.file_name()?)).filter(|path| path.exists());
            let place =
                place().with_context(|| format!("--copy {}: there is no such file or folder", path.display()))?;
            match place.strip_prefix(root) {
                Ok(inside) if inside != Path::new("") && !inside.starts_with(".git") => Ok(inside.to_owned()),
                _ => bail!(
                    "--copy {}: name a file or folder inside the repository; --mount shows others",
                    path.display()
                ),
            }
        };
        let commands = self.own_checks.iter().flat_map(|check| check.split(['&', '|', ';', '\n']));
        Ok(DriveSpec {
            format: DriveSpec::FORMAT,
            repository: root.to_owned(),
            goal: self.goal.clone(),
            checks: self.options.checks.iter().map(run_in_subfolder).collect(),
            programs: commands
                .filter_map(Program::first_in)
                .filter(|name| name.starts_with('/') || !name.contains('/'))
                .collect(),
            copied: self.options.copy.iter().map(copied).collect::<Result<_>>()?,
            approve: self.options.approve && !self.options.is_steered_by_user(),
            max_time: MAX_TIME,
            max_idle_cycles: MAX_IDLE_CYCLES,
            check_timeout: CHECK_TIMEOUT,
            start: Start::default(),
        })
    }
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

fn warn_of_missing_programs(spec: &DriveSpec) {
    let is_local = |name: &str| {
        [".venv/bin", "venv/bin", "node_modules/.bin"].iter().any(|bin| spec.repository.join(bin).join(name).exists())
    };
    for name in spec.checks.iter().filter_map(|check| Program::first_in(check)) {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let is_known = || {
            std::process::Command::new("bash")
                .args(["-c", "command -v \"$0\"", &name])
                .output()
                .is_ok_and(|found| found.status.success())
        };
        if is_plain && !is_local(&name) && !is_known() {
            tracing::warn!("a check runs `{name}`, which is not on your PATH");
        }
    }
}

/// The text's first words, as a name for a branch and a folder.
fn slug(text: &str) -> String {
    let mut slug = String::new();
    for word in text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        if slug.len() + word.len() > MAX_NAME_BYTES {
            break;
        }
        slug += &format!("{}-", word.to_lowercase());
    }
    slug.strip_suffix('-').unwrap_or("drive").to_owned()
}

/// The folder must be empty or new, since the command for dropping a drive removes all of it.
fn new_folder(output: Option<&Path>, repository: &Path, name: &str) -> Result<Folder> {
    let path = match output {
        Some(path) => std::path::absolute(path)?,
        None => {
            let state = state_folder().context("name a folder with -o")?;
            let project = slug(&repository.file_name().unwrap_or_default().to_string_lossy());
            let first = state.join(project).join(name);
            let later = (2..).map(|number| first.with_file_name(format!("{name}-{number}")));
            [first.clone()].into_iter().chain(later).find(|path| !path.exists()).unwrap_or_default()
        }
    };
    output::ensure_outside_panels(&path)?;
    let folder = Folder::at(&output::real_path(&path)?);
    let shown = folder.path().display();
    ensure!(
        !folder.path().starts_with(repository),
        "{shown} lies inside the repository; give a folder outside it with -o"
    );
    ensure!(!folder.has_plan(), "{shown} already holds a run; go on with `looparena resume`, or give another -o");
    let is_empty =
        !folder.path().exists() || folder.path().read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_empty, "{shown} is not an empty folder; give another with -o");
    Ok(folder)
}
