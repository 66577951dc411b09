//! What a sandbox may be told of the user's Cargo settings.

use std::path::{Path, PathBuf};

use crate::util::disk;

pub fn cargo_home(home: &Path) -> PathBuf {
    std::env::var_os("CARGO_HOME").map_or(home.join(".cargo"), PathBuf::from)
}

/// The mirrors and registries in the user's Cargo settings, as TOML. An address with a password is left out.
pub fn crate_sources(cargo: &Path) -> String {
    sources_and_registries(cargo).to_string()
}

/// The same, with each registry as a mere source. Cargo writes a registry's address, which may hold a token, into the
/// lock file of a project that names it, and never writes a source's.
pub fn crate_mirrors(cargo: &Path) -> String {
    let mut settings = sources_and_registries(cargo);
    let mut table_of = |section| settings.remove(section).and_then(|it| it.try_into::<toml::Table>().ok());
    let (mut sources, registries) =
        (table_of("source").unwrap_or_default(), table_of("registries").unwrap_or_default());
    let replacements: Vec<_> = sources.values().filter_map(|source| source.get("replace-with")?.as_str()).collect();
    let as_source = |name: &&str| {
        let index = registries.get(*name)?.get("index")?.clone();
        Some((name.to_string(), toml::Table::from_iter([("registry".to_owned(), index)]).into()))
    };
    let added: Vec<(String, toml::Value)> = replacements.iter().filter_map(as_source).collect();
    sources.extend(added);
    toml::Table::from_iter((!sources.is_empty()).then(|| ("source".to_owned(), sources.into()))).to_string()
}

fn sources_and_registries(cargo: &Path) -> toml::Table {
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
    settings
}
