//! Records, in the engine, the folders that use a store's images besides the one that the images' labels name: a moved
//! or copied panel, or a fork. An image's labels cannot change, so each record is an empty volume with labels.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions};
use tracing::debug;

use super::daemon::Daemon;
use super::store_id::StoreId;
use crate::util::disk;

const STORE_NAME_LABEL: &str = "looparena.location.of";
const PATH_LABEL: &str = "looparena.location";

/// The paths of the stores that use some images, by the name that those images give their own store.
pub type StoreLocations = HashMap<String, Vec<PathBuf>>;

impl Daemon {
    /// Records that the store at `path` uses the images of the store called `store_name`.
    pub(super) async fn record_location(&self, store_name: &str, path: &Path) -> Result<()> {
        let path = path.display().to_string();
        let hash = blake3::hash(format!("{store_name}\0{path}").as_bytes());
        let labels = [(STORE_NAME_LABEL.into(), store_name.into()), (PATH_LABEL.into(), path.clone())];
        let volume = VolumeCreateRequest {
            name: Some(format!("looparena-location-{}", &hash.to_hex()[..24])),
            labels: Some(labels.into()),
            ..<_>::default()
        };
        self.api.create_volume(volume).await.map(drop).with_context(|| format!("cannot tell Docker about {path}"))
    }

    /// Records where a store is, unless it is where it began.
    pub(super) async fn record_move(&self, id: &StoreId, path: &Path) -> Result<()> {
        if id.first_path != path {
            debug!(from = %id.first_path.display(), to = %path.display(), "the panel was moved or copied");
            for name in id.names() {
                self.record_location(&name, path).await?;
            }
        }
        Ok(())
    }

    /// The recorded locations that still exist. The records of the others are removed.
    pub(super) async fn prune_locations(&self) -> Result<StoreLocations> {
        let filters = HashMap::from([("label".to_owned(), vec![PATH_LABEL.to_owned()])]);
        let listed = self.api.list_volumes(Some(ListVolumesOptions { filters: Some(filters) })).await?;
        let mut locations = StoreLocations::new();
        for volume in listed.volumes.into_iter().flatten() {
            let Some((name, path)) = volume.labels.get(STORE_NAME_LABEL).zip(volume.labels.get(PATH_LABEL)) else {
                continue;
            };
            if disk::is_gone(Path::new(path)) {
                self.api.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await.ok();
            } else {
                locations.entry(name.clone()).or_default().push(path.into());
            }
        }
        Ok(locations)
    }
}
