//! A tool call's arguments. Schemas are advice to a model, so numbers are coerced and clamped.

use std::ops::RangeInclusive;
use std::path::{Component, Path, PathBuf};

use serde_json::{Map, Value};

use crate::sandbox::{FileError, Place, Sandbox};

pub struct Arguments<'a> {
    values: &'a Map<String, Value>,
    workdir: String,
}

impl<'a> Arguments<'a> {
    pub fn new(values: &'a Map<String, Value>, sandbox: &dyn Sandbox) -> Self {
        Self { values, workdir: sandbox.path(Place::Workspace) }
    }

    pub fn text(&self, name: &str) -> Result<&'a str, FileError> {
        match self.values.get(name) {
            Some(Value::String(text)) => Ok(text),
            None | Some(Value::Null) => Err(FileError::Request(format!("`{name}` is missing"))),
            Some(_) => Err(FileError::Request(format!("`{name}` must be a string"))),
        }
    }

    /// A path or a command. The operating system cannot take a NUL in either.
    pub fn os_text(&self, name: &str) -> Result<&'a str, FileError> {
        let text = self.text(name)?;
        if text.contains('\0') { Err(FileError::Request(format!("`{name}` holds a NUL character"))) } else { Ok(text) }
    }

    pub fn integer(&self, name: &str, range: RangeInclusive<i64>, default: i64) -> i64 {
        let number =
            self.values.get(name).and_then(|value| value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()));
        number.map_or(default, |number| (number as i64).clamp(*range.start(), *range.end()))
    }

    /// `path`, relative to the workspace. The sandbox keeps symbolic links from leading outside.
    pub fn path(&self) -> Result<PathBuf, FileError> {
        let given = Path::new(self.os_text("path")?);
        let mut path = PathBuf::new();
        for part in given.strip_prefix(&self.workdir).unwrap_or(given).components() {
            match part {
                Component::Normal(name) => path.push(name),
                Component::CurDir => {}
                Component::ParentDir if path.pop() => {}
                _ => return Err(FileError::outside()),
            }
        }
        Ok(path)
    }

    /// `path`, or the whole workspace if it is left out.
    pub fn scope(&self) -> Result<PathBuf, FileError> {
        if self.values.get("path").is_none_or(Value::is_null) { Ok(PathBuf::new()) } else { self.path() }
    }
}

/// Adds the file's name to an error that the model will read.
pub fn with_path(path: &Path) -> impl Fn(FileError) -> FileError {
    move |error| match error {
        FileError::Request(cause) => FileError::Request(format!("{}: {cause}", Path::new(".").join(path).display())),
        broken => broken,
    }
}
