//! What the services write to the engine's disk, which counts toward their sandbox's limit.

use std::collections::BTreeSet;
use std::time::SystemTime;

use anyhow::{Context, Result};
use futures_util::future::{join_all, try_join_all};
use tracing::debug;

use super::{ComposeProject, ServiceContainer, command};
use crate::sandbox::Exceeded;
use crate::sandbox::docker::helper::Helper;
use crate::sandbox::docker::helper::protocol::{DiskGrowth, HelperRequest};
use crate::sandbox::docker::limits::size_by_engine;

impl ComposeProject {
    /// The bytes of the services' own files and volumes that have changed since this time.
    pub async fn disk_growth(&self, since: SystemTime) -> u64 {
        let mut counted = BTreeSet::new();
        let mut measures = Vec::new();
        for container in self.running() {
            let volumes = container.volumes.iter().filter(|it| !it.is_read_only && counted.insert(it.name.clone()));
            let volumes = Vec::from_iter(volumes.map(|volume| volume.target.clone()));
            measures.push(self.growth_of(container, volumes, since));
        }
        // A service that has ended cannot be measured, and the next command reports its loss.
        let or_nothing = |bytes: Result<u64>| bytes.inspect_err(|error| debug!("cannot measure a service: {error:#}"));
        join_all(measures).await.into_iter().flat_map(or_nothing).sum()
    }

    async fn growth_of(&self, container: &ServiceContainer, volumes: Vec<String>, since: SystemTime) -> Result<u64> {
        let daemon = &self.launcher.daemon;
        let Ok(binary) = &daemon.binary else {
            let in_volumes = size_by_du(container, &volumes).await;
            let in_volumes = in_volumes.inspect_err(|error| debug!("cannot measure a service's volumes: {error:#}"));
            return Ok(size_by_engine(&daemon.api, &container.name).await? + in_volumes.unwrap_or(0));
        };
        let mut helper = Helper::new(&daemon.api, &container.name, binary.clone());
        // Without its capabilities, root cannot enter another user's folders.
        if self.file.services[&container.service].settings.contains_key("cap_drop") {
            helper = helper.with_containers_user();
        }
        Ok(helper.ask::<DiskGrowth>(&HelperRequest::DiskGrowth { since, volumes }).await?.bytes)
    }

    /// Stops every service for good. No single process of a service can be ended without harm to the rest.
    pub async fn stop_for(&self, limit: Exceeded) -> Result<()> {
        self.stopped_for.get_or_init(|| limit);
        try_join_all(self.running().iter().map(|container| self.launcher.daemon.stop(&container.name))).await.map(drop)
    }
}

async fn size_by_du(container: &ServiceContainer, volumes: &[String]) -> Result<u64> {
    if volumes.is_empty() {
        return Ok(0);
    }
    let du = ["du", "-skc", "--"].into_iter().chain(volumes.iter().map(String::as_str));
    let printed = command::output_in(&container.name, du).await?;
    let total = printed.lines().last().and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    Ok(total.context("`du` gave no total")?.saturating_mul(1024))
}
