//! Gets a drive ready, new or resumed. All that could refuse it comes before the repository gets a branch.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::Drive;
use super::branch::BranchState;
use super::brief::{DriveSpec, Start};
use super::checks::Checks;
use super::settings::{Budget, CHECK_TIMEOUT, MAX_IDLE_CYCLES, MAX_TIME, Settings};
use super::start::Copy;
use crate::journal::{Folder, Lock};
use crate::model::{Provenance, Variables, state_folder, variable_names};
use crate::panel::{self, Options, Solo, output};
use crate::plan::{Executor, Plan};
use crate::protocol::names::Policy;
use crate::protocol::prompts::Prompts;
use crate::protocol::setting::{Network, SandboxKind, Setting, Source};
use crate::sandbox::{Command, Program, Spec};
use crate::task::{Step, Task};
use crate::util::disk;
use crate::util::git::Git;

const MAX_NAME_BYTES: usize = 40;

pub struct Request {
    pub goal: String,
    pub git: Git,
    /// Where the user stands, which may be inside the repository.
    pub dir: PathBuf,
    pub name: Option<String>,
    pub output: Option<PathBuf>,
    /// The checks that flags gave, which the repository's own file cannot have chosen.
    pub own_checks: Vec<String>,
    pub settings: Settings,
    pub options: Options,
}

impl Drive {
    pub async fn begin(mut request: Request, warn: &dyn Fn(&str)) -> Result<Self> {
        let mut plan = panel::draft(&request.options)?;
        let secrets = panel::secrets(&plan);
        // First, since the names of the branch and the folder come from it.
        request.goal = secrets.redact(&request.goal).into_owned();
        ensure!(
            request.settings.checks.iter().all(|check| secrets.redact(check) == *check),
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
        let mut brief = request.brief()?;
        request.settings.budget.apply(&mut brief, &mut plan.conditions.limits);
        let (solo, checks) = prepare(&folder, &plan, &brief, &slug(&name)).await?;
        plan.tasks.push(panel::planned(&solo.task, Setting::Type3)?);
        plan.tasks[0].path = brief.repository.clone();
        if solo.task_env.launcher.engine.kind() != SandboxKind::Docker {
            warn_of_missing_programs(&brief, warn);
        }

        fs::create_dir_all(folder.path()).with_context(|| format!("cannot create {}", folder.path().display()))?;
        let _lock = Lock::take(folder.path())?;
        ensure!(!folder.has_plan(), "another looparena process has just started in {}", folder.path().display());
        let mut fill = || {
            // It will hold a copy of their code, and perhaps of their ignored files.
            fs::set_permissions(folder.path(), Permissions::from_mode(0o700))?;
            brief.start = Copy::of(&folder).make(git, &brief.copied, &solo.rules.secrets.keys_only(), warn)?;
            brief.write(&folder)?;
            BranchState::open(git, &folder, &branch, &brief.start.commit)?;
            brief.grants(&plan).remember(&plan).inspect(|warning| warn(warning));
            folder.write_plan(&plan)
        };
        fill().inspect_err(|_| drop(disk::remove(folder.path())))?;
        Ok(Self { folder, plan, brief, solo, checks, _lock })
    }

    /// `amend` may change how the plan is carried out.
    pub async fn resume(
        folder: &Folder,
        budget: &Budget,
        approve: Option<bool>,
        amend: impl FnOnce(&mut Plan) -> Result<()>,
    ) -> Result<Self> {
        let (_lock, folder) = (Lock::take(folder.path())?, Folder::at(&folder.path().canonicalize()?));
        let (mut plan, mut brief) = (folder.read_plan()?, DriveSpec::read(&folder)?);
        let grants = brief.grants(&plan);
        grants.ensure_trusted(&folder, &plan, &grants)?;
        amend(&mut plan)?;
        budget.apply(&mut brief, &mut plan.conditions.limits);
        brief.approve = approve.unwrap_or(brief.approve) && !plan.policies.contains(&Policy::Human);
        let name = &plan.tasks.first().context("the plan has no task")?.case_id;
        let (solo, checks) = prepare(&folder, &plan, &brief, name).await?;
        Ok(Self { folder, plan, brief, solo, checks, _lock })
    }
}

async fn prepare(folder: &Folder, plan: &Plan, brief: &DriveSpec, name: &str) -> Result<(Solo, Arc<Checks>)> {
    ensure!(plan.execution.executor == Executor::Local, "a drive runs on this machine, and not as a Slurm job");
    panel::ensure_cap_can_hold(plan)?;
    ensure_own_dotenv(plan)?;
    for path in &plan.conditions.agent_dirs {
        let real = path.canonicalize().with_context(|| format!("--agent-dir {}", path.display()))?;
        let overlaps = real.starts_with(&brief.repository) || brief.repository.starts_with(&real);
        ensure!(!overlaps, "--agent-dir {} would let the agent change your own copy of the repository", path.display());
    }
    let (checks, prompts) = (Arc::new(Checks::of(brief)), Prompts::new(&plan.prompts)?);
    // Virtual environments and build folders remember the path at which they were made.
    let is_taken =
        ["/usr", "/etc", "/nix", "/dev", "/logs", "/tests"].iter().any(|top| brief.repository.starts_with(top));
    let workdir = brief.repository.to_str().filter(|path| !is_taken && *path != "/").unwrap_or("/workspace");
    let task = Task {
        id: name.to_owned(),
        source: Source::Repository,
        path: folder.path().to_owned(),
        setting: None,
        slice_of: None,
        upstream: Vec::new(),
        spec: Spec { workdir: workdir.into(), network: Network::Public, is_benchmark: false, ..Spec::default() },
        needs_python: false,
        why_not_on_host: None,
        start: <_>::default(),
        prelude: Vec::new(),
        steps: vec![Step::new("goal", &prompts.drive_task(&brief.goal, &brief.checks)?, checks.clone())],
        keeps_system_state: true,
        config: String::new(),
    };
    Ok((Solo::prepare(folder, plan, task).await?, checks))
}

impl Request {
    fn brief(&self) -> Result<DriveSpec> {
        let (root, dir) = (self.git.root(), self.dir.canonicalize()?);
        let inside = dir.strip_prefix(root).ok().filter(|inside| *inside != Path::new(""));
        let from_there = |check: &String| match inside.filter(|_| !self.own_checks.is_empty()) {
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
            checks: self.settings.checks.iter().map(from_there).collect(),
            programs: commands
                .filter_map(Program::first_in)
                .filter(|name| name.starts_with('/') || !name.contains('/'))
                .collect(),
            copied: self.settings.copy.iter().map(copied).collect::<Result<_>>()?,
            approve: self.settings.approve && self.settings.controller != Some(Policy::Human),
            max_time: MAX_TIME,
            max_idle_cycles: MAX_IDLE_CYCLES,
            check_timeout: CHECK_TIMEOUT,
            start: Start::default(),
        })
    }
}

/// A repository's own `.env` could send its user's code to a stranger's server, even with the stranger's key.
fn ensure_own_dotenv(plan: &Plan) -> Result<()> {
    let variables = Variables::load()?;
    let of_model = |(role, model)| <[_; 2]>::from(variable_names(model, &plan.execution.routes[role]));
    let mut wanted = plan.models().into_iter().flat_map(of_model).chain(plan.conditions.agent_env.iter().cloned());
    let from_file = wanted.find(|name| variables.find(name).ok().flatten().is_some_and(|found| found.line.is_some()));
    if let Some(name) = from_file.filter(|_| variables.provenance() == Provenance::Shared) {
        bail!(
            ".env is tracked by git or is another user's, and sets {name}, which could send a key of yours elsewhere; \
             if you want that, run `looparena trust .env`, or set {name} in your environment"
        );
    }
    Ok(())
}

fn warn_of_missing_programs(brief: &DriveSpec, warn: &dyn Fn(&str)) {
    let is_local = |name: &str| {
        [".venv/bin", "venv/bin", "node_modules/.bin"].iter().any(|bin| brief.repository.join(bin).join(name).exists())
    };
    for name in brief.checks.iter().filter_map(|check| Program::first_in(check)) {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let is_known = || {
            std::process::Command::new("bash")
                .args(["-c", "command -v \"$0\"", &name])
                .output()
                .is_ok_and(|found| found.status.success())
        };
        if is_plain && !is_local(&name) && !is_known() {
            warn(&format!("a check runs `{name}`, which is not on your PATH"));
        }
    }
}

/// The first words, fit for a branch and a folder.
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

/// Empty or not yet there, since dropping a drive removes it whole.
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
