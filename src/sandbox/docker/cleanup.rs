//! What a sandbox leaves with the engine, whose it is, and how it is removed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use backon::{ConstantBuilder, Retryable};
use bollard::errors::Error;
use bollard::models::ContainerSummaryStateEnum;
use bollard::query_parameters::{
    ListContainersOptions, ListImagesOptions, RemoveContainerOptions, RemoveImageOptions, StopContainerOptions,
};
use futures_util::future::join_all;

use super::daemon::{CONNECTED, Daemon, if_found};
use super::labels::{DIR_LABEL, SAVED, STORE_LABEL, SUSPENDED};
use super::sandbox_dir::SandboxDir;
use crate::sandbox::Progress;
use crate::util::disk;

fn is_conflict(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 409, .. })
}

fn is_gone(path: &Path) -> bool {
    path.try_exists().is_ok_and(|exists| !exists)
}

struct Leftover {
    /// A container's id, or an image's tag.
    name: String,
    dir: SandboxDir,
    store: PathBuf,
    is_running: bool,
}

impl Leftover {
    fn new(name: String, labels: &HashMap<String, String>, is_running: bool) -> Option<Self> {
        Some(Self {
            name,
            dir: SandboxDir(labels.get(DIR_LABEL)?.into()),
            store: labels.get(STORE_LABEL)?.into(),
            is_running,
        })
    }

    fn is_under(&self, top: &SandboxDir) -> bool {
        self.dir.path().starts_with(top.path().display().to_string())
    }

    /// A container stops when its owner dies, so one that runs for an unknown owner has a living one.
    fn is_abandoned(&self) -> bool {
        !self.dir.is_claimed().unwrap_or(self.is_running)
    }
}

#[derive(Default)]
pub struct Cleaned {
    /// The folder of each container that was removed.
    pub containers: Vec<PathBuf>,
    pub images: usize,
    pub containers_in_use: usize,
    pub images_kept: usize,
}

impl Daemon {
    async fn containers(&self) -> Result<Vec<Leftover>> {
        self.creations.wait_for_all().await;
        let filters = HashMap::from([("label".to_owned(), vec![DIR_LABEL.to_owned()])]);
        let options = ListContainersOptions { all: true, filters: Some(filters), ..<_>::default() };
        let listed = self.api.list_containers(Some(options)).await?.into_iter().filter_map(|container| {
            use ContainerSummaryStateEnum::{PAUSED, RUNNING};
            let is_running = matches!(container.state, Some(RUNNING | PAUSED));
            let leftover = Leftover::new(container.id?, &container.labels?, is_running)?;
            // A container that a user started from a saved image has the labels too.
            container.names?.contains(&format!("/{}", leftover.dir.container())).then_some(leftover)
        });
        Ok(listed.collect())
    }

    async fn tags(&self, repository: &str) -> Result<Vec<Leftover>> {
        let filters = HashMap::from([("reference".to_owned(), vec![repository.to_owned()])]);
        let images = self.api.list_images(Some(ListImagesOptions { filters: Some(filters), ..<_>::default() })).await?;
        let prefix = format!("{repository}:");
        let tags = images.iter().flat_map(|image| image.repo_tags.iter().map(|tag| (tag, &image.labels)));
        let ours = tags.filter(|(tag, _)| tag.starts_with(&prefix));
        Ok(ours.filter_map(|(tag, labels)| Leftover::new(tag.clone(), labels, false)).collect())
    }

    pub(super) async fn stop(&self, container: &str) -> Result<()> {
        Ok(self.api.stop_container(container, Some(StopContainerOptions { t: Some(0), signal: None })).await?)
    }

    pub(super) async fn remove_container(&self, container: &str) -> Result<()> {
        let remove =
            || self.api.remove_container(container, Some(RemoveContainerOptions { force: true, v: true, link: false }));
        // The engine may be removing it already, and its name is not free until that is done.
        let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(100)).with_max_times(1200);
        let removed = remove.retry(pauses).sleep(tokio::time::sleep).when(is_conflict).await;
        if_found(removed).map(drop).context("cannot remove a container")
    }

    /// Ends this process's use of the engine, if it had any. No container is left, and a run that
    /// can be resumed keeps its container's files.
    pub async fn leave(progress: Progress<'_>) -> Result<()> {
        let Some(daemon) = CONNECTED.get().filter(|daemon| !daemon.stores.lock().is_empty()) else { return Ok(()) };
        daemon.commits.wait_for_all().await;
        let mut containers = daemon.containers().await?;
        containers.retain(|container| daemon.claims.lock().contains_key(container.dir.path()));
        if containers.iter().any(|container| container.dir.is_complete()) {
            progress("saving the containers of unfinished runs");
        }
        let save_or_remove = join_all(containers.iter().map(|container| daemon.save_or_remove(container))).await;
        save_or_remove.into_iter().chain([daemon.forget_discarded_stores().await]).collect()
    }

    /// A command that checks many tasks has a store for each, and its images must not pile up.
    pub(super) async fn note_store(&self, store: &Path) -> Result<()> {
        let is_new = self.stores.lock().insert(store.to_owned());
        if is_new { self.forget_discarded_stores().await } else { Ok(()) }
    }

    async fn forget_discarded_stores(&self) -> Result<()> {
        let gone: Vec<_> = self.stores.lock().iter().filter(|store| is_gone(store)).cloned().collect();
        for repository in [SUSPENDED, SAVED].into_iter().filter(|_| !gone.is_empty()) {
            for image in self.tags(repository).await?.iter().filter(|image| gone.contains(&image.store)) {
                self.remove_image(&image.name).await?;
            }
        }
        Ok(())
    }

    async fn save_or_remove(&self, container: &Leftover) -> Result<()> {
        if !container.dir.is_complete() {
            return self.remove_container(&container.name).await;
        }
        let saved = self.save_as_suspended(&container.name, &container.dir).await;
        // Its owner may have ended, and removed it, since the containers were listed.
        if saved.is_err() && if_found(self.api.inspect_container(&container.name, None).await)?.is_none() {
            return Ok(());
        }
        saved
    }

    /// False if a container still needs the image.
    async fn remove_image(&self, tag: &str) -> Result<bool> {
        match if_found(self.api.remove_image(tag, None::<RemoveImageOptions>, None).await) {
            Err(error) if is_conflict(&error) => Ok(false),
            removed => Ok(removed.map(|_| true).with_context(|| format!("cannot remove the image {tag}"))?),
        }
    }

    /// Removes the containers and suspended images of every sandbox in or under `dir`.
    pub async fn clear(&self, dir: &Path) -> Result<()> {
        let top = SandboxDir::at(dir)?;
        let is_inside = |leftover: &Leftover| leftover.is_under(&top);
        for container in self.containers().await?.into_iter().filter(is_inside) {
            disk::remove(&container.dir.marker())?;
            self.remove_container(&container.name).await?;
        }
        for image in self.tags(SUSPENDED).await?.into_iter().filter(is_inside) {
            self.remove_image(&image.name).await?;
        }
        self.claims.lock().retain(|claimed, _| !claimed.starts_with(top.path()));
        Ok(())
    }

    /// Removes the states that were saved beside the snapshot stores in or under `dir`.
    pub async fn forget(&self, dir: &Path) -> Result<usize> {
        let top = SandboxDir::at(dir)?;
        let mut removed = 0;
        for image in self.tags(SAVED).await?.iter().filter(|image| image.store.starts_with(top.path())) {
            removed += usize::from(self.remove_image(&image.name).await?);
        }
        Ok(removed)
    }

    /// Removes the containers whose owner is dead, and the images whose folder is gone. A run that
    /// could still be resumed keeps its container's files, as after Ctrl-C.
    pub async fn clean(&self) -> Result<Cleaned> {
        let mut cleaned = Cleaned::default();
        for container in self.containers().await? {
            if !container.is_abandoned() || (container.dir.is_complete() && self.claim(&container.dir).is_err()) {
                cleaned.containers_in_use += 1;
                continue;
            }
            self.save_or_remove(&container).await?;
            self.claims.lock().remove(container.dir.path());
            cleaned.containers.push(container.dir.0);
        }
        let suspended = self.tags(SUSPENDED).await?.into_iter().map(|image| (is_gone(image.dir.path()), image));
        let saved = self.tags(SAVED).await?.into_iter().map(|image| (is_gone(&image.store), image));
        for (is_useless, image) in suspended.chain(saved) {
            match is_useless && self.remove_image(&image.name).await? {
                true => cleaned.images += 1,
                false => cleaned.images_kept += 1,
            }
        }
        self.remove_old_helpers().await?;
        Ok(cleaned)
    }
}
