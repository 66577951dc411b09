//! Gives a container that joins another's network namespace its own `/etc/hosts`, `hostname` and `resolv.conf`.

use std::path::Path;

use anyhow::{Context, Result};
use bollard::models::{Mount, MountType};

use super::setup::ContainerSetup;
use super::transfer;
use crate::workspace::{Bundle, Owner};

const NETWORK_FILES: [&str; 3] = ["hosts", "hostname", "resolv.conf"];
const VOLUME_PATH: &str = "/dev/.looparena-network";

impl ContainerSetup<'_> {
    /// By default the engine mounts the same files in both containers, so each could write to the other. The copies are
    /// in a volume, since the engine may not see this machine's folders.
    pub(super) async fn copy_network_files(&self, network_owner: &str) -> Result<Vec<Mount>> {
        let api = &self.daemon.api;
        let mut files = Bundle::default();
        for name in NETWORK_FILES {
            let content = transfer::small_files(api, network_owner, &format!("/etc/{name}")).await?.remove(name);
            files.add_bytes(name, content.unwrap_or_default(), false);
        }
        let volume = Mount { typ: Some(MountType::VOLUME), target: Some(VOLUME_PATH.into()), ..<_>::default() };
        let dir = self.dir.new_child("network-files");
        let holder = self.launcher.create_idle(&dir, &self.image.id, vec![volume]).await?;
        transfer::upload(api, &holder, VOLUME_PATH, move |tar| files.append_to(tar, Path::new(""), Owner::ROOT))
            .await?;
        let mounted = api.inspect_container(&holder, None).await?.mounts.unwrap_or_default();
        let folder = mounted
            .into_iter()
            .find_map(|mount| mount.source)
            .context("Docker did not create a volume for the network files")?;
        let bind = |name| Mount {
            typ: Some(MountType::BIND),
            source: Some(format!("{folder}/{name}")),
            target: Some(format!("/etc/{name}")),
            ..<_>::default()
        };
        Ok(NETWORK_FILES.map(bind).into())
    }
}
