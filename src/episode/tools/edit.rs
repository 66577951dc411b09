//! The three tools that edit a file.

mod text;

use std::path::Path;

use super::MAX_FILE_BYTES;
use super::arguments::{Arguments, with_path};
use crate::sandbox::{FileError, Place, Sandbox};
use crate::util::text::counted;

pub async fn create(sandbox: &dyn Sandbox, arguments: &Arguments<'_>) -> Result<String, FileError> {
    let path = arguments.path()?;
    let given = arguments.text("file_text")?;
    let old = match sandbox.read(Place::Workspace, &path, MAX_FILE_BYTES).await {
        Ok(bytes) if !bytes.contains(&0) => bytes,
        Ok(_) | Err(FileError::Request(_)) => Vec::new(),
        Err(broken) => return Err(broken),
    };
    let new = text::rewrite(&String::from_utf8_lossy(&old), given);
    // Without the note, a Worker that meant to convert the file would think that it had.
    let note = if new.contains("\r\n") && !given.contains("\r\n") { " It keeps its CRLF line ends." } else { "" };
    Ok(write(sandbox, &path, new).await? + note)
}

pub async fn replace(sandbox: &dyn Sandbox, arguments: &Arguments<'_>) -> Result<String, FileError> {
    let path = arguments.path()?;
    let old = arguments.text("old_str")?;
    let new = arguments.text("new_str")?;
    let file = read(sandbox, &path).await?;
    match text::replace(&file, old, new) {
        _ if old.is_empty() => Err(FileError::Request("`old_str` is empty".into())),
        Ok(edited) => write(sandbox, &path, edited).await,
        Err(count) => Err(with_path(&path)(FileError::Request(format!(
            "`old_str` must occur exactly once, and occurs {count} times"
        )))),
    }
}

pub async fn insert(sandbox: &dyn Sandbox, arguments: &Arguments<'_>) -> Result<String, FileError> {
    let path = arguments.path()?;
    let new = arguments.text("new_str")?;
    let file = read(sandbox, &path).await?;
    let count = text::line_count(&file) as i64;
    let line = arguments.integer("insert_line", -count..=count, count);
    let lines_before = if line < 0 { count + line } else { line };
    write(sandbox, &path, text::insert(&file, lines_before as usize, new)).await
}

async fn read(sandbox: &dyn Sandbox, path: &Path) -> Result<String, FileError> {
    let bytes = sandbox.read(Place::Workspace, path, MAX_FILE_BYTES).await.map_err(with_path(path))?;
    String::from_utf8(bytes).map_err(|_| with_path(path)(FileError::Request("it is not UTF-8 text".into())))
}

async fn write(sandbox: &dyn Sandbox, path: &Path, file: String) -> Result<String, FileError> {
    let lines = counted(text::line_count(&file), "line");
    sandbox.write(path, file.into_bytes()).await.map_err(with_path(path))?;
    Ok(format!("Wrote {} ({lines}).", path.display()))
}
