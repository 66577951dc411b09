//! The process's exit statuses, the two output streams and signals.

use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::panel::output::OutputKind;
pub use crate::ui::say;
use crate::util::disk;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Done = 0,
    /// An error, or runs left unscored.
    Failed = 1,
    WrongUsage = 2,
    /// A faulty task, or a goal that was not met.
    Unmet = 3,
    Interrupted = 130,
}

/// A wrong use of flags that clap cannot detect.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

impl UsageError {
    pub fn of(error: anyhow::Error) -> Self {
        Self(format!("{error:#}"))
    }
}

/// Writes data to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes data to the file, or with none to standard output.
pub fn deliver(kind: OutputKind, text: &str, file: Option<&Path>) -> Result<()> {
    let Some(file) = file else { return print(text) };
    kind.ensure_may_replace(file)?;
    disk::write_atomically(file, text.as_bytes())
}

/// The same, to a file that only this user can read.
pub fn deliver_privately(kind: OutputKind, text: &str, file: Option<&Path>) -> Result<()> {
    let Some(file) = file else { return print(text) };
    kind.ensure_may_replace(file)?;
    disk::write_privately(file, text.as_bytes())
}

/// Fires on Ctrl-C or `kill`. A second signal ends the process at once.
pub fn interruption() -> Result<CancellationToken> {
    let token = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let mut signals = signal(kind)?;
        let token = token.clone();
        tokio::spawn(async move {
            while signals.recv().await.is_some() && !token.is_cancelled() {
                tracing::debug!("a signal asks this process to stop");
                token.cancel();
            }
            std::process::exit(Status::Interrupted as i32);
        });
    }
    Ok(token)
}

/// Drops the work on a signal, which removes its temporary files and ends its sandboxes.
pub async fn until_interrupted(work: impl Future<Output = Result<Status>>) -> Result<Status> {
    interruption()?.run_until_cancelled(work).await.unwrap_or(Ok(Status::Interrupted))
}
