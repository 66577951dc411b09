//! `looparena export`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::status::{Status, UsageError, deliver, say};
use crate::journal::Folder;
use crate::panel::output::OutputKind;
use crate::protocol::verdict::Scoring;
use crate::report::Timeline;
use crate::report::export::{self, Exported, MANIFEST_FILE, OUTCOMES_FILE};
use crate::runner;
use crate::util::text::{counted, printable};
use crate::workspace::Store;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  looparena export runs/first --format runs\n  \
                        looparena export runs/first --format atif -o trajectories\n  \
                        looparena export runs/first --format patch --run type3/cfgpipe/none/0 | git apply")]
pub struct Args {
    /// A panel's folder
    dir: PathBuf,
    #[arg(long, value_enum, ignore_case = true)]
    format: Format,
    /// Only this run's trajectory or patch, as one file
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    #[command(flatten)]
    scoring: Scoring,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One JSON line for each planned run
    Runs,
    /// The authors' release: a folder with outcomes.jsonl and manifest.json, or one .jsonl file
    Outcomes,
    /// Harbor's trajectory format: PATH/<run>/trajectory.json
    Atif,
    /// What each run changed, for git apply: PATH/<run>/workspace.patch
    Patch,
}

pub fn execute(args: Args) -> Result<Status> {
    let (folder, output) = (Folder::at(&args.dir), args.output.as_deref());
    match args.format {
        Format::Runs | Format::Outcomes if args.run.is_some() => {
            Err(UsageError("--run goes with --format atif or patch".into()).into())
        }
        Format::Runs => deliver(OutputKind::Runs, &export::runs(&folder, args.scoring)?, output).map(|()| Status::Done),
        Format::Outcomes => release(&folder, args.scoring, output).map(|()| Status::Done),
        Format::Atif => each_run(&args, OutputKind::Trajectory, "trajectory.json", export::atif),
        Format::Patch => {
            runner::unmaskable(&folder.read_plan()?).inspect(|warning| tracing::warn!("{warning}"));
            let store = Store::open(&folder.snapshots())?;
            each_run(&args, OutputKind::Patch, "workspace.patch", |run| export::patch(run, &store))
        }
    }
}

fn release(folder: &Folder, scoring: Scoring, output: Option<&Path>) -> Result<()> {
    let release = export::release(folder, scoring)?;
    release.outcomes.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let Some(dir) = output.filter(|path| path.extension().is_none_or(|extension| extension != "jsonl")) else {
        if release.is_simulated {
            tracing::warn!("these runs are simulated, which only a manifest can say; -o with a folder writes one");
        }
        return deliver(OutputKind::Outcomes, &release.outcomes.text, output);
    };
    let (outcomes, manifest) = (dir.join(OUTCOMES_FILE), dir.join(MANIFEST_FILE));
    OutputKind::Outcomes.ensure_is_free(&outcomes)?;
    OutputKind::ReleaseManifest.ensure_is_free(&manifest)?;
    deliver(OutputKind::Outcomes, &release.outcomes.text, Some(&outcomes))?;
    deliver(OutputKind::ReleaseManifest, &release.manifest, Some(&manifest))
}

/// A run that cannot be exported does not hold up the others.
fn each_run(
    args: &Args,
    kind: OutputKind,
    file_name: &str,
    export: impl Fn(&Timeline<'_>) -> Result<Exported>,
) -> Result<Status> {
    let folder = Folder::at(&args.dir);
    let plan = folder.read_plan()?;
    let mut runs = plan.runs();
    if let Some(id) = &args.run {
        let example = runs.first().map(|run| run.key.id()).unwrap_or_default();
        runs.retain(|run| run.key.id() == id.trim_end_matches('/'));
        ensure!(!runs.is_empty(), "{} has no run {id:?}; an id looks like {example}", args.dir.display());
    }
    if runs.len() > 1 && args.output.is_none() {
        let runs = counted(runs.len(), "run");
        return Err(UsageError(format!("the panel has {runs}: name a folder with -o, or one run with --run")).into());
    }
    if let (Some(dir), None) = (&args.output, &args.run) {
        runs.iter().try_for_each(|run| kind.ensure_is_free(&dir.join(run.key.id()).join(file_name)))?;
    }
    let mut status = Status::Done;
    let mut written = 0;
    let secrets = runner::secrets(&plan);
    for planned in runs {
        let id = planned.key.id();
        let file = args
            .output
            .as_ref()
            .map(|path| if args.run.is_some() { path.clone() } else { path.join(&id).join(file_name) });
        let run = Timeline::read(&folder, &plan, planned);
        match run.and_then(|run| (!run.state.episodes.is_empty()).then(|| export(&run)).transpose()).context(id.clone())
        {
            Ok(None) => {}
            Ok(Some(exported)) => {
                exported.warnings.iter().for_each(|warning| tracing::warn!("{id}: {warning}"));
                // A workspace is stored as it was, since it is what the tests grade.
                let text = secrets.redact(&exported.text);
                if text != exported.text {
                    tracing::warn!("{id}: a secret is masked in what is exported");
                }
                deliver(kind, &text, file.as_deref())?;
                written += 1;
            }
            Err(error) => {
                say(&printable(&format!("error: {error:#}")));
                status = Status::Failed;
            }
        }
    }
    ensure!(written > 0 || status == Status::Failed, "nothing to export: no such run has started");
    if let (Some(path), true) = (&args.output, written > 0) {
        say(&format!("Wrote {} to {}", counted(written, "run"), path.display()));
    }
    Ok(status)
}
