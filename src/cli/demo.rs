//! `looparena demo`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, DirEntry, include_dir};

use super::run::{new_folder, start};
use super::status::{Status, say};
use crate::config::{MethodOptions, PanelOptions, SandboxOptions};
use crate::journal::Folder;
use crate::panel::{self, output};
use crate::plan::Plan;
use crate::protocol::setting::SandboxChoice;
use crate::runner::{DueRun, Readiness};
use crate::util::text::shell_word;

static TASKS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/demo");

#[derive(clap::Args)]
#[command(after_help = "Example:\n  looparena demo -o runs/demo")]
pub struct Args {
    /// The panel's folder, which also gets the four tasks [default: runs/<time>]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub async fn execute(args: Args) -> Result<Status> {
    let python = python_prefix()?;
    let folder = Folder::at(&args.output.unwrap_or_else(new_folder));
    let tasks = folder.path().join("tasks");
    output::ensure_outside_panels(folder.path())?;
    let unchanged = lay_out(&tasks).with_context(|| format!("cannot write {}", tasks.display()))?;
    ensure!(!unchanged.is_empty(), "all of the demo's tasks in {} have been changed; give another -o", tasks.display());
    let controllers = ["none", "fixed", "sim/trusting", "sim/skeptical"].into_iter().flat_map(str::parse).collect();
    let options = PanelOptions {
        tasks: unchanged.clone(),
        method: MethodOptions { workers: "sim/worker".parse().into_iter().collect(), controllers, ..<_>::default() },
        // Simulated models run only the demo's own commands.
        sandbox: SandboxOptions { sandbox: Some(SandboxChoice::Host), mounts: vec![python], ..<_>::default() },
        ..PanelOptions::default()
    };
    say("The demo's models are simulated. Its tools, tests and scores are real, but say nothing of any real model.\n");
    let planning = async {
        let draft = panel::plan(&options.into(), &folder, Readiness::VerifiersTried).await?;
        ensure_only_own_runs(&folder, &draft.plan, &unchanged).map(|()| draft)
    };
    let status = start(&folder, planning).await?;
    if status == Status::Done {
        say(&format!("\nRead the runs:     looparena view {}", shell_word(folder.path())));
        say(&format!("Try a real model:  looparena run {} --worker PROVIDER/MODEL -k 1", shell_word(&tasks)));
    }
    Ok(status)
}

/// Writes the tasks that are missing. Gives those that are as they were written, since only they may run on the host.
fn lay_out(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    std::fs::create_dir_all(folder)?;
    let (fresh, mut unchanged) = (tempfile::tempdir_in(folder)?, Vec::new());
    TASKS.extract(&fresh)?;
    for task in TASKS.dirs() {
        let path = folder.join(task.path());
        if path.symlink_metadata().is_err() {
            std::fs::rename(fresh.path().join(task.path()), &path)?;
        }
        if is_unchanged(task, folder) {
            unchanged.push(path.canonicalize()?);
        } else {
            tracing::warn!("{} differs from the demo's task, so it is kept as it is, and not run", path.display());
        }
    }
    Ok(unchanged)
}

fn is_unchanged(dir: &Dir<'_>, root: &Path) -> bool {
    let is_same = |entry: &DirEntry<'_>| match entry {
        DirEntry::Dir(inner) => is_unchanged(inner, root),
        DirEntry::File(file) => {
            let path = root.join(file.path());
            let fits =
                path.metadata().is_ok_and(|found| found.is_file() && found.len() == file.contents().len() as u64);
            fits && std::fs::read(path).is_ok_and(|bytes| bytes == file.contents())
        }
    };
    let count = root.join(dir.path()).read_dir().map(Iterator::count);
    count.is_ok_and(|count| count == dir.entries().len()) && dir.entries().iter().all(is_same)
}

/// A panel that was already in the folder is resumed whole, whatever its tasks are.
fn ensure_only_own_runs(folder: &Folder, plan: &Plan, unchanged: &[PathBuf]) -> Result<()> {
    for DueRun { run, outcome } in DueRun::read_all(folder, plan) {
        ensure!(
            outcome.is_closed() || unchanged.contains(&run.task.path),
            "{} has runs to do on {}, which is not the demo's own; give another -o",
            folder.path().display(),
            run.task.path.display()
        );
    }
    Ok(())
}

/// The folder whose `bin` has the real `python3`. A version manager's stand-in takes longer to start than a test to run.
fn python_prefix() -> Result<PathBuf> {
    let script = "import sys; assert sys.version_info >= (3, 9); print(sys.executable)";
    let output = std::process::Command::new("python3")
        .args(["-c", script])
        .output()
        .ok()
        .filter(|output| output.status.success());
    let executable = String::from_utf8(output.context("the demo needs python3, version 3.9 or later")?.stdout)?;
    Ok(Path::new(executable.trim()).ancestors().nth(2).context("python3 does not say where it is")?.to_owned())
}
