//! Mounts the user's toolchains and caches inside a local sandbox, read-only and without their credentials.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::spec::DriveSpec;
use crate::protocol::setting::SandboxKind;
use crate::sandbox::{Command, Program, SEARCH_PATH, Variables};
use crate::task::TaskEnvironment;
use crate::util::disk;

const PROGRAMS: &str =
    "cargo rustc python3 python pip pytest ruff mypy uv poetry node npm npx pnpm yarn bun go make just";
/// Variables that choose among installed versions, and hold no secret.
const VERSION_VARIABLES: [&str; 2] = ["PYENV_VERSION", "RUSTUP_TOOLCHAIN"];
const LINK_CRATES: &str = include_str!("link_crates.sh");
const SETUP_TIME: Duration = Duration::from_secs(600);

#[derive(Default)]
struct Toolchain {
    mounts: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    env: Variables,
    setup: Option<Command>,
}

/// Adds the toolchains to the environment, and returns the command that prepares a new sandbox's home. Does nothing
/// under Docker, where the image has its own tools.
pub fn mount_toolchains(spec: &DriveSpec, task_env: &mut TaskEnvironment) -> Result<Option<Command>> {
    let kind = task_env.launcher.engine.kind();
    let repository = &spec.repository;
    if kind == SandboxKind::Docker {
        return Ok(None);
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

    if kind == SandboxKind::Bwrap {
        let mut first: Vec<_> = task_env.launcher.host_access.mounts.iter().map(|mount| mount.join("bin")).collect();
        // Virtual environments work only at the path where they were made.
        let environments = spec.start.environments.iter().filter(|_| Path::new(&task_env.spec.workdir) == repository);
        for (inside, path) in
            environments.map(|inside| (inside, repository.join(inside))).filter(|(_, path)| path.is_dir())
        {
            let python = Program::at(&path.join("bin/python"));
            let is_mounted = !spec.copied.iter().any(|copied| inside.starts_with(copied));
            if inside.parent() == Some(Path::new("")) {
                first.push(path.join(if python.folder.is_some() { "bin" } else { ".bin" }));
            }
            if is_mounted && python.folder.is_some() {
                toolchain.env.insert("UV_NO_SYNC".into(), "1".into());
            }
            toolchain.add(python);
            toolchain.mounts.retain(|mount| *mount != path);
            toolchain.mounts.extend(is_mounted.then_some(path));
        }
        toolchain.env.insert("PATH".into(), toolchain.search_path(first));
        toolchain.mounts.sort();
        toolchain.mounts.dedup_by(|inner, outer| inner.starts_with(outer));
        let is_mounted =
            |mount: &PathBuf| spec.start.environments.iter().any(|inside| *mount == repository.join(inside));
        toolchain
            .mounts
            .retain(|mount| !repository.starts_with(mount) && (!mount.starts_with(repository) || is_mounted(mount)));
        tracing::debug!(mounts = ?toolchain.mounts, "mounting the user's toolchains");
        let host_access = Arc::make_mut(&mut task_env.launcher.host_access);
        host_access.mounts.extend(toolchain.mounts);
        // Where the workspace does not cover it, the repository may lie in a folder that is mounted.
        host_access.hidden.extend((Path::new(&task_env.spec.workdir) != repository).then(|| repository.clone()));
        host_access.hidden.extend(toolchain.hidden.iter().filter_map(|path| path.canonicalize().ok()));
    }
    task_env.spec.env = toolchain.env.into_iter().chain(std::mem::take(&mut task_env.spec.env)).collect();
    task_env.launcher.accepts(&task_env.spec)?;
    Ok(toolchain.setup)
}

impl Toolchain {
    fn add(&mut self, program: Program) {
        self.hidden.extend(program.private_files());
        self.mounts.extend(program.mounts);
        self.folders.extend(program.folder);
    }

    /// Cargo's home also holds the registry token, so only its caches are mounted, and linked into a home of our own.
    fn add_rust(&mut self, home: &Path, has_crates: bool) {
        let place = |name, default| std::env::var_os(name).map_or(home.join(default), PathBuf::from);
        let cargo = place("CARGO_HOME", ".cargo");
        let rustup = place("RUSTUP_HOME", ".rustup");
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
            self.setup = Some(Command::new(LINK_CRATES, SETUP_TIME).with_env(env.into()));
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

/// The mirrors in the user's Cargo settings, which name the cache's folders. An address with a password is left out.
fn crate_sources(cargo: &Path) -> String {
    let text = ["config.toml", "config"].iter().find_map(|name| disk::read_text(&cargo.join(name)).ok());
    let mut settings: toml::Table = text.and_then(|text| text.parse().ok()).unwrap_or_default();
    settings.retain(|section, _| ["source", "registries"].contains(&section));
    for (_, section) in settings.iter_mut() {
        for entry in section
            .as_table_mut()
            .into_iter()
            .flat_map(toml::Table::iter_mut)
            .filter_map(|(_, entry)| entry.as_table_mut())
        {
            let is_plain = |value: &toml::Value| value.as_str().is_some_and(|text| !text.contains(['@', '?']));
            entry.retain(|name, value| ["index", "registry", "replace-with"].contains(&name) && is_plain(value));
        }
    }
    settings.to_string()
}
