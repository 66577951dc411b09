//! Fills and removes the volumes from which containers run the helper.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use bollard::models::Mount;
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions};

use super::daemon::Daemon;
use super::helper::{HelperBinary, MOUNT_POINT, READY, VOLUME_LABEL};
use super::launcher::DockerLauncher;
use super::sandbox_dir::SandboxDir;
use super::transfer;
use crate::workspace::Owner;

impl DockerLauncher {
    /// Copies the helper into its volume, through a temporary container that belongs to `dir`.
    pub(super) async fn install_helper(&self, binary: &HelperBinary, dir: &SandboxDir, image: &str) -> Result<()> {
        let api = &self.daemon.api;
        let mount = Mount { read_only: Some(false), ..binary.mount() };
        let container = self.create_idle(dir, image, vec![mount]).await?;
        let files = binary.files().await?;
        let folder = PathBuf::from(format!("{:016x}", fastrand::u64(..)));
        let target = folder.clone();
        transfer::upload(api, &container, MOUNT_POINT, move |tar| {
            tar.folder(&folder, 0o755, Owner::ROOT)?;
            files.append_to(tar, &folder, Owner::ROOT)
        })
        .await?;
        if !transfer::exists(api, &container, READY).await? {
            transfer::upload_links(api, &container, MOUNT_POINT, &[READY.into()], &target).await?;
        }
        self.clear(dir.path()).await
    }
}

impl Daemon {
    /// Removes the helper volumes of other builds of looparena. The engine refuses for those that a container uses.
    pub async fn remove_old_helpers(&self) -> Result<()> {
        let filters = HashMap::from([("label".to_owned(), vec![VOLUME_LABEL.to_owned()])]);
        let listed = self.api.list_volumes(Some(ListVolumesOptions { filters: Some(filters) })).await?;
        let own = self.binary.as_ref().ok().map(|binary| &binary.volume);
        for volume in listed.volumes.iter().flatten().filter(|volume| Some(&volume.name) != own) {
            self.api.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await.ok();
        }
        Ok(())
    }
}
