//! Decides what `looparena clean` removes.
//!
//! A panel that is no longer where its images were made may have been deleted or moved, and nothing tells the two
//! apart. So its images and stopped containers stay until the user asks for their removal.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::daemon::Daemon;
use super::labels::{SAVED, SUSPENDED};
use super::leftover::Leftover;
use super::locations::StoreLocations;
use super::sandbox_dir::SandboxDir;
use super::store_id::{self, StoreId};
use crate::util::disk;

pub struct CleanOptions {
    /// Remove the saved states of the panels that are, or were, in or under these folders.
    pub saved: Vec<PathBuf>,
    /// Folders that panels have been moved to.
    pub moved: Vec<PathBuf>,
    /// Remove all that belongs to panels which cannot be found.
    pub removes_missing: bool,
}

#[derive(Default)]
pub struct Cleaned {
    /// The folder of each container that was removed.
    pub containers: Vec<PathBuf>,
    pub containers_in_use: usize,
    /// The folder of each compose project that was removed.
    pub projects: Vec<PathBuf>,
    pub images: usize,
    pub images_kept: usize,
    /// The former folders of the panels that cannot be found, and for which something was kept.
    pub missing_panels: BTreeSet<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
enum Decision {
    Keep,
    /// Keep it, though no known folder needs it, because its panel may have been moved.
    KeepAsMissing,
    Remove,
}

/// The user's options, with all that is known of where the panels are.
struct Rules {
    saved_dirs: Vec<PathBuf>,
    stores_in_saved_dirs: Vec<PathBuf>,
    locations: StoreLocations,
    removes_missing: bool,
}

impl Rules {
    fn recorded_locations(&self, leftover: &Leftover) -> &[PathBuf] {
        self.locations.get(&leftover.owner.store_name).map_or(&[], Vec::as_slice)
    }

    /// The known places to which the leftover's own store was moved or copied. A fork's store is not among them.
    fn moved_stores(&self, leftover: &Leftover) -> Vec<&PathBuf> {
        let known = self.recorded_locations(leftover).iter().chain(&self.stores_in_saved_dirs);
        known.filter(|store| store_id::is_at(&leftover.owner.store_name, store)).collect()
    }

    fn is_in_saved_dir(&self, store: &Path) -> bool {
        self.saved_dirs.iter().any(|dir| store.starts_with(dir))
    }

    fn is_named_by_saved(&self, leftover: &Leftover) -> bool {
        let is_named = |store: &PathBuf| self.is_in_saved_dir(store);
        let labelled = &leftover.owner.store;
        if is_store_in_place(leftover) {
            return is_named(labelled);
        }
        let moved = self.moved_stores(leftover);
        // If another panel has taken the labelled path, it is that one which the user names.
        if moved.is_empty() { is_named(labelled) && disk::is_gone(labelled) } else { moved.into_iter().all(is_named) }
    }

    fn for_unused(&self, leftover: &Leftover) -> Decision {
        let is_deleted = leftover.owner.is_temporary || self.removes_missing || self.is_named_by_saved(leftover);
        if is_deleted { Decision::Remove } else { Decision::KeepAsMissing }
    }

    fn for_saved_image(&self, image: &Leftover) -> Decision {
        // A fork or a copy that was not named may still need it.
        if self.is_named_by_saved(image) && self.recorded_locations(image).iter().all(|it| self.is_in_saved_dir(it)) {
            Decision::Remove
        } else if is_store_in_place(image) || !self.recorded_locations(image).is_empty() {
            Decision::Keep
        } else {
            self.for_unused(image)
        }
    }

    /// For a suspended image or a stopped container, which only its own run can use.
    fn for_suspended(&self, leftover: &Leftover) -> Decision {
        let moved = self.moved_stores(leftover);
        let has_key = |store: &&PathBuf| moved_dir(leftover, store).is_some_and(|dir| dir.has_key(&leftover.key));
        if leftover.is_at_labelled_dir() || moved.iter().any(has_key) {
            return Decision::Keep;
        }
        match self.for_unused(leftover) {
            _ if is_store_in_place(leftover) => Decision::Remove,
            // The run has finished in the panel's new folder, but an unknown copy may still need this.
            Decision::KeepAsMissing if !moved.is_empty() => Decision::Keep,
            decision => decision,
        }
    }
}

fn is_store_in_place(leftover: &Leftover) -> bool {
    store_id::is_at(&leftover.owner.store_name, &leftover.owner.store)
}

/// Where the leftover's sandbox folder is, if its panel's store is now at `store`.
fn moved_dir(leftover: &Leftover, store: &Path) -> Option<SandboxDir> {
    let inside_panel = leftover.owner.dir.path().strip_prefix(leftover.owner.store.parent()?).ok()?;
    Some(SandboxDir(store.parent()?.join(inside_panel)))
}

/// Gives a panel from version 0.1.0 the files by which it is known after a move. It may be read-only or in use.
fn make_movable(image: &Leftover, repository: &str) {
    if is_store_in_place(image) {
        StoreId::of(&image.owner.store).ok();
    }
    if repository == SUSPENDED && image.is_at_labelled_dir() {
        image.owner.dir.store_key().ok();
    }
}

impl Cleaned {
    fn note_missing(&mut self, leftover: &Leftover, decision: Decision) {
        let panel = leftover.owner.store.parent().filter(|_| decision == Decision::KeepAsMissing);
        self.missing_panels.extend(panel.map(Path::to_owned));
    }
}

impl Daemon {
    /// Removes the containers whose process is dead, and the images that nothing needs. A run that can be resumed
    /// keeps its container's files, as after Ctrl-C.
    pub async fn clean(&self, options: &CleanOptions) -> Result<Cleaned> {
        let rules = self.rules_for(options).await?;
        let mut cleaned = Cleaned { projects: self.remove_abandoned_projects().await?, ..Cleaned::default() };
        for container in self.containers().await? {
            self.clean_container(&container, &rules, &mut cleaned).await?;
        }
        for repository in [SUSPENDED, SAVED] {
            for image in self.images_in(repository).await? {
                let decision =
                    if repository == SAVED { rules.for_saved_image(&image) } else { rules.for_suspended(&image) };
                if decision == Decision::Remove && self.remove_image(&image.reference).await? {
                    cleaned.images += 1;
                } else {
                    cleaned.images_kept += 1;
                    cleaned.note_missing(&image, decision);
                    make_movable(&image, repository);
                }
            }
        }
        self.remove_old_helpers().await?;
        Ok(cleaned)
    }

    async fn rules_for(&self, options: &CleanOptions) -> Result<Rules> {
        for dir in &options.moved {
            let stores = store_id::find_under(SandboxDir::at(dir)?.path());
            ensure!(
                !stores.is_empty(),
                "found no panel with saved images in {}; if version 0.1.0 made it, run `looparena grade` on it instead",
                dir.display()
            );
            for store in stores {
                self.record_move(&StoreId::of(&store)?, &store).await?;
            }
        }
        let saved_dirs = options.saved.iter().map(|dir| Ok(SandboxDir::at(dir)?.0)).collect::<Result<Vec<_>>>()?;
        Ok(Rules {
            stores_in_saved_dirs: saved_dirs.iter().flat_map(|dir| store_id::find_under(dir)).collect(),
            saved_dirs,
            locations: self.prune_locations().await?,
            removes_missing: options.removes_missing,
        })
    }

    async fn clean_container(&self, container: &Leftover, rules: &Rules, cleaned: &mut Cleaned) -> Result<()> {
        let dir = &container.owner.dir;
        let is_in_place = container.is_at_labelled_dir();
        // A container stops when its process dies, so where there is no lock to test, a running one is in use.
        let is_in_use = dir.is_claimed().filter(|_| is_in_place).unwrap_or(container.is_running());
        if is_in_use || (container.is_resumable() && self.claim(dir).is_err()) {
            cleaned.containers_in_use += 1;
            return Ok(());
        }
        let may_be_moved = !is_in_place && !container.was_never_started();
        let decision = if may_be_moved { rules.for_suspended(container) } else { Decision::Remove };
        if decision != Decision::Remove {
            // It stays a container, because saving it as an image needs the files in its sandbox's folder.
            cleaned.images_kept += 1;
            cleaned.note_missing(container, decision);
            return Ok(());
        }
        self.save_or_remove(container).await?;
        self.claims.lock().remove(dir.path());
        cleaned.containers.push(dir.path().to_owned());
        Ok(())
    }
}
