//! Finds what a sandbox must mount for one of the user's programs to run in it.

use std::path::{Component, Path, PathBuf};

use super::local::bwrap::SYSTEM;

/// Any of these makes a folder an installation, which holds a program with all that it needs.
const INSTALLATION_MARKERS: [&str; 6] =
    ["pyvenv.cfg", "conda-meta", "lib/node_modules", "bin/node", "bin/python3", "pkg/tool"];
/// Where an installation may keep a password or a token.
const PRIVATE_FILES: [&str; 7] =
    [".condarc", ".npmrc", "conda-meta/state", "etc/conda/activate.d", "etc/npmrc", "pip.conf", "uv.toml"];
const MAX_LINKS: usize = 16;

#[derive(Default)]
pub struct Program {
    /// The folder that belongs on `PATH`, unless it is one of the system's.
    pub folder: Option<PathBuf>,
    /// The paths to mount. A folder of the user's own scripts is never mounted whole, since it may hold their keys.
    pub mounts: Vec<PathBuf>,
}

impl Program {
    /// `None` if this machine has no such program.
    pub fn find(name: &str) -> Option<Self> {
        Some(Self::at(&which::which(name).ok()?))
    }

    pub fn at(path: &Path) -> Self {
        let mut program = Self::default();
        for step in link_chain(path) {
            let mount = installation(&step).or_else(|| (!step.is_symlink()).then(|| step.clone()));
            if program.folder.is_none() && mount.is_some() && step.file_name() == path.file_name() {
                program.folder = step.parent().map(Path::to_owned);
            }
            program.mounts.extend(mount);
        }
        // A link to one file under another name, as rustup makes, is shown as that file.
        if let Some(link) = link_chain(path).next().filter(|_| program.folder.is_none())
            && program.mounts.iter().all(|mount| mount.is_file())
            && !is_system(path)
        {
            program.folder = link.parent().map(Path::to_owned);
            program.mounts.push(link);
        }
        // A virtual environment runs on a Python that lies elsewhere.
        for environment in program.mounts.clone().iter().filter(|mount| mount.join("pyvenv.cfg").exists()) {
            program.mounts.extend(link_chain(&environment.join("bin/python")).filter_map(|step| installation(&step)));
        }
        program
    }

    pub fn python(interpreter: &Path) -> Self {
        let mut program = Self::at(interpreter);
        // Python is shown as one file where its prefix holds more, as a home folder does.
        if program.mounts.iter().any(|mount| mount == interpreter) {
            let prefix = interpreter.ancestors().nth(2).into_iter();
            let parts = prefix.flat_map(|prefix| ["lib", "lib64", "include"].map(|name| prefix.join(name)));
            program.mounts.extend(parts.filter(|part| part.is_dir()));
        }
        program
    }

    /// The program that a shell command starts with, after any `NAME=value`.
    pub fn first_in(command: &str) -> Option<String> {
        shlex::Shlex::new(command).find(|word| !word.contains('=') && word != "env" && word != "exec")
    }

    /// The files in its mounts that may hold credentials, and must be hidden.
    pub fn private_files(&self) -> impl Iterator<Item = PathBuf> {
        self.mounts.iter().flat_map(|mount| PRIVATE_FILES.map(|name| mount.join(name))).filter(|path| path.exists())
    }
}

fn is_system(path: &Path) -> bool {
    SYSTEM.iter().chain(&["/etc"]).any(|top| path.starts_with(top))
}

/// The path and the target of each link in turn, without those in system folders, which every sandbox has.
fn link_chain(path: &Path) -> impl Iterator<Item = PathBuf> {
    let target = |link: &PathBuf| Some(normalise(&link.parent()?.join(link.read_link().ok()?)));
    let first = std::path::absolute(path).ok().map(|path| normalise(&path));
    std::iter::successors(first, target).take(MAX_LINKS).filter(|step| step.exists() && !is_system(step))
}

fn normalise(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normalise, part| {
        match part {
            Component::ParentDir => drop(normalise.pop()),
            part => normalise.push(part),
        }
        normalise
    })
}

fn installation(file: &Path) -> Option<PathBuf> {
    let folder = file.parent()?;
    let home = std::env::home_dir().unwrap_or_default();
    if let Some(modules) = folder.ancestors().filter(|folder| folder.ends_with("node_modules")).last() {
        return Some(modules.to_owned());
    }
    let root = folder.parent()?;
    let is_pyenv = folder.ends_with("shims") && root.join("versions").is_dir();
    let is_marked = folder.ends_with("bin") && INSTALLATION_MARKERS.iter().any(|mark| root.join(mark).exists());
    let is_shared = home.starts_with(root) || root == home.join(".local");
    ((is_pyenv || is_marked) && !is_shared).then(|| root.to_owned())
}
