//! Removes and replaces a container's files through the engine, so that it works whatever was done to the image's
//! tools.
//!
//! The engine can replace a file but not remove one. So a path is first replaced by a dangling link, which programs
//! treat as a missing file, and the link is removed once the container runs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::transfer;
use crate::sandbox::Replacement;
use crate::workspace::{Owner, Patch, Store};

const NOWHERE: &str = "/proc/removed";
/// A file gets the owner of the folder above it that is at most this deep, such as a home folder.
const OWNER_DEPTH: usize = 3;

/// Applies the replacements, and gives the paths that are now dangling links.
pub async fn apply(
    api: &bollard::Docker,
    container: &str,
    store: &Arc<Store>,
    replacements: &[Replacement],
) -> Result<Vec<PathBuf>> {
    let by_path: BTreeMap<_, _> = replacements.iter().map(|each| (each.path.clone(), each.content)).collect();
    let contents: Vec<_> = by_path.iter().filter_map(|(path, content)| Some((path.as_path(), (*content)?))).collect();
    let needed: BTreeSet<_> = contents.iter().flat_map(|(path, _)| path.ancestors().skip(1)).collect();
    let is_covered = |path: &Path| path.ancestors().skip(1).any(|above| by_path.contains_key(above));
    let mut cleared: Vec<_> = by_path.keys().filter(|path| !is_covered(path)).cloned().collect();
    if unlink(api, container, &cleared).await.is_err() {
        cleared = clear_of_files(api, container, cleared, &needed).await?;
        unlink(api, container, &cleared).await?;
    }
    let is_removed = |path: &PathBuf| by_path.get(path) == Some(&None) && !needed.contains(path.as_path());
    let (removed, remade): (Vec<_>, Vec<_>) = cleared.into_iter().partition(is_removed);

    let mut owners = HashMap::new();
    let mut additions = Vec::new();
    for &(path, content) in &contents {
        let Some(folder) = path.parent() else { continue };
        let above: PathBuf = folder.components().take(1 + OWNER_DEPTH).collect();
        let owner = match owners.get(&above) {
            Some(&owner) => owner,
            None => nearest_owner(api, container, &above).await?,
        };
        owners.insert(above, owner);
        additions.push((folder.strip_prefix("/")?.to_owned(), content, owner));
    }
    let folders: Vec<_> = remade.into_iter().filter(|path| needed.contains(path.as_path())).collect();
    let store = store.clone();
    if !additions.is_empty() {
        transfer::upload(api, container, "/", move |tar| {
            for folder in folders {
                tar.folder(folder.strip_prefix("/")?, 0o755, Owner::ROOT)?;
            }
            for (folder, content, owner) in additions {
                Patch::between(store.clone(), None, content)?.append_to(tar, &folder, owner)?;
            }
            Ok(())
        })
        .await?;
    }
    Ok(removed)
}

/// Replaces each absolute path with a dangling link.
pub async fn unlink(api: &bollard::Docker, container: &str, paths: &[PathBuf]) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    transfer::upload_links(api, container, "/", paths, Path::new(NOWHERE)).await
}

/// Drops the paths that have a file where a parent folder should be. Such a file is itself listed, if a folder is
/// needed there.
async fn clear_of_files(
    api: &bollard::Docker,
    container: &str,
    paths: Vec<PathBuf>,
    needed: &BTreeSet<&Path>,
) -> Result<Vec<PathBuf>> {
    let folders: BTreeSet<_> = paths.iter().flat_map(|path| path.ancestors().skip(1)).collect();
    let mut obstacles: Vec<PathBuf> = Vec::new();
    for folder in folders.into_iter().filter(|folder| folder.parent().is_some()) {
        let is_below_one = obstacles.iter().any(|obstacle| folder.starts_with(obstacle));
        if !is_below_one && !transfer::is_folder(api, container, &folder.to_string_lossy()).await? {
            obstacles.push(folder.to_owned());
        }
    }
    let is_clear = |path: &&PathBuf| !obstacles.iter().any(|obstacle| path.starts_with(obstacle));
    let in_the_way = obstacles.iter().filter(|obstacle| needed.contains(obstacle.as_path()));
    Ok(paths.iter().filter(is_clear).chain(in_the_way).cloned().collect())
}

async fn nearest_owner(api: &bollard::Docker, container: &str, folder: &Path) -> Result<Owner> {
    for folder in folder.ancestors().filter(|folder| folder.parent().is_some()) {
        if let Some(owner) = transfer::owner(api, container, &format!("{}/.", folder.display())).await? {
            return Ok(owner);
        }
    }
    Ok(Owner::ROOT)
}
