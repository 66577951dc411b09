//! Mounts the user's toolchains and caches inside a local sandbox, read-only and without their credentials.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::environments;
use crate::journal::DriveSpec;
use crate::protocol::setting::SandboxKind;
use crate::sandbox::{Command, Program, SEARCH_PATH, Variables};
use crate::task::TaskEnvironment;
use crate::task::cargo_settings::{cargo_home, crate_sources};
use crate::util::secrets::Secrets;

const PROGRAMS: &str =
    "cargo rustc python3 python pip pytest ruff mypy uv poetry node npm npx pnpm yarn bun go gofmt make just";
/// Variables that choose among installed versions, and hold no secret.
const VERSION_VARIABLES: [&str; 2] = ["PYENV_VERSION", "RUSTUP_TOOLCHAIN"];
const LINK_CRATES: &str = include_str!("link_crates.sh");
const LINK_GO_MODULES: &str = include_str!("link_go_modules.sh");
const KEEP_PATH: &str = include_str!("keep_path.sh");
const SETUP_TIME: Duration = Duration::from_secs(600);

#[derive(Default)]
struct Toolchain {
    mounts: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    env: Variables,
    /// The scripts that prepare a new sandbox's home, and their variables.
    scripts: Vec<&'static str>,
    script_env: Variables,
}

/// Adds the toolchains to the environment, and returns the command that prepares a new sandbox's home. Under Docker
/// the image has its own tools, and none is added.
pub fn mount_toolchains(spec: &DriveSpec, task_env: &mut TaskEnvironment, keys: &Secrets) -> Result<Command> {
    let kind = task_env.launcher.engine.kind();
    let repository = &spec.repository;
    if kind == SandboxKind::Docker {
        return Ok(Toolchain::default().setup());
    }
    let mut toolchain = Toolchain::default();
    let names = PROGRAMS.split(' ').chain(spec.programs.iter().map(String::as_str));
    names.filter_map(Program::find).for_each(|program| toolchain.add(program));
    toolchain
        .env
        .extend(VERSION_VARIABLES.iter().filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?))));
    let home = std::env::home_dir().unwrap_or_default();
    toolchain.add_rust(&home, spec.start.has_crates);
    toolchain.add_user_site(&home);
    if spec.start.has_go_modules {
        toolchain.add_go_modules();
    }

    if kind == SandboxKind::Bwrap {
        let mut first: Vec<_> = task_env.launcher.host_access.mounts.iter().map(|mount| mount.join("bin")).collect();
        let environments = spec.start.environments.iter().filter(|_| environments::can_be_used(spec, task_env));
        let mut read_only = Vec::new();
        for (inside, path) in
            environments.map(|inside| (inside, repository.join(inside))).filter(|(_, path)| path.is_dir())
        {
            let python = Program::at(&path.join("bin/python"));
            let mut copies = spec.copied.iter().chain(&spec.start.writable_environments);
            let is_mounted = !copies.any(|copied| inside.starts_with(copied));
            if inside.parent().is_some_and(|parent| spec.subfolder.starts_with(parent)) {
                first.push(path.join(if python.folder.is_some() { "bin" } else { ".bin" }));
            }
            if is_mounted && python.folder.is_some() {
                toolchain.env.insert("UV_NO_SYNC".into(), "1".into());
            }
            toolchain.add(python);
            read_only.extend(is_mounted.then_some(path));
        }
        toolchain.mounts.extend(read_only.clone());
        // The set-up or the Worker may yet make these.
        let project = spec.subfolder.ancestors().map(|folder| Path::new(&task_env.spec.workdir).join(folder));
        first.extend(project.flat_map(|folder| [folder.join(".venv/bin"), folder.join("node_modules/.bin")]));
        let search_path = toolchain.search_path(first);
        toolchain.env.extend(["PATH", "LOOPARENA_PATH"].map(|name| (name.to_owned(), search_path.clone())));
        toolchain.mounts.sort();
        toolchain.mounts.dedup_by(|inner, outer| inner.starts_with(outer));
        let is_mounted = |mount: &PathBuf| read_only.contains(mount);
        toolchain
            .mounts
            .retain(|mount| !repository.starts_with(mount) && (!mount.starts_with(repository) || is_mounted(mount)));
        for mount in &toolchain.mounts {
            let scripts = environments::scripts_with_keys(mount, keys);
            toolchain.hidden.extend(scripts.into_iter().map(|(script, _)| mount.join(script)));
        }
        tracing::debug!(mounts = ?toolchain.mounts, "mounting the user's toolchains");
        let host_access = Arc::make_mut(&mut task_env.launcher.host_access);
        host_access.mounts.append(&mut toolchain.mounts);
        // Where the workspace does not cover it, the repository may lie in a folder that is mounted.
        host_access.hidden.extend((Path::new(&task_env.spec.workdir) != repository).then(|| repository.clone()));
        host_access.hidden.extend(toolchain.hidden.iter().filter_map(|path| path.canonicalize().ok()));
    }
    // The scripts write to the sandbox's home, which would be the user's own.
    let has_users_home = kind == SandboxKind::Host && task_env.spec.env.contains_key("HOME");
    let setup = if has_users_home { Command::new(":", SETUP_TIME) } else { toolchain.setup() };
    task_env.spec.env = toolchain.env.into_iter().chain(std::mem::take(&mut task_env.spec.env)).collect();
    task_env.launcher.accepts(&task_env.spec)?;
    Ok(setup)
}

impl Toolchain {
    fn setup(&self) -> Command {
        let script = [&[KEEP_PATH], &self.scripts[..]].concat().concat();
        Command::new(script, SETUP_TIME).with_env(self.script_env.clone())
    }

    fn add(&mut self, program: Program) {
        self.hidden.extend(program.private_files());
        self.mounts.extend(program.mounts);
        self.folders.extend(program.folder);
    }

    /// Cargo's home also holds the registry token, so only its caches are mounted, and linked into a home of our own.
    fn add_rust(&mut self, home: &Path, has_crates: bool) {
        let cargo = cargo_home(home);
        let rustup = std::env::var_os("RUSTUP_HOME").map_or(home.join(".rustup"), PathBuf::from);
        if rustup.is_dir() {
            self.env.insert("RUSTUP_HOME".into(), rustup.display().to_string());
            self.mounts.push(rustup);
        }
        self.mounts.extend(Some(cargo.join("bin")).filter(|bin| bin.is_dir()));
        if has_crates {
            self.mounts
                .extend(["registry", "git"].map(|cache| cargo.join(cache)).into_iter().filter(|cache| cache.is_dir()));
            let env =
                [("USER_CARGO_HOME".into(), cargo.display().to_string()), ("SOURCES".into(), crate_sources(&cargo))];
            self.script_env.extend(env);
            self.scripts.push(LINK_CRATES);
        }
    }

    /// Mounts the archives in the user's module cache, which are all that Go needs of a module, even a private one.
    fn add_go_modules(&mut self) {
        // Outside the repository, whose `go.mod` could have Go fetch and run another toolchain.
        let mut go = std::process::Command::new("go");
        let asked = go.args(["env", "GOMODCACHE"]).current_dir("/").env("GOTOOLCHAIN", "local").output();
        let cache = asked.ok().and_then(|answer| String::from_utf8(answer.stdout).ok()).unwrap_or_default();
        let downloads = Path::new(cache.trim_end()).join("cache/download");
        if downloads.is_absolute() && downloads.is_dir() {
            self.script_env.insert("USER_GO_DOWNLOADS".into(), downloads.display().to_string());
            self.scripts.push(LINK_GO_MODULES);
            self.mounts.push(downloads);
        }
    }

    /// Adds the packages from `pip install --user`.
    fn add_user_site(&mut self, home: &Path) {
        let base = home.join(".local");
        let libraries = base.join("lib").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for site in libraries.map(|library| library.join("site-packages")).filter(|site| site.is_dir()) {
            self.env.insert("PYTHONUSERBASE".into(), base.display().to_string());
            self.mounts.push(site);
        }
    }

    /// The sandbox's `PATH`, in the user's own order, so that each name finds the same program as in their shell.
    fn search_path(&self, first: Vec<PathBuf>) -> String {
        let system: Vec<_> = std::env::split_paths(SEARCH_PATH).collect();
        let own = std::env::var_os("PATH").unwrap_or_default();
        let shown = std::env::split_paths(&own)
            .filter(|folder| self.folders.contains(folder) || folder.starts_with("/usr") || system.contains(folder));
        let mut folders = Vec::new();
        for folder in first.into_iter().chain(shown).chain(self.folders.clone()).chain(system.clone()) {
            let folder = folder.display().to_string();
            if !folders.contains(&folder) {
                folders.push(folder);
            }
        }
        folders.join(":")
    }
}
