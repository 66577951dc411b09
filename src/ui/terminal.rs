//! The one writer of standard error. Lines pass above any live progress, with no secret and no control character.

use std::io::Write;
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar};

use crate::util::secrets;
use crate::util::text::printable;

static LIVE: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Whether progress can be drawn in place.
pub fn is_live() -> bool {
    !LIVE.is_hidden()
}

/// Writes a line that the log does not get. A closed terminal must not end a night's work, so errors are ignored.
pub fn show(text: &str) {
    let line = printable(&secrets::redact_known(text)) + "\n";
    LIVE.suspend(|| std::io::stderr().write_all(line.as_bytes()).ok());
}

pub fn prompt() {
    write!(std::io::stderr(), "> ").ok();
}

pub fn draw(bar: ProgressBar) -> ProgressBar {
    LIVE.add(bar)
}

pub fn erase(bar: &ProgressBar) {
    bar.finish_and_clear();
    LIVE.remove(bar);
}
