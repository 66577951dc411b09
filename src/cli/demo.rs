//! `looparena demo`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::demo_tasks::{PROGRAMS_FOLDER, lay_out};
use super::run::{new_folder, start};
use super::status::{Status, say};
use crate::config::{MethodOptions, PanelOptions, SandboxOptions};
use crate::journal::Folder;
use crate::panel::{self, output};
use crate::plan::Plan;
use crate::protocol::setting::SandboxChoice;
use crate::runner::{DueRun, Readiness};
use crate::util::text::{shell_word, tail_line};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  looparena demo -o runs/demo")]
pub struct Args {
    /// The panel's folder, which also gets the demo's tasks [default: runs/<time>]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Run no race, and make the tutorial's small git repository in this new folder
    #[arg(long, value_name = "DIR", conflicts_with = "output")]
    sample: Option<PathBuf>,
}

pub async fn execute(args: Args) -> Result<Status> {
    let python = python_prefix()?;
    if let Some(sample) = args.sample {
        return make_sample(&sample);
    }
    let folder = Folder::at(&args.output.unwrap_or_else(new_folder));
    let path = folder.path().display();
    let tasks = folder.path().join(PROGRAMS_FOLDER);
    output::ensure_outside_panels(folder.path())?;
    let unchanged = lay_out(folder.path()).with_context(|| format!("cannot write in {path}"))?;
    ensure!(!unchanged.is_empty(), "all of the demo's tasks in {path} have been changed; give another -o");
    let controllers = ["none", "fixed", "sim/trusting", "sim/skeptical"].into_iter().flat_map(str::parse).collect();
    let options = PanelOptions {
        tasks: unchanged.clone(),
        race: true,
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

fn make_sample(folder: &Path) -> Result<Status> {
    ensure!(!folder.exists(), "{} is already there; name a new folder", folder.display());
    let script = include_str!("sample_project.py");
    let made = std::process::Command::new("python3").args(["-I", "-c", script]).arg(folder).output()?;
    ensure!(
        made.status.success(),
        "cannot make a git repository in {}: {}",
        folder.display(),
        tail_line(&String::from_utf8_lossy(&made.stderr), 300)
    );
    say(&format!("Made a sample repository in {}", folder.display()));
    Ok(Status::Done)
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
    let executable = String::from_utf8(
        output.context("the demo needs python3, version 3.9 or later; install it, and put it on PATH")?.stdout,
    )?;
    Ok(Path::new(executable.trim())
        .ancestors()
        .nth(2)
        .context("python3 does not say where it is; put another python3 first on PATH")?
        .to_owned())
}
