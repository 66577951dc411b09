//! Reads a journal. Only its last line may be torn; other damage is named by its line.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::event::{JOURNAL_FORMAT, Record};
use super::state::RunState;
use crate::util::json;

/// Far above the largest reply or task that the other limits let through.
const MAX_LINE_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct Folded {
    pub state: RunState,
    pub lines: u64,
    /// Where the sound lines end.
    pub bytes: u64,
}

/// Folds the journal, and shows each record to `visit`. A missing file is an empty journal.
pub fn read(path: &Path, visit: impl FnMut(&Record, &RunState)) -> Result<Folded> {
    let mut folded = Folded::default();
    folded.read_on(path, visit).map(|()| folded)
}

impl Folded {
    /// Adds the lines that the journal has gained.
    pub fn read_on(&mut self, path: &Path, visit: impl FnMut(&Record, &RunState)) -> Result<()> {
        let mut file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            opened => BufReader::new(opened.with_context(|| format!("cannot read {}", path.display()))?),
        };
        file.seek(SeekFrom::Start(self.bytes))?;
        self.add_lines(file, path, visit)
    }

    pub fn add_lines(
        &mut self,
        mut file: impl BufRead,
        path: &Path,
        mut visit: impl FnMut(&Record, &RunState),
    ) -> Result<()> {
        let mut line = Vec::new();
        for number in self.lines + 1.. {
            line.clear();
            let place = || format!("{}, line {number}", path.display());
            let length = (&mut file).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).with_context(place)?;
            ensure!((length as u64) < MAX_LINE_BYTES, "{}: longer than {} MiB", place(), MAX_LINE_BYTES >> 20);
            // A power cut can leave zeros in place of the start of the last write.
            let is_torn = !line.ends_with(b"\n") || (line.contains(&0) && file.fill_buf()?.is_empty());
            if is_torn {
                break;
            }
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if !text.is_empty() {
                let record = self.add(text).with_context(place)?;
                visit(&record, &self.state);
            }
            self.bytes += length as u64;
        }
        Ok(())
    }

    fn add(&mut self, line: &[u8]) -> Result<Record> {
        if self.lines == 0 {
            json::ensure_known(line, JOURNAL_FORMAT)?;
        }
        let record: Record = serde_json::from_slice(line).context("the journal is damaged")?;
        self.lines += 1;
        ensure!(
            record.n == self.lines,
            "the journal is damaged: event {} stands where {} belongs",
            record.n,
            self.lines
        );
        self.state.apply(&record.event).context("the journal is damaged")?;
        Ok(record)
    }
}

/// The state of the run whose folder this is.
pub fn read_run(dir: &Path) -> Result<RunState> {
    read(&dir.join(super::folder::JOURNAL_FILE), |_, _| {}).map(|folded| folded.state)
}
