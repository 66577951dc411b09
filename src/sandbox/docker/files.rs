//! File access as the container's user, who then owns what is written.

use std::path::Path;

use anyhow::{Context, anyhow};

use super::DockerSandbox;
use super::exec::NOT_RUN;
use crate::sandbox::{FileError, Listed};
use crate::util::text::one_line;

const SCRIPT: &str = include_str!("files.sh");
const OUTSIDE: i32 = 64;
const NOT_A_FILE: i32 = 65;
const TOO_LARGE: i32 = 66;
const MAX_PATH_BYTES: usize = 4096;

/// Errors that are the machine's fault, and not that of the model's request.
const MACHINE_ERRORS: [&str; 3] = ["No space left on device", "Disk quota exceeded", "Input/output error"];

pub enum FileAction<'a> {
    Read { max_bytes: u64 },
    Write(&'a [u8]),
    List,
}

impl DockerSandbox {
    pub(super) async fn access(
        &self,
        user: &str,
        root: &str,
        path: &Path,
        request: FileAction<'_>,
    ) -> Result<Vec<u8>, FileError> {
        if path.is_absolute() {
            return Err(FileError::outside());
        }
        let path = path.to_str().filter(|path| !path.contains('\0') && path.len() <= MAX_PATH_BYTES);
        let path = path.ok_or_else(|| FileError::Request("that cannot be the name of a file".into()))?;
        let (action, size, input) = match request {
            FileAction::Read { max_bytes } => ("read", max_bytes.min(i64::MAX as u64), &[][..]),
            FileAction::Write(bytes) => ("write", bytes.len() as u64, bytes),
            FileAction::List => ("list", 0, &[][..]),
        };
        let answer = self.call(user, SCRIPT, &[action, root, path, &size.to_string()], input).await?;
        if answer.code == NOT_RUN && answer.errors.is_empty() {
            // The script did not start, and the output is the engine's reason, such as that bash is gone.
            return Err(FileError::Request(one_line(&String::from_utf8_lossy(&answer.output), 300)));
        }
        let cause = answer.errors.lines().next().and_then(|line| line.rsplit(": ").next()).unwrap_or("it failed");
        match answer.code {
            0 => Ok(answer.output),
            OUTSIDE => Err(FileError::outside()),
            NOT_A_FILE => Err(FileError::not_a_file()),
            TOO_LARGE => Err(FileError::too_large(size)),
            _ if MACHINE_ERRORS.contains(&cause) => Err(anyhow!("cannot {action} {path}: {cause}").into()),
            _ => Err(FileError::Request(cause.into())),
        }
    }
}

pub fn parse_listing(listing: &[u8]) -> Result<Vec<Listed>, FileError> {
    let listing = String::from_utf8_lossy(listing);
    let mut fields: Vec<_> = listing.split('\0').collect();
    let statuses = fields.pop().unwrap_or_default().lines();
    let describe = |([name, target], status): (&[&str; 2], &str)| {
        let (mode, size) = status.split_once(' ')?;
        Some(Listed {
            name: name.to_string(),
            mode: u32::from_str_radix(mode, 16).ok()?,
            size: size.parse().ok()?,
            link_target: (!target.is_empty()).then(|| target.to_string()),
        })
    };
    let listed: Option<_> = fields.as_chunks().0.iter().zip(statuses).map(describe).collect();
    Ok(listed.context("the image's `stat` gave a listing that cannot be read")?)
}
