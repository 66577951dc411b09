//! Reads an append-only file of JSON lines, whose last line a crash may have torn.

use std::io::{BufRead, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::json;

/// Far above the largest reply or task that the other limits let through.
const MAX_LINE_BYTES: u64 = 256 << 20;

/// How far a file was read.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub bytes: u64,
    lines: usize,
}

/// Gives `take` each whole line that is not blank, and moves `end` past it. `file` stands at `end`.
pub fn read_whole_lines(
    mut file: impl BufRead,
    path: &Path,
    end: &mut Position,
    mut take: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut line = Vec::new();
    loop {
        line.clear();
        let place = || json::place(path, end.lines + 1);
        let length = (&mut file).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).with_context(place)? as u64;
        ensure!(length < MAX_LINE_BYTES, "{}: longer than {} MiB", place(), MAX_LINE_BYTES >> 20);
        // A power cut can leave zeros in place of the start of the last write.
        if !line.ends_with(b"\n") || (line.contains(&0) && file.fill_buf()?.is_empty()) {
            return Ok(());
        }
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if !text.is_empty() {
            take(text).with_context(place)?;
        }
        *end = Position { bytes: end.bytes + length, lines: end.lines + 1 };
    }
}
