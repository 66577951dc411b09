//! `looparena demo`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

use super::run::{new_folder, start};
use super::status::{Status, say, warn};
use crate::journal::Folder;
use crate::panel::{self, Options};
use crate::protocol::setting::SandboxChoice;
use crate::protocol::text::shell_word;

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
    std::fs::create_dir_all(&tasks)
        .and_then(|()| TASKS.extract(&tasks))
        .with_context(|| format!("cannot write {}", tasks.display()))?;
    let policies = ["none", "fixed", "sim/trusting", "sim/skeptical"].map(str::parse);
    let options = Options {
        tasks: vec![tasks.clone()],
        worker: "sim/worker".parse().ok(),
        controllers: policies.into_iter().flatten().collect(),
        // Simulated models run only the demo's own commands.
        sandbox: Some(SandboxChoice::Host),
        mounts: vec![python],
        ..Options::default()
    };
    say("The demo's models are simulated. Its tools, tests and scores are real, but say nothing of any real model.\n");
    let status = start(&folder, panel::plan(&options, &folder, &warn)).await?;
    if status == Status::Done {
        say(&format!("\nRead the runs:     looparena view {}", shell_word(folder.path())));
        say(&format!("Try a real model:  looparena run {} --worker PROVIDER/MODEL -k 1", shell_word(&tasks)));
    }
    Ok(status)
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
