//! `looparena export`

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::status::{Status, UsageError, deliver, deliver_privately, say};
use crate::journal::Folder;
use crate::panel::output::OutputKind;
use crate::plan::Plan;
use crate::protocol::verdict::Scoring;
use crate::report::export::{self, Exported, MANIFEST_FILE, OUTCOMES_FILE, StepRows};
use crate::report::{StaticSite, Timeline, Viewer};
use crate::runner;
use crate::util::text::{counted, printable};
use crate::workspace::Store;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  looparena export runs/first --format runs\n  \
                        looparena export runs/first --format steps -o steps.csv\n  \
                        looparena export runs/first --format site -o public\n  \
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
    /// Put the names and the output of hidden tests in the site too
    #[arg(long)]
    with_hidden_tests: bool,
    #[command(flatten)]
    scoring: Scoring,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// One JSON line for each planned run
    Runs,
    /// One flat row for each step, as CSV, or as JSON lines in a .jsonl file
    Steps,
    /// The report and every run, as pages for any web host: PATH/index.html
    Site,
    /// The authors' release: a folder with outcomes.jsonl and manifest.json, or one .jsonl file
    Outcomes,
    /// Harbor's trajectory format: PATH/<run>/trajectory.json
    Atif,
    /// What each run changed, for git apply: PATH/<run>/workspace.patch
    Patch,
}

pub fn execute(args: Args) -> Result<Status> {
    let folder = Folder::at(&args.dir);
    let output = args.output.as_deref();
    if args.with_hidden_tests && args.format != Format::Site {
        return Err(UsageError("--with-hidden-tests goes with --format site; leave it out".into()).into());
    }
    match args.format {
        Format::Runs | Format::Steps | Format::Site | Format::Outcomes if args.run.is_some() => {
            Err(UsageError("--run goes with --format atif or patch; leave it out".into()).into())
        }
        Format::Runs => deliver(OutputKind::Runs, &export::runs(&folder, args.scoring)?, output).map(|()| Status::Done),
        Format::Steps => steps(&folder, args.scoring, output),
        Format::Site => site(folder, &args),
        Format::Outcomes => release(&folder, args.scoring, output).map(|()| Status::Done),
        Format::Atif => each_run(&args, OutputKind::Trajectory, "trajectory.json", deliver, export::atif),
        Format::Patch => {
            let deliver = delivery_of_files(&folder.read_plan()?);
            let store = Store::open(&folder.snapshots())?;
            each_run(&args, OutputKind::Patch, "workspace.patch", deliver, |run| export::patch(run, &store))
        }
    }
}

type Delivery = fn(OutputKind, &str, Option<&Path>) -> Result<()>;

/// If a secret in a Worker's files cannot be masked, no other user may read their export.
fn delivery_of_files(plan: &Plan) -> Delivery {
    let Some(warning) = runner::unmaskable(plan) else { return deliver };
    tracing::warn!("{warning}; so only you can read the files that this writes");
    deliver_privately
}

fn steps(folder: &Folder, scoring: Scoring, output: Option<&Path>) -> Result<Status> {
    let table = StepRows::read(folder, scoring)?;
    table.errors.iter().for_each(say_error);
    ensure!(!table.is_empty(), "nothing to export: no step has started; `looparena resume` carries the panel out");
    let is_json = output.and_then(Path::extension).is_some_and(|extension| extension.eq_ignore_ascii_case("jsonl"));
    deliver(OutputKind::Steps, &if is_json { table.json_lines()? } else { table.csv()? }, output)?;
    Ok(if table.errors.is_empty() { Status::Done } else { Status::Failed })
}

fn say_error(error: &anyhow::Error) {
    say(&printable(&format!("error: {error:#}")));
}

/// A run that cannot be shown does not hold up the others.
fn site(folder: Folder, args: &Args) -> Result<Status> {
    let dir = args.output.as_deref().ok_or_else(|| UsageError("a site is a folder: name it with -o".into()))?;
    let plan = folder.read_plan()?;
    let secrets = runner::secrets(&plan);
    if let Some(cause) = runner::unmaskable(&plan) {
        anyhow::bail!("a site is for others to read, and {cause}; set it to the value that the panel had");
    }
    let site = StaticSite::of(Viewer::open(folder, args.scoring)?, args.with_hidden_tests)?;
    let index = dir.join(StaticSite::INDEX_FILE);
    let file_of = |run| dir.join(StaticSite::file_of(run));
    let files: HashSet<_> = site.runs.iter().map(file_of).chain([index.clone()]).collect();
    files.iter().try_for_each(|file| OutputKind::SitePage.ensure_is_free(file))?;
    let write = |page: &str, file: &Path| deliver(OutputKind::SitePage, &secrets.redact(page), Some(file));
    let mut status = Status::Done;
    for run in &site.runs {
        let page = site.page_of(run).with_context(|| run.key.id()).unwrap_or_else(|error| {
            say_error(&error);
            status = Status::Failed;
            StaticSite::failure_page(run)
        });
        write(&page, &file_of(run))?;
    }
    write(&site.index, &index)?;
    remove_other_pages(&dir.join(StaticSite::RUNS_FOLDER), &files)?;
    let tests = if args.with_hidden_tests { "with" } else { "without" };
    say(&format!(
        "Wrote the report and {} to {}, {tests} the hidden tests",
        counted(site.runs.len(), "run"),
        dir.display()
    ));
    Ok(status)
}

/// A page that an earlier export left would still be published, perhaps with its hidden tests.
fn remove_other_pages(folder: &Path, kept: &HashSet<PathBuf>) -> Result<()> {
    let entries = ignore::WalkBuilder::new(folder).standard_filters(false).build().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file())) {
        let file = entry.path();
        if !kept.contains(file) && OutputKind::SitePage.is_kind_of(file) {
            std::fs::remove_file(file).with_context(|| format!("cannot remove {}", file.display()))?;
        }
    }
    Ok(())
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
    let [outcomes, manifest] = [OUTCOMES_FILE, MANIFEST_FILE].map(|name| dir.join(name));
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
    deliver: Delivery,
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
                say_error(&error);
                status = Status::Failed;
            }
        }
    }
    ensure!(
        written > 0 || status == Status::Failed,
        "nothing to export: no such run has started; `looparena resume` carries the panel out"
    );
    if let (Some(path), true) = (&args.output, written > 0) {
        say(&format!("Wrote {} to {}", counted(written, "run"), path.display()));
    }
    Ok(status)
}
