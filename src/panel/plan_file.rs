//! `--plan FILE`: our TOML, or one of the two JSON panel plans of LoopArena's authors.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::authors_plan::from_authors;
use super::options::Options;
use crate::workspace::disk;

const FORMAT: i64 = 1;

impl Options {
    /// Paths in the file are relative to it.
    pub fn read(file: &Path) -> Result<Self> {
        let (text, path) = (disk::read_text(file)?, std::path::absolute(file)?);
        let read = if text.trim_start().starts_with('{') { from_authors } else { from_toml };
        read(&text, path.parent().unwrap_or(&path)).with_context(|| format!("cannot read the plan {}", file.display()))
    }
}

fn from_toml(text: &str, folder: &Path) -> Result<Options> {
    let mut options: Options = toml::from_str(text)?;
    ensure!(options.format.is_none_or(|format| format == FORMAT), "its `format` is not {FORMAT}; upgrade looparena");
    let singles = [
        &mut options.output,
        &mut options.prices,
        &mut options.prompts,
        &mut options.manifest,
        &mut options.assets_root,
    ]
    .into_iter()
    .flatten();
    for path in options.tasks.iter_mut().chain(&mut options.mounts).chain(singles) {
        *path = resolve(path, folder);
    }
    Ok(options)
}

pub(super) fn resolve(path: &Path, folder: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}
