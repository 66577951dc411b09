//! The expanded release ships no upstream file. A recipe lists a tree's files with their hashes,
//! and says whether each comes from upstream or from a small overlay archive.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Deserialize;
use tar::{EntryType, Header};

use super::case::ReleaseCase;
use super::files::{MAX_FILE_BYTES, Relative, make_folder, read_bytes, read_json, read_json_if_present, sha256};
use crate::util::disk;
use crate::workspace::{Bundle, archive};

#[derive(Deserialize)]
pub struct WorkspaceRecipe {
    pub upstream: Upstream,
    files: Vec<Ingredient>,
}

#[derive(Deserialize)]
pub struct Upstream {
    /// The name of its checkout's folder. SCBench workspaces need none.
    pub source_root_key: Option<Relative>,
    pub repository: Option<String>,
    pub revision: Option<String>,
}

#[derive(Deserialize)]
pub struct TaskRecipes {
    recipes: Vec<TaskRecipe>,
}

#[derive(Deserialize)]
pub struct TaskRecipe {
    target: Relative,
    files: Vec<Ingredient>,
}

#[derive(Deserialize)]
struct Ingredient {
    path: Relative,
    mode: u32,
    #[serde(flatten)]
    kind: Kind,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Kind {
    Directory,
    Symlink { target: PathBuf },
    File { sha256: String, source: Origin },
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Origin {
    Overlay { blob: PathBuf },
    Upstream { path: Relative },
}

impl WorkspaceRecipe {
    pub fn of(case: &ReleaseCase) -> Result<Self> {
        read_json(&case.dir.join("workspace_recipe.json"))
    }

    /// Writes the workspace as an archive, where the authors' harness would put it too.
    pub fn cook(&self, case: &ReleaseCase, upstream: Option<&Path>, target: &Path) -> Result<()> {
        let overlay = archive::read(&case.dir.join("workspace_overlay.tar.gz"))?;
        let packed =
            pack(&self.files, &overlay, upstream).with_context(|| format!("cannot make {}", target.display()))?;
        disk::write_atomically(target, &packed)
    }
}

impl TaskRecipes {
    pub fn folder(benchmarks: &Path) -> PathBuf {
        benchmarks.join("adaptations/beyondswe")
    }

    /// Release 0.1.0 has none.
    pub fn of(benchmarks: &Path) -> Result<Self> {
        let read = read_json_if_present(&Self::folder(benchmarks).join("recipes.json"))?;
        Ok(read.unwrap_or(Self { recipes: Vec::new() }))
    }

    pub fn find(&self, target: &Path) -> Option<&TaskRecipe> {
        self.recipes.iter().find(|recipe| recipe.target.as_ref() == target)
    }
}

impl TaskRecipe {
    pub fn cook(&self, benchmarks: &Path, dataset: &Path, target: &Path) -> Result<()> {
        let overlay = archive::read(&TaskRecipes::folder(benchmarks).join("overlays.tar.gz"))?;
        make_folder(target, |folder| {
            // Unpacking makes sure that no file is written through a link.
            let mut packed = tempfile::NamedTempFile::new()?;
            packed.write_all(&pack(&self.files, &overlay, Some(dataset))?)?;
            archive::read(packed.path())?.write_to(folder)
        })
    }

    pub fn check(&self, target: &Path) -> Result<()> {
        for ingredient in &self.files {
            if let Kind::File { sha256: wanted, .. } = &ingredient.kind {
                let path = target.join(&ingredient.path);
                let is_same = sha256(&[&read_bytes(&path)?]) == *wanted;
                ensure!(
                    is_same,
                    "{} differs from its recipe; remove {} to make it anew",
                    path.display(),
                    target.display()
                );
            }
        }
        Ok(())
    }
}

fn pack(ingredients: &[Ingredient], overlay: &Bundle, upstream: Option<&Path>) -> Result<Vec<u8>> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for Ingredient { path, mode, kind } in ingredients {
        let header = |kind, size: usize| {
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(*mode);
            header.set_size(size as u64);
            header
        };
        match kind {
            Kind::Directory => tar.append_data(&mut header(EntryType::Directory, 0), path, std::io::empty())?,
            Kind::Symlink { target } => tar.append_link(&mut header(EntryType::Symlink, 0), path, target)?,
            Kind::File { sha256: wanted, source } => {
                let (bytes, name) = source.read(overlay, upstream)?;
                ensure!(sha256(&[&bytes]) == *wanted, "{name} is not the file that the recipe pins");
                tar.append_data(&mut header(EntryType::Regular, bytes.len()), path, bytes.as_slice())?;
            }
        }
    }
    Ok(tar.into_inner()?.finish()?)
}

impl Origin {
    /// The bytes, and where they came from.
    fn read(&self, overlay: &Bundle, upstream: Option<&Path>) -> Result<(Vec<u8>, String)> {
        match self {
            Self::Overlay { blob } => {
                let name = format!("{} in the overlay", blob.display());
                Ok((overlay.bytes(blob, MAX_FILE_BYTES)?.with_context(|| format!("there is no {name}"))?, name))
            }
            Self::Upstream { path } => {
                let path = upstream.context("the recipe names no upstream")?.join(path);
                Ok((read_bytes(&path)?, path.display().to_string()))
            }
        }
    }
}
