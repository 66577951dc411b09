//! Where `tracing` events go.
//!
//! | Our events | Standard error | The log in the panel's folder |
//! |---|---|---|
//! | `error!`, `info!` | Always | Always |
//! | `warn!` | Once for each text | Always |
//! | `debug!` | With `-v` or `RUST_LOG` | Always |

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use parking_lot::Mutex;
use rustix::fs::OFlags;
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use super::terminal;
use crate::util::secrets;
use crate::util::text::printable;

const OUR_TARGET: &str = env!("CARGO_CRATE_NAME");
/// What is kept of the lines that come before a command has its folder.
const MAX_EARLY_BYTES: usize = 1 << 20;

enum LogFile {
    NotYetOpen(String),
    Open(File),
}

static LOG: Mutex<LogFile> = Mutex::new(LogFile::NotYetOpen(String::new()));

pub fn start(is_verbose: bool) {
    let asked = std::env::var("RUST_LOG").ok().filter(|filter| !filter.is_empty()).map(|filter| filter.parse());
    let mut details: Targets =
        asked.as_ref().and_then(|parsed: &Result<Targets, _>| parsed.as_ref().ok().cloned()).unwrap_or_default();
    if is_verbose && !details.would_enable(OUR_TARGET, &Level::DEBUG) {
        details = details.with_target(OUR_TARGET, Level::DEBUG);
    }
    let is_detail = move |it: &Metadata<'_>| !is_message(it) && details.would_enable(it.target(), it.level());
    let to_terminal = fmt::layer().with_writer(|| Lines(|line| terminal::show(line.trim_end())));
    let to_log = fmt::layer().with_writer(|| Lines(append));
    tracing_subscriber::registry()
        .with(Messages::default().with_filter(filter_fn(is_message)))
        .with(to_terminal.with_filter(filter_fn(is_detail)))
        .with(to_log.with_filter(Targets::new().with_target(OUR_TARGET, Level::DEBUG)))
        .try_init()
        .ok();
    if let Some(Err(error)) = asked {
        tracing::warn!("RUST_LOG is ignored ({error}); write it as in `debug` or `looparena::model=debug`");
    }
}

/// Appends all events, those so far too, to this file. The first file that a process opens is its only one.
pub fn open(path: &Path) {
    // A folder from someone else may have a link or a FIFO in the log's place.
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
    let mut log = LOG.lock();
    let LogFile::NotYetOpen(early) = &*log else { return };
    let opened = File::options().create(true).append(true).custom_flags(flags).open(path);
    // More secrets may be known than when these lines were written.
    match opened.and_then(|mut file| file.write_all(secrets::redact_known(early).as_bytes()).map(|()| file)) {
        Ok(file) => *log = LogFile::Open(file),
        Err(error) => {
            drop(log);
            tracing::warn!("cannot write {}, so this command keeps no log: {error}", path.display());
        }
    }
}

fn append(line: &str) {
    // Each event begins a line, and its further lines are indented, so that no model's text can pose as an event.
    let line = printable(&secrets::redact_known(line)).trim_end().replace('\n', "\n    ") + "\n";
    match &mut *LOG.lock() {
        LogFile::NotYetOpen(early) if early.len() < MAX_EARLY_BYTES => *early += &line,
        LogFile::NotYetOpen(_) => {}
        // The journals are the record, so a full disk here stops nothing.
        LogFile::Open(file) => drop(file.write_all(line.as_bytes())),
    }
}

/// Whether it is written for the user, and so is shown with no time or source.
fn is_message(metadata: &Metadata<'_>) -> bool {
    metadata.is_event() && *metadata.level() <= Level::INFO && metadata.target().starts_with(OUR_TARGET)
}

#[derive(Default)]
struct Messages {
    warnings: Mutex<HashSet<String>>,
}

impl<S: Subscriber> Layer<S> for Messages {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            if field.name() == "message" {
                text = format!("{value:?}");
            }
        });
        match *event.metadata().level() {
            Level::ERROR => terminal::show(&format!("error: {text}")),
            Level::WARN if self.warnings.lock().insert(text.clone()) => terminal::show(&format!("warning: {text}")),
            Level::WARN => {}
            _ => terminal::show(&text),
        }
    }
}

/// `fmt` writes each event whole, so no secret is split between two calls.
struct Lines(fn(&str));

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
