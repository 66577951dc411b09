//! A mapping of a compose file, from which the supported keys are taken. Whatever is left is refused by name.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::variables::Interpolation;
use crate::sandbox::Variables;

/// Only to say why a key is refused. A key that is not listed here is refused too.
const REASONS: [(&str, &str); 4] = [
    (
        "asks for this machine's files",
        "include extends env_file label_file secrets configs volumes_from develop driver_opts additional_contexts ssh \
         cache_from cache_to credential_spec bind",
    ),
    ("asks for this machine's network", "network_mode network external_links extra_hosts dns dns_search dns_opt ipam"),
    (
        "asks for privileges on this machine",
        "privileged cap_add devices device_cgroup_rules gpus security_opt pid ipc uts userns_mode cgroup cgroup_parent \
         sysctls runtime isolation group_add oom_kill_disable oom_score_adj use_api_socket provider models post_start \
         pre_stop entitlements",
    ),
    ("asks for something of this machine's Docker engine", "external driver"),
];

pub struct Keys<'a> {
    /// Such as `services.db`. It is empty at the top of the file.
    place: String,
    fields: Map<String, Value>,
    pub variables: &'a Interpolation<'a>,
}

/// Compose writes many things either as a list or as a mapping.
#[derive(Deserialize)]
#[serde(untagged, expecting = "write it as a list of plain values, such as `[A=b]`, or as a mapping, such as `{A: b}`")]
pub enum ListOrMap {
    List(Vec<String>),
    Map(BTreeMap<String, Value>),
}

impl<'a> Keys<'a> {
    pub fn new(place: String, value: Value, variables: &'a Interpolation<'a>) -> Result<Self> {
        let fields = match value {
            Value::Object(fields) => fields,
            Value::Null => Map::new(),
            _ if place.is_empty() => bail!("it must be a mapping, with the key `services`"),
            _ => bail!("`{place}` must be a mapping"),
        };
        Ok(Self { place, fields, variables })
    }

    pub fn place_of(&self, key: &str) -> String {
        if self.place.is_empty() { key.into() } else { format!("{}.{key}", self.place) }
    }

    pub fn has(&self, key: &str) -> bool {
        self.fields.contains_key(key)
    }

    /// The key's value as it is written.
    pub fn take_raw(&mut self, key: &str) -> Value {
        self.fields.shift_remove(key).unwrap_or_default()
    }

    /// The key's value, with its variables expanded.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.take_raw(key);
        let read = || anyhow::Ok(serde_json::from_value(self.variables.expand(value)?)?);
        read().with_context(|| format!("`{}`", self.place_of(key)))
    }

    pub fn take_mapping(&mut self, key: &str) -> Result<Self> {
        Self::new(self.place_of(key), self.take_raw(key), self.variables)
    }

    /// Each entry of a mapping of mappings, such as `services`.
    pub fn take_entries(&mut self, key: &str) -> Result<BTreeMap<String, Self>> {
        let mut mapping = self.take_mapping(key)?;
        let fields = std::mem::take(&mut mapping.fields);
        let entry = |(name, value): (String, Value)| {
            ensure_name(&name).with_context(|| format!("`{}`", mapping.place))?;
            Ok((name.clone(), Self::new(mapping.place_of(&name), value, self.variables)?))
        };
        fields.into_iter().map(entry).collect()
    }

    /// Variables such as those of `environment`. One with no value is read from this machine, if the user allows it.
    pub fn take_variables(&mut self, key: &str) -> Result<Variables> {
        let pairs: Vec<(String, Value)> = match self.take(key)? {
            None => Vec::new(),
            Some(ListOrMap::Map(pairs)) => pairs.into_iter().collect(),
            Some(ListOrMap::List(items)) => {
                let split = |item: &str| item.split_once('=').map(|(name, value)| (name.to_owned(), value.into()));
                items.into_iter().map(|item| split(&item).unwrap_or((item, Value::Null))).collect()
            }
        };
        let mut variables = Variables::new();
        for (name, value) in pairs {
            let value = match value {
                Value::Null => self.variables.lookup(&name),
                Value::String(text) => Some(text),
                Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
                _ => bail!("`{}.{name}` must be text or a number", self.place_of(key)),
            };
            let is_valid = !name.is_empty() && !name.contains(['=', '\0']) && !value.iter().any(|it| it.contains('\0'));
            ensure!(is_valid, "`{}` has the invalid variable {name:?}", self.place_of(key));
            variables.extend(value.map(|value| (name, value)));
        }
        Ok(variables)
    }

    /// Drops keys that make no difference to a run.
    pub fn ignore(&mut self, keys: &[&str]) {
        self.fields.retain(|key, _| !keys.contains(&key.as_str()));
    }

    /// Drops the key if it has this value.
    pub fn ignore_if(&mut self, key: &str, harmless: &str) {
        self.fields.retain(|own, value| own != key || value != harmless);
    }

    /// Refuses the keys that were not taken, except extensions and those that ask for nothing.
    pub fn finish(&self) -> Result<()> {
        let is_asked = |value: &Value| match value {
            Value::Null | Value::Bool(false) => false,
            Value::Array(items) => !items.is_empty(),
            _ => true,
        };
        let left = self.fields.iter().filter(|(key, value)| !key.starts_with("x-") && is_asked(value));
        let refusal = |(key, _): (&String, _)| {
            let reason = REASONS.iter().find(|(_, keys)| keys.split_whitespace().any(|listed| listed == key));
            format!("`{}` {}", self.place_of(key), reason.map_or("is not supported", |(reason, _)| reason))
        };
        let refusals: Vec<_> = left.map(refusal).collect();
        ensure!(refusals.is_empty(), "{}; correct or remove that, or leave the task out", refusals.join(", and "));
        Ok(())
    }
}

/// For the names of services, volumes and hosts, which become parts of paths and of other names.
pub fn ensure_name(name: &str) -> Result<()> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let is_valid = is_plain && name.len() <= 100 && name.starts_with(|c: char| c.is_ascii_alphanumeric());
    ensure!(is_valid, "{name:?} is not a name; use letters, digits, `.`, `_` and `-`");
    Ok(())
}
