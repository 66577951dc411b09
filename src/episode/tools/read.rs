//! The five tools that only read. The Reporter has no others.

use std::sync::Arc;

use anyhow::Result;
use rustix::fs::FileType;
use serde_json::{Map, Value};

use super::arguments::{Arguments, with_path};
use super::{MAX_FILE_BYTES, MAX_RESULT_BYTES, clip_line, listing, tool_result};
use crate::protocol::tools::ReadTool;
use crate::sandbox::{FileError, Listed, Place, Sandbox};
use crate::util::disk::{self, blocking};
use crate::util::text::counted;
use crate::workspace::{self, Change, SnapshotId, Store};

const MAX_PAGE_BYTES: usize = 2 * MAX_RESULT_BYTES;

pub struct ReadOnly<'a> {
    sandbox: &'a dyn Sandbox,
    store: Arc<Store>,
    start: SnapshotId,
}

impl<'a> ReadOnly<'a> {
    pub(super) fn new(sandbox: &'a dyn Sandbox, store: Arc<Store>, start: SnapshotId) -> Self {
        Self { sandbox, store, start }
    }

    /// `None` if there is no such tool.
    pub async fn call(&self, name: &str, arguments: &Map<String, Value>) -> Result<Option<String>> {
        let Ok(tool) = name.parse() else { return Ok(None) };
        let arguments = Arguments::new(arguments, self.sandbox);
        tool_result(match tool {
            ReadTool::ReadFile => self.read_file(&arguments).await,
            ReadTool::ListFiles => self.list_files(&arguments).await,
            ReadTool::Search => self.search(&arguments).await,
            ReadTool::GetStatus => {
                self.changes(&arguments, |change, _| Ok(format!("{} {}", change.letter(), change.path.display()))).await
            }
            ReadTool::GetDiff => self.changes(&arguments, Change::patch).await,
        })
    }

    async fn read_file(&self, arguments: &Arguments<'_>) -> Result<String, FileError> {
        let path = arguments.path()?;
        let bytes = self.sandbox.read(Place::Workspace, &path, MAX_FILE_BYTES).await.map_err(with_path(&path))?;
        let text = disk::lossy_text(&bytes);
        let first = arguments.integer("start_line", 1..=i64::MAX, 1) as usize;
        let total = text.lines().count();
        let wanted =
            (1..).zip(text.lines()).skip(first - 1).take(arguments.integer("max_lines", 1..=2000, 2000) as usize);
        let mut page = String::new();
        let mut last = 0;
        for (number, line) in wanted {
            let line = format!("{number:>width$} | {}\n", clip_line(line), width = total.to_string().len());
            if page.len() + line.len() > MAX_PAGE_BYTES {
                break;
            }
            page.push_str(&line);
            last = number;
        }
        Ok(match last {
            0 => format!("[nothing to show: the file has {}]", counted(total, "line")),
            _ if last < total => format!("{page}[the file has {total} lines; go on with start_line {}]", last + 1),
            _ => page,
        })
    }

    async fn list_files(&self, arguments: &Arguments<'_>) -> Result<String, FileError> {
        let path = arguments.scope()?;
        let mut entries = self.sandbox.list(&path).await.map_err(with_path(&path))?;
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        let describe = |Listed { name, mode, size, link_target }| match link_target {
            Some(target) => format!("{:>13}  {name} -> {target}", "link"),
            None if FileType::from_raw_mode(mode as _) == FileType::Directory => {
                format!("{:03o} {:>9}  {name}/", mode & 0o777, "-")
            }
            None => format!("{:03o} {size:>9}  {name}", mode & 0o777),
        };
        Ok(listing(entries.into_iter().map(describe), "[the directory is empty]"))
    }

    async fn search(&self, arguments: &Arguments<'_>) -> Result<String, FileError> {
        let pattern = regex::Regex::new(arguments.text("query")?);
        let pattern =
            pattern.map_err(|error| FileError::Request(format!("`query` is not a regular expression: {error}")))?;
        let scope = arguments.scope()?;
        let most = arguments.integer("max_results", 1..=200, 40) as usize;
        let store = self.store.clone();
        let now = self.sandbox.snapshot().await?;
        let missing = with_path(&scope)(FileError::Request("no such file or directory".into()));
        let hits =
            blocking(move || workspace::search(&store, now, &scope, &pattern, most + 1)).await?.ok_or(missing)?;
        let lines = hits
            .iter()
            .take(most)
            .map(|hit| format!("{}:{}:{}", hit.path.display(), hit.line_number, clip_line(&hit.line)));
        let more = (hits.len() > most).then(|| format!("[there are more than {most} matches]"));
        Ok(listing(lines.chain(more), "[no matches]"))
    }

    async fn changes(
        &self,
        arguments: &Arguments<'_>,
        describe: fn(&Change, &Store) -> Result<String>,
    ) -> Result<String, FileError> {
        let store = self.store.clone();
        let start = self.start;
        let now = self.sandbox.snapshot().await?;
        let scope = arguments.scope()?;
        let described = blocking(move || {
            let changes = workspace::changes(&store, start, now, &scope)?;
            let mut text = String::new();
            let mut changes = changes.iter();
            while text.len() < MAX_RESULT_BYTES
                && let Some(change) = changes.next()
            {
                text.extend(describe(change, &store)?.lines().map(|line| clip_line(&without_mark(line)) + "\n"));
            }
            let listed = listing(text.lines().map(str::to_owned), "[no changes]");
            Ok(if changes.len() == 0 { listed } else { format!("{listed}\n[{} more changed files]", changes.len()) })
        });
        Ok(described.await?)
    }
}

/// In a patch, a file's byte-order mark follows the sign of its first line.
fn without_mark(line: &str) -> String {
    match line.split_at_checked(1) {
        Some((sign, text)) => [sign, text.strip_prefix('\u{feff}').unwrap_or(text)].concat(),
        None => line.to_owned(),
    }
}
