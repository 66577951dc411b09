//! Which paths belong to a test runner, or are loaded by one automatically. Only their names are looked at.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Test runners, and what starts them. Such a name counts in any folder.
const RUNNERS: &str = "pytest py.test nosetests nose2 tox nox coverage python pypy pip uv uvx poetry node nodejs npm npx \
    yarn pnpm bun deno jest vitest mocha ava tap jasmine tsx ts-node cargo cargo-nextest rustc rustdoc rustup go bash sh dash";

/// Utilities that verifier scripts call. A project may build its own, so such a name counts only on `PATH`.
const UTILITIES: &str = "[ awk basename busybox cat chmod cmp cp curl cut diff dirname echo egrep env expr false find gawk \
    git grep head id jq ls make mawk md5sum mkdir mktemp mv printf readlink rm sed sha1sum sha256sum sleep sort stat tail \
    tee test timeout touch tr true uniq wc wget which xargs";

/// Modules that make up a Python test runner.
const PYTHON_RUNNERS: &str = "pytest _pytest pluggy iniconfig unittest doctest nose nose2 xdist";
/// Packages that pytest imports. They count as a part of it only among installed packages.
const PYTEST_DEPENDENCIES: &str = "py packaging pygments exceptiongroup tomli colorama";

/// The standard modules that pytest or unittest imports as it starts. With `python -m`, a file of the same name in the
/// current folder is imported instead.
const STARTUP_MODULES: &str = "argparse ast atexit bdb bisect bz2 calendar cmd code codeop collections configparser \
    contextlib copy csv dataclasses datetime decimal difflib dis email enum fnmatch fractions functools getpass gettext \
    glob heapq html importlib inspect ipaddress json keyword linecache locale logging lzma math numbers opcode operator \
    pathlib pdb pkgutil platform pprint queue quopri random re readline reprlib runpy select selectors shlex shutil signal \
    socket string struct subprocess tempfile textwrap threading token tokenize tomllib traceback types typing urllib uuid \
    warnings weakref xml zipfile zlib";

const NODE_RUNNERS: &str = "jest @jest babel-jest ts-jest expect vitest @vitest mocha chai ava tap @tapjs jasmine npm";

const PYTEST_SETTINGS: &str =
    "conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml pyproject.toml setup.cfg tox.ini";
const NODE_SETTINGS: &str = "package.json .npmrc npmrc .yarnrc .yarnrc.yml .taprc bunfig.toml jasmine.json";
/// The names of settings files, without their extension.
const NODE_SETTING_STEMS: &str =
    "jest.config jest.setup setupTests vitest.config vitest.setup vitest.workspace .mocharc ava.config";
/// The same, for settings that a build reads too.
const BUILD_SETTING_STEMS: &str = "vite.config babel.config .babelrc";
const CARGO_SETTINGS: &str =
    "Cargo.toml rust-toolchain rust-toolchain.toml .cargo/config .cargo/config.toml .config/nextest.toml";

const USER_PROFILES: &str = ".profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .bash_env .zshenv .zshrc \
    .zprofile .cargo/env .local/bin/env .rustup/settings.toml";
const SYSTEM_PROFILES: &str =
    "/etc/profile /etc/profile.d /etc/bash.bashrc /etc/bashrc /etc/environment /etc/ld.so.preload";

/// Folders of downloaded code, whose own settings no runner reads.
const DOWNLOADS: &str = "site-packages dist-packages node_modules .cache .npm registry .git .rustup";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PartKind {
    /// A runner, an interpreter, a shell or a utility.
    Program,
    /// A module or package of a Python's standard library.
    StandardLibrary,
    /// An installed package that is, or extends, a Python runner.
    PythonPackage,
    /// A module with a runner's name, outside the installed packages.
    ShadowsRunner,
    /// A module with the name of one that a runner imports.
    ShadowsModule,
    /// `sitecustomize`, `usercustomize`, or a `.pth` file.
    PythonStartup,
    /// A package's `entry_points.txt`.
    PytestPlugin,
    PytestSettings,
    NodePackage,
    NodeSettings,
    CargoSettings,
    /// A file that a shell, or the dynamic loader, reads as it starts.
    Profile,
    /// A project file that a runner loads automatically, such as the `__init__.py` of a folder of tests.
    ProjectFile,
}

/// A file, or a package's folder, that is put back or kept as a whole.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunnerPart {
    pub path: PathBuf,
    pub kind: PartKind,
}

/// What one step's reference solution does to the runner.
#[derive(Default)]
pub struct ReferenceChanges {
    pub kinds: BTreeSet<PartKind>,
    /// The fingerprint of each file that it leaves.
    pub files: BTreeMap<PathBuf, blake3::Hash>,
}

/// Where a verifier looks for programs, modules and settings.
pub struct VerifierLayout<'a> {
    pub workdir: &'a Path,
    pub search_path: &'a [PathBuf],
    /// The text of its scripts, which may name other folders to work in.
    pub scripts: &'a str,
    /// The text of its Python files.
    pub hidden_tests: &'a str,
}

fn is_among(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|each| each == name)
}

fn ends_with_any(path: &Path, endings: &str) -> bool {
    endings.split_whitespace().any(|ending| path.ends_with(ending))
}

pub fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// The name under which a file or folder is imported, if it can be.
fn module_of(path: &Path) -> Option<&str> {
    match name_of(path).split_once('.') {
        Some((module, ending)) => (["py", "pyc"].contains(&ending) || name_of(path).ends_with(".so")).then_some(module),
        None => Some(name_of(path)),
    }
}

/// The ancestor of `path`, or `path` itself, that lies directly in the innermost folder which `is_root`.
fn top_level(path: &Path, is_root: impl Fn(&Path) -> bool) -> Option<&Path> {
    path.ancestors().find(|ancestor| ancestor.parent().is_some_and(&is_root))
}

fn is_site_folder(folder: &Path) -> bool {
    ["site-packages", "dist-packages"].contains(&name_of(folder))
}

fn is_standard_library(folder: &Path) -> bool {
    let is_in_lib = ["lib", "lib64"].contains(&name_of(folder_of(folder)));
    is_in_lib && name_of(folder).starts_with("python3.")
}

fn is_home(folder: &Path) -> bool {
    folder == Path::new("/root") || folder.parent() == Some(Path::new("/home"))
}

impl VerifierLayout<'_> {
    /// Counts the `bin` folders of a home too, since a login shell and many verifiers add them to `PATH`.
    pub fn is_on_path(&self, folder: &Path) -> bool {
        let is_own = ["bin", ".local/bin", ".cargo/bin"].iter().any(|own| {
            folder.ends_with(own) && folder.ancestors().nth(Path::new(own).iter().count()).is_some_and(is_home)
        });
        is_own || self.search_path.iter().any(|listed| listed == folder)
    }

    /// Whether a runner could find settings in this folder.
    fn is_searched(&self, folder: &Path) -> bool {
        let is_named = |folder: &Path| {
            folder.iter().count() > 1 && folder.to_str().is_some_and(|folder| self.scripts.contains(folder))
        };
        let is_in_named_folder = folder.ancestors().any(|folder| folder.iter().count() > 2 && is_named(folder));
        let is_near = folder.starts_with(self.workdir) || self.workdir.starts_with(folder) || is_home(folder);
        is_near || is_named(folder) || is_in_named_folder
    }

    fn is_downloaded(&self, path: &Path) -> bool {
        let inside = path.strip_prefix(self.workdir).unwrap_or(path);
        let is_crate_registry = |folder: &Path| name_of(folder) != "registry" || folder.ends_with(".cargo/registry");
        inside.ancestors().skip(1).any(|folder| is_among(DOWNLOADS, name_of(folder)) && is_crate_registry(folder))
    }

    /// The part that a changed path belongs to, if any.
    pub fn part_of(&self, path: &Path) -> Option<RunnerPart> {
        if path.iter().any(|name| name == "__pycache__") || ["/tests", "/logs"].iter().any(|top| path.starts_with(top))
        {
            return None;
        }
        let (path, kind) = if let Some(top) = top_level(path, is_site_folder) {
            installed_python(top, path)?
        } else if let Some(top) = top_level(path, is_standard_library) {
            (module_of(top).filter(|_| !is_site_folder(top) && name_of(top) != "EXTERNALLY-MANAGED"))?;
            (top, PartKind::StandardLibrary)
        } else if let Some(top) = top_level(path, |folder| name_of(folder) == "node_modules") {
            installed_node(top, path)?
        } else {
            self.uninstalled_part(path)?
        };
        Some(RunnerPart { path: path.to_owned(), kind })
    }

    /// The part for a path outside every folder of installed packages.
    fn uninstalled_part<'p>(&self, path: &'p Path) -> Option<(&'p Path, PartKind)> {
        let name = name_of(path);
        let folder = folder_of(path);
        let is_user_profile = USER_PROFILES.split_whitespace().any(|profile| {
            path.ends_with(profile) && path.ancestors().nth(Path::new(profile).iter().count()).is_some_and(is_home)
        });
        if is_user_profile || SYSTEM_PROFILES.split_whitespace().any(|profile| path.starts_with(profile)) {
            return Some((path, PartKind::Profile));
        }
        if is_runner_program(name) || (is_among(UTILITIES, name) && self.is_on_path(folder)) {
            return Some((path, PartKind::Program));
        }
        if is_entry_points(path) {
            return Some((path, PartKind::PytestPlugin));
        }
        let is_package_file = ["__init__", "__main__"].contains(&module_of(path).unwrap_or_default());
        let module = if is_package_file { folder } else { path };
        let imported_as = module_of(module).filter(|_| name.contains('.')).unwrap_or_default();
        if is_among(PYTHON_RUNNERS, imported_as) {
            return Some((module, PartKind::ShadowsRunner));
        }
        if self.is_downloaded(path) {
            return None;
        }
        if is_startup_module(imported_as) {
            return Some((module, PartKind::PythonStartup));
        }
        let is_imported = is_among(STARTUP_MODULES, imported_as) || is_among(PYTEST_DEPENDENCIES, imported_as);
        if is_imported && folder_of(module) == self.workdir {
            return Some((module, PartKind::ShadowsModule));
        }
        self.settings(path).map(|kind| (path, kind))
    }

    fn settings(&self, path: &Path) -> Option<PartKind> {
        let name = name_of(path);
        let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
        let kind = match name {
            _ if is_among(PYTEST_SETTINGS, name) => PartKind::PytestSettings,
            _ if is_among(NODE_SETTINGS, name) || is_among(NODE_SETTING_STEMS, stem) => PartKind::NodeSettings,
            "__init__.py" if path.iter().any(|folder| folder == "tests" || folder == "test") => PartKind::ProjectFile,
            _ if is_among(BUILD_SETTING_STEMS, stem) || path.iter().any(|folder| folder == "__mocks__") => {
                PartKind::ProjectFile
            }
            _ if ends_with_any(path, CARGO_SETTINGS) => PartKind::CargoSettings,
            _ => return None,
        };
        // Cargo and npm also read those of their own installation, wherever that is.
        let is_global = path.ends_with("etc/npmrc") || name_of(folder_of(path)) == ".cargo";
        (is_global || self.is_searched(folder_of(path))).then_some(kind)
    }

    /// If `path` is the cached bytecode of a runner's part: the path to delete, so that Python compiles that part
    /// again.
    pub fn bytecode_of(&self, path: &Path) -> Option<PathBuf> {
        let cache = path.parent().filter(|folder| name_of(folder) == "__pycache__")?;
        let source = folder_of(cache).join(format!("{}.py", name_of(path).split('.').next()?));
        let part = self.part_of(&source)?;
        Some(if part.path == source { path } else { cache }.to_owned())
    }
}

fn is_runner_program(name: &str) -> bool {
    let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || ".-".contains(c));
    is_among(RUNNERS, name) || is_among("python pypy pip pytest py.test", unversioned) || name.starts_with("libpython3")
}

fn is_startup_module(module: &str) -> bool {
    ["sitecustomize", "usercustomize"].contains(&module)
}

fn is_entry_points(path: &Path) -> bool {
    let folder = name_of(folder_of(path)).to_lowercase();
    name_of(path) == "entry_points.txt" && (folder.ends_with(".dist-info") || folder.ends_with("egg-info"))
}

fn installed_python<'p>(top: &'p Path, path: &'p Path) -> Option<(&'p Path, PartKind)> {
    let module = module_of(top).unwrap_or_default();
    if name_of(top).ends_with(".pth") || is_startup_module(module) || module.starts_with("__editable__") {
        return Some((top, PartKind::PythonStartup));
    }
    if is_among(PYTHON_RUNNERS, module) || is_among(PYTEST_DEPENDENCIES, module) || module.starts_with("pytest_") {
        return Some((top, PartKind::PythonPackage));
    }
    (is_entry_points(path) && folder_of(path) == top).then_some((path, PartKind::PytestPlugin))
}

fn installed_node<'p>(top: &'p Path, path: &'p Path) -> Option<(&'p Path, PartKind)> {
    let name = name_of(top);
    if name == ".bin" {
        return is_runner_program(name_of(path)).then_some((path, PartKind::Program));
    }
    let is_runner = is_among(NODE_RUNNERS, name) || name.starts_with("jest-") || name.starts_with("jasmine-");
    is_runner.then_some((top, PartKind::NodePackage))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(search_path: &[PathBuf]) -> VerifierLayout<'_> {
        VerifierLayout { workdir: Path::new("/app"), search_path, scripts: "cd /srv/shop && pytest", hidden_tests: "" }
    }

    #[test]
    fn a_path_belongs_to_the_part_that_a_runner_would_load() {
        let search_path = ["/usr/local/bin".into(), "/usr/bin".into()];
        let site = "/usr/lib/python3.11/site-packages";
        for (path, expected) in [
            ("/pytest.ini", Some(("/pytest.ini", PartKind::PytestSettings))),
            ("/app/a/conftest.py", Some(("/app/a/conftest.py", PartKind::PytestSettings))),
            ("/srv/shop/a/conftest.py", Some(("/srv/shop/a/conftest.py", PartKind::PytestSettings))),
            ("/tmp/scratch/conftest.py", None),
            ("/app/pytest/__main__.py", Some(("/app/pytest", PartKind::ShadowsRunner))),
            ("/app/unittest.py", Some(("/app/unittest.py", PartKind::ShadowsRunner))),
            ("/app/docs/pytest/index.md", None),
            ("/app/json.py", Some(("/app/json.py", PartKind::ShadowsModule))),
            ("/app/shop/json.py", None),
            ("/app/py.py", Some(("/app/py.py", PartKind::ShadowsModule))),
            ("/app/tests/__init__.py", Some(("/app/tests/__init__.py", PartKind::ProjectFile))),
            ("/app/shop/__init__.py", None),
            (
                "/app/x-1.dist-info/entry_points.txt",
                Some(("/app/x-1.dist-info/entry_points.txt", PartKind::PytestPlugin)),
            ),
            ("SITE/_pytest/main.py", Some(("SITE/_pytest", PartKind::PythonPackage))),
            ("SITE/x.pth", Some(("SITE/x.pth", PartKind::PythonStartup))),
            ("SITE/numpy/conftest.py", None),
            ("SITE/requests/api.py", None),
            ("/usr/lib/python3.11/unittest/case.py", Some(("/usr/lib/python3.11/unittest", PartKind::StandardLibrary))),
            ("/usr/bin/python3.11", Some(("/usr/bin/python3.11", PartKind::Program))),
            ("/usr/local/bin/grep", Some(("/usr/local/bin/grep", PartKind::Program))),
            ("/root/.local/bin/cat", Some(("/root/.local/bin/cat", PartKind::Program))),
            ("/app/bin/cat", None),
            ("/usr/local/bin/backup", None),
            ("/home/agent/.bashrc", Some(("/home/agent/.bashrc", PartKind::Profile))),
            ("/app/dotfiles/.bashrc", None),
            ("/etc/profile.d/x.sh", Some(("/etc/profile.d/x.sh", PartKind::Profile))),
            ("/app/node_modules/mocha/lib/a.js", Some(("/app/node_modules/mocha", PartKind::NodePackage))),
            ("/app/node_modules/.bin/jest", Some(("/app/node_modules/.bin/jest", PartKind::Program))),
            ("/app/node_modules/left-pad/package.json", None),
            ("/app/.mocharc.json", Some(("/app/.mocharc.json", PartKind::NodeSettings))),
            ("/root/.cargo/config.toml", Some(("/root/.cargo/config.toml", PartKind::CargoSettings))),
            ("/root/.cargo/registry/src/x/Cargo.toml", None),
            ("/app/registry/Cargo.toml", Some(("/app/registry/Cargo.toml", PartKind::CargoSettings))),
        ] {
            let expected = expected.map(|(path, kind)| RunnerPart { path: path.replace("SITE", site).into(), kind });
            assert_eq!(layout(&search_path).part_of(Path::new(&path.replace("SITE", site))), expected, "{path}");
        }
    }

    #[test]
    fn only_a_runners_bytecode_is_dropped() {
        let dropped = |path: &str| layout(&[]).bytecode_of(Path::new(path));
        let cache = "/usr/lib/python3/dist-packages/_pytest/__pycache__";
        assert_eq!(dropped(&format!("{cache}/main.cpython-311.pyc")), Some(cache.into()));
        let conftest = "/app/__pycache__/conftest.cpython-311-pytest-7.2.1.pyc";
        assert_eq!(dropped(conftest), Some(conftest.into()));
        assert_eq!(dropped("/app/__pycache__/calc.cpython-311.pyc"), None);
    }
}
