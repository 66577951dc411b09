//! The command line: one file for each command, which parses, wires and prints.

mod assets;
mod authors_flags;
mod check;
mod clean;
mod completions;
mod demo;
mod demo_tasks;
mod doctor;
mod doctor_agents;
mod doctor_model;
mod drive;
mod export;
mod fork;
mod grade;
mod job;
mod list;
mod mine;
mod prices;
#[cfg(test)]
mod reference;
mod report;
mod resume;
mod run;
mod sandbox_flags;
mod say;
mod slice;
mod status;
mod trust;
mod type1;
mod view;

use std::pin::Pin;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use self::status::{Status, UsageError};
use crate::util::open_files;
use crate::util::secrets::Secrets;
use crate::util::text::shell_word;
use crate::{sandbox, ui};

const MIN_THREADS: usize = 8;

#[derive(Parser)]
#[command(name = "looparena", version, about, max_term_width = 110)]
#[command(after_help = "Examples:\n  looparena demo -o runs/demo\n  looparena view runs/demo")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Also show what goes to the log: each call, attempt, sandbox and grading. RUST_LOG chooses parts of it
    #[arg(short, long, global = true, help_heading = "Diagnosis")]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Race four simulated methods on built-in tasks; needs no key, network or sandbox
    Demo(demo::Args),
    /// Turn a repository's history into tasks
    Mine(Box<mine::Args>),
    /// Run tasks under some methods, and score them
    Run(Box<run::Args>),
    /// Run the loop on your own repository, and leave a branch to review
    Drive(Box<drive::Args>),
    /// Go on with a panel or a drive that was interrupted or paused
    Resume(Box<resume::Args>),
    /// Add an instruction to a drive while it runs
    Say(say::Args),
    /// Show your drives and panels, with their state and spend
    List(list::Args),
    /// Go on from a control point of a recorded run, under another Controller or a given Contract
    Fork(Box<fork::Args>),
    /// Score a Controller on multiple-choice questions, or build such questions from runs
    #[command(subcommand)]
    Type1(type1::Type1Command),
    /// Score panels, Type I results and results releases, or sum up a drive
    Report(report::Args),
    /// Show a panel or a drive in a browser, live while it runs
    View(view::Args),
    /// Write the runs of a panel in a format that other tools read
    Export(export::Args),
    /// Run a task's hidden tests on a workspace, or grade a panel's snapshots again
    Grade(grade::Args),
    /// Show that a task's reference solution passes and its start does not, and look for leaks
    Check(check::Args),
    /// Write one step of a task as a Type II case
    Slice(slice::Args),
    /// Confirm the addresses, variables and commands of a panel or a file that may be someone else's
    Trust(trust::Args),
    /// Get and lay out what the authors' benchmark needs
    Assets(assets::Args),
    /// Test this machine's sandboxes, or a model with its key and settings
    Doctor(doctor::Args),
    /// Show what models cost, or update the table of prices
    Prices(prices::Args),
    /// Remove the containers and images that ended processes left with Docker
    Clean(clean::Args),
    /// Print a script that completes these commands in a shell
    Completions(completions::Args),
    /// Carry out one run of a panel that was submitted to Slurm
    #[command(hide = true)]
    Job(job::Args),
}

impl Command {
    async fn execute(self) -> Result<Status> {
        match self {
            Self::Demo(args) => on_the_heap(|| demo::execute(args)).await,
            Self::Mine(args) => on_the_heap(|| mine::execute(*args)).await,
            Self::Run(args) => on_the_heap(|| run::execute(*args)).await,
            Self::Drive(args) => on_the_heap(|| drive::execute(*args)).await,
            Self::Resume(args) => on_the_heap(|| resume::execute(*args)).await,
            Self::Say(args) => say::execute(args),
            Self::List(args) => list::execute(args),
            Self::Fork(args) => on_the_heap(|| fork::execute(*args)).await,
            Self::Type1(command) => on_the_heap(|| type1::execute(command)).await,
            Self::Grade(args) => on_the_heap(|| grade::execute(args)).await,
            Self::Slice(args) => on_the_heap(|| slice::execute(args)).await,
            Self::Check(args) => on_the_heap(|| check::execute(args)).await,
            Self::Report(args) => report::execute(args),
            Self::View(args) => on_the_heap(|| view::execute(args)).await,
            Self::Export(args) => export::execute(args),
            Self::Trust(args) => trust::execute(args),
            Self::Assets(args) => on_the_heap(|| assets::execute(args)).await,
            Self::Doctor(args) => on_the_heap(|| doctor::execute(args)).await,
            Self::Prices(args) => on_the_heap(|| prices::execute(args)).await,
            Self::Clean(args) => on_the_heap(|| clean::execute(args)).await,
            Self::Completions(args) => completions::execute(args),
            Self::Job(args) => on_the_heap(|| job::execute(args)).await,
        }
    }
}

/// A command's future is large. Made in one frame, those of all the commands would each take their room on the stack.
#[inline(never)]
fn on_the_heap<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::pin(make())
}

/// Runs the program on the process's own arguments.
pub fn main() -> ExitCode {
    let inside_sandbox = match std::env::args_os().nth(1) {
        Some(argument) if argument == sandbox::GUEST_ARGUMENT => sandbox::serve_as_guest(),
        Some(argument) if argument == sandbox::HELPER_ARGUMENT => sandbox::serve_as_helper(),
        _ => return exit(execute(Cli::parse())),
    };
    exit(inside_sandbox.map(|()| Status::Done))
}

fn exit(result: Result<Status>) -> ExitCode {
    let status = result.unwrap_or_else(|error| {
        // Not through `tracing` alone, which is not started inside a sandbox.
        ui::show(&format!("error: {error:#}"));
        tracing::debug!("error: {error:#}");
        if error.is::<UsageError>() { Status::WrongUsage } else { Status::Failed }
    });
    tracing::debug!("exits with status {}", status as u8);
    ExitCode::from(status as u8)
}

fn execute(Cli { command, verbose }: Cli) -> Result<Status> {
    ui::log::start(verbose);
    // Before anything is logged, and whether or not a model will use them.
    Secrets::default().add_every_key();
    let arguments: Vec<_> = std::env::args_os().skip(1).map(shell_word).collect();
    tracing::debug!("looparena {} starts: {}", env!("CARGO_PKG_VERSION"), arguments.join(" "));
    open_files::raise_limit();
    // Starting a process or appending to a journal holds a thread up, and the other runs should not wait for that.
    let threads = std::thread::available_parallelism().map_or(1, usize::from).max(MIN_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let status = runtime.block_on(command.execute());
    if let Err(error) = runtime.block_on(sandbox::Daemon::leave()) {
        tracing::warn!("{error:#}; `looparena clean` removes what is left with Docker");
    }
    runtime.shutdown_background();
    status
}
