//! Reads saved files and hidden tests as text.

use anyhow::Result;

use crate::task::Step;
use crate::util::disk;
use crate::workspace::{Item, Store};

pub const MAX_TEXT_BYTES: u64 = 16 << 20;

/// The text of a saved file. It is empty for a folder, and for a file that is missing or too large.
pub fn text(store: &Store, item: Option<&Item>) -> Result<String> {
    let bytes = item.map(|item| item.bytes(store, MAX_TEXT_BYTES)).transpose()?.flatten().unwrap_or_default();
    Ok(disk::normalise(&String::from_utf8_lossy(&bytes)))
}

/// The joined text of the hidden files that have this extension.
pub fn text_of_tests(step: &Step, extension: &str) -> Result<String> {
    let tests = step.grader.tests();
    let files = tests.files().filter(|path| path.extension().is_some_and(|own| own == extension));
    files.map(|path| Ok(tests.text(path, disk::MAX_TEXT_BYTES)?.unwrap_or_default() + "\n")).collect()
}
