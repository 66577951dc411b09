//! What a sandbox may be told of the user's Cargo settings.

use std::path::{Path, PathBuf};

use crate::util::disk;

pub fn cargo_home(home: &Path) -> PathBuf {
    std::env::var_os("CARGO_HOME").map_or(home.join(".cargo"), PathBuf::from)
}

/// The mirrors and registries in the user's Cargo settings, as TOML. An address with a password is left out.
pub fn crate_sources(cargo: &Path) -> String {
    let text = ["config.toml", "config"].iter().find_map(|name| disk::read_text(&cargo.join(name)).ok());
    let mut settings: toml::Table = text.and_then(|text| text.parse().ok()).unwrap_or_default();
    settings.retain(|section, _| ["source", "registries"].contains(&section));
    for (_, section) in settings.iter_mut() {
        for entry in section
            .as_table_mut()
            .into_iter()
            .flat_map(toml::Table::iter_mut)
            .filter_map(|(_, entry)| entry.as_table_mut())
        {
            let is_plain = |value: &toml::Value| value.as_str().is_some_and(|text| !text.contains(['@', '?']));
            entry.retain(|name, value| ["index", "registry", "replace-with"].contains(&name) && is_plain(value));
        }
    }
    settings.to_string()
}
