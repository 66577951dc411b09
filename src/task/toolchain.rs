//! Finds the compilers and interpreters of this machine that a mined task asks for.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::python::{find_interpreter, find_uv};
use crate::sandbox::Program;
use crate::util::text::tail_line;

/// A task can name only these. It may come from a stranger, and must not choose what a sandbox shows of this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Tool {
    Python,
    /// The last that runs most code from before 2022.
    #[serde(rename = "python3.9")]
    #[strum(serialize = "python3.9")]
    OldPython,
    Cargo,
    Go,
    Node,
    Npm,
    Npx,
    Pnpm,
    Yarn,
    Bun,
    Deno,
    Java,
    Mvn,
    Gradle,
    Ruby,
    Bundle,
    Php,
    Composer,
    Dotnet,
    Make,
    Cmake,
}

pub struct Installation {
    pub executable: PathBuf,
    pub program: Program,
    /// Tells one installation from another.
    pub identity: String,
    /// Where an installed copy of the project under test may lie.
    pub packages: Vec<PathBuf>,
}

const DESCRIBE_PYTHON: &str = "import os, site, sys
print(os.path.realpath(sys._base_executable), sys.version.split()[0], *site.getsitepackages([sys.base_prefix]), sep='\\n')";

static FOUND: Mutex<BTreeMap<Tool, Arc<Installation>>> = Mutex::const_new(BTreeMap::new());

impl Tool {
    pub fn is_python(self) -> bool {
        matches!(self, Self::Python | Self::OldPython)
    }

    pub async fn find(self) -> Result<Arc<Installation>> {
        let mut found = FOUND.lock().await;
        if let Some(installation) = found.get(&self) {
            return Ok(installation.clone());
        }
        let installation = self.search().await.with_context(|| format!("{self} is needed; install it, on PATH"))?;
        Ok(found.entry(self).or_insert(Arc::new(installation)).clone())
    }

    async fn search(self) -> Result<Installation> {
        match self {
            Self::Python => match std::env::var("LOOPARENA_PYTHON") {
                Ok(wanted) => python(find_interpreter(&find_uv().await?, &wanted).await?).await,
                Err(_) => python("python3").await,
            },
            Self::OldPython => python(find_interpreter(&find_uv().await?, "3.9").await?).await,
            // The toolchain itself, since rustup's proxies would want the user's settings and the network.
            Self::Cargo => {
                Ok(rooted(&ask("rustc", &["--print", "sysroot"]).await?, "cargo", ask("rustc", &["-V"]).await?))
            }
            Self::Go => Ok(rooted(&ask("go", &["env", "GOROOT"]).await?, "go", ask("go", &["version"]).await?)),
            _ => {
                let path = which::which(self.to_string())?;
                let identity = path.canonicalize()?.display().to_string();
                Ok(Installation { program: Program::at(&path), executable: path, identity, packages: Vec::new() })
            }
        }
    }
}

fn rooted(root: &str, name: &str, version: String) -> Installation {
    let root = Path::new(root);
    let executable = root.join("bin").join(name);
    let mut program = Program::at(&executable);
    if root != Path::new("/usr") {
        program.mounts.retain(|mount| !mount.starts_with(root));
        program.mounts.push(root.to_owned());
        program.folder = Some(root.join("bin"));
    }
    Installation { executable, program, identity: format!("{version} in {}", root.display()), packages: Vec::new() }
}

/// The interpreter behind any shim or virtual environment.
async fn python(name: impl AsRef<OsStr>) -> Result<Installation> {
    // With `site`, an active virtual environment's `.pth` files would run a project's code outside any sandbox.
    let description = ask(name, &["-IS", "-c", DESCRIBE_PYTHON]).await?;
    let mut lines = description.lines();
    let interpreter = Path::new(lines.next().unwrap_or_default());
    let identity = format!("{}\n{}", interpreter.display(), lines.next().unwrap_or_default());
    let conda = interpreter.ancestors().nth(2).into_iter().flat_map(|root| ["envs", "pkgs"].map(|it| root.join(it)));
    let packages = lines.map(PathBuf::from).chain(conda).chain(["/usr/lib/python3/dist-packages".into()]);
    let packages = packages.flat_map(|folder| folder.canonicalize()).collect();
    Ok(Installation { executable: interpreter.into(), program: Program::python(interpreter), identity, packages })
}

async fn ask(program: impl AsRef<OsStr>, arguments: &[&str]) -> Result<String> {
    let name = Path::new(program.as_ref()).display().to_string();
    // In the current folder, a project's files could choose a toolchain to download and run.
    let output = tokio::process::Command::new(program).args(arguments).current_dir("/").output().await;
    let output = output.with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name}: {}", tail_line(&String::from_utf8_lossy(&output.stderr), 500));
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
