//! Writes the file that Compose is given.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{ComposeProject, SERVICES_PROXY, ServiceContainer};
use crate::net;
use crate::sandbox::docker::MAX_PROCESSES;
use crate::sandbox::docker::helper::MOUNT_POINT;
use crate::sandbox::{MAIN_SERVICE, ResourceLimits, Variables};

/// Compose takes these from the user's Docker settings, where they may hold a login, unless a service names them.
const PROXY_SETTINGS: [&str; 5] = ["http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy"];

impl ComposeProject {
    pub(super) fn render(&self, containers: &[ServiceContainer], has_proxy: bool) -> Value {
        let mut services = Map::new();
        let mut volumes = Map::new();
        for container in containers {
            services.insert(container.service.clone(), self.service(container, containers, has_proxy));
            for volume in &container.volumes {
                let definition = json!({"name": self.volume_name(&volume.name), "labels": self.project_label()});
                volumes.insert(volume.name.clone(), definition);
            }
        }
        if let Ok(helper) = &self.launcher.daemon.binary {
            volumes.insert(helper.volume.clone(), json!({"external": true}));
        }
        let networks = json!({"default": {"name": self.name(), "external": true}});
        escaped(json!({"name": self.name(), "services": services, "volumes": volumes, "networks": networks}))
    }

    fn service(&self, container: &ServiceContainer, all: &[ServiceContainer], has_proxy: bool) -> Value {
        let service = &self.file.services[&container.service];
        let depends_on = service.depends_on.iter().filter(|(name, _)| all.iter().any(|other| other.service == **name));
        let depends_on: Map<_, _> = depends_on.map(|(name, when)| (name.clone(), json!({"condition": when}))).collect();
        let volumes = container.volumes.iter().map(|volume| {
            json!({
                "type": "volume",
                "source": volume.name,
                "target": volume.target,
                "read_only": volume.is_read_only,
                "volume": {"nocopy": self.saved.is_some() || volume.hides_image},
            })
        });
        let helper = self.launcher.daemon.binary.iter().map(|helper| {
            let volume = json!({"nocopy": true});
            json!({"type": "volume", "source": helper.volume, "target": MOUNT_POINT, "read_only": true, "volume": volume})
        });
        let memory_mb = ResourceLimits::default().memory_mb_or_default(self.launcher.daemon.memory_mb, true);
        let mut rendered = json!({
            "image": container.image,
            "pull_policy": "never",
            "container_name": container.name,
            "labels": container.labels,
            "environment": self.environment(&service.env, has_proxy),
            "depends_on": depends_on,
            "networks": {"default": {"aliases": service.aliases}},
            "dns": self.name_servers().unwrap_or_default(),
            "volumes": volumes.chain(helper).collect::<Value>(),
            "tmpfs": service.tmpfs,
            "mem_limit": format!("{memory_mb}m"),
            "pids_limit": MAX_PROCESSES,
            "oom_score_adj": 500,
            "logging": {"driver": "json-file", "options": {"max-size": "1m"}},
        });
        for (key, value) in &service.settings {
            rendered[key] = value.clone();
        }
        rendered
    }

    /// `None` leaves a variable unset.
    fn environment(&self, own: &Variables, has_proxy: bool) -> BTreeMap<String, Option<String>> {
        let mut variables = if has_proxy { net::proxy_variables(SERVICES_PROXY, true) } else { Variables::new() };
        for value in variables.values_mut() {
            *value = value.replace(&format!("//{}", SERVICES_PROXY.ip()), &format!("//{MAIN_SERVICE}"));
            *value = value.replace(&format!("Host={}", SERVICES_PROXY.ip()), &format!("Host={MAIN_SERVICE}"));
        }
        variables.extend(own.clone());
        self.extend_no_proxy(&mut variables);
        let unset = PROXY_SETTINGS.iter().flat_map(|name| [name.to_string(), name.to_uppercase()]);
        unset.map(|name| (name, None)).chain(variables.into_iter().map(|(name, value)| (name, Some(value)))).collect()
    }
}

/// Doubles each `$`, so that Compose expands nothing.
fn escaped(value: Value) -> Value {
    match value {
        Value::String(text) => text.replace('$', "$$").into(),
        Value::Array(items) => items.into_iter().map(escaped).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, value)| (key, escaped(value))).collect(),
        other => other,
    }
}
